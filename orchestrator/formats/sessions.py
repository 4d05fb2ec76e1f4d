"""The records of a coordinator session, which is one coordinator's time in charge."""

from dataclasses import dataclass
from typing import Literal

from orchestrator.formats.record import Record

Stop = Literal["paused", "cancelled"]


@dataclass(frozen=True)
class LeaseRecord(Record):
    """Which process is in charge of an experiment, and when it last said so."""

    host: str
    machine: str  # Where `pid` means this process: the host and its process namespace.
    pid: int
    process_start: float  # Seconds after boot, which tells it from a later process with its id.
    started: float
    heartbeat: float
    ended: bool
    live: str | None  # The Redis that has its progress: a private one's URL, or `live.OUTSIDE`.
    notices: list[str]  # What the user was told when it started.
    mlflow: str | None = None  # Its `tracker.destination`, if it logs to MLflow.
    job: str | None = None  # Its id in Ray's Jobs API.
    lost: bool = False  # Its cluster has said that the job is gone.


@dataclass(frozen=True)
class Failure(Record):
    """An attempt at a stage that ended without a commit."""

    stage: str
    attempt: str
    reason: str  # One line.
    traceback: str
    final: bool  # Otherwise the stage was tried again.
    time: float


@dataclass(frozen=True)
class StopRequest(Record):
    """A user's `pbrl pause` or `pbrl cancel`."""

    state: Stop
    time: float
