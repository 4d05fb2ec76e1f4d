"""Final returns, normalised ones, and who beats whom. Each function may raise `NoData`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from orchestrator.results import normalised
from orchestrator.results.report import inference, views
from orchestrator.results.report.control import published
from orchestrator.results.report.control.study import (
    FINAL_RETURN,
    FINAL_SUCCESS,
    NO_REWARD,
    NORMALISED,
    RETURN,
    ControlStudy,
)
from orchestrator.results.report.figures import Plot
from orchestrator.results.report.study import NoData, Samples
from orchestrator.spec.resolved import Cell
from orchestrator.system.terminal import counted
from pbrl.envs import family_of
from pbrl.labellers import labeller_of
from pbrl.settings import Settings

MEASURES = {FINAL_SUCCESS: "success rate", FINAL_RETURN: "return"}
_MOST_COMPARED = 12  # Conditions, each against each. Of more, only the best is set against others.


def final_returns(study: ControlStudy) -> pd.DataFrame:
    """The mean and the interquartile mean of the final returns, by task and condition."""
    returns = _returns(study)
    table = views.summary(study, returns, pooled=_have_one_scale(study, {k for k, _ in returns}))
    return table.drop(columns=["mean_low", "mean_high"])


def final_intervals(study: ControlStudy) -> Plot:
    """The interquartile means of the final returns, with their intervals."""
    table = final_returns(study).rename(columns={"interquartile_mean": "value"})
    label = "Interquartile mean return"
    return views.intervals(study, table.assign(statistic=""), _returns(study), label)


def final_success(study: ControlStudy) -> pd.DataFrame:
    """The mean success rate of the final evaluations, for the tasks that report success."""
    if not study.finals(FINAL_SUCCESS):
        raise NoData("no run has finished on a task that reports success")
    table, count = views.summary(study, study.finals(FINAL_SUCCESS)), f"{study.unit}s"
    table[["success_rate", "low", "high"]] = list(map(inference.share, table["mean"], table[count]))
    columns = ["success_rate", "standard_error", "low", "high", "covers"]
    return table[["task", "condition", count, *columns]]


def improvements(study: ControlStudy) -> pd.DataFrame:
    """The probability that a run of one condition beats a run of a rival with a lower mean."""
    returns, rows = _returns(study), []
    for name, tasks, conditions in views.pools(study, returns):
        for two in dict.fromkeys(_contests(study, tasks, conditions)):
            values = [[returns[task, each] for task in tasks] for each in two]
            matched = (study.matched(*two, *each) for each in zip(*values, strict=True))
            ours, theirs = zip(*matched, strict=True)
            if not all(map(len, ours)):
                continue
            counts = zip(two, (sum(map(len, each)) for each in values), strict=True)
            covers = " against ".join(str(study.covers(tasks, *each)) for each in counts)
            if paired := study.share_stages(*two):
                pairs = counted(sum(map(len, ours)), "pair")
                covers = f"{pairs} of {study.unit}s that share stages"
            chance = inference.probability_of_improvement(ours, theirs, paired=paired)
            rows.append((name, *two, *chance, covers))
    if not rows:
        raise NoData(
            "no task has two conditions with the same episodes and different finished runs"
            + ", at one value of the sweep" * bool(study.axes)
        )
    columns = ["task", "condition", "against", "probability", "low", "high", "covers"]
    return pd.DataFrame(rows, columns=columns)


def _contests(
    study: ControlStudy, tasks: Sequence[str], conditions: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """The better first: by the mean return or, where scales differ, by its rank on each task."""
    returns = _returns(study)
    for rivals in study.rivals.values():
        copies = set.intersection(*(set(study.copies(task, rivals)) for task in tasks))
        own = [name for name in rivals if name in conditions and name not in copies]
        means = pd.DataFrame({k: [returns[task, k].mean() for task in tasks] for k in own})
        overall = (means if _have_one_scale(study, tasks) else means.rank(axis=1)).mean()
        ranked = list(overall.sort_values(ascending=False, kind="stable").index)
        if len(ranked) > _MOST_COMPARED:
            yield from ((ranked[0], other) for other in ranked[1:])
        else:
            yield from combinations(ranked, 2)


def _returns(study: ControlStudy) -> Samples:
    if not study.finals(FINAL_RETURN):
        raise NoData(NO_REWARD if study.finished_runs else "no run has finished")
    return study.finals(FINAL_RETURN)


def _have_one_scale(study: ControlStudy, tasks: Collection[str]) -> bool:
    """A return grows with the episode, so each condition's must be as long on all the tasks."""
    family, *others = {family_of(task) for task in tasks}
    limits = {(k, v.time_limit()) for (task, k), v in study.spec.settings.items() if task in tasks}
    return family.has_common_scale and not others and len(limits) == len(dict(limits))


