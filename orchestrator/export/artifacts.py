"""The files that MLflow is given of a finished run: its policy's weights, and a video of it."""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from orchestrator.experiments.experiment import Experiment
from orchestrator.export import trained
from pbrl.compute import gl

LOADER = Path(__file__).with_name("pbrl_policy.py")

_SECONDS_EACH = 120


def write_weights(experiment: Experiment, run: str, path: Path) -> None:
    """As `LOADER` reads them."""
    last = experiment.plan.stages_of[run][-1]
    layers = trained.read_policy(experiment, last).layers
    np.savez(path, trained.bounds(experiment, last), *(part for each in layers for part in each))


def videos(experiment: Experiment, runs: Sequence[str], folder: Path) -> dict[str, Path]:
    """Of the runs that can be drawn. In a process of its own, since drawing may crash or hang."""
    if gl.disabled() and not experiment.spec.gym_tasks:
        return {}
    command = [sys.executable, "-P", "-m", "orchestrator.export.playing"]
    command += [experiment.store.uri, experiment.name, str(folder), *runs]
    with suppress(subprocess.TimeoutExpired):
        subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS_EACH * len(runs),
        )
    paths = {run: folder / f"{place}.mp4" for place, run in enumerate(runs)}
    return {run: path for run, path in paths.items() if path.exists()}
