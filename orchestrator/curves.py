"""The picture of an experiment's learning curves."""

import io
import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from orchestrator.experiment import Experiment
from orchestrator.metrics import stored_points
from orchestrator.plan import LEARNING, Run

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_MOST_POINTS = 100


def write_curves(experiment: Experiment) -> str | None:
    """Draw the finished runs into the store and return the picture's path, if any has finished."""
    committed, plan, spec = experiment.ledger.committed(), experiment.plan, experiment.spec
    finished = [run for run in plan.runs.values() if plan.stages_of[run.id][-1].id in committed]
    if not (tasks := [task for task in spec.tasks if any(run.task == task for run in finished)]):
        return None
    columns = min(3, len(tasks))
    rows = math.ceil(len(tasks) / columns)
    figure = Figure(figsize=(1 + 5.5 * columns, 4.2 * rows), layout="constrained")
    for place, task in enumerate(tasks, 1):
        axes = figure.add_subplot(rows, columns, place)
        for index, condition in enumerate(spec.conditions):
            if runs := [r for r in finished if (r.task, r.condition) == (task, condition)]:
                _draw(axes, experiment, runs, index)
        axes.set(title=task, xlabel="Environment steps", ylabel="True return of a training episode")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    figure.suptitle(f"{experiment.name}: mean and standard error over seeds")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    key = f"{experiment.folder}/learning-curves.png"
    experiment.store.write(key, picture.getvalue())
    return f"{experiment.store.uri}/{key}"


def _draw(axes: Axes, experiment: Experiment, runs: list[Run], index: int) -> None:
    settings = experiment.spec.conditions[runs[0].condition]
    # Episodes are averaged within windows, since seeds need not end them on the same steps.
    window = settings.episode_steps * math.ceil(
        settings.steps / settings.episode_steps / _MOST_POINTS
    )
    curves = [_windows(experiment, run, window) for run in runs]
    steps = sorted(set(curves[0]).intersection(*curves))
    returns = np.array([[curve[step] for step in steps] for curve in curves])
    mean, colour = returns.mean(0), _COLOURS[index % len(_COLOURS)]
    dashes = _DASHES[index // len(_COLOURS) % len(_DASHES)]
    label = f"{runs[0].condition} ({len(runs)} seed{'s' * (len(runs) > 1)})"
    axes.plot(steps, mean, color=colour, linestyle=dashes, label=label)
    if len(runs) > 1:
        error = returns.std(0, ddof=1) / math.sqrt(len(runs))
        axes.fill_between(steps, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)


def _windows(experiment: Experiment, run: Run, window: int) -> dict[int, float]:
    found: dict[int, list[float]] = {}
    for stage in experiment.plan.stages_of[run.id]:
        for point in stored_points(experiment, stage) if stage.kind in LEARNING else []:
            if point.key == "return/true":
                found.setdefault(math.ceil(point.step / window) * window, []).append(point.value)
    return {step: float(np.mean(values)) for step, values in found.items()}
