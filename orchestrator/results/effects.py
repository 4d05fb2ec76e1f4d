"""What a run's reward model depends on, in words and in a picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from orchestrator.experiments.experiment import Experiment
from orchestrator.spec.plan import Stage
from orchestrator.store.layout import EFFECTS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_SHOWN = 6
_LEAST_SHARE = 0.03  # An input with less is not worth a word.
_SLIGHT = 0.15  # Of a curve's range: less than this is no rise or fall.


@dataclass(frozen=True)
class Curve:
    """How the reward goes with one input. `pbrl.data.effects` has the units."""

    name: str
    share: float
    value: np.ndarray
    effect: np.ndarray
    spread: np.ndarray

    @property
    def trend(self) -> Literal["peak", "trough", "rising", "falling"]:
        """Its rough form."""
        least_change = max(_SLIGHT * np.ptp(self.effect), 1e-9)
        ends = self.effect[[0, -1]]
        if (self.effect.max() - ends > least_change).all():
            return "peak"
        if (ends - self.effect.min() > least_change).all():
            return "trough"
        return "rising" if ends[1] > ends[0] else "falling"

    @property
    def shape(self) -> str:
        """The trend in words."""
        return {
            "peak": f"best near {self.value[self.effect.argmax()]:.3g}",
            "trough": f"worst near {self.value[self.effect.argmin()]:.3g}",
            "rising": "higher is better",
            "falling": "lower is better",
        }[self.trend]

    def draw(self, axes: "Axes", colour: str) -> None:
        """As a line. `spread` gives no band, since it holds only if the true reward is additive."""
        axes.plot(self.value, self.effect, color=colour)


def latest_curves(experiment: Experiment, done: Sequence[Stage]) -> list[Curve]:
    """Of the last fit among a run's committed stages, the most important first, if it has any."""
    for stage in reversed(done):
        if stage.kind == "reward" and EFFECTS in experiment.ledger.commit(stage.id).files:
            table = experiment.ledger.table(stage.id, EFFECTS)
            columns = (table[key] for key in ("name", "share", "value", "effect", "spread"))
            return [Curve(*row) for row in zip(*columns, strict=True)]
    return []


def in_words(curves: Sequence[Curve]) -> str:
    """A sentence on the inputs that matter."""
    named = [curve for curve in curves[:MOST_SHOWN] if curve.share >= _LEAST_SHARE]
    if not named:
        return "The reward depends on no input in particular."
    parts = "; ".join(f"{each.name} ({each.share:.0%}, {each.shape})" for each in named)
    rest = sum(curve.share for curve in curves[len(named) :])
    others = f" All other inputs make up {rest:.0%}."
    return f"The reward depends on: {parts}.{others if len(curves) > len(named) else ''}"


def picture(curves: Sequence[Curve]) -> "Figure":
    """The most important curves of one run, on one scale."""
    from matplotlib.figure import Figure  # MLflow's tracker stays smaller until it draws.

    shown = curves[:MOST_SHOWN]
    figure = Figure(figsize=(2.2 * len(shown) + 0.6, 2.8), layout="constrained")
    (row,) = figure.subplots(1, len(shown), sharey=True, squeeze=False)
    for axes, curve in zip(row, shown, strict=True):
        curve.draw(axes, "#0072B2")
        label_panel(axes, curve.name, curve.share)
    row[0].set_ylabel("Effect on the reward")
    return figure


def label_panel(axes: "Axes", name: str, share: float) -> None:
    """A name may be a user's text, so it is not read as mathematics."""
    axes.set_title(f"{share:.0%}")
    axes.set_xlabel(name.replace(" from ", "\nfrom "), parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
