"""`observation: pixels`: an environment whose camera stands in the place of its state."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from pbrl.data.pictures import as_pieces
from pbrl.envs.base import Env, Step, TaskFamily
from pbrl.envs.scenes import Scene
from pbrl.settings import Settings

Draw = Callable[[int | None], np.ndarray]  # This moment. After a reset it is given the seed.


class Filmed(Env):
    """All but its observations are those of `env`."""

    def __init__(self, env: Env, draw: Draw, size: int, held: ExitStack | None = None) -> None:
        """`held` is freed when it is closed."""
        self._env, self._draw, self._held = env, draw, held or ExitStack()
        self._held.callback(env.close)
        self.parts = ((size, size, 3),)
        self.actions, self.agent_step_seconds = env.actions, env.agent_step_seconds
        self.has_time_limit, self.warnings = env.has_time_limit, env.warnings
        self.wrappers = getattr(env, "wrappers", [])

    def reset(self, seed: int) -> np.ndarray:
        self._env.reset(seed)
        return as_pieces(self._draw(seed))

    def step(self, action: np.ndarray) -> Step:
        step = self._env.step(action)
        return step._replace(observation=as_pieces(self._draw(None)))

    def pose(self) -> np.ndarray:
        return self._env.pose()

    def input_names(self) -> list[str]:
        return ["pixels", *self._env.input_names()[-self.actions.size :]]

    def close(self) -> None:
        self._held.close()


def from_poses(family: TaskFamily, task: str, settings: Settings) -> Filmed:
    """The camera that draws clips draws each moment, so the simulation itself is not touched."""
    env, held, pixels = family.make(task, settings), ExitStack(), settings.pixels
    aimed = replace(settings, page=replace(settings.page, camera=pixels.camera))
    camera = held.enter_context(family.camera(task, aimed, pixels.size))

    def draw(seed: int | None) -> np.ndarray:
        begins, shown, nothing = np.array([seed is not None]), np.ones(1, bool), np.empty((1, 0))
        scene = Scene(begins, shown, np.array([seed or 0]), env.pose()[None], nothing, nothing)
        (frame,) = camera.frames(scene)
        return frame

    return Filmed(env, draw, pixels.size, held)
