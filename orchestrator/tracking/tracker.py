"""The helper process that keeps MLflow up with the store, so that training never waits for it.

It makes a last pass when its owner leaves or is killed, so no dead run stays RUNNING.
"""

import fcntl
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.experiments.sessions import latest_session
from orchestrator.storage.records import checksum
from orchestrator.storage.store import OUTAGE_SECONDS, Store, open_store
from orchestrator.system import processes

_PASS_SECONDS = 3
_LAST_PASS_SECONDS = 120


def outside_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def outside_trouble() -> str | None:
    """Of a server that takes a password or a token. Asked directly, since MLflow loads slowly."""
    import requests

    if not (uri := outside_uri() or "").startswith("http"):
        return None
    user, password, token = (
        os.environ.get(f"MLFLOW_TRACKING_{name}", "") for name in ("USERNAME", "PASSWORD", "TOKEN")
    )
    try:
        status = requests.get(
            f"{uri.rstrip('/')}/api/2.0/mlflow/experiments/search?max_results=1",
            auth=(user, password) if user else None,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=5,
        ).status_code
    except (requests.RequestException, ValueError) as error:
        return f"MLFLOW_TRACKING_URI does not answer ({type(error).__name__})"
    remedy = "; check MLFLOW_TRACKING_USERNAME and its password" * (status == 401)
    return None if status == 200 else f"MLFLOW_TRACKING_URI answers {status}{remedy}"


def database(store: Store) -> Path:
    return store.local / "mlflow.db"


def artifacts(store: Store) -> str:
    return (store.local / "mlflow-artifacts").as_uri()


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def tracking_uri(store: Store) -> str:
    return outside_uri() or sqlite_uri(database(store))


def is_server(store: Store) -> bool:
    return tracking_uri(store).startswith(("http", "databricks"))


def destination(store: Store) -> str:
    """Where this process would project to, as any other machine would say it."""
    if outside_uri():
        return "outside"
    return f"cache on {socket.gethostname()}" if store.remote else "store"


@contextmanager
def tracked(experiment: Experiment, say: Callable[[str], None]) -> Iterator[None]:
    """Keep MLflow current meanwhile. Leaving waits for the last pass, and says if it failed."""
    arguments = (experiment.store.uri, experiment.name)
    with processes.helper(__name__, *arguments, patience=_LAST_PASS_SECONDS) as process:
        assert process.stdout
        report = os.fdopen(os.dup(process.stdout.fileno()))
        yield
    with report:
        if process.returncode:
            say(
                f"warning: MLflow is behind ({report.read().strip() or 'it did not answer'}). "
                "Nothing is lost: `pbrl ui` or `pbrl resume` sends the rest"
            )


@contextmanager
def exclusive(experiment: Experiment, *, wait: bool = True) -> Iterator[None]:
    """MLflow cannot create a run only if absent, so two writers could each create it."""
    where = checksum(tracking_uri(experiment.store).rpartition("@")[2].encode())[:8]
    with experiment.lock_file(f"mlflow-{where}" if outside_uri() else "mlflow") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def _follow(uri: str, name: str) -> int:
    from orchestrator.tracking.projection import Projection

    experiment = open_experiment(open_store(uri, patience=OUTAGE_SECONDS), name)
    projection = None
    with exclusive(experiment):
        while True:
            if last := processes.owner_gone(0):
                _await_death(experiment)
            start = time.process_time()
            try:
                projection = projection or Projection(experiment)
                projection.update()
            except Exception as error:  # Whatever MLflow's trouble, the next pass starts afresh.
                projection = None
                if last:
                    print(type(error).__name__)  # Its message may quote a URI with a password.
                    return 1
            if last:
                return 0
            processes.owner_gone(max(_PASS_SECONDS, 4 * (time.process_time() - start)))


def _await_death(experiment: Experiment) -> None:
    """A killed owner's pipe closes a moment before its process is seen to be dead."""
    deadline = time.monotonic() + 1
    while (
        (lease := latest_session(experiment).lease()) and lease.held and time.monotonic() < deadline
    ):
        time.sleep(0.05)


if __name__ == "__main__":
    code = _follow(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(code)  # The owner is waiting, and MLflow takes a second to unload.
