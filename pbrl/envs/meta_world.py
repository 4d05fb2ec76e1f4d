"""The 50 manipulation tasks of Meta-World (Yu et al. 2019), which is installed separately."""

import importlib
import importlib.util
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from pbrl.compute import gl
from pbrl.envs.actions import ActionSpace
from pbrl.envs.base import Camera, Env, Step, TaskCost, TaskFamily
from pbrl.envs.scenes import Scene
from pbrl.envs.suite import load_suite
from pbrl.plugins import Unusable, metrics
from pbrl.settings import Settings

# It pins an older MuJoCo than dm_control needs, and works on ours. So pip must ignore its pins.
INSTALL = "-m pip install --no-deps metaworld==3.1.2 imageio"

# Our view is from one side of the table, where the arm hides least. It replaces this camera.
_CAMERA = "corner"
_EYE, _FOCUS, _DEGREES = np.array([0.9, 0.3, 0.7]), np.array([0, 0.68, 0.1]), 45

PREFIX = "metaworld-"

NAMES = """
    assembly basketball bin-picking box-close button-press button-press-topdown
    button-press-topdown-wall button-press-wall coffee-button coffee-pull coffee-push dial-turn
    disassemble door-close door-lock door-open door-unlock drawer-close drawer-open
    faucet-close faucet-open hammer hand-insert handle-press handle-press-side handle-pull
    handle-pull-side lever-pull peg-insert-side peg-unplug-side pick-out-of-hole pick-place
    pick-place-wall plate-slide plate-slide-back plate-slide-back-side plate-slide-side push
    push-back push-wall reach reach-wall shelf-place soccer stick-pull stick-push sweep
    sweep-into window-close window-open
""".split()  # noqa: SIM905

_OBJECT = [*"xyz", *(f"rotation[{place}]" for place in range(4))]
_MOMENT = [
    *(f"hand {axis}" for axis in "xyz"),
    "gripper opening",
    *(f"{thing} {part}" for thing in ("object", "second object") for part in _OBJECT),
]
INPUT_NAMES = [  # Of an observation, and then of an action.
    *_MOMENT,
    *(f"previous {name}" for name in _MOMENT),
    *(f"goal {axis}" for axis in "xyz"),
    *(f"{part} action" for part in (*"xyz", "gripper")),
]

# Of the tasks that papers on preference-based RL use.
GOALS = {
    "button-press": "push the red button all the way in",
    "door-close": "push the door shut",
    "door-lock": "turn the lock's lever down",
    "door-open": "hook the handle and swing the door wide open",
    "door-unlock": "turn the lock's lever up",
    "drawer-close": "push the drawer shut",
    "drawer-open": "hook the handle and pull the drawer all the way out",
    "hammer": "pick up the hammer and drive the nail in",
    "plate-slide": "slide the plate into the goal",
    "soccer": "push the ball into the goal",
    "sweep-into": "move the block into the hole in the table, which the blue dot marks",
    "window-close": "slide the window shut by its handle",
    "window-open": "slide the window open by its handle",
}

# What follows the goal in the instructions, by kind of feedback.
HOW_TO_JUDGE = {
    "preference": (
        "Choose the clip in which more of that is done, or stays done for longer. If none of it is "
        "done in either, choose the one in which the gripper is nearer to what it must move."
    ),
    "rating": (
        "Give the lowest rating if the gripper stays far from what it must move, a low one if it "
        "only gets there, and the highest if the job is done throughout."
    ),
}


