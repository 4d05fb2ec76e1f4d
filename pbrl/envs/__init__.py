"""Environments, and the clips that are drawn of them. It imports the folders before it.

To add a family of tasks, implement `base.TaskFamily` in a new file and put it in `FAMILIES`.
"""

import numpy as np

from pbrl.data.pairs import Pairs
from pbrl.envs.base import Env, TaskFamily
from pbrl.envs.filmed import from_poses
from pbrl.envs.gym_family import GymFamily
from pbrl.envs.meta_world import MetaWorldFamily
from pbrl.envs.no_simulator import NoSimulator
from pbrl.envs.suite import SuiteFamily
from pbrl.settings import Settings

FAMILIES: dict[str, TaskFamily] = {
    "dm_control": SuiteFamily(),
    "meta-world": MetaWorldFamily(),
    "none": NoSimulator(),
    "gymnasium": GymFamily(),  # Last, since it takes any import path.
}


def family_of(task: str) -> TaskFamily:
    """The family that a task belongs to."""
    return next(family for family in FAMILIES.values() if family.has(task))


def make_env(task: str, settings: Settings) -> Env:
    """A new environment of any task."""
    family = family_of(task)
    if settings.observation == "pixels" and family.draws_from_poses:
        return from_poses(family, task, settings)
    return family.make(task, settings)


def listed_tasks() -> list[str]:
    """The tasks of every family that can list its own."""
    return [name for family in FAMILIES.values() for name in family.names]


def has_reward(task: str, pairs: Pairs) -> bool:
    """Whether the task has a true reward. A dm_control task has, even where it is zero."""
    return family_of(task).is_built_in or bool(np.ptp(pairs.true_reward) > 0)
