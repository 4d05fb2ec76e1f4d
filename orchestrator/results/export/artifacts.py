"""The files that MLflow is given of a finished run: its policy as a model, and a video of it."""

import errno
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from orchestrator.errors import BadInput
from orchestrator.experiments.experiment import Experiment
from orchestrator.results.export import models
from pbrl.compute import gl

_SECONDS_EACH = 120


@dataclass(frozen=True)
class ModelFiles:
    """What an MLflow model is made of."""

    loader: Path  # A module that is copied into the model, and so imports nothing of pbrl.
    data: Path  # What that loads.
    requirements: Sequence[str]


@dataclass(frozen=True)
class Video:
    """What came of filming a run."""

    run: str
    path: Path | None
    why_not: str = ""
    crashed: bool = False  # Another try may work, unlike with a task that cannot be drawn.


def write_model(experiment: Experiment, run: str, folder: Path) -> ModelFiles:
    """The run's last policy. Ours need NumPy alone, and any other goes as a torch program.

    Raises BadInput if a user's agent cannot be loaded or exported here.
    """
    stage = experiment.plan.stages_of[run][-1]
    if policy := models.read_numpy_policy(experiment, stage):
        np.savez(
            folder / "policy.npz",
            *policy.arrays,
            bounds=models.actions_of(experiment, stage).bounds,
            discrete=policy.discrete,
            activation=policy.activation,
            layer_norm=policy.layer_norm,
            squashes=policy.squashes,
        )
        loader = Path(__file__).with_name("pbrl_policy.py")
        return ModelFiles(loader, folder / "policy.npz", ["numpy"])
    if not (program := models.policy_program(experiment, stage)):
        raise BadInput("the run has learned a reward and no policy")
    (folder / "policy.pt2").write_bytes(program)
    loader = Path(__file__).with_name("pbrl_program.py")
    return ModelFiles(loader, folder / "policy.pt2", ["numpy", "torch"])


@contextmanager
def filming(experiment: Experiment, runs: Sequence[str], folder: Path) -> Iterator[Iterable[Video]]:
    """Begin to film these runs, and give their videos. The caller may do other things first."""
    families = experiment.spec.families.values()
    if not runs or (gl.disabled() and all(family.draws_from_poses for family in families)):
        yield []
    else:
        with closing(_Filming(experiment, runs, folder)) as videos:
            yield videos


class _Filming:
    """Films runs in a process of its own, since drawing may crash or hang.

    A run that ends that process is tried once more, and a new process goes on with the rest.
    """

    def __init__(self, experiment: Experiment, runs: Sequence[str], folder: Path) -> None:
        self._experiment, self._folder = experiment, folder
        self._left = deque(runs)
        self._start()

    def __iter__(self) -> Iterator[Video]:
        tried = set()
        while self._left:
            try:
                yield self._next_video()
            except ChildProcessError as error:
                self.close()
                if self._left[0] in tried or error.errno == errno.ETIMEDOUT:
                    yield Video(self._left.popleft(), None, error.strerror or "", crashed=True)
                else:
                    tried.add(self._left[0])
                if self._left:
                    self._start()

    def close(self) -> None:
        """End the process."""
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        """The other side is `playback._short_videos`. It leaves one file for each run, in order."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        self._stems = (folder / str(place) for place in count())
        command = [sys.executable, "-P", "-m", "orchestrator.results.export.playback"]
        command += [self._experiment.store.uri, self._experiment.name, str(folder), *self._left]
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)

    def _next_video(self) -> Video:
        stem = next(self._stems)
        video, refusal = stem.with_suffix(".mp4"), stem.with_suffix(".txt")
        _wait_for(self._process, video, refusal)
        run = self._left.popleft()
        return Video(run, video) if video.exists() else Video(run, None, refusal.read_text())


def _wait_for(process: "subprocess.Popen[bytes]", *either: Path) -> None:
    deadline = time.monotonic() + _SECONDS_EACH
    while True:
        code = process.poll()
        if any(path.exists() for path in either):
            return
        if code is not None:
            raise ChildProcessError(errno.ECHILD, f"the process that draws ended with code {code}")
        if time.monotonic() > deadline:
            raise ChildProcessError(errno.ETIMEDOUT, f"drawing took over {_SECONDS_EACH} s")
        time.sleep(0.05)
