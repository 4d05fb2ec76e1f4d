"""The figures of a bandit sweep: simulations with error bars, and theory as thin lines."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from orchestrator.results.report.bandit.study import BanditStudy
from orchestrator.results.report.figures import MOST_SHOWN, Plot, add_count, look
from orchestrator.results.report.study import NoData
from pbrl.bandit import theory
from pbrl.feedback import feedback_of
from pbrl.settings import Settings

_RATIOS = "Answers needed"
_BOUND = "the bound, with c₀ = 1"
_PREDICTIONS: dict[int, tuple[Callable[[Settings, int], float], str]] = {
    1: (lambda s, n: theory.theorem_1(s.bandit, n), "chance that an action rated once wins"),
    2: (lambda s, n: theory.theorem_2(s.bandit, n), _BOUND),
    3: (lambda s, n: theory.theorem_3(s.bandit, n), _BOUND),
    4: (
        lambda s, n: theory.theorem_4(s.bandit, n, rates=not feedback_of(s).is_comparison),
        "exact",
    ),
}


def suboptimalities(study: BanditStudy, instances: Collection[str] = ()) -> Plot:
    """Suboptimality against n, with a panel for each of these kinds of bandit, or of all."""
    kinds = {name: study.conditions[name].bandit.instance for name in study.outcomes}
    if not (names := [k for k in kinds if not instances or kinds[k] in instances]):
        raise NoData("no condition with the instance random or gap has a result")
    points = _simulated(study, names, "suboptimality")
    return _plot(study, points.assign(panel=points.condition.map(kinds)), "suboptimality")


def theorem(study: BanditStudy, number: int) -> Plot:
    """What a theorem predicts beside the simulations, and Eq. 10 beside the answers needed."""
    if not (conditions := study.theorem_conditions(number)):
        raise NoData(f"no condition with the instance theorem-{number} has a result")
    predict, label = _PREDICTIONS[number]
    outcome, source = ("error_rate", "exact") if number == 4 else ("suboptimality", "theory")
    parts = [_simulated(study, conditions, outcome)]
    for name, settings in conditions.items():
        sizes = np.geomspace(settings.bandit.n[0], settings.bandit.n[-1], 40).round().astype(int)
        line = {"n": sizes, outcome: [predict(settings, int(n)) for n in sizes]}
        parts.append(pd.DataFrame({"condition": name, "source": source} | line))
    title = "Picking the worse action" * (number == 4)
    plot = _plot(study, pd.concat(parts).assign(panel=title), outcome, label, log=number in (2, 3))
    sure = study.matches[study.matches.ratings.isin(conditions) & study.matches.note.isna()]
    if number != 4 or sure.empty:
        return plot

    def draw(axes: Axes, points: pd.DataFrame) -> None:
        (_draw_ratios if points.panel.iloc[0] == _RATIOS else plot.draw)(axes, points)

    variances = [conditions[name].bandit.noise ** 2 for name in sure.ratings]
    ratios = sure[["ratio", "ratio_low", "ratio_high"]].assign(condition=sure.ratings)
    ratios = ratios.assign(variance=variances, source="simulation", panel=_RATIOS)
    return Plot(pd.concat([plot.points, ratios]), draw, plot.x_label, plot.y_label)


def mixture(study: BanditStudy) -> Plot:
    """The error rates of ratings and of comparisons, with a panel for each kind of crowd."""
    if study.mixture_matches.empty:
        raise NoData("no mixture of annotators has both rated and compared")
    matches = {f"{m.ratings}\nand {m.comparisons}": m for _, m in study.mixture_matches.iterrows()}
    points = pd.concat(
        _simulated(study, [m.ratings, m.comparisons], "error_rate").assign(panel=title)
        for title, m in matches.items()
    )

    def draw(axes: Axes, rows: pd.DataFrame) -> None:
        match = matches[rows.panel.iloc[0]]
        for place, kind in enumerate(("ratings", "comparisons")):
            style = look(place) | {"label": kind}
            _draw_simulation(axes, rows[rows.condition == match[kind]], "error_rate", style)
            axes.axvline(match[f"{kind}_needed"], c=style["color"], ls=":", lw=1)
        add_count(axes, study.trials_in(rows.condition))
        delta = study.conditions[match.ratings].bandit.delta
        axes.axhline(delta, c="0.4", ls="--", lw=1, label="bandit.delta")

    return Plot(points, draw, study.step_label, "Error rate", (2, 2), same_range=("y", []))


def _simulated(study: BanditStudy, names: Collection[str], outcome: str) -> pd.DataFrame:
    columns = ["trials", outcome, *(f"{outcome}_{each}" for each in ("se", "low", "high"))]
    curves = {(name, "simulation"): study.outcomes[name][columns] for name in names}
    return pd.concat(curves, names=["condition", "source"]).reset_index()


def _plot(
    study: BanditStudy, points: pd.DataFrame, outcome: str, label: str = "", *, log: bool = False
) -> Plot:
    """With each panel split by the levels of the sweep. `label` names the theory's lines."""
    methods = list(dict.fromkeys(points.condition.map(study.method)))[:MOST_SHOWN]
    # The theorems' conditions are too many to keep one look each through all the figures.
    order = list(study.places) if len(study.places) <= 7 else methods
    points = study.grid[["condition", "level"]].merge(points)[[*points, "level"]]
    points["panel"] = (points.panel + "\n" + points.pop("level")).str.strip()

    def draw(axes: Axes, rows: pd.DataFrame) -> None:
        for (name, source), line in rows.groupby(["condition", "source"], sort=False):
            style = look(order.index(study.method(name))) | {"label": study.method(name)}
            if source == "simulation":
                style |= {"linestyle": "none"} if outcome == "error_rate" else {}
                _draw_simulation(axes, line, outcome, style)
            else:
                axes.plot(line.n, line[outcome], "--", c=style["color"], lw=0.8)
        axes.plot([], [], "--", c="0.4", lw=0.8, label=label)
        axes.set_yscale("log" if log else "linear")
        add_count(axes, study.trials_in(rows.condition))

    points = points[points.condition.map(study.method).isin(methods)]
    return Plot(points, draw, study.step_label, outcome.replace("_", " ").capitalize(), (2, 2))


def _draw_simulation(axes: Axes, line: pd.DataFrame, outcome: str, style: dict[str, Any]) -> None:
    axes.plot(line.n, line[outcome], **style)
    axes.vlines(line.n, line[f"{outcome}_low"], line[f"{outcome}_high"], style["color"])
    axes.set_xscale("log")


def _draw_ratios(axes: Axes, points: pd.DataFrame) -> None:
    """Ratings needed over comparisons needed, against the variance of a rating."""
    ends = np.array([points.variance.min() / 2, points.variance.max() * 2])
    axes.plot(ends, ends, "k:", lw=1, label="the variance")
    axes.plot(ends, ends / 4, "k-.", lw=1, label="Eq. 10 says: under a quarter of it")
    label = "simulated ratio, with its 95% interval"
    axes.plot(points.variance, points.ratio, "k*", ms=7, label=label)
    axes.vlines(points.variance, points.ratio_low, points.ratio_high, "k", lw=1)
    axes.set(xscale="log", yscale="log", xlabel="Variance of a rating")
    axes.set_ylabel("Ratings / comparisons")
