"""The files that MLflow is given of a finished run: its policy as a model, and a video of it."""

import errno
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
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


class Filming:
    """Films runs in a process of its own, since drawing may crash or hang.

    A run that ends that process is tried once more, and a new process goes on with the rest.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()
        self._is_kept = False
        families = experiment.spec.families.values()
        self._can_draw = not (gl.disabled() and all(each.draws_from_poses for each in families))

    def warm_up(self) -> None:
        """Start the process now, and keep it until `close`. That takes longer than to film."""
        self._is_kept = True
        if self._can_draw and not self._process:
            self._order([])

    @contextmanager
    def videos(self, runs: Sequence[str]) -> Iterator[Iterable[Video]]:
        """Begin to film these runs, and give their videos. The caller may do other things first.

        Each file is there until the next is asked for.
        """
        left = deque(runs if self._can_draw else ())
        try:
            if left:
                self._order(left)
            yield self._filmed(left)
        finally:
            if left or not self._is_kept:
                self.close()

    def close(self) -> None:
        """End the process, if there is one."""
        if self._process:
            with suppress(OSError):  # With its group, since it may be probing OpenGL in another.
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process = None
        self._resources.close()

    def _order(self, runs: Iterable[str]) -> None:
        """The other side is `playback._short_videos`. It leaves one file for each run, in order."""
        if not self._process:
            folder = self._resources.enter_context(tempfile.TemporaryDirectory())
            self._stems = (Path(folder, str(place)) for place in count())
            command = [sys.executable, "-P", "-m", "orchestrator.results.export.playback"]
            command += [self._experiment.store.uri, self._experiment.name, folder]
            quiet = subprocess.DEVNULL
            process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=quiet,
                stderr=quiet,
                process_group=0,
            )
            self._process = self._resources.enter_context(process)
        assert self._process.stdin
        with suppress(BrokenPipeError):  # The wait for the first video will find it dead.
            self._process.stdin.write(f"{json.dumps(list(runs))}\n".encode())

    def _filmed(self, left: deque[str]) -> Iterator[Video]:
        tried = set()
        while left:
            assert self._process
            stem = next(self._stems)
            video, refusal = stem.with_suffix(".mp4"), stem.with_suffix(".txt")
            try:
                _wait_for(self._process, video, refusal)
            except ChildProcessError as error:
                self.close()
                if left[0] in tried or error.errno == errno.ETIMEDOUT:
                    yield Video(left.popleft(), None, error.strerror or "", crashed=True)
                else:
                    tried.add(left[0])
                if left:
                    self._order(left)
            else:
                run = left.popleft()
                yield Video(run, video) if video.exists() else Video(run, None, refusal.read_text())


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