def _require_reference(study: ControlStudy, what: str) -> None:
    if study.has_no_reward:
        raise NoData(NO_REWARD)
    if len(set(map(study.whole.is_method, study.whole.spec.conditions))) < 2:
        raise NoData(
            f"{what} needs a condition that learns from labels, and one on the task reward "
            "(labeller: none); pbrl run --extend can add either"
        )


# B-Pref's normalised scores (Lee et al., NeurIPS 2021): a run's final evaluation, over the mean of
# those of the runs on the task's own reward.


def normalised_scores(study: ControlStudy) -> pd.DataFrame:
    """The mean and the interquartile mean of the scores, by task and condition."""
    return _scores(study)[0]


def score_intervals(study: ControlStudy) -> Plot:
    """The scores with their intervals: each task's means, and its interquartile means."""
    whole, scores = _scores(study)
    if (table := whole.dropna(subset="mean")).empty:
        raise NoData(f"on {whole.task[0]} {whole.note[0]}")
    how = (", by " + table.measure).replace(", by ", "")
    how += np.where(table.note.notna(), ", from random", "")
    means = table.assign(value=table["mean"], low=table.mean_low, high=table.mean_high)
    middles = table.assign(value=table.interquartile_mean, statistic="interquartile mean" + how)
    points = pd.concat([means.assign(statistic="mean" + how), middles])
    return views.intervals(study, points, scores, "Score", marks=(0, 1))


def _scores(study: ControlStudy) -> tuple[pd.DataFrame, Samples]:
    _require_reference(study, "a normalised score")
    if not any(study.is_method(condition) for _, condition in study.finished_runs):
        raise NoData("no run that learns from labels has finished")
    rows, scores, references = {}, {}, {}
    for key in study.finished_runs:
        task, condition = key
        metric = study.scored_metrics[task]
        values = study.finals(metric).get(key, ())
        row = rows[key] = {"measure": MEASURES[metric], "reference": np.nan, "note": None}
        row |= {f"{study.unit}s": 0, "covers": study.covers([task], condition, len(values))}
        try:
            baseline = study.reference(task, condition)
            if (theirs := study.whole.finals(metric).get((task, baseline))) is None:
                raise NoData("no task-reward run has finished" if len(values) else NO_REWARD)
            floor, row["reference"] = 0.0, (top := theirs.mean())
            if top < 0:
                floor, row["note"] = study.zero_of_scores(task, baseline, top)
            elif top <= normalised.LEAST_REFERENCE:
                raise NoData(f"the task-reward runs' mean {row['measure']} is not above zero")
            scores[key] = (study.finals(metric)[key] - floor) / (top - floor)
            references[key] = inference.mean([(theirs.to_numpy() - floor) / (top - floor)])
        except NoData as missing:
            row["note"] = str(missing)
    summary = views.summary(study, scores, pooled=True, references=references)
    for row in summary.to_dict("records"):
        rows.setdefault((row["task"], row["condition"]), {"measure": ""}).update(row)
    columns = [*summary.columns[:2], "measure", summary.columns[2], "reference"]
    table = [{"task": task, "condition": name} | row for (task, name), row in rows.items()]
    return pd.DataFrame(table, columns=[*columns, *summary.columns[3:], "note"]), scores


# Normalised return in training, as in Tables 1 to 3 of Metcalf et al. (2024).

# By cell and by the name under which `published` has it: after one step, and up to another.
Spans = Mapping[Cell, Mapping[str, Sequence[int]]]


def normalised_returns(study: ControlStudy) -> pd.DataFrame:
    """Table 1: normalised return up to the last round, after it, and overall."""
    spans = {
        cell: {
            published.UP_TO_LAST_ROUND: (0, rounds[-1]),
            published.AFTER_LAST_ROUND: (rounds[-1], settings.steps),
            published.OVERALL: (0, settings.steps),
        }
        for cell, settings in study.spec.settings.items()
        if (rounds := study.rounds(*cell))
    }
    return _over_spans(study, spans)


