"""The task of a run that has only stored episodes."""

from contextlib import AbstractContextManager

from pbrl.data.dataset import NO_SIMULATOR
from pbrl.envs.base import Camera, Env, TaskCost, TaskFamily
from pbrl.plugins import Unusable
from pbrl.settings import Settings

_NONE = "this run has only stored episodes, and no simulator; `tasks` can name one"


class NoSimulator(TaskFamily):
    """It has one task, in which nothing can be played."""

    names = (NO_SIMULATOR,)
    is_built_in = False
    draws_from_poses = True  # Those of its rows say where a video shows them.
    performer = "agent"

    def has(self, task: str) -> bool:
        return task == NO_SIMULATOR

    def make(self, task: str, settings: Settings) -> Env:
        raise Unusable(_NONE)

    def camera(self, task: str, settings: Settings, size: int) -> AbstractContextManager[Camera]:
        raise Unusable(_NONE)

    def cost(self, task: str, settings: Settings) -> TaskCost:
        """A guess, since an estimate does not read the set."""
        return TaskCost(observation_size=30, action_size=6, pose_size=2, step_microseconds=0)

    def title(self, task: str) -> str:
        return "its task"
