"""What a report is made of, and views that suit any metric: curves, a summary, and its figures."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import EngFormatter, PercentFormatter

from orchestrator.results.report import inference
from orchestrator.results.report.axes import in_order, shown
from orchestrator.results.report.figures import MOST_SHOWN, Plot, add_count, wrapped
from orchestrator.results.report.study import NoData, Samples, Study

_MOST_POINTS = 100  # Of a curve.
_MOST_RATE_POINTS = 40  # An episode's success is 0 or 1, so a point needs more episodes.
_MOST_ROUND_LINES = 50
_MARKERS_ON_A_LINE = 7

StudyT = TypeVar("StudyT", bound=Study)


@dataclass(frozen=True)
class Part:
    """One table or figure of a report."""

    name: str  # Of its files. A name such as "table1" is its number in the paper.
    title: str
    make: Callable[[Any], pd.DataFrame | Plot]  # From the study. It may raise `NoData`.
    caption: str = ""  # The template's block that has it, if that is not named after the part.
    # Where it stands: after the opening findings, among the results, or with those on the labels.
    place: Literal["opening", "results", "labels"] = "results"
    ablation: bool = False  # An experiment that reuses this one's votes may supply it instead.
    # The rest are of a table. Any column `X_low` and `X_high` is the 95% interval of `X`.
    decimals: int = 2  # To which it is rounded for reading. Its CSV file is not rounded.
    mean: str = ""  # The column that `standard_error` is of. It also gets a compact table.
    interval: str = ""  # The column that `low` and `high` are of.
    excerpt: Callable[[pd.DataFrame], pd.DataFrame] | None = None  # If only its CSV file has all.


@dataclass(frozen=True)
class Finding:
    """Something that the results show, in words."""

    heading: str
    paragraphs: Sequence[str]
    of_labels: bool = False  # It is about the labels, and comes after the results.


@dataclass(frozen=True)
class Report(Generic[StudyT]):
    """The report on one kind of experiment."""

    template: str  # Its fixed wording: a Jinja file that fills the blocks of page.html.
    study: type[StudyT]  # Reads the results, for all that follows.
    parts: Callable[[StudyT], Iterable[Part]]  # Those that it calls for, in order.
    # The answers to the experiment's question, as far as the results give them.
    findings: Callable[[StudyT], Iterable[Finding]]
    error_bars: Callable[[StudyT], str]  # A sentence or two on what they and the intervals cover.
    overview: Callable[[StudyT], Plot]  # Drawn when the runs end. It may raise `NoData`.


class Measure(NamedTuple):
    """A metric as a panel shows it."""

    metric: str
    title: str
    y_label: str
    is_rate: bool = False


def in_panels(study: Study, table: pd.DataFrame, by: str = "level", more: str = "") -> pd.DataFrame:
    """With a panel for each task, `level` or group of `rivals`, and value of the column `more`."""
    table = table[table.condition.map(study.method).isin(list(study.places)[:MOST_SHOWN])]
    if table.empty:
        raise NoData(f"the first {MOST_SHOWN} conditions have none; choose others with --only")
    rows = study.on_grid(table)
    titles = rows[["task", by, *filter(None, [more])]].to_numpy()
    panels = ["\n".join(filter(None, each)) for each in titles]
    return rows.drop(columns=["level", "rivals"]).assign(panel=panels)


def across(study: Study) -> tuple[int, int]:
    """The most panels across a page and a column, so that a task's levels may fill a row."""
    levels = study.grid.level.nunique()
    return levels if levels in (2, 4) else 3, 2


