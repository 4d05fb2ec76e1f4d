"""The files that MLflow shows with a run: its policy, a video, its reward, and labelled clips."""

import math
import tempfile
from collections.abc import Mapping
from pathlib import Path

from orchestrator.errors import BadInput, Damaged
from orchestrator.experiments.experiment import Experiment
from orchestrator.export import artifacts
from orchestrator.formats import files, tables
from orchestrator.labelling.rounds import Round
from orchestrator.plan.graph import Stage
from orchestrator.results import effects
from orchestrator.tracking.client import pyfunc
from orchestrator.tracking.tracked_run import TrackedRun

_SHOWN_PAIRS = 3  # Of each round.
_FILMED_TOGETHER = 10


def attach_policies(experiment: Experiment, runs: Mapping[str, TrackedRun]) -> None:
    """Give each of these finished runs, by id, its policy as an MLflow model and a video."""
    run_ids = list(runs)
    for start in range(0, len(run_ids), _FILMED_TOGETHER):
        batch = run_ids[start : start + _FILMED_TOGETHER]
        with tempfile.TemporaryDirectory() as scratch:
            videos = artifacts.videos(experiment, batch, Path(scratch))
            for place, run_id in enumerate(batch):
                folder = Path(scratch, str(place))
                folder.mkdir()
                if run_id in videos:
                    videos[run_id].rename(folder / "policy.mp4")
                try:
                    _describe_reward(experiment, run_id, runs[run_id], folder)
                    model = artifacts.write_model(experiment, run_id, Path(scratch))
                except (BadInput, Damaged) as error:  # One run must not hold up the rest.
                    runs[run_id].attach_without_model(folder, str(error))
                else:
                    _save_model(model, folder / "policy")
                    runs[run_id].attach_model(folder)


def _describe_reward(experiment: Experiment, run_id: str, run: TrackedRun, folder: Path) -> None:
    """What its last reward model depends on, if the learner can tell."""
    if curves := effects.latest_curves(experiment, experiment.plan.stages_of[run_id]):
        effects.picture(curves).savefig(folder / "reward.png", dpi=110)
        run.describe_reward(effects.in_words(curves))


def _save_model(model: artifacts.ModelFiles, folder: Path) -> None:
    pyfunc.save_model(
        str(folder),
        loader_module=model.loader.stem,
        data_path=str(model.data),
        code_paths=[str(model.loader)],
        pip_requirements=list(model.requirements),
    )


def attach_clips(experiment: Experiment, stage: Stage, run: TrackedRun) -> None:
    """Attach the first few clips of a round that people labelled, with their labels as names."""
    sealed = Round(experiment, stage)
    labels = tables.decode(experiment.ledger.read(stage.id, files.LABELS))["label"]
    with tempfile.TemporaryDirectory() as folder:
        for pair, label in enumerate(labels[:_SHOWN_PAIRS]):
            for number, side in enumerate(sealed.sides):
                verdict = "dropped"
                if not math.isnan(label):
                    verdict = sealed.feedback.describe_label(label, number)
                name = f"{sealed.pair_id(pair)}-{side}-{verdict}.mp4"
                Path(folder, name).write_bytes(sealed.clip(pair, side))
        run.attach_folder(Path(folder), f"round-{stage.round:02d}")
