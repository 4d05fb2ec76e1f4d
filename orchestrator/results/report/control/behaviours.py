"""What the runs have learned: film strips of the policies, and the inputs of the reward."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from orchestrator.errors import BadInput
from orchestrator.results import effects
from orchestrator.results.export.models import policy_stages
from orchestrator.results.report import views
from orchestrator.results.report.control.study import ControlStudy
from orchestrator.results.report.figures import MOST_SHOWN, Plot, is_narrow
from orchestrator.results.report.study import Coverage, NoData
from orchestrator.spec.plan import Run, Stage
from orchestrator.store.layout import REPLAY
from orchestrator.system.plugin_errors import explained
from pbrl.data.transitions import Transitions
from pbrl.envs.clips import episode_scene, stills

# The captions in page.html state the first three.
_SECONDS_APART = 0.1
MOST_STRIPS = 13  # The conditions of B-Pref's protocol.
_MOST_RUNS = 5  # Of a condition, in a panel of the reward's curves.
_FRAMES = 8
_PIXELS = 160
_EDGE_GREY = 160


def film_strips(study: ControlStudy) -> Plot:
    """Figure 2: a strip of frames from the median run of each task and condition."""
    stored = {label: name for name, label in study.labels.items()}
    plan, rows, frames = study.results.experiment.plan, [], {}
    online = [
        (k, runs) for k, runs in study.finished_runs.items() if not study.spec.settings[k].data
    ]
    for (task, name), runs in online[:MOST_STRIPS]:
        median = runs.sort_values(["final_return", "final_success"]).iloc[(len(runs) - 1) // 2]
        title = f"{study.title(task, name, ', ')}, seed {median.seed}"
        title += f": final return {median.final_return:,.0f}" * pd.notna(median.final_return)
        run = Run(task, stored[name], int(median.seed), int(median.replicate))
        frames[title] = _frames(study, run, plan.stages_of[run.id][-1])
        rows.append(dict(median[["task", "condition", "replicate", "seed", "final_return"]]))
    if not rows:
        raise NoData("no run has finished")
    return _strips(pd.DataFrame(rows), frames, narrow=slice(_FRAMES // 2, None))


def round_strips(study: ControlStudy) -> Plot:
    """A strip for each round, from the furthest run of each task without a return and condition."""
    experiment, furthest = study.results.experiment, dict[tuple[str, str], Run]()
    for run, done in study.results.done.items():
        is_shown = run.task in study.unscored and run.condition in study.labels
        if is_shown and done and not experiment.spec.of(run).data:
            key = run.task, study.labels[run.condition]
            if len(done) > len(study.results.done[furthest.setdefault(key, run)]):
                furthest[key] = run
    runs, rows, frames = list(furthest.items())[: MOST_SHOWN // 2], [], {}
    for key, run in runs:
        kept = list(policy_stages(experiment, study.results.done[run]).values())
        places = np.linspace(0, len(kept) - 1, min(len(kept), MOST_SHOWN // len(runs)))
        for stage in (kept[round(place)] for place in places):
            when = f"after round {stage.round}" if stage.round else "before any label"
            title = f"{study.title(*key, ', ')}, seed {run.seed}: {when}, step {stage.end:,}"
            frames[title] = _frames(study, run, stage, whole=True)
            rows.append(vars(run) | {"condition": key[1], "round": stage.round, "step": stage.end})
    if not rows:
        raise NoData("no run has played an episode")
    return _strips(pd.DataFrame(rows), frames, narrow=slice(1, None, 2))


def _strips(rows: pd.DataFrame, frames: dict[str, list[np.ndarray]], narrow: slice) -> Plot:
    """`frames` is by title. A figure of one column has only the `narrow` part of a full strip."""

    def draw(axes: Axes, row: pd.DataFrame) -> None:
        shown = frames[row.panel.iloc[0]]
        if is_narrow(axes) and len(shown) > _FRAMES // 2:
            shown = shown[narrow]
        edge = [(2, 2), (2, 2), (0, 0)]  # Frames with a white ground would run together.
        framed = [np.pad(frame, edge, constant_values=_EDGE_GREY) for frame in shown]
        axes.imshow(np.hstack(framed), interpolation="none")
        axes.set_axis_off()

    return Plot(rows.assign(panel=list(frames)), draw, columns=(1, 1), inches=0.9)


def _frames(
    study: ControlStudy, run: Run, stage: Stage, *, whole: bool = False
) -> list[np.ndarray]:
    """Images, (height, width, 3), of a stage's last full episode: of its end, or of the `whole`."""
    experiment = study.results.experiment
    rows = Transitions(**experiment.ledger.table(stage.id, REPLAY, run.task))
    ended = rows.episode[rows.terminal | rows.truncated]
    episode = ended[-1] if len(ended) else rows.episode[-1]
    scene, apart = episode_scene(run.task, rows[rows.episode == episode]), _SECONDS_APART
    if whole:
        stride = max(1, (int(scene.shown.sum()) - 1) // (_FRAMES - 1))
        scene, apart = scene.showing(slice(None, None, -stride)), 0
    try:
        with explained(run.task):
            return stills(run.task, experiment.spec.of(run), _PIXELS, scene, _FRAMES, apart)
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
