"""The figures of labels and votes."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from orchestrator.report import published
from orchestrator.report.drawing import blank, panels, style
from orchestrator.report.study import NoData, Study
from pbrl.feedback import agreement
from pbrl.feedback.votes import CHOICES

_BANDS = ("slight", "fair", "moderate", "substantial", "almost perfect")  # Landis and Koch's.
_MOST_VIOLINS = 20

Groups = Mapping[tuple[str, str], pd.DataFrame]


def matching(study: Study) -> Figure:
    groups = study.rivals or _voted(study, 1)
    if not any(pairs.oracle_label.count() for pairs in groups.values()):
        raise NoData("the task has no reward, and so no oracle")
    tasks = [task for task, _ in groups]
    with panels(figure := blank(), tasks, "Feedback round", "Share matching the oracle") as made:
        for (task, condition), pairs in groups.items():
            if axes := made.get(task):
                rates = pairs.groupby("round").matches_oracle.mean()
                axes.plot(rates, marker="o", ms=4, clip_on=False, **style(study, condition))
                theirs = published.value(task, study.spec.conditions[condition], "first matching")
                if not math.isnan(theirs):
                    axes.plot(1, theirs, "kD", mfc="none", label="the paper's people")
                _by_round(axes, 0)
    return figure


def first_strengths(study: Study) -> Figure:
    groups = _titled(study, _voted(study, 1))
    with panels(figure := blank(), list(groups), "Source", "Strength of preference") as made:
        for title, axes in made.items():
            colour, pairs = groups[title]
            first = pairs[pairs["round"] == 1].dropna(subset="label")
            labels = (np.stack([y, 1 - y], 1) for y in (first.label, first.oracle_label))
            strengths = [first.strength, *map(agreement.concentration, labels)]
            _violins(axes, enumerate(strengths), colour, 1)
            axes.set_xticks(range(3), ["votes", "crowd's label", "oracle's label"])
    return figure


def kappa(study: Study) -> Figure:
    groups = _voted(study, 2)
    tasks = [task for task, _ in groups]
    with panels(figure := blank(), tasks, "Feedback round", "Fleiss' kappa") as made:
        for (task, condition), pairs in groups.items():
            if axes := made.get(task):
                rounds = pairs.groupby("round")[list(CHOICES)]
                values = {n: agreement.fleiss_kappa(each.to_numpy()) for n, each in rounds}
                line = pd.Series(values, dtype=float)
                axes.plot(line, marker="o", ms=4, clip_on=False, **style(study, condition))
        for axes in made.values():
            _by_round(axes, min(0, axes.get_ylim()[0]))
            axes.grid(visible=False)
            for place, (low, high) in enumerate(pairwise(np.linspace(0, 1, 6))):
                axes.axhspan(low, high, color="0.5", alpha=0.1 * (place % 2), linewidth=0)
                where, word = axes.get_yaxis_transform(), _BANDS[place]
                axes.text(0.01, high - 0.01, word, transform=where, va="top", c="0.4", size=8)
    return figure


def agreements(study: Study) -> Figure:
    return _each_round(study, "agreement", "Agreement on a pair")


def strengths(study: Study) -> Figure:
    return _each_round(study, "strength", "Strength of preference")


def ratings(study: Study) -> Figure:
    if not (groups := _titled(study, study.rated)):
        raise NoData("no segment has been rated (feedback: rating)")
    with panels(figure := blank(), list(groups), "True return of a segment", "Rating") as made:
        for title, axes in made.items():
            colour, rated = groups[title]
            axes.plot(
                rated.true_return,
                rated.label,
                "o",
                c=colour,
                ms=3,
                alpha=0.3,
                mew=0,
                rasterized=True,
            )
            axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def _each_round(study: Study, column: str, name: str) -> Figure:
    groups = _titled(study, _voted(study, 2))
    with panels(figure := blank(), list(groups), "Feedback round", name) as made:
        for title, axes in made.items():
            colour, pairs = groups[title]
            rounds = list(pairs.groupby("round")[column])
            stride = math.ceil(len(rounds) / _MOST_VIOLINS)
            _violins(axes, rounds[::stride], colour, stride)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def _voted(study: Study, least: int) -> Groups:
    if not study.crowds:
        raise NoData("no round has been sealed with a crowd's votes")
    groups = {k: v for k, v in study.crowds.items() if v[list(CHOICES)].sum(axis=1).max() >= least}
    if not groups:
        raise NoData("no pair has two votes; raise votes_per_pair")
    return groups


def _titled(study: Study, groups: Groups) -> dict[str, tuple[str, pd.DataFrame]]:
    return {
        f"{task}\n{study.label(condition)}": (style(study, condition)["color"], pairs)
        for (task, condition), pairs in groups.items()
    }


def _by_round(axes: Axes, bottom: float) -> None:
    axes.set_ylim(bottom, 1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _violins(
    axes: Axes, samples: Iterable[tuple[int, np.ndarray | pd.Series]], colour: str, stride: int
) -> None:
    for place, sample in samples:
        if len(values := np.asarray(sample)[~np.isnan(sample)].round(9)):
            if np.ptp(values):
                axes.violinplot(values, [place], widths=0.85 * stride, showextrema=False)
                axes.collections[-1].set(color=colour, alpha=0.5, linewidth=0)
            else:  # All alike, which has no density.
                axes.hlines(values[0], place - 0.4 * stride, place + 0.4 * stride, colour, lw=3)
            axes.plot(place, values.mean(), "ko", ms=4, label="mean over the pairs")
    axes.set_ylim(-0.03, 1.03)
