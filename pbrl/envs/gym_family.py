"""Gymnasium's tasks, and users' own. Gymnasium itself is imported only when one is made."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pbrl.compute import gl
from pbrl.data.pictures import flat
from pbrl.envs.base import Camera, Env, TaskCost, TaskFamily
from pbrl.envs.filmed import Filmed
from pbrl.envs.scenes import Scene
from pbrl.plugins import import_path
from pbrl.settings import Settings

if TYPE_CHECKING:
    from pbrl.envs.gym_env import GymEnv

GYM = "gym:"

_GYM_ID = re.compile(r"(?:[A-Za-z_][\w.]*:)?(?:\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_TIMED_STEPS = 300


class GymFamily(TaskFamily):
    """Tasks that are named `gym:ID`, `gym:module:ID` or `module:name`."""

    is_built_in = False
    draws_from_poses = False
    performer = "agent"

    def parse(self, text: str) -> str | None:
        if not text.lower().startswith(GYM):
            return import_path(text)
        name = text[len(GYM) :].strip()
        return GYM + name if _GYM_ID.fullmatch(name) else None

    def has(self, task: str) -> bool:
        return ":" in task

    def make(self, task: str, settings: Settings) -> Env:
        env, pixels = self._adapted(task, settings), settings.pixels
        if settings.observation == "state" or env.parts:
            return env
        env.close()
        drawn = self._drawn(task, settings, pixels.size, pixels.camera)
        return Filmed(drawn, lambda seed: drawn.picture(pixels.size), pixels.size)

    def _drawn(self, task: str, settings: Settings, size: int, camera: str | None) -> "GymEnv":
        if back_end := gl.back_end():  # Gymnasium's MuJoCo tasks would look for a screen.
            os.environ["MUJOCO_GL"] = os.environ["PYOPENGL_PLATFORM"] = back_end
        env = self._adapted(task, settings, size)
        if camera:
            env.look_through(camera)
        return env

    def _adapted(self, task: str, settings: Settings, pixels: int = 0) -> "GymEnv":
        from pbrl.envs.gym_env import GymEnv, make_gym

        make = partial(
            make_gym,
            task.removeprefix(GYM),
            settings.arguments("task"),
            registered=task.startswith(GYM),
        )
        return GymEnv(task, make, settings.action_repeat, pixels, settings.observation == "pixels")

    @contextmanager
    def camera(self, task: str, settings: Settings, size: int) -> Iterator[Camera]:
        with closing(self._drawn(task, settings, size, settings.page.camera)) as env:

            def frames(scene: Scene) -> Iterator[np.ndarray]:
                return (env.picture(size) for _ in env.play_again(scene))

            yield Camera(frames, env.agent_step_seconds)

    def cost(self, task: str, settings: Settings) -> TaskCost:
        with closing(self.make(task, settings)) as env:
            observation = env.reset(0)
            actions = env.actions.sample(_TIMED_STEPS, np.random.default_rng(0))
            start = time.perf_counter()
            for seed, action in enumerate(actions):
                step = env.step(action)
                if step.terminal or step.truncated:
                    env.reset(seed)
            seconds = (time.perf_counter() - start) / len(actions) / settings.action_repeat
            sizes = flat(observation).size, env.actions.size, 1
            return TaskCost(*sizes, round(seconds * 1e6), has_pictures=bool(env.parts))

    def title(self, task: str) -> str:
        return task.rpartition(":")[2]

    def module(self, task: str) -> str | None:
        return task.removeprefix(GYM).rpartition(":")[0] or None
