"""The figures and the table of labels and votes. Any may raise `NoData`."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from orchestrator.labelling.rounds import round_key
from orchestrator.results.report import inference, views
from orchestrator.results.report.control import published
from orchestrator.results.report.control.study import NO_REWARD, ControlStudy
from orchestrator.results.report.figures import Plot, add_count
from orchestrator.results.report.study import Groups, NoData
from pbrl.feedback import agreement
from pbrl.feedback.votes import CHOICES

_MOST_ROUNDS = 40  # Points of a line of Figure 4, as its caption says. More would hide the others.
_SPREADS = {"agreement": "Agreement on a pair", "strength": "Strength of preference"}
_ROUND = "Feedback round"
_KAPPA_BANDS = ("slight", "fair", "moderate", "substantial", "almost perfect")  # Landis and Koch's.
_MOST_VIOLINS = 20
_FEWEST_LEVELS = 8  # Of a violin's values. Fewer have no density, and are drawn as bars.


def matching(study: ControlStudy) -> Plot:
    """Figure 4: the share of each round's labels that match the oracle's."""
    pairs = pd.concat(study.pairs_to_match or _voted(study, least_votes=1), ignore_index=True)
    if pairs.oracle_label.isna().all():
        raise NoData(f"{NO_REWARD}, and so no oracle")
    line = [pairs.task, pairs.condition]
    stride = np.ceil(pairs["round"].groupby(line).transform("max") / _MOST_ROUNDS)
    last = pairs["round"].groupby([*line, np.ceil(pairs["round"] / stride)]).transform("max")
    shares = pairs.matches_oracle.groupby([*line, last], sort=False).mean()

    def draw(axes: Axes, points: pd.DataFrame) -> None:
        _draw_lines(study, axes, points, "matching")
        for name in points.condition.unique():
            task = points.task.iloc[0]
            settings = study.spec.settings[task, name]
            if not math.isnan(value := published.value(task, settings, published.FIRST_MATCHING)):
                axes.plot(1, value, "k*", ms=7, mfc="none", label="the paper's people")

    points = views.in_panels(study, shares.reset_index(name="matching"))
    return Plot(points, draw, _ROUND, "Share matching the oracle", views.across(study))


def kappa(study: ControlStudy) -> Plot:
    """Figure 6: Fleiss' kappa among the annotators of each round."""
    rows = [
        (*key, number, agreement.fleiss_kappa(counts.to_numpy()))
        for key, pairs in _voted(study, least_votes=2).items()
        for number, counts in pairs.groupby("round")[list(CHOICES)]
    ]
    table = pd.DataFrame(rows, columns=["task", "condition", "round", "kappa"])

    def draw(axes: Axes, points: pd.DataFrame) -> None:
        _draw_lines(study, axes, points, "kappa")
        axes.grid(visible=False)
        for place, name in enumerate(_KAPPA_BANDS):
            top, at_left_edge = (place + 1) / len(_KAPPA_BANDS), axes.get_yaxis_transform()
            axes.axhspan(place / len(_KAPPA_BANDS), top, fc="0.5", alpha=0.1 * (place % 2))
            axes.text(0.01, top - 0.01, name, transform=at_left_edge, va="top", c="0.4")

    points = views.in_panels(study, table.astype({"kappa": float}))
    return Plot(points, draw, _ROUND, "Fleiss' kappa", views.across(study))


def first_strengths(study: ControlStudy) -> Plot:
    """Figure 5: the strength of preference in the first round's votes, labels and oracle labels."""
    pairs = pd.concat(_voted(study, least_votes=1).values())
    first = pairs[pairs["round"] == 1].dropna(subset="label")
    if first.empty:
        raise NoData("no pair of the first round has a crowd's label")
    sources = {"votes": first.strength}
    for source, labels in {
        "their label": first.label,
        "oracle's label": first.oracle_label,
    }.items():
        sources[source] = agreement.concentration(np.stack([labels, 1 - labels], 1))
    table = first[["task", "condition"]].assign(**sources)
    table = table.melt(["task", "condition"], var_name="source", value_name="strength")

    def draw(axes: Axes, points: pd.DataFrame) -> None:
        _draw_spreads(study, axes, points, points.source.map(list(sources).index), "strength")
        axes.set_xticks(range(3), [source.replace(" ", "\n") for source in sources])

    return Plot(_apart(study, table), draw, "Source", _SPREADS["strength"])


def spreads(study: ControlStudy, column: str) -> Plot:
    """Figures 7 and 8: the distribution, in each round, of a pair's `agreement` or `strength`."""
    pairs = pd.concat(_voted(study, least_votes=2).values())

    def draw(axes: Axes, points: pd.DataFrame) -> None:
        _draw_spreads(study, axes, points, points["round"], column)

    points = _apart(study, pairs[["task", "condition", "round", column]])
    return Plot(points, draw, _ROUND, _SPREADS[column])


