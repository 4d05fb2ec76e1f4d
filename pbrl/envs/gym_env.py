"""A Gymnasium environment with flat observations, actions in [-1, 1] and seeded episodes."""

import inspect
import math
import os
import random
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from pbrl import plugins
from pbrl.envs.suite_tasks import GYM
from pbrl.plugins import Unusable

MOST_NUMBERS = 10_000  # In an observation or an action.

_COUNTED = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_UNBOUNDED = 1e9  # Many environments write "no limit" as the largest float.
_FRAMES_A_SECOND = 30  # Where the environment does not say.
_SHORTEST_STEP, _LONGEST_STEP = 1e-3, 0.5  # Seconds. Beyond them, nobody watches at true speed.


class GymEnv:
    def __init__(self, task: str, action_repeat: int, *, pixels: int = 0) -> None:
        """Given `pixels`, it is made to be drawn, at about that size."""
        self._task, self._action_repeat = task, action_repeat
        _seed_globals(0)  # What it draws while it is made must be the same in every stage.
        self._gym = _make(task, drawn=bool(pixels))
        if pixels and hasattr(self._gym.unwrapped, "mujoco_renderer"):
            _draw_plainly(self._gym.unwrapped, pixels)
        self._observations, self._actions = self._gym.observation_space, self._gym.action_space
        _require_supported(self._observations, self._actions)
        self._size = spaces.flatdim(self._observations)
        flat = spaces.flatten_space(self._actions)
        low, high = flat.low.astype(np.float64), flat.high.astype(np.float64)
        no_low, no_high = low < -_UNBOUNDED, high > _UNBOUNDED
        self.unbounded = bool((no_low | no_high).any())
        low = np.where(no_low, np.where(no_high, -1, high - 2), low)
        self.bounds = np.stack([low, np.where(no_high, low + 2, high)])
        self.action_size: int = len(low)
        self.truncated = False

        step = getattr(self._gym.unwrapped, "dt", None)
        if not isinstance(step, float) or not _SHORTEST_STEP <= step <= _LONGEST_STEP:
            step = max(
                1 / (self._gym.metadata.get("render_fps") or _FRAMES_A_SECOND), _SHORTEST_STEP
            )
        self.decision_seconds: float = step * action_repeat

    def reset(self, seed: int) -> np.ndarray:
        _seed_globals(seed)
        self.truncated = False
        found = self._gym.reset(seed=seed)
        if not isinstance(found, tuple) or len(found) != 2 or not isinstance(found[1], dict):
            raise Unusable(f"reset() of {self._task} must return an observation and a dictionary")
        return self._flat(found[0])

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        """As `Environment.step`. A reward of None is NaN; a time limit sets `truncated`."""
        low, high = self.bounds
        control = ((high + low) / 2 + (high - low) / 2 * action).clip(low, high)
        total = 0.0
        for _ in range(self._action_repeat):
            found = self._gym.step(spaces.unflatten(self._actions, control))
            if len(found) != 5:
                raise Unusable(f"step() of {self._task} must return five values, as in Gymnasium")
            observation, reward, terminal, self.truncated, _ = found
            total += math.nan if reward is None else np.asarray(reward, np.float64).item()
            if terminal or self.truncated:
                break
        return self._flat(observation), total, bool(terminal)

    def pose(self) -> np.ndarray:
        """It has none to give. A moment is drawn again by playing its episode again."""
        return np.zeros(1)

    def picture(self) -> np.ndarray:
        try:
            frame = self._gym.render()
        except NotImplementedError:
            frame = None
        frame = np.asarray(frame)
        if frame.shape[2:] not in ((3,), (4,)) or frame.dtype.kind not in "iu":
            raise Unusable(
                f'{self._task} draws no picture; made with render_mode="rgb_array", '
                "its render() must return (height, width, 3) whole numbers from 0 to 255"
            )
        return np.asarray(frame, np.uint8)[..., :3]

    def close(self) -> None:
        self._gym.close()

    def _flat(self, observation: Any) -> np.ndarray:
        flat = np.array(spaces.flatten(self._observations, observation), np.float32)
        if len(flat) != self._size:
            raise Unusable(
                f"{self._task} gave an observation of {len(flat)} numbers, "
                f"and its observation_space has {self._size}"
            )
        if not np.isfinite(flat).all():
            raise Unusable(f"{self._task} gave an observation with NaN or infinity")
        return flat


def _seed_globals(seed: int) -> None:
    """Many environments draw on the global generators, and not on their own."""
    random.seed(seed)
    np.random.seed(seed)


def _draw_plainly(body: Any, pixels: int) -> None:
    """For Gymnasium's MuJoCo tasks, as `gl.Canvas` does for the suite's."""
    model, renderer = body.model, body.mujoco_renderer
    renderer.width = renderer.height = pixels
    model.vis.global_.offwidth = model.vis.global_.offheight = pixels
    model.vis.quality.offsamples = 0
    model.light_castshadow[:] = model.mat_reflectance[:] = 0


def _make(task: str, drawn: bool) -> Any:
    # pygame would greet on standard output, and look for a screen and a sound card.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER") * drawn:
        os.environ.setdefault(driver, "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    name, options = task.removeprefix(GYM), {"render_mode": "rgb_array"} if drawn else {}
    where, _, last = name.rpartition(":")
    if where and (name == task or hasattr(plugins.module(where), last)):
        make = plugins.load(name)
        taken = inspect.signature(make).parameters.values()
        told = any(each.name == "render_mode" or each.kind == each.VAR_KEYWORD for each in taken)
        made = make(**options) if told else make()
    else:
        try:
            made = gymnasium.make(last, disable_env_checker=True, **options)
        except gymnasium.error.Error as error:
            raise Unusable(" ".join(str(error).split())) from None
    if not isinstance(made, gymnasium.Env):
        raise Unusable(f"{task} must give a gymnasium.Env; it gave a {type(made).__name__}")
    return made


def _leaves(space: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for inner in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _leaves(inner)
    else:
        yield space


def _require_supported(observations: Any, actions: Any) -> None:
    for space in _leaves(actions):
        if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
            raise Unusable(
                f"its actions are {str(space)[:80]}, and SAC needs continuous ones: a Box of floats"
            )
    for space in _leaves(observations):
        if not isinstance(space, (spaces.Box, *_COUNTED)):
            raise Unusable(
                f"its observations hold a {type(space).__name__}; they may be Box, Discrete, "
                "MultiDiscrete or MultiBinary, or a Dict or Tuple of those"
            )
        if len(space.shape) == 3 and space.dtype == np.uint8:
            raise Unusable("its observations hold pictures; wrap it so that it observes states")
    for kind, space in (("observations", observations), ("actions", actions)):
        if not 0 < (size := spaces.flatdim(space)) <= MOST_NUMBERS:
            raise Unusable(f"its {kind} have {size:,} numbers; they may have 1 to {MOST_NUMBERS:,}")