def same_pairs(study: ControlStudy) -> pd.DataFrame:
    """Table 2: normalised return after a first round in which a teacher labels a crowd's pairs."""
    cells = [
        (task, each)
        for (task, name), settings in study.spec.settings.items()
        if (crowd := settings.rounds.match) and study.asks(name)
        for each in filter(None, (name, study.labels.get(crowd)))
    ]
    if not cells:
        raise NoData("no teacher is held to a crowd's pairs; the preset paper-table2 does that")
    return _after_first_round(study, dict.fromkeys(cells, published.SAME_PAIRS))


def by_agreement(study: ControlStudy) -> pd.DataFrame:
    """Table 3: normalised return after the first round, by how its labels were picked."""

    def at_random(settings: Settings) -> Settings:
        return replace(settings, rounds=replace(settings.rounds, pick="random"))

    voting = {k: v for k, v in study.spec.settings.items() if labeller_of(v).gives_votes}
    baselines = [(k[0], at_random(v)) for k, v in voting.items() if v.rounds.pick != "random"]
    if not baselines:
        raise NoData("no condition picks its labels by agreement; the preset paper-table3 does")
    picks = {k: v.rounds.pick for k, v in voting.items() if (k[0], at_random(v)) in baselines}
    return _after_first_round(study, picks)


def _after_first_round(study: ControlStudy, quantities: Mapping[Cell, str]) -> pd.DataFrame:
    spans = {
        cell: {quantity: [*study.rounds(*cell), study.spec.settings[cell].steps][:2]}
        for cell, quantity in quantities.items()
    }
    return _over_spans(study, spans).drop(columns="span")


def _over_spans(study: ControlStudy, spans: Spans) -> pd.DataFrame:
    """A row for each span that has episodes, with the paper's value beside ours."""
    _require_reference(study, "a normalised return")
    rows = [
        _span_row(study, key, name, start, stop)
        for key, episodes in study.curves(RETURN).items()
        for name, (start, stop) in spans.get(key, {}).items()
        if episodes.step.between(start, stop, "right").any()
    ]
    if not rows:
        raise NoData("no run that learns from labels has finished an episode that it is about")
    return pd.DataFrame(rows)


def _span_row(
    study: ControlStudy, key: tuple[str, str], span: str, start: int, stop: int
) -> dict[str, object]:
    def reached(name: str) -> int:
        is_done, whole = (task, name) in study.whole.finished_runs, study.whole
        last = whole.curves(RETURN)[task, name].step.max()
        return whole.spec.settings[task, name].steps if is_done else int(last)

    (task, condition), episodes = key, study.curves(RETURN)[key]
    episodes, end = episodes[episodes.step.between(start, stop, "right")], reached(condition)
    try:
        baseline = study.reference(task, condition)
        episodes, note = _scored(study, key, baseline, episodes)
        end = min(end, reached(baseline))
    except NoData as missing:
        episodes, note = episodes.assign(value=np.nan), str(missing)
    values = study.unit_means(episodes)
    covers = study.covers([task], condition, len(values))
    in_paper = published.value(task, study.spec.settings[key], span)
    if end < stop:
        gaps = (*covers.gaps, f"to step {end:,} of {stop:,}")
        covers, in_paper = replace(covers, gaps=gaps), np.nan
    return {
        "task": task,
        "condition": condition,
        "span": span,
        "from_step": start,
        "to_step": episodes.step.max(),
        f"{study.unit}s": values.count(),
        "normalised_return": values.mean(),
        "standard_error": values.sem(),
        "paper": in_paper,
        "covers": covers,
        "note": note,
    }


def _scored(
    study: ControlStudy, key: tuple[str, str], baseline: str, episodes: pd.DataFrame
) -> tuple[pd.DataFrame, str | None]:
    """The episodes that have a normalised return, and a note if it is not the plain ratio."""
    theirs = study.whole.curves(RETURN).get((key[0], baseline))
    if theirs is None or theirs.step.max() < episodes.step.min():
        raise NoData("no task-reward run has come this far")
    if theirs.groupby("step").value.mean().min() >= 0:
        ratios = study.curves(NORMALISED).get(key, episodes[:0])
        if (ratios := ratios[ratios.step.isin(episodes.step)]).empty:
            raise NoData("the task-reward runs earned nothing")
        return ratios, None

    # Early on, the reference is itself near random. So its whole span is the unit of the scale.
    episodes = episodes[episodes.step <= theirs.step.max()]
    top = normalised.mean_curve(theirs.assign(true_return=theirs.value), episodes.step).mean()
    floor, note = study.zero_of_scores(key[0], baseline, top)
    return episodes.assign(value=(episodes.value - floor) / (top - floor)), note