class MetaWorldEnv(Env):
    """An episode has 500 steps and its own goal, which is the end of the observation."""

    actions = ActionSpace(-np.ones(4), np.ones(4))
    has_time_limit = True

    def __init__(self, task: str, action_repeat: int) -> None:
        load_suite()  # It imports MuJoCo without OpenGL.
        classes = importlib.import_module("metaworld.env_dict")
        name = f"{task.removeprefix(PREFIX)}-v3-goal-observable"
        self._sawyer = classes.ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[name](seed=0)
        # Otherwise it would keep its first goal, or draw from NumPy's global generator.
        self._sawyer._freeze_rand_vec = False
        self._sawyer.seeded_rand_vec = True
        self._action_repeat = action_repeat
        self.model: Any = self._sawyer.model
        self.data: Any = self._sawyer.data
        self.agent_step_seconds = self._sawyer.dt * action_repeat

    def reset(self, seed: int) -> np.ndarray:
        self._sawyer.seed(seed)  # Its `reset` takes a seed, and ignores it.
        observation, _ = self._sawyer.reset()
        return np.array(observation, np.float32)

    def step(self, action: np.ndarray) -> Step:
        total, success = 0.0, False
        for _ in range(self._action_repeat):
            observation, reward, _, truncated, info = self._sawyer.step(action)
            total += float(reward)
            metrics.log_info(info)
            success |= bool(info["success"])
            if truncated:
                break
        return Step(np.array(observation, np.float32), total, False, truncated, success)

    def pose(self) -> np.ndarray:
        """The joint positions."""
        return np.array(self.data.qpos)

    def input_names(self) -> list[str]:
        return INPUT_NAMES

    def close(self) -> None:
        """It holds nothing but memory."""


class MetaWorldFamily(TaskFamily):
    """Tasks that are named as `metaworld-button-press` is."""

    names = tuple(PREFIX + name for name in NAMES)
    is_built_in = True
    draws_from_poses = True
    has_common_scale = True
    performer = "robot arm"

    def has(self, task: str) -> bool:
        return task in self.names

    def missing(self) -> str | None:
        if all(map(importlib.util.find_spec, ("metaworld", "imageio"))):
            return None
        return f"Meta-World is not installed. Run: {shlex.quote(sys.executable)} {INSTALL}"

    def make(self, task: str, settings: Settings) -> MetaWorldEnv:
        if missing := self.missing():
            raise Unusable(missing)
        for name in settings.arguments("task"):
            raise Unusable(f"takes no arguments, so leave out args.task.{name}")
        return MetaWorldEnv(task, settings.action_repeat)

    @contextmanager
    def camera(self, task: str, settings: Settings, size: int) -> Iterator[Camera]:
        back_end = gl.back_end()
        if not back_end:
            raise Unusable(f"no OpenGL back end works; {gl.REMEDY}")
        env = self.make(task, settings)
        _turn_cameras_upright(env.model)
        if settings.page.camera is None:
            _aim(env.model.camera(_CAMERA))
        with gl.canvas(back_end, env.model, size, settings.page.camera or _CAMERA) as canvas:
            yield Camera(partial(_draw_poses, env, canvas), env.agent_step_seconds)

    def cost(self, task: str, settings: Settings) -> TaskCost:
        return TaskCost(observation_size=39, action_size=4, pose_size=16, step_microseconds=700)

    def title(self, task: str) -> str:
        return task.removeprefix(PREFIX).replace("-", " ")

    def instructions(self, task: str, feedback: str) -> str | None:
        goal = GOALS.get(task.removeprefix(PREFIX))
        return goal and f"The robot arm should {goal}. {HOW_TO_JUDGE[feedback]}"


def _turn_cameras_upright(model: Any) -> None:
    """Its corner cameras are all upside down."""
    import mujoco

    for name in ("corner", "corner2", "corner3", "corner4"):
        quaternion = model.camera(name).quat
        mujoco.mju_mulQuat(quaternion, quaternion.copy(), np.array([0.0, 0, 0, 1]))


def _aim(camera: Any) -> None:
    import mujoco

    back = (_EYE - _FOCUS) / np.linalg.norm(_EYE - _FOCUS)
    right = np.cross([0, 0, 1], back) / np.linalg.norm(back[:2])
    axes = np.column_stack([right, np.cross(back, right), back])
    camera.pos, camera.fovy = _EYE, _DEGREES
    mujoco.mju_mat2Quat(camera.quat, axes.ravel())


def _draw_poses(env: MetaWorldEnv, canvas: gl.Canvas, scene: Scene) -> Iterator[np.ndarray]:
    for row, pose in enumerate(scene.pose):
        if scene.begins[row]:  # That places the furniture, and the mark of the goal.
            env.reset(int(scene.episode_seed[row]))
        if scene.shown[row]:
            env.data.qpos[:] = pose
            yield canvas.draw(env.data)
