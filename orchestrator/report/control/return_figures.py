"""The figures of what the finished policies earn, with a row for each condition."""

import math
from collections.abc import Mapping

from matplotlib.figure import Figure

from orchestrator.report.control import scores, tables
from orchestrator.report.control.inference import Estimate
from orchestrator.report.control.study import ControlStudy
from orchestrator.report.drawing import MOST_SHOWN, colour, new_figure, panels

_Estimates = Mapping[str, Mapping[str, Estimate]]  # By a panel's title, and a condition's label.


def final_intervals(study: ControlStudy) -> Figure:
    """The interquartile means of the final returns with their intervals, a panel for each task."""
    estimates: dict[str, dict[str, Estimate]] = {}
    for row in tables.final_returns(study).itertuples():
        estimate = Estimate(row.interquartile_mean, row.low, row.high)
        estimates.setdefault(row.task, {})[row.condition] = estimate
    return _intervals(study, estimates, "Final return: interquartile mean")


def score_intervals(study: ControlStudy) -> Figure:
    """The normalised scores with their intervals: each task's means, and interquartile means."""
    estimates: dict[str, dict[str, Estimate]] = {}
    for row in scores.normalised_scores(study).dropna(subset="mean").itertuples():
        title = f"{row.task}, by {row.measure}" if row.measure else row.task
        mean = Estimate(row.mean, row.mean_low, row.mean_high)
        middle = Estimate(row.interquartile_mean, row.low, row.high)
        estimates.setdefault(f"{title}\nmean", {})[row.condition] = mean
        estimates.setdefault(f"{title}\ninterquartile mean", {})[row.condition] = middle
    figure = _intervals(study, estimates, "Normalised score")
    for means, middles in zip(figure.axes[::2], figure.axes[1::2], strict=True):
        middles.sharex(means)
        for axes in (means, middles):
            axes.axvline(1, c="0.5", ls="--", lw=0.8, zorder=0)
            axes.update_datalim([(0, 0), (1, 0)])
        means.autoscale(axis="x")
    return figure


def _intervals(study: ControlStudy, estimates: _Estimates, x_label: str) -> Figure:
    """Draw each estimate as a dot on a bar, in two columns of panels."""
    conditions = list(study.spec.conditions)[:MOST_SHOWN]
    labels = [study.label(name) for name in conditions]
    figure = new_figure()
    with panels(figure, list(estimates), x_label, "", columns=2) as grid:
        for number, (title, axes) in enumerate(grid.items()):
            for y, (condition, label) in enumerate(zip(conditions, labels, strict=True)):
                if estimate := estimates[title].get(label):
                    ink = colour(study.place(condition))
                    ends = [estimate.low, estimate.high]
                    axes.plot(ends, [y, y], c=ink, lw=8, alpha=0.4, solid_capstyle="butt")
                    axes.plot(estimate.value, y, "o", c=ink)
            axes.set(yticks=range(len(labels)), ylim=(len(labels) - 0.5, -0.5))
            in_left_column = number % 2 == 0
            axes.set_yticklabels(labels if in_left_column else [])
    figure.set_size_inches(10, math.ceil(len(grid) / 2) * (1.1 + 0.3 * len(labels)))
    return figure
