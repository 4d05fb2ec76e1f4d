"""The tasks of dm_control's suite."""

import importlib
import importlib.util
import logging
import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from pbrl.compute import gl
from pbrl.envs import suite_tasks
from pbrl.envs.actions import UNBOUNDED, ActionSpace
from pbrl.envs.base import Camera, Env, Step, TaskCost, TaskFamily
from pbrl.envs.scenes import Scene
from pbrl.envs.suite_tasks import TASKS, canonical, roams_level_ground, view_of
from pbrl.plugins import Unusable
from pbrl.plugins.arguments import call_with
from pbrl.settings import Settings

# The root of the walker, the cheetah and the hopper has these three joints.
_ROOT = {
    "position": {"rootx": "torso position", "rootz": "torso height", "rooty": "torso pitch"},
    "velocity": {"rootx": "forward speed", "rootz": "upward speed", "rooty": "pitch rate"},
}


@cache  # Once only, since other threads may be reading the variable.
def load_suite() -> ModuleType:
    """dm_control's suite, without OpenGL: whatever back end the user's shell names may not work."""
    named = os.environ.get("MUJOCO_GL", "")
    os.environ["MUJOCO_GL"] = "disable"
    _defer_ndimage()
    suite = importlib.import_module("dm_control.suite")
    os.environ["MUJOCO_GL"] = named  # Clips bring their own context, and heed the user's choice.
    logging.getLogger("absl").setLevel(logging.ERROR)  # MuJoCo's notes on the suite's XML.
    return suite


def _defer_ndimage() -> None:
    """It is half the time of importing the suite, and only quadruped-escape's terrain uses it."""
    name = "scipy.ndimage"
    if name not in sys.modules and (spec := importlib.util.find_spec(name)) and spec.loader:
        spec.loader = importlib.util.LazyLoader(spec.loader)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        vars(sys.modules["scipy"])["ndimage"] = module


class DmControlEnv(Env):
    """Steps the physics and never renders. It has a time limit only if it is given one."""

    def __init__(
        self, task: str, action_repeat: int, arguments: Mapping[str, Any] | None = None
    ) -> None:
        domain, name = TASKS[task]
        make = getattr(load_suite(), domain).SUITE[name]
        arguments = arguments or {}
        # The LQR tasks draw their model while loading: every run must get the same one.
        self._suite = call_with(make, "task", task, arguments, ours={"random": 0})
        seconds = float(arguments.get("time_limit") or math.inf)
        self._step_limit = seconds / self._suite.control_timestep() - 1e-6
        self.has_time_limit = seconds < math.inf
        self._steps = 0
        self._task = self._suite.task
        self._physics = self._suite.physics
        # quadruped-escape uploads its terrain to `physics.contexts`, which would start OpenGL.
        self._physics.__class__ = type("Physics", (type(self._physics),), {"contexts": None})
        self._substeps = round(self._suite.control_timestep() / self._physics.timestep())
        self._action_repeat = action_repeat
        self.agent_step_seconds = self._suite.control_timestep() * action_repeat

        limits = self._suite.action_spec()
        self.actions = ActionSpace(
            low=np.where(limits.minimum < -UNBOUNDED, -1.0, limits.minimum),
            high=np.where(limits.maximum > UNBOUNDED, 1.0, limits.maximum),
        )

    def reset(self, seed: int) -> np.ndarray:
        self._task.random.seed(seed)
        self._suite.reset()
        self._steps = 0
        return self._observe()

    def step(self, action: np.ndarray) -> Step:
        control = self.actions.to_task(action)
        reward = 0.0
        for _ in range(self._action_repeat):
            self._task.before_step(control, self._physics)
            self._physics.step(self._substeps)
            self._task.after_step(self._physics)
            reward += float(self._task.get_reward(self._physics))
            terminal = self._task.get_termination(self._physics) is not None
            self._steps += 1
            truncated = self._steps >= self._step_limit
            if terminal or truncated:
                break
        return Step(self._observe(), reward, terminal, truncated)

    def pose(self) -> np.ndarray:
        """The joint positions."""
        return np.array(self._physics.data.qpos)

    def input_names(self) -> list[str]:
        return _input_names(self._task.get_observation(self._physics), self.model)

    def close(self) -> None:
        """It holds nothing but memory."""

    @property
    def model(self) -> Any:
        """MuJoCo's own `MjModel`."""
        return self._physics.model.ptr

    @property
    def data(self) -> Any:
        """MuJoCo's own `MjData`."""
        return self._physics.data.ptr

    def _observe(self) -> np.ndarray:
        parts = self._task.get_observation(self._physics).values()
        return np.concatenate(list(parts), axis=None, dtype=np.float32)


