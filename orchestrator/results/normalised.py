"""Normalised return (Eq. 3 of the study): an episode's return over the task-reward runs' mean."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from orchestrator.plan.spec import Spec, flatten
from pbrl.settings import Settings

_LEAST_REFERENCE = 1e-6


def nearest(spec: Spec, condition: str, suits: Callable[[Settings], bool]) -> str | None:
    """Of the conditions that suit and have episodes as long, the one most like `condition`."""
    ours = spec.conditions[condition]
    flat = flatten(ours)
    found = {
        name: sum(value != flat[key] for key, value in flatten(theirs).items())
        for name, theirs in spec.conditions.items()
        if suits(theirs) and theirs.episode_steps == ours.episode_steps
    }
    return min(found, key=found.__getitem__, default=None)


def reference(spec: Spec, condition: str) -> str | None:
    return nearest(spec, condition, lambda settings: settings.labeller == "none")


def comparable(runs: pd.DataFrame, returns: pd.DataFrame) -> pd.DataFrame:
    """The episodes that a mean can rest on, with the same runs behind it at every step.

    Of each task and condition: its finished runs. If there are none: those that have begun and
    not failed, or else the failed ones, as far as all of them have come.
    """
    group, run = ["task", "condition"], ["task", "condition", "replicate", "seed"]
    last = returns.groupby(run, as_index=False).step.max().merge(runs[[*run, "state"]])
    last["rank"] = (last.state != "done").astype(int) + (last.state == "failed")
    last = last[last["rank"] == last.groupby(group)["rank"].transform("min")]
    last = last.assign(reach=last.groupby(group).step.transform("min"))
    table = returns.merge(last[[*run, "reach"]])
    return table[table.step <= table.reach].drop(columns="reach")


def normalised(spec: Spec, runs: pd.DataFrame, returns: pd.DataFrame) -> np.ndarray:
    """For each row of `returns`; NaN where the reference is absent, not yet that far, or zero."""
    found = np.full(len(returns), np.nan)
    groups = dict(iter(comparable(runs, returns).groupby(["task", "condition"])))
    references = {condition: reference(spec, condition) for condition in spec.conditions}
    for (task, condition), rows in returns.groupby(["task", "condition"]).indices.items():
        if (theirs := groups.get((task, references[condition]))) is None:
            continue
        ours = returns.iloc[rows]
        # A stage's end ends an episode, so two conditions' episodes need not end on the same steps.
        curves = [
            np.interp(ours.step, each.step, each.true_return, right=np.nan)
            for _, each in theirs.groupby(["replicate", "seed"])
        ]
        mean = np.mean(curves, 0)
        found[rows] = ours.true_return / np.where(mean > _LEAST_REFERENCE, mean, np.nan)
    return found