def ratings(study: ControlStudy) -> Plot:
    """Each rated segment's label against its true return."""
    if not (groups := study.grouped(study.results.ratings.dropna(subset="label"))):
        raise NoData("no segment has been rated (feedback: rating)")
    rated = pd.concat(groups.values()).dropna(subset="true_return")
    if rated.empty:
        raise NoData(NO_REWARD)

    def draw(axes: Axes, points: pd.DataFrame) -> None:
        dots = {"c": study.look(points.condition.iloc[0])["color"], "ms": 3, "alpha": 0.3, "mew": 0}
        axes.plot(points.true_return, points.rating, "o", rasterized=True, **dots)
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        _add_count(study, axes, points)

    points = rated[["task", "condition", "true_return"]].assign(rating=rated.label)
    return Plot(_apart(study, points), draw, "True return of a segment", "Rating")


def _voted(study: ControlStudy, least_votes: int) -> Groups:
    """The groups of pairs in which some pair has this many votes."""
    if not study.voted_pairs:
        raise NoData("no round has been sealed with a crowd's votes")
    most = {key: pairs[list(CHOICES)].sum(axis=1).max() for key, pairs in study.voted_pairs.items()}
    if max(most.values()) < least_votes:
        raise NoData("no pair has two votes; raise votes_per_pair")
    return {key: pairs for key, pairs in study.voted_pairs.items() if most[key] >= least_votes}


def _apart(study: ControlStudy, table: pd.DataFrame) -> pd.DataFrame:
    """With a panel for each task and condition."""
    return table.assign(panel=list(map(study.title, table.task, table.condition)))


def _add_count(study: ControlStudy, axes: Axes, points: pd.DataFrame) -> None:
    """Of the runs that the labels are for. Several may share a round."""
    keys = set(zip(points.task, points.condition, strict=True))
    add_count(axes, study.count_in({key: study.planned[key] for key in keys}))


def _draw_lines(study: ControlStudy, axes: Axes, points: pd.DataFrame, column: str) -> None:
    for name, line in points.sort_values("round", kind="stable").groupby("condition", sort=False):
        axes.plot(line["round"], line[column], **study.look(name), clip_on=False)
    axes.set_ylim(min(0, axes.get_ylim()[0]), 1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _add_count(study, axes, points)


def _draw_spreads(
    study: ControlStudy, axes: Axes, points: pd.DataFrame, places: pd.Series, column: str
) -> None:
    """Draw the values, from 0 to 1, at each place along the x axis, with a dot for their mean."""
    ink = study.look(points.condition.iloc[0])["color"]
    samples = list(points[column].round(9).groupby(places))
    stride = math.ceil(len(samples) / _MOST_VIOLINS)
    for x, sample in samples[::stride]:
        shares = sample.value_counts(normalize=True)
        if len(shares) >= _FEWEST_LEVELS:
            axes.violinplot(sample.dropna(), [x], widths=0.85 * stride, showextrema=False)
            axes.collections[-1].set(color=ink, alpha=0.5, linewidth=0)
        elif len(shares):
            reach, label = 0.425 * stride * shares, "a value, as wide as its share of the pairs"
            axes.hlines(shares.index, x - reach, x + reach, ink, lw=3, label=label)
        axes.plot(x, sample.mean(), "ko", label="mean over the pairs")
    axes.set_ylim(-0.03, 1.03)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _add_count(study, axes, points)


# The table that sets a model's votes beside the oracle's labels and beside people's votes.


def side_by_side(study: ControlStudy) -> pd.DataFrame:
    """How often each voting condition's label is the oracle's, and another's on the same pairs."""
    rows = [
        (*names, len(same), *inference.share(same.mean(), len(same)))
        for *names, same in _comparisons(study)
        if len(same)
    ]
    if not rows:
        raise NoData("no round of votes has been sealed with labels that can be compared")
    columns = ["task", "condition", "against", "pairs", "matching", "low", "high"]
    return pd.DataFrame(rows, columns=columns)


def _comparisons(study: ControlStudy) -> Iterator[tuple[Any, ...]]:
    """A task, two labellers, and whether they agree on each pair that both have labelled."""
    for (task, condition), pairs in study.voted_pairs.items():
        yield task, condition, "the oracle", pairs.matches_oracle.dropna()
    labels = {key: _by_shown_pair(study, pairs) for key, pairs in study.voted_pairs.items()}
    for (task, ours), (other_task, theirs) in combinations(labels, 2):
        if task == other_task:
            both = pd.concat([labels[task, ours], labels[task, theirs]], axis=1, join="inner")
            yield task, ours, theirs, both.iloc[:, 0] == both.iloc[:, 1]


def _by_shown_pair(study: ControlStudy, pairs: pd.DataFrame) -> pd.Series:
    """The side that each label leans to, by the stage that chose the pair and its place there."""
    experiment = study.results.experiment
    rounds = {
        stage for done in study.results.done.values() for stage in done if stage.kind == "label"
    }
    sources = {round_key(experiment, stage): stage.parents[0] for stage in rounds}
    labelled = pairs.dropna(subset="label")
    keys = [(sources[key], place) for key, place in labelled.pair_id.str.split("-")]
    leaning = (labelled.label > 0.5).astype(int) - (labelled.label < 0.5)
    return pd.Series(leaning.to_numpy(), [" ".join(key) for key in keys])
