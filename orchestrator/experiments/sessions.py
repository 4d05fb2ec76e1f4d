"""A coordinator's claim to an experiment, and how to tell whether it is still alive."""

import os
import socket
import time
from dataclasses import dataclass, replace
from typing import TypedDict, Unpack

import psutil

from orchestrator.errors import BadInput, Damaged
from orchestrator.experiments.experiment import Experiment
from orchestrator.store import layout, records
from orchestrator.store.schemas import Failure, LeaseRecord, PostedStatus, Record, Stop, StopRequest

HEARTBEAT_SECONDS = 10
EXPIRY_SECONDS = 60  # Without a heartbeat, after which a coordinator elsewhere is taken for dead.

_START_TOLERANCE_SECONDS = 2  # Two readings of when one process started can differ a little.


class Lease(LeaseRecord):
    """A stored lease that can look for the process which took it."""

    @staticmethod
    def for_this_process(notices: list[str], mlflow: str | None, job: str | None) -> "Lease":
        """Return a lease that begins now."""
        now = time.time()
        return Lease(
            host=socket.gethostname(),
            machine=this_machine(),
            pid=os.getpid(),
            process_start=_process_start(os.getpid()) or 0,
            started=now,
            heartbeat=now,
            ended=False,
            live=None,
            notices=notices,
            mlflow=mlflow,
            job=job,
        )

    @staticmethod
    def unreadable(why: str, since: float) -> "Lease":
        """Return one that has ended, to stand for a damaged one."""
        unknown = replace(Lease.for_this_process([why], None, None), host="an unknown host", pid=0)
        return replace(unknown, started=since, heartbeat=since, ended=True)

    @property
    def held(self) -> bool:
        """Whether its coordinator is alive: for certain on its machine, else by its heartbeat."""
        if self.ended or self.lost:
            return False
        if self.machine != this_machine():
            return time.time() - self.heartbeat < EXPIRY_SECONDS
        start = _process_start(self.pid)
        return start is not None and abs(start - self.process_start) < _START_TOLERANCE_SECONDS


def this_machine() -> str:
    """Return the host and its process namespace, within which a process id has one meaning."""
    namespace = os.path.basename(os.path.realpath("/proc/self/ns/pid"))
    return f"{socket.gethostname()} {namespace}"


