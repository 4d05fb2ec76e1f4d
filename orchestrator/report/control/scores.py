"""B-Pref's normalised scores (Lee et al., NeurIPS 2021).

A run's score is its final evaluation over the mean of those of the runs on the task's own reward.
The evaluation is the success rate where the task reports one, and otherwise the return.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from orchestrator.report.control import inference
from orchestrator.report.control.study import ControlStudy
from orchestrator.report.control.tables import ALL_TASKS
from orchestrator.report.interface import NoData
from orchestrator.results import normalised
from pbrl.labellers import labeller_of

_MEASURES = {"final_success": "success rate", "final_return": "return"}  # By column of `runs`.


@dataclass(frozen=True)
class _Row:
    """One condition's scores, on a task or on all tasks."""

    task: str
    condition: str
    scores: inference.Scores  # Empty if there is nothing to divide by.
    measure: str = ""
    reference: float = np.nan  # The mean of the task-reward runs.
    note: str | None = None  # Why it has no scores.


def normalised_scores(study: ControlStudy) -> pd.DataFrame:
    """The mean and the interquartile mean of the scores, by task and condition."""
    asking = {k for k, each in study.spec.conditions.items() if labeller_of(each).gives_labels}
    if len(asking) in (0, len(study.spec.conditions)):
        raise NoData(
            "a normalised score needs a condition that learns from labels, and one on the task "
            "reward (labeller: none); pbrl run --extend can add either"
        )
    rows = [_of_task(study, task, condition) for task, condition in study.finished_runs]
    learned = [row for row in rows if row.condition in asking]
    if not learned:
        raise NoData("no run that learns from labels has finished")
    if not any(row.scores for row in learned):
        raise NoData(f"on {learned[0].task} {learned[0].note}")
    return pd.DataFrame(_cells(study, row) for row in [*rows, *_over_tasks(study, rows)])


def _of_task(study: ControlStudy, task: str, condition: str) -> _Row:
    column = _scored_column(study, task)
    measure = _MEASURES[column]
    baseline = normalised.reference(study.spec, condition)
    if baseline is None:
        note = "no task-reward condition has the same episode length and task arguments"
        return _Row(task, condition, [], measure, note=note)
    if (task, baseline) not in study.finished_runs:
        return _Row(task, condition, [], measure, note="no task-reward run has finished")
    reference = study.unit_means(study.finished_runs[task, baseline], column).mean()
    if reference <= normalised.LEAST_REFERENCE:
        note = f"the task-reward runs' mean {measure} is not above zero"
        return _Row(task, condition, [], measure, reference, note)
    values = study.unit_means(study.finished_runs[task, condition], column).to_numpy()
    return _Row(task, condition, [values / reference], measure, reference)


def _scored_column(study: ControlStudy, task: str) -> str:
    """Success counts only if every finished run has it: runs of an older release have none."""
    groups = (runs for (their_task, _), runs in study.finished_runs.items() if their_task == task)
    has_success = all(runs.final_success.notna().all() for runs in groups)
    return "final_success" if has_success else "final_return"


def _over_tasks(study: ControlStudy, rows: list[_Row]) -> Iterator[_Row]:
    """If several tasks have scores, a row for each condition that has scores on all of them."""
    scores = {(row.task, row.condition): row.scores[0] for row in rows if row.scores}
    tasks = list(dict.fromkeys(task for task, _ in scores))
    if len(tasks) < 2:
        return
    name = ALL_TASKS if len(tasks) == len(study.spec.tasks) else f"{ALL_TASKS} with scores"
    for condition in study.spec.conditions:
        if all((task, condition) in scores for task in tasks):
            yield _Row(name, condition, [scores[task, condition] for task in tasks])


def _cells(study: ControlStudy, row: _Row) -> dict[str, object]:
    mean = middle = inference.Estimate(np.nan, np.nan, np.nan)
    if row.scores:
        mean, middle = inference.mean(row.scores), inference.interquartile_mean(row.scores)
    return {
        "task": row.task,
        "condition": study.label(row.condition),
        "measure": row.measure,
        f"{study.unit}s": sum(map(len, row.scores)),
        "reference": row.reference,
        "mean": mean.value,
        "mean_low": mean.low,
        "mean_high": mean.high,
        "interquartile_mean": middle.value,
        "low": middle.low,
        "high": middle.high,
        "note": row.note,
    }