def curves(study: Study, measures: Sequence[Measure], otherwise: str) -> Plot:
    """Means over the runs against the step, in a panel for each task, level and measure."""
    means, units = [], {}
    for measure in measures:
        for (task, condition), rows in study.curves(measure.metric).items():
            ends = _window_ends(rows, _MOST_RATE_POINTS if measure.is_rate else _MOST_POINTS)
            values = rows.groupby([ends, *study.unit_columns]).value.mean()
            by_step = values.groupby("step")
            curve = by_step.agg(mean="mean", standard_error="sem", **{f"{study.unit}s": "count"})
            curve[["low", "high"]] = [inference.mean([each.to_numpy()])[1:] for _, each in by_step]
            names = {"task": task, "condition": condition, "measure": measure.title}
            means.append(pd.DataFrame(names | dict(curve.reset_index())))
            own = values.reset_index("step").groupby(study.unit_columns)
            units[task, condition, measure.title] = [each.to_numpy() for _, each in own]
    if not means:
        raise NoData(otherwise)

    def draw(axes: Axes, points: pd.DataFrame) -> None:
        task, title = points.task.iloc[0], points.measure.iloc[0]
        names = points.condition.unique()
        for place, (name, curve) in enumerate(points.groupby("condition", sort=False)):
            look, stride = study.look(name), math.ceil(len(curve) / _MARKERS_ON_A_LINE)
            # The markers are staggered, so that one line's do not hide another's.
            axes.plot(curve.step, curve["mean"], **look, markevery=(2 * place % stride, stride))
            faint = {"color": look["color"], "alpha": 0.25, "zorder": 1}
            if curve.low.notna().any():
                axes.fill_between(curve.step, curve.low, curve.high, lw=0, **faint)
            else:
                axes.add_collection(LineCollection(units[task, name, title], lw=0.5, **faint))
        axes.autoscale_view()
        measure = next(each for each in measures if each.title == title)
        axes.set(ylabel=measure.y_label, xlim=(0, 1.03 * points.step.max()))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params("x", nbins=4, integer=True)
        if measure.is_rate:
            axes.set_ylim(-0.03, 1.03)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        add_count(axes, study.count_in({(task, k): len(units[task, k, title]) for k in names}))
        rounds = {step for name in names for step in study.rounds(task, name)}
        for step in rounds if len(rounds) <= _MOST_ROUND_LINES else ():
            axes.axvline(step, c="0.7", ls="--", lw=0.6, zorder=0, label="feedback round")

    table = pd.concat(means)
    count = table.measure.nunique()
    points = in_panels(study, table, more="measure" * (count > 1))
    columns = (2, 2) if count in (2, 4) else across(study)  # A return is beside its success rate.
    return Plot(points, draw, study.step_label, "", columns, same_range=("y", ["task", "measure"]))


def _window_ends(rows: pd.DataFrame, most: int) -> pd.Series:
    """The step at which each row is drawn. Neighbours share a window that has all the runs."""
    by_run = rows.groupby(["replicate", "seed"]).step
    if rows.step.nunique() == by_run.nunique().min():
        position = rows.step.rank(method="dense")
    else:  # Seeds need not end their episodes on the same steps.
        position = rows.step / by_run.diff().fillna(rows.step).max()
    window = np.ceil(position / math.ceil(position.max() / most))
    return rows.step.groupby(window).transform("max")


