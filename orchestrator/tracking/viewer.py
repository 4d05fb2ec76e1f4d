"""`pbrl ui`: MLflow's own pages, on this machine's loopback address."""

import socket
import sys
import time
import webbrowser
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator.errors import BadInput, PbrlError
from orchestrator.experiments.experiment import Experiment, experiment_names, open_experiment
from orchestrator.experiments.sessions import latest_session
from orchestrator.storage.store import Store
from orchestrator.system import processes, telemetry
from orchestrator.tracking import tracker

_HOST = "127.0.0.1"
_START_SECONDS = 180


def show(
    store: Store,
    name: str | None,
    port: int,
    say: Callable[[str], None],
    *,
    browser: bool,
    rebuild: bool,
) -> None:
    """Bring MLflow up to date and serve it until interrupted. A server is only linked to."""
    experiments = [open_experiment(store, n) for n in ([name] if name else experiment_names(store))]
    if not experiments:
        raise BadInput(f"no experiment in {store.uri}; start one with `pbrl run quickstart`")
    if not tracker.is_server(store):
        _require_free(port)
    say("Bringing MLflow up to date...")
    experiments.sort(key=lambda experiment: experiment.created)
    # What each running coordinator projects to by itself.
    leases = {each.name: latest_session(each).lease() for each in experiments}
    kept = {name: lease.mlflow for name, lease in leases.items() if lease and lease.held}
    here = tracker.destination(store)
    ours = [each for each in experiments if kept.get(each.name) != here]
    for each in experiments if rebuild else []:
        if kept.get(each.name) == here:  # Two writers could each create its runs.
            say(f"{each.name} is left to its coordinator; rebuild it when that has stopped.")
    page = _catch_up(ours, experiments[-1], rebuild=rebuild)

    def announce(address: str) -> None:
        say(f"MLflow: {address}{page}")
        if browser:
            webbrowser.open(address + page)

    if tracker.is_server(store):
        parts = urlsplit(tracker.tracking_uri(store))
        announce(parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/"))
        return
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port)]
    command += ["--workers", "1", "--no-serve-artifacts"]
    command += ["--default-artifact-root", tracker.artifacts(store)]
    environment = telemetry.MLFLOW | {
        "MLFLOW_BACKEND_STORE_URI": tracker.tracking_uri(store),  # Not in `ps`: it may be secret.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # Saves 3 GB, for features we don't use.
    }
    with (
        processes.private_folder() as folder,
        processes.kept(command, folder=folder, environment=environment) as server,
        ExitStack() as following,
    ):
        for experiment in (each for each in ours if each.name in kept):
            following.enter_context(tracker.tracked(experiment, say))
        deadline = time.monotonic() + _START_SECONDS
        while server.poll() is None and time.monotonic() < deadline and not _answers(port):
            time.sleep(0.2)
        if _answers(port):
            announce(f"http://{_HOST}:{port}")
            say("Ctrl-C stops it; training is not affected.")
            server.wait()
        log = Path(folder, "output.log").read_text(errors="replace")
        raise PbrlError(f"MLflow's server stopped, or did not start:\n{log[-2000:]}")


def _catch_up(experiments: list[Experiment], shown: Experiment, *, rebuild: bool) -> str:
    """Returns the address, within MLflow, of the runs of the one to be shown."""
    from orchestrator.tracking import projection

    try:
        for experiment in experiments:
            with suppress(BlockingIOError), tracker.exclusive(experiment, wait=False):
                projection.Projection(experiment, afresh=rebuild).update()
        number = projection.experiment_id(projection.connect(shown.store), shown)
    except PbrlError:
        raise
    except Exception as error:
        remedy = (
            "check MLFLOW_TRACKING_URI"
            if tracker.outside_uri()
            else f"delete {tracker.database(shown.store)}, and it is rebuilt"
        )
        raise PbrlError(f"cannot write to MLflow ({type(error).__name__}); {remedy}") from error
    # Without `workflowType` the page opens in MLflow's GenAI mode, which hides the runs.
    return f"/#/experiments/{number}/runs?workflowType=machine_learning"


def _require_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError:
        raise BadInput(f"--port: {port} is taken or not allowed; choose another") from None


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
