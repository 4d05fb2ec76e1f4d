"""`pbrl ui`: MLflow's own pages, on this machine's loopback address."""

import json
import socket
import subprocess
import sys
import time
import webbrowser
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator.errors import BadInput, PbrlError
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.sessions import latest_session
from orchestrator.experiments.status import leading_metrics
from orchestrator.results.tracking import location, tracker
from orchestrator.spec.kinds import kind_of
from orchestrator.store.base import Store
from orchestrator.system import processes, telemetry

_HOST = "127.0.0.1"
_START_SECONDS = 180
_TELLING_SECONDS = 10


def show(
    store: Store,
    experiments: Sequence[Experiment],
    port: int,
    say: Callable[[str], None],
    *,
    browser: bool,
    rebuild: bool,
) -> None:
    """Bring MLflow up to date and serve it until interrupted. A server is only linked to."""
    if not experiments:
        raise BadInput(f"no experiment in {store.uri}; start one with `pbrl run fast`")
    if not location.is_server(store):
        _require_free(port)
    say("Bringing MLflow up to date...")

    # An experiment whose coordinator writes to this MLflow is left to it: two writers could each
    # create its runs.
    running = _coordinators_destinations(experiments)
    ours = []
    for experiment in experiments:
        if running.get(experiment.name) != location.destination(store):
            ours.append(experiment)
        elif rebuild:
            say(f"{experiment.name} is left to its coordinator; rebuild it when that has stopped.")
    page, curves = _catch_up(ours, say, shown=experiments[-1], rebuild=rebuild)

    def announce(address: str) -> None:
        say(f"MLflow: {address}{page}")
        say(f"Learning curves: {address}{curves}")
        if browser:
            webbrowser.open(address + page)

    if location.is_server(store):
        announce(_without_password(location.tracking_uri(store)))
        return
    with (
        processes.private_folder() as folder,
        _server(store, port, folder) as server,
        ExitStack() as trackers,
    ):
        for experiment in ours:
            if experiment.name in running:
                trackers.enter_context(tracker.tracked(experiment, say, films=True))
        deadline = time.monotonic() + _START_SECONDS
        while server.poll() is None and time.monotonic() < deadline and not _answers(port):
            time.sleep(0.2)
        if _answers(port):
            announce(f"http://{_HOST}:{port}")
            say("Ctrl-C stops it; training is not affected.")
            server.wait()
        log = Path(folder, "output.log").read_text(errors="replace")
        raise PbrlError(f"MLflow's server stopped, or did not start:\n{log[-2000:]}")


def _coordinators_destinations(experiments: Iterable[Experiment]) -> dict[str, str | None]:
    """For each running experiment, by name, the MLflow that its coordinator writes to, if any."""
    leases = {each.name: latest_session(each).lease() for each in experiments}
    return {name: lease.mlflow for name, lease in leases.items() if lease and lease.held}


def _catch_up(
    experiments: Iterable[Experiment],
    say: Callable[[str], None],
    *,
    shown: Experiment,
    rebuild: bool,
) -> tuple[str, str]:
    """Project the experiments. Returns the addresses, within MLflow, of one and of its curves."""
    from orchestrator.results.tracking.client import connect, experiment_id
    from orchestrator.results.tracking.projection import Projection
    from orchestrator.results.tracking.tracked_run import parents_filter

    told = time.monotonic()

    def tell(activity: str) -> None:
        nonlocal told
        if time.monotonic() - told > _TELLING_SECONDS:
            told = time.monotonic()
            say(f"Still {activity}.")

    try:
        for experiment in experiments:
            with suppress(BlockingIOError), tracker.exclusive(experiment, wait=False):
                projection = Projection(experiment, afresh=rebuild, tell=tell)
                projection.update()
                if projection.trouble:
                    say(f"warning: in {experiment.name}, {projection.trouble}")
        client = connect(shown.store)
        number = experiment_id(client, shown)
        key = f"pbrl-{shown.id[:8]}"  # Other stores may have an experiment of this name.
        view = _saved_view(parents_filter(shown), _curves(shown))
        client.set_experiment_tag(number, f"mlflow.sharedViewState.{key}", view)
    except PbrlError:
        raise
    except Exception as error:
        if location.outside_uri():
            remedy = "check MLFLOW_TRACKING_URI"
        else:
            remedy = f"delete {location.database(shown.store)}, and it is rebuilt"
        raise PbrlError(f"cannot write to MLflow ({location.reason(error)}); {remedy}") from error
    # Without `workflowType` the page opens in MLflow's GenAI mode, which hides the runs.
    page = f"/#/experiments/{number}/runs?workflowType=machine_learning"
    return page, f"{page}&compareRunsMode=CHART&viewStateShareKey={key}"


def _curves(experiment: Experiment) -> list[str]:
    """The parents' metrics that the link shows first. They need not have been logged yet."""
    if not kind_of(experiment.spec).has_policies:
        return ["bandit/suboptimality_mean"]
    return [f"{key}_mean" for key in leading_metrics(experiment)]


def _saved_view(runs: str, metrics: Sequence[str]) -> str:
    """As MLflow's page saves one. It holds a search and no run's id, so it cannot go out of date.

    The form is that of the one minor release to which pyproject.toml holds MLflow.
    """
    chart: dict[str, object] = {"type": "LINE", "metricSectionId": "curves", "xAxisKey": "step"}
    chart |= {"scaleType": "linear", "lineSmoothness": 0, "useGlobalLineSmoothing": True}
    section = {"uuid": "curves", "name": "Learning curves", "display": True, "isReordered": True}
    state = {
        "searchFilter": runs,
        "runsHiddenMode": "SHOW_ALL",
        "compareRunCharts": [chart | {"uuid": key, "metricKey": key} for key in metrics],
        "compareRunSections": [section | {"columns": min(len(metrics), 2), "cardHeight": 480}],
        "isAccordionReordered": True,  # So that this section stays the first.
    }
    return json.dumps({"name": section["name"], "createdAt": 0, "state": json.dumps(state)})


def _server(
    store: Store, port: int, folder: str
) -> AbstractContextManager["subprocess.Popen[bytes]"]:
    """MLflow's server on the store's database, as a process that ends with ours."""
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port)]
    command += ["--workers", "1", "--no-serve-artifacts"]
    command += ["--default-artifact-root", location.artifact_root(store)]
    environment = telemetry.MLFLOW | {
        "MLFLOW_BACKEND_STORE_URI": location.tracking_uri(store),  # Not in `ps`: it may be secret.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # Saves 3 GB, for features we don't use.
    }
    return processes.kept(command, folder=folder, environment=environment)


def _without_password(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=host).geturl().rstrip("/")


def _require_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError:
        raise BadInput(f"--port: {port} is taken or not allowed; choose another") from None


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