class SuiteFamily(TaskFamily):
    """Tasks that are named as domain-task, such as `walker-walk`."""

    names = TASKS
    is_built_in = True
    draws_from_poses = True
    has_common_scale = True
    performer = "robot"

    def has(self, task: str) -> bool:
        return task in TASKS

    def make(self, task: str, settings: Settings) -> DmControlEnv:
        return DmControlEnv(task, settings.action_repeat, settings.arguments("task"))

    @contextmanager
    def camera(self, task: str, settings: Settings, size: int) -> Iterator[Camera]:
        back_end = gl.back_end()
        if not back_end:
            raise Unusable(f"no OpenGL back end works; {gl.REMEDY}")
        env = self.make(task, settings)
        view = settings.page.camera or view_of(task)
        with gl.canvas(back_end, env.model, size, view) as canvas:
            canvas.marks_ground = roams_level_ground(task)
            yield Camera(partial(_draw_poses, env, canvas), env.agent_step_seconds)

    def cost(self, task: str, settings: Settings) -> TaskCost:
        return suite_tasks.COSTS[self.domain(task)]

    def title(self, task: str) -> str:
        return task.replace("-", " ")

    def instructions(self, task: str, feedback: str) -> str | None:
        return suite_tasks.INSTRUCTIONS.get((task, feedback))

    def domain(self, task: str) -> str:
        return TASKS[task][0]

    def variants(self, task: str) -> list[str]:
        domain, name = TASKS[task]
        groups = (group.split() for group in suite_tasks.VARIANTS.get(domain, []))
        names = next((group for group in groups if name in group), [name])
        return [canonical(f"{domain}-{each}") for each in names]


def _draw_poses(env: DmControlEnv, canvas: gl.Canvas, scene: Scene) -> Iterator[np.ndarray]:
    for row, pose in enumerate(scene.pose):
        if scene.begins[row]:  # Some tasks place their target, or shape the ground.
            env.reset(int(scene.episode_seed[row]))
            canvas.renew_terrain()
        if scene.shown[row]:
            env.data.qpos[:] = pose
            yield canvas.draw(env.data)


def _input_names(observation: Mapping[str, Any], model: Any) -> list[str]:
    """Of each number of the suite's own observation, flattened, and then of an action."""
    names = []
    for key, value in observation.items():
        names += _names_within(key, np.size(value), model)
    actuators = (model.actuator(each).name or str(each) for each in range(model.nu))
    return [name.replace("_", " ") for name in [*names, *(f"{a} action" for a in actuators)]]


def _names_within(key: str, size: int, model: Any) -> list[str]:
    joints = [model.joint(each).name for each in range(model.njnt)]
    if key == "height":  # The walker's.
        return ["torso height"]
    if key == "orientations":  # The walker's: the cosine and the sine of each body's pitch.
        bodies = (model.body(each).name for each in range(1, model.nbody))
        return [f"{body} {part}" for body in bodies for part in ("uprightness", "lean")]
    if key == "position" and joints[:1] == ["rootx"]:  # How far it has come is not observed.
        joints = joints[1:]
    if key in _ROOT and size == len(joints) and model.nq == model.njnt:  # One for each joint.
        return [_ROOT[key].get(joint, f"{joint} {key}") for joint in joints]
    return [key] if size == 1 else [f"{key}[{place}]" for place in range(size)]
