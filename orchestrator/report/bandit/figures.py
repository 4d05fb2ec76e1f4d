"""The figures of a bandit sweep: simulations with error bars, and theory as broken lines."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.report.bandit_study import curves, meetings, mixtures, of_instance
from orchestrator.report.drawing import COLOURS, MOST, blank, panels
from orchestrator.report.study import NoData, Study
from pbrl.bandit import theory
from pbrl.settings import Settings
from pbrl.settings.bandit import BanditSettings

_N, _LOST, _ERRORS = "Answers, n", "Suboptimality", "Error rate"
_MARKERS = "osD^"


def suboptimalities(study: Study) -> Figure:
    every = study.spec.conditions
    if not (names := [k for k in curves(study) if every[k].bandit.instance in ("random", "gap")]):
        raise NoData("no condition with the instance random or gap has a result")
    return overview(study, names)


def overview(study: Study, names: Iterable[str]) -> Figure:
    titles = {name: study.spec.conditions[name].bandit.instance for name in names}
    with panels(figure := blank(), list(titles.values()), _N, _LOST, columns=2) as made:
        for place, (name, title) in enumerate(list(titles.items())[:MOST]):
            _simulation(made[title], study, name, "suboptimality", place)
    return figure


def theorem_1(study: Study) -> Figure:
    return _beside(study, 1, theory.theorem_1, "chance that an action rated once wins", "linear")


def theorem_2(study: Study) -> Figure:
    return _beside(study, 2, theory.theorem_2, "the bound, with $c_0$ = 1", "log")


def theorem_3(study: Study) -> Figure:
    return _beside(study, 3, theory.theorem_3, "the bound, with $c_0$ = 1", "log")


def theorem_4(study: Study) -> Figure:
    shown, every = _conditions(study, 4), study.spec.conditions
    met = [each for each in meetings(study) if each.ratings in shown and each.ratio > 0]
    titles = ["Picking the worse action"] + ["Answers needed"] * bool(met)
    with panels(figure := blank(), titles, _N, _ERRORS) as made:
        for place, (name, each) in enumerate(shown.items()):
            _simulation(axes := made[titles[0]], study, name, "error_rate", place, line="none")
            sizes = _between(each.bandit)
            exact = [theory.theorem_4(each.bandit, n, rates=each.rates) for n in sizes]
            axes.plot(sizes, exact, c=COLOURS[place % len(COLOURS)], lw=1, alpha=0.7)
        axes.plot([], [], c="0.4", lw=1, label="exact")
        if met:
            variances = np.array([every[each.ratings].bandit.noise ** 2 for each in met])
            axes, ends = made[titles[1]], np.array([variances.min() / 2, variances.max() * 2])
            axes.plot(ends, ends, "k:", lw=1, label=r"$\sigma^2$")
            axes.plot(ends, ends / 4, "k--", lw=1, label=r"Eq. 10 says: under $\sigma^2/4$")
            axes.plot(variances, [each.ratio for each in met], "k*", ms=9, label="simulated ratio")
            axes.set(xscale="log", yscale="log", ylabel="Ratings / comparisons")
            axes.set_xlabel(r"Variance of a rating, $\sigma^2$")
    return figure


def mixture(study: Study) -> Figure:
    if not (met := mixtures(study)):
        raise NoData("no mixture of annotators has both rated and compared")
    titled = {f"{each.ratings}\nand {each.comparisons}": each for each in met}
    with panels(figure := blank(), list(titled), _N, _ERRORS, columns=2) as made:
        for title, axes in made.items():
            each = titled[title]
            for place, kind in enumerate(("ratings", "comparisons")):
                _simulation(axes, study, getattr(each, kind), "error_rate", place, label=kind)
                axes.axvline(getattr(each, f"{kind}_needed"), c=COLOURS[place], ls=":", lw=1)
            delta = study.spec.conditions[each.ratings].bandit.delta
            axes.axhline(delta, c="0.4", ls="--", lw=1, label=r"$\delta$")
        highest = max(axes.get_ylim()[1] for axes in made.values())
        for axes in made.values():
            axes.set_ylim(0, highest)
    return figure


def _conditions(study: Study, number: int) -> Mapping[str, Settings]:
    if not (found := of_instance(study, f"theorem-{number}")):
        raise NoData(f"no condition with the instance theorem-{number} has a result")
    return dict(list(found.items())[:MOST])


def _beside(
    study: Study, number: int, bound: Callable[[BanditSettings, int], float], says: str, scale: str
) -> Figure:
    with panels(figure := blank(), [""], _N, _LOST) as made:
        for place, (name, each) in enumerate(_conditions(study, number).items()):
            _simulation(made[""], study, name, "suboptimality", place)
            values = [bound(each.bandit, n) for n in _between(each.bandit)]
            made[""].plot(
                _between(each.bandit), values, "--", c=COLOURS[place % len(COLOURS)], lw=1
            )
        made[""].plot([], [], "--", c="0.4", lw=1, label=says)
        made[""].set_yscale(scale)
    return figure


def _between(settings: BanditSettings) -> list[int]:
    sizes: list[int] = np.geomspace(settings.n[0], settings.n[-1], 40).round().astype(int).tolist()
    return sizes


def _simulation(
    axes: Axes, study: Study, name: str, column: str, place: int, line: str = "-", label: str = ""
) -> None:
    curve, (marker, colour) = curves(study)[name], divmod(place, len(COLOURS))
    axes.errorbar(
        curve.index,
        curve[column],
        curve[f"{column}_se"].fillna(0),
        c=COLOURS[colour],
        marker=_MARKERS[marker],
        ms=4,
        ls=line,
        label=label or name,
    )
    axes.set_xscale("log")
