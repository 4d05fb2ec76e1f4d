"""A dm_control task with flat observations, actions in [-1, 1] and a seed for each episode."""

import importlib
import logging
import os
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from pbrl.envs.suite_tasks import TASKS

if TYPE_CHECKING:
    from pbrl.envs.gym_env import GymEnv

# The suite reports a control without limits as one of +-1e10.
_UNBOUNDED = 1e9


def load_suite() -> ModuleType:
    """dm_control's suite, without OpenGL: whatever back end the user's shell names may not work."""
    named = os.environ.get("MUJOCO_GL", "")
    os.environ["MUJOCO_GL"] = "disable"
    suite = importlib.import_module("dm_control.suite")
    os.environ["MUJOCO_GL"] = named  # Clips bring their own context, and heed the user's choice.
    logging.getLogger("absl").setLevel(logging.ERROR)  # MuJoCo's notes on the suite's XML.
    return suite


def open_environment(task: str, action_repeat: int) -> "DmControlEnv | GymEnv":
    if task in TASKS:
        return DmControlEnv(task, action_repeat)
    from pbrl.envs.gym_env import GymEnv

    return GymEnv(task, action_repeat)


class DmControlEnv:
    """Steps the physics and never renders. Time limits are the caller's business."""

    truncated = False

    def __init__(self, task: str, action_repeat: int) -> None:
        # The LQR tasks draw their body while loading: every run must get the same one.
        self._suite = load_suite().load(*TASKS[task], task_kwargs={"random": 0})
        self._task, self._physics = self._suite.task, self._suite.physics
        # quadruped-escape uploads its terrain to `physics.contexts`, which would start OpenGL.
        self._physics.__class__ = type("Physics", (type(self._physics),), {"contexts": None})
        self._substeps = round(self._suite.control_timestep() / self._physics.timestep())
        self._action_repeat = action_repeat
        self.decision_seconds: float = self._suite.control_timestep() * action_repeat

        actions = self._suite.action_spec()
        low = np.where(actions.minimum < -_UNBOUNDED, -1.0, actions.minimum)
        high = np.where(actions.maximum > _UNBOUNDED, 1.0, actions.maximum)
        self._centre, self._radius = (high + low) / 2, (high - low) / 2
        self.bounds = np.stack([low, high])
        self.action_size: int = actions.shape[0]

    def reset(self, seed: int) -> np.ndarray:
        self._task.random.seed(seed)
        self._suite.reset()
        return self._observe()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        """The next observation, the reward summed over the repeats, and whether the task ended."""
        control = self._centre + self._radius * action
        reward, terminal = 0.0, False
        for _ in range(self._action_repeat):
            self._task.before_step(control, self._physics)
            self._physics.step(self._substeps)
            self._task.after_step(self._physics)
            reward += float(self._task.get_reward(self._physics))
            if terminal := self._task.get_termination(self._physics) is not None:
                break
        return self._observe(), reward, terminal

    def pose(self) -> np.ndarray:
        """The joint positions: with the episode's seed, enough to draw this moment again."""
        return np.array(self._physics.data.qpos)

    def simulation(self) -> tuple[Any, Any]:
        """MuJoCo's own model and data."""
        return self._physics.model.ptr, self._physics.data.ptr

    def close(self) -> None:
        """It holds nothing but memory."""

    def _observe(self) -> np.ndarray:
        parts = self._task.get_observation(self._physics).values()
        return np.concatenate(list(parts), axis=None, dtype=np.float32)
