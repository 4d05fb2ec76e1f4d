"""Terms: each coordinator's time in charge of an experiment, numbered from 1.

Failures and requests to stop belong to a term. So starting a new term is all that it takes to
lift a pause and to retry what failed, and the old terms remain as the experiment's history.
"""

import os
import socket
import time
from dataclasses import dataclass, replace
from typing import Any, Literal

import psutil

from orchestrator.errors import BadInput
from orchestrator.experiments.experiment import Experiment
from orchestrator.storage import records

HEARTBEAT_SECONDS = 10
EXPIRY_SECONDS = 60

Stop = Literal["paused", "cancelled"]


@dataclass(frozen=True)
class Lease:
    host: str
    machine: str  # Where `pid` means this process: the host and its process namespace.
    pid: int
    process_start: float  # Seconds after boot, which tells the process from a later namesake.
    started: float
    heartbeat: float
    ended: bool
    live: str | None  # The Redis that has its progress: a private one's URL, or `live.OUTSIDE`.
    notices: list[str]
    mlflow: str | None = None  # Its `tracker.destination`, if it keeps one up.
    job: str | None = None  # Its id in Ray's Jobs API.
    lost: bool = False  # Its cluster has said that the job is gone.

    @property
    def held(self) -> bool:
        """Known for certain on the coordinator's machine, and by its heartbeat from any other."""
        if self.ended or self.lost:
            return False
        if self.machine != machine():
            return time.time() - self.heartbeat < EXPIRY_SECONDS
        start = _process_start(self.pid)
        return start is not None and abs(start - self.process_start) < 2


@dataclass(frozen=True)
class Failure:
    stage: str
    attempt: str
    reason: str  # One line.
    traceback: str
    final: bool  # Otherwise the stage was tried again.
    time: float


@dataclass(frozen=True)
class CoordinatorSession:
    experiment: Experiment
    number: int  # 0 before any coordinator has started.

    def _key(self, name: str) -> str:
        return f"{self.experiment.folder}/terms/{self.number:06d}/{name}"

    def _read(self, name: str) -> dict[str, Any] | None:
        return records.read(self.experiment.store, self._key(name))

    def _write(self, name: str, record: dict[str, Any]) -> None:
        self.experiment.store.write(self._key(name), records.encode(record))

    def lease(self) -> Lease | None:
        record = self._read("lease.json")
        return Lease(**record) if record else None

    def claim(self, lease: Lease) -> bool:
        return self.experiment.store.create(self._key("lease.json"), records.encode(vars(lease)))

    def renew(self, **changes: Any) -> None:
        if lease := self.lease():
            self._write("lease.json", vars(replace(lease, heartbeat=time.time(), **changes)))

    def declare_lost(self) -> None:
        if (lease := self.lease()) and lease.held:
            self._write("lease.json", vars(replace(lease, lost=True)))

    def superseded(self) -> bool:
        return CoordinatorSession(self.experiment, self.number + 1).lease() is not None

    def posted(self) -> dict[str, Any] | None:
        return self._read("status.json")

    def post(self, record: dict[str, Any]) -> None:
        self._write("status.json", record)

    def stop_request(self) -> tuple[Stop, float] | None:
        record = self._read("stop.json")
        return (record["state"], record["time"]) if record else None

    def request_stop(self, state: Stop) -> None:
        self._write("stop.json", {"state": state, "time": time.time()})

    def failures(self) -> list[Failure]:
        found = records.read_all(self.experiment.store, self._key("failures"))
        return sorted((Failure(**record) for record in found), key=lambda failure: failure.time)

    def record_failure(self, failure: Failure) -> None:
        self._write(f"failures/{failure.attempt}.json", vars(failure))


def all_sessions(experiment: Experiment) -> list[CoordinatorSession]:
    folders = experiment.store.folders(f"{experiment.folder}/terms")
    return [CoordinatorSession(experiment, int(name)) for name in folders if name.isdigit()]


def latest_session(experiment: Experiment) -> CoordinatorSession:
    terms = reversed(all_sessions(experiment))
    return next(
        (session for session in terms if session.lease()), CoordinatorSession(experiment, 0)
    )


def begin_session(experiment: Experiment, notices: list[str], **details: Any) -> CoordinatorSession:
    """Take charge, unless another coordinator is. End the term with `renew(ended=True)`."""
    pid = os.getpid()
    process = (socket.gethostname(), machine(), pid, _process_start(pid) or 0)
    while True:
        session, now = (
            CoordinatorSession(experiment, require_vacant(experiment).number + 1),
            time.time(),
        )
        if session.claim(Lease(*process, now, now, False, None, notices, **details)):
            return session


def require_vacant(experiment: Experiment) -> CoordinatorSession:
    """The latest term, which is over. One on another machine is watched for a heartbeat."""
    first = (latest := latest_session(experiment)).lease()
    deadline = time.monotonic() + EXPIRY_SECONDS  # Its clock may be ahead of ours.
    while (lease := latest.lease()) and lease.held and time.monotonic() < deadline:
        if lease != first or lease.machine == machine():
            raise BadInput(
                f"{experiment.name} is already running (process {lease.pid} on {lease.host}); "
                f"watch it with `pbrl status {experiment.name}`, or stop it with `pbrl pause`"
            )
        time.sleep(1)
    return latest


def machine() -> str:
    return f"{socket.gethostname()} {os.path.basename(os.path.realpath('/proc/self/ns/pid'))}"


def _process_start(pid: int) -> float | None:
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        return process.create_time() - psutil.boot_time()
    except psutil.Error:
        return None
