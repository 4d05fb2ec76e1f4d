"""The helper process that keeps MLflow up with the store, so that training never waits for it.

It makes a last pass when its owner leaves or is killed, so no dead run stays RUNNING.
"""

import fcntl
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.experiments.sessions import latest_session
from orchestrator.results.tracking import location
from orchestrator.spec.kinds import kind_of
from orchestrator.store.base import OUTAGE_SECONDS, open_store
from orchestrator.store.envelope import checksum
from orchestrator.system import processes, user_sources

_PASS_SECONDS = 3
_REST_FACTOR = 4  # It rests this many times as long as it worked, to leave the core to training.
_VIDEOS_IN_A_PASS = 5  # More would hold up the next metrics. The last pass makes all the rest.
_SILENT_SECONDS = 300  # Then the helper is given up. That is more than two tries at a video.
_TELLING_SECONDS = 10

# The helper's lines begin with one of these. Anything else is a library's chatter.
_DOING, _TROUBLE = "doing: ", "trouble: "


@contextmanager
def tracked(
    experiment: Experiment, say: Callable[[str], None], *, films: bool = False
) -> Iterator[Callable[[], None]]:
    """Keep MLflow current meanwhile. Leaving waits for the last pass, and says if it failed.

    Gives a function that lets the last pass begin earlier. Videos take long, so only with `films`
    do finished runs get theirs.
    """
    arguments = (experiment.store.uri, experiment.name, *(["films"] if films else []))
    with processes.helper(__name__, *arguments, grace_seconds=0) as process:
        assert process.stdin
        news = _News(process)
        try:
            yield process.stdin.close
        finally:
            if why := _await_last_pass(process, news, say):
                say(
                    f"warning: MLflow is behind ({why}). "
                    "Nothing is lost: `pbrl ui` or `pbrl resume` sends the rest"
                )


class _News(threading.Thread):
    """Reads what the helper says as it says it, since a full pipe would stop it."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        super().__init__(daemon=True)
        assert process.stdout
        self._output = os.dup(process.stdout.fileno())
        self.doing, self.trouble, self.heard = "starting", "", time.monotonic()
        self.start()

    def run(self) -> None:
        with open(self._output, errors="replace") as output:
            for line in map(str.strip, output):
                if line.startswith(_DOING):
                    self.doing, self.heard = line.removeprefix(_DOING), time.monotonic()
                elif line.startswith(_TROUBLE):
                    self.trouble = line.removeprefix(_TROUBLE)


def _await_last_pass(
    process: "subprocess.Popen[bytes]", news: _News, say: Callable[[str], None]
) -> str:
    """Wait for as long as the helper gets on. Returns why it has not finished, if it has not."""
    assert process.stdin
    process.stdin.close()
    news.heard = time.monotonic()
    try:
        while time.monotonic() - news.heard < _SILENT_SECONDS:
            with suppress(subprocess.TimeoutExpired):
                code = process.wait(_TELLING_SECONDS)
                news.join(1)
                return news.trouble or f"its helper ended with code {code}" if code else ""
            say(f"Waiting for MLflow: {news.doing}. Ctrl-C leaves the rest to `pbrl ui`.")
    except KeyboardInterrupt:
        return f"it was stopped while {news.doing}"
    return f"it made no progress for {_SILENT_SECONDS} s while {news.doing}"


@contextmanager
def exclusive(experiment: Experiment, *, wait: bool = True) -> Iterator[None]:
    """Be the only writer of the experiment to this MLflow. Without `wait`, raise BlockingIOError.

    MLflow cannot create a run only if it is absent, so two writers could each create it.
    """
    name = "mlflow"
    if uri := location.outside_uri():
        without_password = uri.rpartition("@")[2]
        name = f"mlflow-{checksum(without_password.encode())[:8]}"
    with experiment.lock_file(name) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _follow(store_uri: str, name: str, films: str = "") -> int:
    """The helper itself: update MLflow until the owner has gone. Returns the exit code."""
    try:  # Here, since the owner need not load MLflow.
        with processes.loading():
            from orchestrator.results.export.artifacts import Filming
            from orchestrator.results.tracking.projection import Projection
    except ImportError as error:
        _tell_owner(_TROUBLE, location.reason(error))
        return 1

    experiment = open_experiment(open_store(store_uri, outage_seconds=OUTAGE_SECONDS), name)
    user_sources.pin(user_sources.read_sources(experiment.spec.modules()))  # Videos come later.
    tell = partial(_tell_owner, _DOING)
    films_any = films and any(each.videos for each in experiment.spec.settings.values())
    expects_videos = films_any and kind_of(experiment.spec).has_policies
    videos_in_a_pass, in_the_last = (_VIDEOS_IN_A_PASS, None) if films else (0, 0)
    projection = None
    tell("waiting for another process that writes to it")
    with exclusive(experiment), closing(Filming(experiment)) as filming:
        while True:
            last_pass = processes.owner_gone(0)
            if last_pass:
                _await_death(experiment)
                if projection and projection.trouble:  # What it has given up gets another try.
                    projection = None
            elif expects_videos:
                filming.warm_up()
            start = time.process_time()
            try:
                projection = projection or Projection(experiment, tell=tell, filming=filming)
                projection.update(in_the_last if last_pass else videos_in_a_pass)
                trouble = projection.trouble
            except Exception as error:  # Whatever MLflow's trouble, the next pass starts afresh.
                projection, trouble = None, location.reason(error)
            if last_pass:
                _tell_owner(_TROUBLE, trouble)
                return 1 if trouble else 0
            worked = time.process_time() - start
            processes.owner_gone(max(_PASS_SECONDS, _REST_FACTOR * worked))


def _tell_owner(kind: str, text: str) -> None:
    with suppress(BrokenPipeError):  # A killed owner still gets its last pass.
        os.write(sys.stdout.fileno(), f"\n{kind}{text}\n".encode())


def _await_death(experiment: Experiment) -> None:
    """A killed owner's pipe closes a moment before its process is seen to be dead."""
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline:
        lease = latest_session(experiment).lease()
        if not (lease and lease.held):
            return
        time.sleep(0.05)


if __name__ == "__main__":
    code = _follow(*sys.argv[1:])
    os._exit(code)  # The owner is waiting, and MLflow takes a second to unload.
