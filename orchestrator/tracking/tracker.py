"""The helper process that keeps MLflow up with the store, so that training never waits for it.

It makes a last pass when its owner leaves or is killed, so no dead run stays RUNNING.
"""

import fcntl
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.experiments.sessions import latest_session
from orchestrator.storage.records import checksum
from orchestrator.storage.store import OUTAGE_SECONDS, open_store
from orchestrator.system import pinned_sources, processes
from orchestrator.tracking import location

_PASS_SECONDS = 3
_REST_FACTOR = 4  # It rests this many times as long as it worked, to leave the core to training.
_LAST_PASS_SECONDS = 120


@contextmanager
def tracked(experiment: Experiment, say: Callable[[str], None]) -> Iterator[None]:
    """Keep MLflow current meanwhile. Leaving waits for the last pass, and says if it failed."""
    arguments = (experiment.store.uri, experiment.name)
    with processes.helper(__name__, *arguments, grace_seconds=_LAST_PASS_SECONDS) as process:
        assert process.stdout
        output = os.fdopen(os.dup(process.stdout.fileno()))
        yield
    with output:
        if process.returncode:
            say(
                f"warning: MLflow is behind ({output.read().strip() or 'it did not answer'}). "
                "Nothing is lost: `pbrl ui` or `pbrl resume` sends the rest"
            )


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


def _follow(store_uri: str, name: str) -> int:
    """The helper itself: update MLflow until the owner has gone. Returns the exit code."""
    from orchestrator.tracking.projection import Projection  # The owner need not load MLflow.

    experiment = open_experiment(open_store(store_uri, outage_seconds=OUTAGE_SECONDS), name)
    projection = None
    with exclusive(experiment):
        while True:
            last_pass = processes.owner_gone(0)
            if last_pass:
                _await_death(experiment)
            start = time.process_time()
            try:
                projection = projection or Projection(experiment)
                projection.update()
            except Exception as error:  # Whatever MLflow's trouble, the next pass starts afresh.
                projection = None
                if last_pass:
                    print(type(error).__name__)  # Its message may quote a URI with a password.
                    return 1
            if last_pass:
                return 0
            worked = time.process_time() - start
            processes.owner_gone(max(_PASS_SECONDS, _REST_FACTOR * worked))


def _await_death(experiment: Experiment) -> None:
    """A killed owner's pipe closes a moment before its process is seen to be dead."""
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline:
        lease = latest_session(experiment).lease()
        if not (lease and lease.held):
            return
        time.sleep(0.05)


if __name__ == "__main__":
    pinned_sources.inherit()
    code = _follow(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(code)  # The owner is waiting, and MLflow takes a second to unload.
