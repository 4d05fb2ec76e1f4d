"""Videos of policies for the owner's pages, made one at a time and only when a page asks.

Each is drawn by a process of its own, at the lowest priority, since drawing may crash or hang and
must take no time from training. Run as a module, this file is that process.
"""

import os
import shutil
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import PbrlError
from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.results.export.playback import short_video
from orchestrator.spec.plan import Stage
from orchestrator.store.base import open_store
from orchestrator.store.envelope import checksum
from orchestrator.system import processes

_MOST_KEPT = 100
_NICENESS = 19
_LONGEST_SECONDS = 600  # On a busy machine it gets little of a core.


def film_name(experiment: Experiment, run: str, stage: Stage) -> str:
    """Return the name of a policy's video. It hides the run, and changes if the policy does."""
    return checksum(f"{run} {experiment.ledger.commit(stage.id).attempt}".encode())[:16]


class Films:
    """Keeps the videos in memory. It is thread-safe, and only `close` waits."""

    def __init__(self) -> None:
        self._made: dict[str, bytes | str] = {}  # A video or why there is none, the oldest first.
        self._busy = threading.Lock()
        self._closing = threading.Event()

    def video(self, name: str) -> bytes | None:
        """Return the MP4 video of that name, if it has been made."""
        made = self._made.get(name)
        return made if isinstance(made, bytes) else None

    def failure(self, name: str) -> str | None:
        """Return why it could not be made, if so. It is not tried again."""
        made = self._made.get(name)
        return made if isinstance(made, str) else None

    def want(self, experiment: Experiment, run: str, stages: Sequence[Stage]) -> None:
        """Begin the first of these policies' videos that is missing, unless one is being made."""
        for stage in stages:
            name = film_name(experiment, run, stage)
            if name not in self._made and self._busy.acquire(blocking=False):
                about = (name, experiment.store.uri, experiment.name, run, stage.id)
                threading.Thread(target=self._make, args=about, daemon=True).start()
                return

    def close(self) -> None:
        """End any filming, and begin no more."""
        self._closing.set()
        self._busy.acquire()

    def _make(self, name: str, *about: str) -> None:
        try:
            self._made[name] = self._film(about)
        except OSError as error:
            self._made[name] = str(error)
        finally:
            if len(self._made) > _MOST_KEPT:
                del self._made[next(iter(self._made))]
            self._busy.release()

    def _film(self, about: Sequence[str]) -> bytes | str:
        deadline = time.monotonic() + _LONGEST_SECONDS
        with (
            processes.private_folder() as folder,
            processes.helper(__name__, str(_NICENESS), folder, *about, grace_seconds=0) as process,
        ):
            while process.poll() is None:
                if self._closing.wait(0.1) or time.monotonic() > deadline:
                    return f"drawing took over {_LONGEST_SECONDS} s"
            if process.returncode:
                return f"the process that draws ended with code {process.returncode}"
            video, refusal = Path(folder, "video"), Path(folder, "refusal")
            return video.read_bytes() if video.exists() else refusal.read_text()


def _draw(niceness: str, folder: str, uri: str, name: str, run: str, stage: str) -> None:
    os.nice(int(niceness))
    with suppress(OSError):  # Linux may share the cores among sessions first, and this is one.
        Path("/proc/self/autogroup").write_text(niceness)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Nobody reads what tasks print.
    threading.Thread(target=_end_with_the_service, args=[folder], daemon=True).start()
    try:
        experiment = open_experiment(open_store(uri), name)
        video = short_video(experiment, experiment.plan.runs[run], experiment.plan.stages[stage])
        Path(folder, "video").write_bytes(video)
    except PbrlError as error:
        Path(folder, "refusal").write_text(str(error))


def _end_with_the_service(folder: str) -> None:
    processes.owner_gone(None)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    _draw(*sys.argv[1:])
