"""A small task that is observed only as a picture. Speed shows only from one frame to the next."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

SIZE = 20
_PIXELS = np.stack(np.meshgrid(*[np.linspace(-1.2, 1.2, SIZE)] * 2), -1)
_GOAL = np.array([0.4, -0.3])


class Marble(gymnasium.Env):  # type: ignore[misc]
    """Tilt a tray, so that the green marble rolls to the red mark and stays there."""

    observation_space = Box(0, 255, (SIZE, SIZE, 3), np.uint8)
    action_space = Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        """Put the marble anywhere."""
        super().reset(seed=seed)
        self.place, self.speed = self.np_random.uniform(-1, 1, 2), np.zeros(2)
        return self.render(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Any]:
        """The reward is 1 on the mark, and falls with the distance from it."""
        self.speed = 0.6 * self.speed + 0.1 * action
        self.place = np.clip(self.place + self.speed, -1, 1)
        distance = float(np.linalg.norm(self.place - _GOAL))
        return self.render(), float(np.exp(-2 * distance)), False, False, {"distance": distance}

    def render(self) -> np.ndarray:
        """What the agent sees."""
        picture = np.zeros((SIZE, SIZE, 3), np.uint8)
        for colour, point in enumerate((_GOAL, self.place)):
            picture[..., colour] = 255 * np.exp(-np.square(_PIXELS - point).sum(-1) / 0.08)
        return picture
