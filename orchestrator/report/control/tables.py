"""The report's tables. Each function gives one, or raises `NoData`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from orchestrator.report.control import inference, published
from orchestrator.report.control.study import ControlStudy
from orchestrator.report.interface import NoData
from pbrl.labellers import labeller_of
from pbrl.queries.schedule import round_steps
from pbrl.settings import Settings

ALL_TASKS = "all tasks"

_MOST_COMPARED = 12  # Conditions, each against each. Of more, only the best is set against others.


@dataclass(frozen=True)
class _Span:
    """The episodes of a task and condition that end after step `start` and by step `stop`."""

    task: str
    condition: str
    start: int
    stop: int
    name: str  # Under which `published` has the paper's value for it.


def normalised_returns(study: ControlStudy) -> pd.DataFrame:
    """Table 1: normalised return up to the last round, after it, and overall."""
    spans = []
    for task, condition in study.episodes:
        settings = study.spec.conditions[condition]
        if round_steps(settings):
            last_round = round_steps(settings)[-1]
            spans += [
                _Span(task, condition, 0, last_round, published.UP_TO_LAST_ROUND),
                _Span(task, condition, last_round, settings.steps, published.AFTER_LAST_ROUND),
                _Span(task, condition, 0, settings.steps, published.OVERALL),
            ]
    return _normalised_table(study, spans)


def same_pairs(study: ControlStudy) -> pd.DataFrame:
    """Table 2: normalised return after a first round in which a teacher labels a crowd's pairs."""
    asking = {k: v for k, v in study.spec.conditions.items() if labeller_of(v).gives_labels}
    crowd_of = {name: each.rounds.match for name, each in asking.items() if each.rounds.match}
    if not crowd_of:
        raise NoData("no teacher is held to a crowd's pairs; the preset paper-table2 does that")
    quantities = dict.fromkeys([*crowd_of, *crowd_of.values()], published.SAME_PAIRS)
    return _normalised_table(study, _first_rounds(study, quantities)).drop(columns="span")


def by_agreement(study: ControlStudy) -> pd.DataFrame:
    """Table 3: normalised return after the first round, by how its labels were picked."""

    def at_random(settings: Settings) -> Settings:
        return replace(settings, rounds=replace(settings.rounds, pick="random"))

    voting = {k: v for k, v in study.spec.conditions.items() if labeller_of(v).gives_votes}
    baselines = [at_random(each) for each in voting.values() if each.rounds.pick != "random"]
    if not baselines:
        raise NoData("no condition picks its labels by agreement; the preset paper-table3 does")
    quantities: dict[str, str] = {
        name: each.rounds.pick for name, each in voting.items() if at_random(each) in baselines
    }
    return _normalised_table(study, _first_rounds(study, quantities)).drop(columns="span")


def final_returns(study: ControlStudy) -> pd.DataFrame:
    """The mean and the interquartile mean of the final returns, by task and condition."""
    rows = []
    for task, by_condition in _final_scores(study).items():
        for condition, scores in by_condition.items():
            pooled = np.concatenate(scores)
            estimate = inference.interquartile_mean(scores)
            rows.append(
                {
                    "task": task,
                    "condition": study.label(condition),
                    f"{study.unit}s": len(pooled),
                    "mean": pooled.mean(),
                    "interquartile_mean": estimate.value,
                    "low": estimate.low,
                    "high": estimate.high,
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
            }
        )
    if not rows:
        raise NoData("no run has finished on a task that reports success")
    return pd.DataFrame(rows)


def improvements(study: ControlStudy) -> pd.DataFrame:
    """The probability that a run of one condition beats a run of another with a lower mean."""
    rows = []
    for task, scores in _final_scores(study).items():
        ranked = sorted(scores, key=lambda name: -np.concatenate(scores[name]).mean())
        if len(ranked) > _MOST_COMPARED:
            compared = [(ranked[0], other) for other in ranked[1:]]
        else:
            compared = list(combinations(ranked, 2))
        for better, worse in compared:
            estimate = inference.probability_of_improvement(scores[better], scores[worse])
            rows.append(
                {
                    "task": task,
                    "condition": study.label(better),
                    "against": study.label(worse),
                    "probability": estimate.value,
                    "low": estimate.low,
                    "high": estimate.high,
                }
            )
    if not rows:
        raise NoData("no task has finished runs of two conditions")
    return pd.DataFrame(rows)


def _final_scores(study: ControlStudy) -> dict[str, dict[str, inference.Scores]]:
    """Final returns by task and condition. `ALL_TASKS` has the conditions that every task has."""
    if not study.finished_runs:
        raise NoData("no run has finished")
    scores: dict[str, dict[str, inference.Scores]] = {}
    for (task, condition), runs in study.finished_runs.items():
        scores.setdefault(task, {})[condition] = [study.unit_means(runs, "final_return").to_numpy()]
    tasks = list(scores)
    complete = [name for name in study.spec.conditions if all(name in scores[t] for t in tasks)]
    if len(tasks) > 1 and complete:
        scores[ALL_TASKS] = {name: [scores[task][name][0] for task in tasks] for name in complete}
    return scores


def _first_rounds(study: ControlStudy, quantities: dict[str, str]) -> Iterator[_Span]:
    """From the first round until the second or the end, for each condition in `quantities`."""
    for task, condition in study.episodes:
        if condition in quantities:
            settings = study.spec.conditions[condition]
            start, stop, *_ = [*round_steps(settings), settings.steps]
            yield _Span(task, condition, start, stop, quantities[condition])


def _normalised_table(study: ControlStudy, spans: Iterable[_Span]) -> pd.DataFrame:
    """A row for each span that has a normalised return, with the paper's value beside ours."""
    rows = []
    for span in spans:
        episodes = study.episodes[span.task, span.condition].dropna(subset="normalised_return")
        inside = episodes[episodes.step.between(span.start, span.stop, "right")]
        if inside.empty:
            continue
        values = study.unit_means(inside, "normalised_return")
        settings = study.spec.conditions[span.condition]
        rows.append(
            {
                "task": span.task,
                "condition": study.label(span.condition),
                "span": span.name,
                "from_step": span.start,
                "to_step": inside.step.max(),
                f"{study.unit}s": len(values),
                "normalised_return": values.mean(),
                "standard_error": values.sem(),
                "paper": published.value(span.task, settings, span.name),
            }
        )
    if rows:
        return pd.DataFrame(rows)
    on_task_reward = [not labeller_of(each).gives_labels for each in study.spec.conditions.values()]
    if all(on_task_reward) or not any(on_task_reward):
        raise NoData(
            "a normalised return needs a condition that learns from labels, and one on the task "
            "reward (labeller: none); pbrl run --extend can add either"
        )
    raise NoData("no episode has a task-reward return above zero to compare it with")
