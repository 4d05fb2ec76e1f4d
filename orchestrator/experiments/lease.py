"""A coordinator's claim to an experiment, and how to tell whether it is still alive."""

import os
import socket
import time
from dataclasses import replace

import psutil

from orchestrator.formats.sessions import LeaseRecord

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
