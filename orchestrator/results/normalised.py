"""Normalised return: an episode's return over the mean of the runs on the task's own reward.

This is Eq. 3 of Metcalf et al. (2024). `runs` and `returns` are the tables of `frames.Results`.
"""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.spec.resolved import Spec
from orchestrator.system.plugin_errors import explained
from pbrl.agents import agent_kind
from pbrl.compute.streams import Streams
from pbrl.envs import FAMILIES
from pbrl.labellers import labeller_of
from pbrl.settings import Settings
from pbrl.settings.keys import flatten
from pbrl.training.rollout import Rollout

LEAST_REFERENCE = 1e-6  # A ratio to zero is infinite, and one to less ranks the worst run first.
NO_REFERENCE = "no task-reward condition has the same episode length and task arguments"

_GROUP = ["task", "condition"]
_RUN = [*_GROUP, "replicate", "seed"]


def same_episodes(task: str, ours: Settings, theirs: Settings) -> bool:
    """Whether returns can be compared: episodes are as long, and tasks have the same arguments.

    Without `episode_steps` the task's own limit holds, and only ours are known to have no long one.
    """
    arguments = ours.arguments("task")
    is_ours = any(each.has(task) and each.is_built_in for each in FAMILIES.values())
    may_be_long = not is_ours or "time_limit" in arguments
    same_limit = ours.time_limit(may_be_long) == theirs.time_limit(may_be_long)
    return same_limit and arguments == theirs.arguments("task")


def nearest(spec: Spec, task: str, condition: str, suits: Callable[[Settings], bool]) -> str | None:
    """The condition that differs from this one in the fewest settings, on a task.

    Only those are considered that `suits` accepts, and whose returns can be compared with its own.
    """
    ours = spec.settings[task, condition]
    differences = {
        name: _count_differences(flatten(ours), flatten(theirs))
        for name, theirs in spec.on(task).items()
        if suits(theirs) and same_episodes(task, ours, theirs)
    }
    return min(differences, key=differences.__getitem__, default=None)


def _count_differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> int:
    return sum(ours.get(key) != theirs.get(key) for key in {*ours, *theirs})


def has_task_reward(settings: Settings) -> bool:
    """Whether it learns from the task's own reward. Behaviour cloning learns from none."""
    return not labeller_of(settings).gives_labels and agent_kind(settings).needs_reward


def reference(spec: Spec, task: str, condition: str) -> str | None:
    """The condition on the task's own reward that this one is normalised by, if there is one."""
    return nearest(spec, task, condition, has_task_reward)


def comparable(runs: pd.DataFrame, returns: pd.DataFrame) -> pd.DataFrame:
    """The rows of `returns` that a mean can rest on, with the same runs behind it at every step.

    For each task and condition, those are of its finished runs. If there are none, they are of the
    runs that have begun and not failed, or else of the failed ones, as far as all have come.
    """
    progress = returns.groupby(_RUN, as_index=False).step.max().merge(runs[[*_RUN, "state"]])
    progress["rank"] = np.select([progress.state == "done", progress.state != "failed"], [0, 1], 2)
    chosen = progress[progress["rank"] == progress.groupby(_GROUP)["rank"].transform("min")]
    chosen = chosen.assign(all_reached=chosen.groupby(_GROUP).step.transform("min"))
    table = returns.merge(chosen[[*_RUN, "all_reached"]])
    return table[table.step <= table.all_reached].drop(columns="all_reached")


def normalised(spec: Spec, runs: pd.DataFrame, returns: pd.DataFrame) -> np.ndarray:
    """(episodes,): the normalised return of each row of `returns`.

    It is NaN where the reference is absent, has not come that far, or earns nothing.
    """
    ratios = np.full(len(returns), np.nan)
    groups = dict(iter(comparable(runs, returns).groupby(_GROUP)))
    for (task, condition), rows in returns.groupby(_GROUP).indices.items():
        theirs = groups.get((task, reference(spec, task, condition)))
        if theirs is None:
            continue
        ours = returns.iloc[rows]
        mean = mean_curve(theirs, ours.step)
        ratios[rows] = ours.true_return / np.where(mean > LEAST_REFERENCE, mean, np.nan)
    return ratios


def mean_curve(episodes: pd.DataFrame, steps: pd.Series) -> np.ndarray:
    """(steps,): the runs' mean true return at these steps, or NaN where one has not come so far."""
    # A stage's end ends an episode, so two conditions' episodes need not end on the same steps.
    curves = [
        np.interp(steps, run.step, run.true_return, right=np.nan)
        for _, run in episodes.groupby(["replicate", "seed"])
    ]
    return np.asarray(np.mean(curves, 0))


# What uniformly random actions earn. It is the zero of a score, where returns are negative.

EPISODES = 30


def mean_return(task: str, settings: Settings) -> float:
    """Over the same episodes at every call. Raises BadInput if the task cannot be played here."""
    returns = np.zeros(EPISODES)
    with explained(task), closing(Rollout()) as rollout:
        unfilmed = replace(settings, observation="state")  # Random actions need no camera.
        rollout.begin(task, unfilmed, Streams(0, "random policy"), 0)
        for episode in range(EPISODES):
            while not rollout.take_successes():  # It has an entry once an episode has ended.
                returns[episode] += rollout.collect(None, 1).true_reward[0]
    return float(returns.mean())