def pools(study: Study, samples: Samples) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each task and then all of them: a name, the tasks, and the conditions that are on each."""
    tasks = list(dict.fromkeys(task for task, _ in samples))
    groups, planned = {task: [task] for task in tasks}, len(study.spec.tasks)
    if len(tasks) > 1:
        groups["all tasks" if len(tasks) == planned else f"{len(tasks)} of {planned} tasks"] = tasks
    for name, group in groups.items():
        yield (
            name,
            group,
            [k for k in study.spec.conditions if all((t, k) in samples for t in group)],
        )


def summary(
    study: Study,
    samples: Samples,
    *,
    pooled: bool = False,
    references: Mapping[tuple[str, str], inference.Estimate] | None = None,
) -> pd.DataFrame:
    """The mean and the interquartile mean, by task and condition, and if `pooled` over the tasks.

    Normalised scores have `references`, as `inference.with_uncertain_units` takes them.
    """
    rows = []
    for name, tasks, conditions in pools(study, samples):
        for condition in conditions if pooled or len(tasks) == 1 else ():
            scores = [samples[task, condition].to_numpy() for task in tasks]
            units = references and [references[task, condition] for task in tasks]
            mean, middle = (
                inference.with_uncertain_units(each, scores, units) if units else each(scores)
                for each in (inference.mean, inference.interquartile_mean)
            )
            count, error = sum(map(len, scores)), inference.standard_error(scores)
            covers = study.covers(tasks, condition, count)
            rows.append((name, condition, count, *mean, *middle, error, covers))
    columns = ["task", "condition", f"{study.unit}s", "mean", "mean_low", "mean_high"]
    columns += ["interquartile_mean", "low", "high", "standard_error", "covers"]
    return pd.DataFrame(rows, columns=columns)


def intervals(
    study: Study, table: pd.DataFrame, samples: Samples, label: str, marks: Sequence[float] = ()
) -> Plot:
    """Each row's `value` as a dot on any interval, with a tick for each run, and lines at `marks`.

    Rows that differ in the column `statistic` have panels of their own.
    """
    points = in_panels(study, table, "rivals", "statistic")
    points = points[["panel", "task", "condition", "value", "low", "high", "covers", *study.axes]]
    methods = list(dict.fromkeys(points.condition.map(study.method)))
    names = [wrapped(method, 1.3) for method in methods]

    def draw(axes: Axes, rows: pd.DataFrame) -> None:
        for row in rows.to_dict("records"):
            y, look = methods.index(study.method(row["condition"])), study.look(row["condition"])
            own, ink = samples.get((row["task"], row["condition"]), ()), look["color"]
            axes.plot(own, [y] * len(own), "|", c=ink, ms=8, mew=0.6)
            axes.plot(
                [row["low"], row["high"]], [y, y], c=ink, lw=6, alpha=0.4, solid_capstyle="butt"
            )
            axes.plot(row["value"], y, c=ink, marker=look["marker"])
        for x in marks:
            axes.axvline(x, c="0.5", ls="--", lw=0.8, zorder=0)
        axes.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
        spec = axes.get_subplotspec()
        axes.tick_params(labelleft=bool(spec and spec.is_first_col()))
        axes.locator_params("x", nbins=3)
        add_count(axes, _count_in(study, rows))

    inches = 0.3 + len(names) * (0.04 + 0.13 * max(len(name.splitlines()) for name in names))
    by_level = study.axes and table.statistic.nunique() == 1
    columns = across(study)[0] if by_level else 2
    return Plot(points, draw, label, "", (columns, 1), inches, ("x", ["task"]))


def along_sweep(part: Part, study: Study, label: str) -> Plot:
    """A table's means against the axis with the most values. Other axes make more panels."""
    table = part.make(study)
    assert isinstance(table, pd.DataFrame)
    table = table.dropna(subset=part.mean)
    if table.empty:
        raise NoData(f"the table {part.name} has no means")
    key = max(study.axes, key=lambda each: len(in_order(study.grid[each])))
    ticks = in_order(study.grid[key])
    is_number = all(type(each) in (int, float) for each in ticks)
    xs = {shown(each): each if is_number else place for place, each in enumerate(ticks)}
    points = in_panels(study, table[["task", "condition", part.mean, "standard_error", "covers"]])
    others = points[study.axes].to_dict("records")
    places = [study.words({k: value for k, value in each.items() if k != key}) for each in others]
    points["panel"] = (points.task + "\n" + places).str.strip()

    def draw(axes: Axes, rows: pd.DataFrame) -> None:
        for _, line in rows.groupby(rows.condition.map(study.method), sort=False):
            look, x = study.look(line.condition.iloc[0]), [xs[shown(each)] for each in line[key]]
            mean, error = line[part.mean], line.standard_error
            if key not in study.positions[line.condition.iloc[0]].values:  # It ignores the axis.
                axes.fill_between(x, mean - error, mean + error, fc=look["color"], alpha=0.15)
                axes.plot(x, mean, **look, markevery=[0])
            else:
                axes.vlines(x, mean - error, mean + error, look["color"])
                axes.plot(x, mean, **look)
        if is_number and ticks[-1] >= 20 * ticks[0] > 0:
            axes.set_xscale("log")
        elif len(ticks) <= 4 or not is_number:
            axes.set_xticks(list(xs.values()), [wrapped(each, 0.7) for each in xs])
        add_count(axes, _count_in(study, rows))

    return Plot(points, draw, study.renamed(key), label, same_range=("y", ["task"]))


def with_sweep(study: Study, part: Part, label: str) -> Iterator[Part]:
    """A table of means and, in a sweep, its figure."""
    yield part
    if study.axes:
        make = partial(along_sweep, part, label=label)
        yield Part(f"{part.name}-sweep", f"{part.title}, along the sweep", make, "sweep")


def metric_parts(study: Study) -> Iterator[Part]:
    """The curves and the final table of each metric that the user has asked for."""
    stems: list[str] = []
    for metric in dict.fromkeys(study.options.metrics):
        stem = re.sub(r"[^a-z0-9_]+", "-", metric.lower())[:100]
        stems.append(stem)
        stem += f"-{stems.count(stem)}" * (stems.count(stem) > 1)
        name, missing = study.renamed(metric), f"none of the runs that count has logged {metric}"
        make = partial(curves, measures=[Measure(metric, name, name)], otherwise=missing)
        yield Part(f"{stem}-curves", name, make, "curves")
        largest = max((each.abs().max() for each in study.finals(metric).values()), default=0)
        final = Part(
            f"{stem}-final",
            f"{name} at the end",
            partial(_final_values, metric=metric),
            "last_values",
            decimals=max(0, 2 - math.floor(math.log10(largest))) if 0 < largest < math.inf else 2,
            mean="mean",
            interval="interquartile_mean",
        )
        yield from with_sweep(study, final, name)


def _final_values(study: Study, metric: str) -> pd.DataFrame:
    if not study.finals(metric):
        raise NoData(f"no finished run has logged {metric}")
    return summary(study, study.finals(metric))


def _count_in(study: Study, rows: pd.DataFrame) -> str:
    each = zip(rows.task, rows.condition, rows.covers, strict=True)
    return study.count_in({(task, name): covers.count for task, name, covers in each})
