"""The table and the figure of what the reward depends on, for learners that can tell."""

from collections import Counter

import pandas as pd
from matplotlib.figure import Figure

from orchestrator.report import drawing
from orchestrator.report.control.study import ControlStudy
from orchestrator.results import effects

MOST_ROWS = 8  # Of the figure.
MOST_RUNS = 5  # In one of its panels.


def inputs_table(study: ControlStudy) -> pd.DataFrame:
    """The inputs that matter most in each task and condition."""
    rows = []
    for (task, condition), runs in study.reward_curves.items():
        for name, share in _leading_inputs(runs):
            shapes = Counter(each.shape for run in runs for each in run if each.name == name)
            # Those that name a value differ in it, so they are counted by their first word.
            kind, agreeing = Counter(s.split()[0] for s in shapes.elements()).most_common(1)[0]
            rows.append(
                {
                    "task": task,
                    "condition": study.label(condition),
                    "input": name,
                    "share": share,
                    "shape": next(shape for shape in shapes if shape.startswith(kind)),
                    "runs_with_that_shape": agreeing,
                    "runs": len(runs),
                }
            )
    return pd.DataFrame(rows)


def input_curves(study: ControlStudy) -> Figure:
    """A row of panels for each task and condition, with a curve for each run."""
    groups = list(study.reward_curves.items())[:MOST_ROWS]
    figure = drawing.new_figure()
    figure.set_size_inches(12, 2.9 * len(groups))
    strips = figure.subfigures(len(groups), squeeze=False)[:, 0]
    for strip, ((task, condition), runs) in zip(strips, groups, strict=True):
        strip.suptitle(f"{task}, {study.label(condition)}", x=0, ha="left", size=11)
        leading = _leading_inputs(runs)
        (row,) = strip.subplots(1, len(leading), sharey=True, squeeze=False)
        row[0].set_ylabel("Effect on the reward")
        for axes, (name, share) in zip(row, leading, strict=True):
            effects.label_panel(axes, name, share)
            for place, run in enumerate(runs[:MOST_RUNS]):
                for curve in (each for each in run if each.name == name):
                    curve.draw(axes, drawing.colour(place), opacity=0.12)
    return figure


def _leading_inputs(runs: list[list[effects.Curve]]) -> list[tuple[str, float]]:
    """With their mean shares. A distance that a run has not chosen counts as zero there."""
    shares: dict[str, float] = {}
    for curve in (each for run in runs for each in run):
        shares[curve.name] = shares.get(curve.name, 0) + float(curve.share) / len(runs)
    return sorted(shares.items(), key=lambda item: -item[1])[: effects.MOST_SHOWN]
