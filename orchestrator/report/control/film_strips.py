"""The figure of what the policies do."""

import numpy as np
from matplotlib.figure import Figure

from orchestrator.errors import BadInput
from orchestrator.formats import tables
from orchestrator.formats.files import REPLAY
from orchestrator.plan.graph import LEARNING, Run
from orchestrator.report.drawing import blank
from orchestrator.report.study import NoData, Study
from orchestrator.submitting.plugin_trials import naming
from pbrl.data.transitions import Transitions
from pbrl.envs.clips import stills
from pbrl.envs.scenes import Scene

FRAMES, SECONDS_APART, MOST_STRIPS = 8, 0.1, 12
_PIXELS = 160


def film_strips(study: Study) -> Figure:
    if not study.finals:
        raise NoData("no run has finished")
    groups = list(study.finals.items())[:MOST_STRIPS]
    (figure := blank()).set_size_inches(11, 1.65 * len(groups))
    for place, ((task, condition), runs) in enumerate(groups, 1):
        median = runs.sort_values("final_return").iloc[(len(runs) - 1) // 2]
        run = Run(task, condition, int(median.seed), int(median.replicate))
        axes = figure.add_subplot(len(groups), 1, place)
        axes.imshow(np.hstack(_frames(study, run)))
        axes.set_axis_off()
        title = f"{task}, {study.label(condition)}, seed {run.seed}"
        axes.set_title(f"{title}: final return {median.final_return:,.0f}", loc="left", size=10)
    return figure


def _frames(study: Study, run: Run) -> list[np.ndarray]:
    """From the end of the last of the longest episodes in the run's last stage."""
    experiment = study.results.experiment
    last = next(s for s in reversed(experiment.plan.stages_of[run.id]) if s.kind in LEARNING)
    rows = Transitions(**tables.decode(experiment.ledger.read(last.id, REPLAY), run.task))
    _, starts, lengths = np.unique(rows.episode, return_index=True, return_counts=True)
    scene = Scene.cut(run.task, rows, starts[lengths == lengths.max()][-1], lengths.max())
    repeat = study.spec.conditions[run.condition].action_repeat
    try:
        with naming(run.task):
            return stills(run.task, repeat, _PIXELS, scene, FRAMES, SECONDS_APART)
    except BadInput as error:
        raise NoData(f"it cannot be drawn ({error})") from None
