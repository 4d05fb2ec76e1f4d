"""The tables of the final evaluations. Each function gives one, or raises `NoData`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from orchestrator.report.control import inference
from orchestrator.report.control.study import ControlStudy
from orchestrator.report.interface import NoData
from pbrl.envs import family_of

ALL_TASKS = "all tasks"

_MOST_COMPARED = 12  # Conditions, each against each. Of more, only the best is set against others.

Values = Mapping[tuple[str, str], np.ndarray]  # By task and condition, one for each unit.


@dataclass(frozen=True)
class Pool:
    """The values of one task, or of several, for the conditions that have some on each."""

    name: str
    tasks: Sequence[str]
    scores: Mapping[str, inference.Scores]  # By condition.

    def covers(self, study: ControlStudy, condition: str) -> str:
        """What a statistic of that condition rests on."""
        return study.covers(self.tasks, condition, sum(map(len, self.scores[condition])))


def pools(study: ControlStudy, values: Values) -> list[Pool]:
    """One for each task that has values, and then one for all of those, named for what it has."""
    tasks = list(dict.fromkeys(task for task, _ in values))
    groups = {task: [task] for task in tasks}
    if len(tasks) > 1:
        planned = len(study.spec.tasks)
        groups[ALL_TASKS if len(tasks) == planned else f"{len(tasks)} of {planned} tasks"] = tasks
    found = []
    for name, group in groups.items():
        whole = [k for k in study.spec.conditions if all((task, k) in values for task in group)]
        found.append(Pool(name, group, {k: [values[task, k] for task in group] for k in whole}))
    return found


def final_returns(study: ControlStudy) -> pd.DataFrame:
    """The mean and the interquartile mean of the final returns, by task and condition."""
    rows = []
    for pool in filter(_has_one_scale, _final_pools(study)):
        for condition, scores in pool.scores.items():
            estimate = inference.interquartile_mean(scores)
            rows.append(
                {
                    "task": pool.name,
                    "condition": study.label(condition),
                    f"{study.unit}s": sum(map(len, scores)),
                    "mean": inference.mean(scores).value,
                    "interquartile_mean": estimate.value,
                    "low": estimate.low,
                    "high": estimate.high,
                    "standard_error": inference.standard_error(scores),
                    "covers": pool.covers(study, condition),
                }
            )
    return pd.DataFrame(rows)


def final_success(study: ControlStudy) -> pd.DataFrame:
    """The mean success rate of the final evaluations, for the tasks that report success."""
    rows = []
    for (task, condition), runs in study.finished_runs.items():
        rates = study.unit_means(runs, "final_success")
        if rates.empty:
            continue
        estimate = inference.mean([rates.to_numpy()])
        rows.append(
            {
                "task": task,
                "condition": study.label(condition),
                f"{study.unit}s": len(rates),
                "success_rate": estimate.value,
                "standard_error": rates.sem(),
                "low": estimate.low,
                "high": estimate.high,
                "covers": study.covers([task], condition, len(rates)),
            }
        )
    if not rows:
        raise NoData("no run has finished on a task that reports success")
    return pd.DataFrame(rows)


def improvements(study: ControlStudy) -> pd.DataFrame:
    """The probability that a run of one condition beats a run of another with a lower mean."""
    rows = []
    for pool in _final_pools(study):
        ranked = _ranked(pool)
        if len(ranked) > _MOST_COMPARED:
            compared = [(ranked[0], other) for other in ranked[1:]]
        else:
            compared = list(combinations(ranked, 2))
        for better, worse in compared:
            estimate = inference.probability_of_improvement(pool.scores[better], pool.scores[worse])
            rows.append(
                {
                    "task": pool.name,
                    "condition": study.label(better),
                    "against": study.label(worse),
                    "probability": estimate.value,
                    "low": estimate.low,
                    "high": estimate.high,
                    "covers": f"{pool.covers(study, better)} against {pool.covers(study, worse)}",
                }
            )
    if not rows:
        raise NoData("no task has finished runs of two conditions")
    return pd.DataFrame(rows)


def _final_pools(study: ControlStudy) -> list[Pool]:
    if not study.finished_runs:
        raise NoData("no run has finished")
    groups = study.finished_runs.items()
    return pools(
        study, {k: study.unit_means(runs, "final_return").to_numpy() for k, runs in groups}
    )


def _has_one_scale(pool: Pool) -> bool:
    family, *others = {family_of(task) for task in pool.tasks}
    return len(pool.tasks) == 1 or (family.has_common_scale and not others)


def _ranked(pool: Pool) -> list[str]:
    """The best first: by the mean return or, where the scales differ, by its rank on each task."""
    means = pd.DataFrame({k: [runs.mean() for runs in each] for k, each in pool.scores.items()})
    overall = (means if _has_one_scale(pool) else means.rank(axis=1)).mean()
    return list(overall.sort_values(ascending=False, kind="stable").index)
