"""What the runs have learned: film strips of the policies, and the inputs of the reward."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from orchestrator.errors import BadInput
from orchestrator.results import effects
from orchestrator.results.report import views
from orchestrator.results.report.control.study import ControlStudy
from orchestrator.results.report.figures import Plot, is_narrow
from orchestrator.results.report.study import Coverage, NoData
from orchestrator.spec.plan import Run
from orchestrator.store import tables
from orchestrator.store.layout import REPLAY
from orchestrator.system.plugin_errors import explained
from pbrl.data.transitions import Transitions
from pbrl.envs.clips import episode_scene, stills
from pbrl.settings.declaring import LEARNING

# The captions in page.html state the first three.
_SECONDS_APART = 0.1
MOST_STRIPS = 13  # The conditions of B-Pref's protocol.
_MOST_RUNS = 5  # Of a condition, in a panel of the reward's curves.
_FRAMES = 8
_PIXELS = 160


def film_strips(study: ControlStudy) -> Plot:
    """Figure 2: a strip of frames from the median run of each task and condition."""
    if not study.finished_runs:
        raise NoData("no run has finished")
    stored = {label: name for name, label in study.labels.items()}
    rows, frames = [], {}
    for (task, name), runs in list(study.finished_runs.items())[:MOST_STRIPS]:
        median = runs.sort_values(["final_return", "final_success"]).iloc[(len(runs) - 1) // 2]
        title = f"{study.title(task, name, ', ')}, seed {median.seed}"
        title += f": final return {median.final_return:,.0f}" * pd.notna(median.final_return)
        run = Run(task, stored[name], int(median.seed), int(median.replicate))
        frames[title] = _last_frames(study, run)
        rows.append(dict(median[["task", "condition", "replicate", "seed", "final_return"]]))

    def draw(axes: Axes, row: pd.DataFrame) -> None:
        count = _FRAMES // 2 if is_narrow(axes) else _FRAMES
        axes.imshow(np.hstack(frames[row.panel.iloc[0]][-count:]), interpolation="none")
        axes.set_axis_off()

    return Plot(pd.DataFrame(rows).assign(panel=list(frames)), draw, columns=(1, 1), inches=0.9)


def _last_frames(study: ControlStudy, run: Run) -> list[np.ndarray]:
    """Images, (height, width, 3), of the end of the last full episode in the run's last stage."""
    experiment = study.results.experiment
    last = next(s for s in reversed(experiment.plan.stages_of[run.id]) if s.kind in LEARNING)
    rows = Transitions(**tables.decode(experiment.ledger.read(last.id, REPLAY), run.task))
    ended = rows.episode[rows.terminal | rows.truncated]
    episode = ended[-1] if len(ended) else rows.episode[-1]
    scene = episode_scene(run.task, rows[rows.episode == episode])
    settings = experiment.spec.of(run)
    try:
        with explained(run.task):
            return stills(run.task, settings, _PIXELS, scene, _FRAMES, _SECONDS_APART)
    except BadInput as error:
        raise NoData(f"it cannot be drawn ({error})") from None


def inputs_table(study: ControlStudy) -> pd.DataFrame:
    """The inputs that matter most in each task and condition."""
    rows = []
    for key, own in study.effects.items():
        runs = [run for run in study.runs if (run.task, study.labels[run.condition]) == key]
        fitted = set(zip(own.replicate, own.seed, strict=True))
        going = sum(run.state != "done" for run in runs if (run.replicate, run.seed) in fitted)
        covers = Coverage(len(fitted), len(runs), "run", (f"{going:,} unfinished",) * (going > 0))
        for name, total in _leading(own).items():
            curves = own.curve[own.input == name]
            trends = curves.map(lambda curve: curve.trend)
            alike = curves[trends == trends.value_counts(sort=False).idxmax()]
            numbers = (total / len(fitted), alike.iloc[0].shape, len(alike), len(fitted))
            rows.append((*key, name, *numbers, covers))
    columns = ["share", "shape", "runs_with_that_shape", "runs", "covers"]
    return pd.DataFrame(rows, columns=["task", "condition", "input", *columns])


def input_curves(study: ControlStudy) -> Plot:
    """A panel for each task, level and leading input, with a line for each run."""
    rows = pd.concat(
        own.assign(run=own.groupby(["replicate", "seed"]).ngroup())
        for own in study.effects.values()
    )
    rows = views.in_panels(study, rows[rows.run < _MOST_RUNS])
    points = pd.concat(
        pd.DataFrame(
            {key: row[key] for key in ("task", "condition", "run", "input")}
            | {key: getattr(row["curve"], key) for key in ("value", "effect", "spread")}
            | {"panel": f"{title}\n{name}"}
        )
        for title, own in rows.groupby("panel", sort=False)
        for name in _leading(own).index
        for row in own[own.input == name].to_dict("records")
    )

    def draw(axes: Axes, panel: pd.DataFrame) -> None:
        for (name, _), line in panel.groupby(["condition", "run"], sort=False):
            axes.plot(line.value, line.effect, **study.look(name), lw=0.8, markevery=0.4, ms=3)

    label = "Effect on the reward"
    return Plot(points, draw, "The input's value", label, same_range=("y", ["task"]))


def _leading(rows: pd.DataFrame) -> pd.Series:
    """Inputs with the sums of their shares. A distance that a run has not chosen adds nothing."""
    return rows.groupby("input", sort=False).share.sum().nlargest(effects.MOST_SHOWN)