def _process_start(pid: int) -> float | None:
    """Return how many seconds after boot a process started, or None if it is not running."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        return process.create_time() - psutil.boot_time()
    except psutil.Error:
        return None


# Coordinator sessions: each coordinator's time in charge of an experiment, numbered from 1.
#
# Failures and requests to stop belong to a session. So starting a new one is all that it takes to
# lift a pause and to retry what failed, and the old ones remain as the experiment's history.


class LeaseChanges(TypedDict, total=False):
    """What a coordinator can change in its lease when it renews it."""

    live: str | None
    ended: bool
    notices: list[str]


@dataclass(frozen=True)
class CoordinatorSession:
    """The records of one session. Every method reads or writes the store."""

    experiment: Experiment
    number: int  # 0 before any coordinator has started.

    def lease(self) -> Lease | None:
        """Return its lease, or None if no coordinator has claimed this session."""
        try:
            return records.load(self.experiment.store, self._key(layout.LEASE), Lease)
        except Damaged as error:
            return Lease.unreadable(str(error), self.experiment.created)

    def claim(self, lease: Lease) -> bool:
        """Take this session, and return False if another coordinator was first."""
        return records.create(self.experiment.store, self._key(layout.LEASE), lease)

    def renew(self, **changes: Unpack[LeaseChanges]) -> None:
        """Write a heartbeat, with any changes to the lease."""
        if lease := self.lease():
            self._save(layout.LEASE, replace(lease, heartbeat=time.time(), **changes))

    def add_notice(self, notice: str) -> None:
        """Keep a message for `pbrl logs`, since nobody may be reading the coordinator's output."""
        if lease := self.lease():
            self.renew(notices=[*lease.notices, notice])

    def renew_if_due(self) -> None:
        """Write a heartbeat, unless the last is recent."""
        lease = self.lease()
        if lease and time.time() - lease.heartbeat >= HEARTBEAT_SECONDS:
            self.renew()

    def declare_lost(self) -> None:
        """Mark its coordinator as dead, so that nobody waits for the lease to expire."""
        lease = self.lease()
        if lease and lease.held:
            self._save(layout.LEASE, replace(lease, lost=True))

    def superseded(self) -> bool:
        """Return whether a later coordinator has taken over."""
        return CoordinatorSession(self.experiment, self.number + 1).lease() is not None

    def posted(self) -> PostedStatus | None:
        """Return the status that was last posted, if any was."""
        return records.load_if_sound(
            self.experiment.store, self._key(layout.POSTED_STATUS), PostedStatus
        )

    def post(self, status: PostedStatus) -> None:
        """Replace the posted status."""
        self._save(layout.POSTED_STATUS, status)

    def withdraw_posted(self) -> None:
        """Delete the posted status, when the plan or the commits have changed under it."""
        self.experiment.store.delete(self._key(layout.POSTED_STATUS))

    def stop_request(self) -> StopRequest | None:
        """Return the latest request to pause or cancel, if there is one."""
        return records.load_if_sound(
            self.experiment.store, self._key(layout.STOP_REQUEST), StopRequest
        )

    def request_stop(self, state: Stop) -> None:
        """Ask its coordinator to pause or cancel."""
        self._save(layout.STOP_REQUEST, StopRequest(state, time.time()))

    def failures(self) -> list[Failure]:
        """Return its failed attempts, the oldest first."""
        folder = self._key(layout.FAILURES)
        failures = records.load_all(self.experiment.store, folder, Failure, skip_damaged=True)
        return sorted(failures, key=lambda failure: failure.time)

    def record_failure(self, failure: Failure) -> None:
        """Store a failed attempt, for `pbrl status` and `pbrl logs`."""
        self._save(f"{layout.FAILURES}/{failure.attempt}.json", failure)

    def _key(self, name: str) -> str:
        return f"{layout.session(self.experiment.folder, self.number)}/{name}"

    def _save(self, name: str, record: Record) -> None:
        records.save(self.experiment.store, self._key(name), record)


def all_sessions(experiment: Experiment) -> list[CoordinatorSession]:
    """Return the experiment's sessions, the oldest first."""
    folders = experiment.store.folders(layout.sessions(experiment.folder))
    return [CoordinatorSession(experiment, int(name)) for name in folders if name.isdigit()]


def latest_session(experiment: Experiment) -> CoordinatorSession:
    """Return the last session that was claimed, or session 0 if none was."""
    for session in reversed(all_sessions(experiment)):
        if session.lease():
            return session
    return CoordinatorSession(experiment, 0)


def begin_session(
    experiment: Experiment, notices: list[str], *, mlflow: str | None = None, job: str | None = None
) -> CoordinatorSession:
    """Take charge, unless another coordinator is. End the session with `renew(ended=True)`.

    The caller holds the lease on the name, and has read the experiment under it.
    """
    while True:
        session = CoordinatorSession(experiment, require_vacant(experiment).number + 1)
        if session.claim(Lease.for_this_process(notices, mlflow, job)):
            return session


def require_vacant(experiment: Experiment) -> CoordinatorSession:
    """Return the latest session once it is over. Raises BadInput if its coordinator is alive.

    A coordinator on another machine is watched until it writes a heartbeat or its lease expires.
    """
    session = latest_session(experiment)
    first_seen = session.lease()
    deadline = time.monotonic() + EXPIRY_SECONDS  # Its clock may be ahead of ours.
    while True:
        lease = session.lease()
        if not lease or not lease.held or time.monotonic() >= deadline:
            return session
        if lease != first_seen or lease.machine == this_machine():
            raise BadInput(
                f"{experiment.name} is already running (process {lease.pid} on {lease.host}); "
                f"watch it with `pbrl status {experiment.name}`, or stop it with `pbrl pause`"
            )
        time.sleep(1)
