"""The report's tables."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.report import inference, published
from orchestrator.report.study import NoData, Study
from pbrl.settings import Settings

ALL_TASKS = "all tasks"

_MOST_COMPARED = 12  # Conditions, each against each. Of more, only the best meets the others.


def normalised_returns(study: Study) -> pd.DataFrame:
    rows = []
    for task, condition in study.episodes:
        if rounds := (settings := study.spec.conditions[condition]).round_steps:
            edges = (0, rounds[-1]), (rounds[-1], settings.steps), (0, settings.steps)
            for span, edge in zip(published.SPANS, edges, strict=True):
                rows.append(_row(study, task, condition, {"span": span}, edge, span))
    return _table(study, rows)


def same_pairs(study: Study) -> pd.DataFrame:
    asking = {k: v for k, v in study.spec.conditions.items() if v.labeller != "none"}
    if not (matched := {k: v.rounds.match for k, v in asking.items() if v.rounds.match}):
        raise NoData("no teacher is held to a crowd's pairs; the preset paper-table2 does that")
    return _first_round(study, {*matched, *matched.values()}, lambda _: "same pairs")


def by_agreement(study: Study) -> pd.DataFrame:
    def plain(settings: Settings) -> Settings:
        return replace(settings, rounds=replace(settings.rounds, pick="random"))

    voting = {k: v for k, v in study.spec.conditions.items() if v.has_votes}
    if not (picking := [plain(each) for each in voting.values() if each != plain(each)]):
        raise NoData("no condition picks its labels by agreement; the preset paper-table3 does")
    names = {name for name, settings in voting.items() if plain(settings) in picking}
    return _first_round(study, names, lambda settings: settings.rounds.pick)


def final_returns(study: Study) -> pd.DataFrame:
    rows = []
    for task, scores in _scores(study).items():
        for condition, values in scores.items():
            pooled, middle = np.concatenate(values), inference.interquartile_mean(values)
            rows.append(
                {"task": task, "condition": study.label(condition), f"{study.noun}s": len(pooled)}
                | {"mean": pooled.mean(), "interquartile_mean": middle.value}
                | {"low": middle.low, "high": middle.high}
            )
    return pd.DataFrame(rows)


def improvements(study: Study) -> pd.DataFrame:
    rows = []
    for task, scores in _scores(study).items():
        ranked = sorted(scores, key=lambda name: -np.concatenate(scores[name]).mean())
        meetings = list(combinations(ranked, 2))
        for ours, theirs in meetings[: len(ranked) - 1 if len(ranked) > _MOST_COMPARED else None]:
            chance, low, high = inference.improvement(scores[ours], scores[theirs])
            names = {"task": task, "condition": study.label(ours), "against": study.label(theirs)}
            rows.append(names | {"probability": chance, "low": low, "high": high})
    if not rows:
        raise NoData("no task has finished runs of two conditions")
    return pd.DataFrame(rows)


def _scores(study: Study) -> dict[str, dict[str, inference.Scores]]:
    """Final returns by task and condition; and over all tasks, for the conditions with them all."""
    if not study.finals:
        raise NoData("no run has finished")
    found: dict[str, dict[str, inference.Scores]] = {}
    for (task, condition), runs in study.finals.items():
        found.setdefault(task, {})[condition] = [study.values(runs, "final_return").to_numpy()]
    whole = [name for name in study.spec.conditions if all(name in t for t in found.values())]
    if len(found) > 1 and whole:
        found[ALL_TASKS] = {name: [each[name][0] for each in found.values()] for name in whole}
    return found


def _first_round(study: Study, names: set[str], item: Callable[[Settings], str]) -> pd.DataFrame:
    """From the first round until the second, or the end."""
    rows = []
    for task, condition in (key for key in study.episodes if key[1] in names):
        settings = study.spec.conditions[condition]
        start, stop, *_ = [*settings.round_steps, settings.steps]
        rows.append(_row(study, task, condition, {}, (start, stop), item(settings)))
    return _table(study, rows)


def _row(
    study: Study, task: str, condition: str, more: dict[str, str], edges: tuple[int, int], item: str
) -> dict[str, Any]:
    episodes = study.episodes[task, condition].dropna(subset="normalised_return")
    if (inside := episodes[episodes.step.between(*edges, "right")]).empty:
        return {}
    values = study.values(inside, "normalised_return")
    return {
        "task": task,
        "condition": study.label(condition),
        **more,
        "from_step": edges[0],
        "to_step": inside.step.max(),
        f"{study.noun}s": len(values),
        "normalised_return": values.mean(),
        "standard_error": values.sem(),
        "paper": published.value(task, study.spec.conditions[condition], item),
    }


def _table(study: Study, rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    if found := [row for row in rows if row]:
        return pd.DataFrame(found)
    if len({each.labeller == "none" for each in study.spec.conditions.values()}) < 2:
        raise NoData(
            "a normalised return needs a condition that learns from labels, and one on the task "
            "reward (labeller: none); pbrl run --extend can add either"
        )
    raise NoData("no episode has a task-reward return above zero to compare it with")
