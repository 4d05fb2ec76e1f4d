"""A task with discrete actions. Its episodes have one length, so none can leak reward by ending."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])


class Chase(gymnasium.Env):  # type: ignore[misc]
    """Stay, or step in one of four directions, to be near a target that is placed at random."""

    observation_space = Box(-1, 1, (4,))
    action_space = Discrete(len(MOVES))

    def __init__(self, speed: float = 0.1, length: int = 50) -> None:
        self.speed = speed
        self.length = length

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        """Place the chaser and the target."""
        super().reset(seed=seed)
        self.place, self.target = self.np_random.uniform(-1, 1, (2, 2))
        self.steps = 0
        return np.concatenate([self.place, self.target]), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Any]:
        """The reward is 1 on the target, and falls with the distance from it."""
        self.place = np.clip(self.place + self.speed * MOVES[action], -1, 1)
        self.steps += 1
        reward = float(np.exp(-2 * np.linalg.norm(self.place - self.target)))
        observation = np.concatenate([self.place, self.target])
        return observation, reward, False, self.steps == self.length, {}

    def render(self) -> np.ndarray:
        """The target in red, and the chaser in black."""
        picture = np.full((110, 110, 3), 255, np.uint8)
        for point, colour in ((self.target, (220, 40, 40)), (self.place, (0, 0, 0))):
            column, row = np.round(50 * (point + 1)).astype(int)
            picture[row : row + 10, column : column + 10] = colour
        return picture
