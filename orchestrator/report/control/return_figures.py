"""The figures of what the policies earn."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from orchestrator.report.control import tables
from orchestrator.report.control.study import ControlStudy
from orchestrator.report.drawing import MOST_SHOWN, colour, dashes, new_figure, panels
from orchestrator.report.interface import NoData
from pbrl.queries.schedule import round_steps

_MOST_POINTS = 100  # Of a learning curve.
_MOST_ROUND_LINES = 50


def learning_curves(study: ControlStudy) -> Figure:
    """Figure 3: the true return of training episodes, with a panel for each task."""
    if not study.episodes:
        raise NoData("no run has finished an episode")
    tasks = [task for task, _ in study.episodes]
    shown = list(study.spec.conditions)[:MOST_SHOWN]
    rounds = {step for name in shown for step in round_steps(study.spec.conditions[name])}
    figure = new_figure()
    with panels(figure, tasks, "Environment steps", "True return") as grid:
        for (task, condition), episodes in study.episodes.items():
            if task in grid and condition in shown:
                _draw_curve(grid[task], study, condition, episodes)
        for axes in grid.values():
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.set_xlim(left=0)
            if len(rounds) <= _MOST_ROUND_LINES:
                _mark_rounds(axes, rounds)
    return figure


def final_intervals(study: ControlStudy) -> Figure:
    """The interquartile means of the final returns with their intervals, a panel for each task."""
    table = tables.final_returns(study)
    labels = [study.label(name) for name in study.spec.conditions][:MOST_SHOWN]
    figure = new_figure()
    with panels(
        figure, list(table.task), "Final return: interquartile mean", "", columns=2
    ) as grid:
        for row in table.itertuples():
            if row.task in grid and row.condition in labels:
                axes = grid[row.task]
                place = labels.index(row.condition)
                ends = [row.low, row.high]
                axes.plot(
                    ends, [place, place], c=colour(place), lw=8, alpha=0.4, solid_capstyle="butt"
                )
                axes.plot(row.interquartile_mean, place, "o", c=colour(place))
        for number, axes in enumerate(grid.values()):
            axes.set(yticks=range(len(labels)), ylim=(len(labels) - 0.5, -0.5))
            in_left_column = number % 2 == 0
            axes.set_yticklabels(labels if in_left_column else [])
    figure.set_size_inches(10, math.ceil(len(grid) / 2) * (1.1 + 0.3 * len(labels)))
    return figure


def _draw_curve(axes: Axes, study: ControlStudy, condition: str, episodes: pd.DataFrame) -> None:
    """Draw one condition's mean return, in a band of one standard error."""
    # Episodes are averaged within windows, since seeds need not end them on the same steps.
    episode_steps = study.spec.conditions[condition].episode_steps
    episodes_per_window = math.ceil(episodes.step.max() / episode_steps / _MOST_POINTS)
    window = np.ceil(episodes.step / episode_steps / episodes_per_window)
    window_end = episodes.step.groupby(window).transform("max")
    by_step = episodes.groupby([window_end, *study.unit_columns]).true_return.mean().groupby("step")
    mean, error = by_step.mean(), by_step.sem()

    place = study.place(condition)
    axes.plot(
        mean,
        marker="o" if len(mean) == 1 else "",  # A line through one point would not show.
        color=colour(place),
        linestyle=dashes(place),
        label=study.label(condition),
    )
    axes.fill_between(
        mean.index, mean - error, mean + error, color=colour(place), alpha=0.2, linewidth=0
    )


def _mark_rounds(axes: Axes, rounds: set[int]) -> None:
    for step in rounds:
        if step <= axes.get_xlim()[1]:
            axes.axvline(step, c="0.7", ls="--", lw=0.6, zorder=0, label="feedback round")
