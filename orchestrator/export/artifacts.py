"""The files that MLflow is given of a finished run: its policy as a model, and a video of it."""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orchestrator.experiments.experiment import Experiment
from orchestrator.export.trained import read_trained
from orchestrator.system.plugin_errors import explained
from pbrl.agents.policies import MlpPolicy
from pbrl.compute import gl

_SECONDS_EACH = 120


@dataclass(frozen=True)
class ModelFiles:
    """What an MLflow model is made of."""

    loader: Path  # A module that is copied into the model, and so imports nothing of pbrl.
    data: Path  # What that loads.
    requirements: Sequence[str]


def write_model(experiment: Experiment, run: str, folder: Path) -> ModelFiles:
    """The run's last policy. Ours need NumPy alone, and any other goes as a torch program.

    Raises BadInput if a user's agent cannot be loaded or exported here.
    """
    trained = read_trained(experiment, experiment.plan.stages_of[run][-1])
    if isinstance(trained.policy, MlpPolicy):
        np.savez(
            folder / "policy.npz",
            *trained.policy.arrays,
            bounds=trained.actions.bounds,
            discrete=trained.actions.discrete,
            activation=trained.policy.activation,
            layer_norm=trained.policy.layer_norm,
            squashes=trained.policy.squashes,
        )
        loader = Path(__file__).with_name("pbrl_policy.py")
        return ModelFiles(loader, folder / "policy.npz", ["numpy"])
    from pbrl.portable.programs import policy_program

    with explained("agent"):
        program = policy_program(trained.policy, trained.observation_size, trained.actions)
    (folder / "policy.pt2").write_bytes(program)
    loader = Path(__file__).with_name("pbrl_program.py")
    return ModelFiles(loader, folder / "policy.pt2", ["numpy", "torch"])


def videos(experiment: Experiment, runs: Sequence[str], folder: Path) -> dict[str, Path]:
    """Of the runs that can be drawn. In a process of its own, since drawing may crash or hang."""
    families = experiment.spec.families.values()
    if gl.disabled() and all(family.draws_from_poses for family in families):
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
