"""The figure of what the policies do."""

import numpy as np
from matplotlib.figure import Figure

from orchestrator.errors import BadInput
from orchestrator.formats import tables
from orchestrator.formats.files import REPLAY
from orchestrator.plan.graph import Run
from orchestrator.report.control.study import ControlStudy
from orchestrator.report.drawing import new_figure
from orchestrator.report.interface import NoData
from orchestrator.system.plugin_errors import explained
from pbrl.data.transitions import Transitions
from pbrl.envs.clips import cut_scene, stills
from pbrl.settings.declaring import LEARNING

SECONDS_APART = 0.1
MOST_STRIPS = 13  # The conditions of B-Pref's protocol.
_FRAMES = 8
_PIXELS = 160


def film_strips(study: ControlStudy) -> Figure:
    """Figure 2: a strip of frames from the median run of each task and condition."""
    if not study.finished_runs:
        raise NoData("no run has finished")
    groups = list(study.finished_runs.items())[:MOST_STRIPS]
    figure = new_figure()
    figure.set_size_inches(11, 1.65 * len(groups))
    for place, ((task, condition), runs) in enumerate(groups, 1):
        median = runs.sort_values("final_return").iloc[(len(runs) - 1) // 2]
        run = Run(task, condition, int(median.seed), int(median.replicate))
        axes = figure.add_subplot(len(groups), 1, place)
        axes.imshow(np.hstack(_last_frames(study, run)))
        axes.set_axis_off()
        title = f"{task}, {study.label(condition)}, seed {run.seed}"
        axes.set_title(f"{title}: final return {median.final_return:,.0f}", loc="left", size=10)
    return figure


def _last_frames(study: ControlStudy, run: Run) -> list[np.ndarray]:
    """Images, (height, width, 3), of the end of the last full episode in the run's last stage."""
    experiment = study.results.experiment
    last = next(s for s in reversed(experiment.plan.stages_of[run.id]) if s.kind in LEARNING)
    rows = Transitions(**tables.decode(experiment.ledger.read(last.id, REPLAY), run.task))
    _, starts, lengths = np.unique(rows.episode, return_index=True, return_counts=True)
    longest = lengths.max()
    scene = cut_scene(run.task, rows, starts[lengths == longest][-1], longest)
    settings = study.spec.conditions[run.condition]
    try:
        with explained(run.task):
            return stills(run.task, settings, _PIXELS, scene, _FRAMES, SECONDS_APART)
    except BadInput as error:
        raise NoData(f"it cannot be drawn ({error})") from None
