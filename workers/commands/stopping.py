"""`pbrl pause` and `pbrl cancel`: asking a coordinator, through the store, to stop."""

import time
from collections.abc import Callable

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.sessions import latest_session
from orchestrator.experiments.snapshot import Status
from orchestrator.experiments.status import read_status
from orchestrator.results.tracking import tracker
from orchestrator.store.schemas import Stop

_CANCEL_SECONDS = 60


def stop(experiment: Experiment, state: Stop, say: Callable[[str], None]) -> None:
    """Ask for a pause, or cancel and wait for the coordinator to go. Say how things then stand."""
    status = _request(experiment, state, say)
    if status.coordinated:
        say(f"{experiment.name} will be {state} when the stages in flight have ended.")
    else:
        say(f"{experiment.name} is {status.state}.")


def _request(experiment: Experiment, state: Stop, say: Callable[[str], None]) -> Status:
    status = read_status(experiment)
    if status.state in ("done", "failed"):
        return status
    latest_session(experiment).request_stop(state)
    if not status.coordinated:  # No coordinator is there to tell MLflow.
        with tracker.tracked(experiment, say):
            return read_status(experiment)
    deadline = time.monotonic() + (_CANCEL_SECONDS if state == "cancelled" else 0)
    while True:
        status = read_status(experiment)
        if not status.coordinated or time.monotonic() >= deadline:
            return status
        time.sleep(0.2)
