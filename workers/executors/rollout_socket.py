"""The socket between a Learner and its Rollout, which are always on one node.

They talk once for each chunk, which at `chunk_steps: 1` is every step. A Ray call would then cost
more than the step does, so Ray only introduces them, and they talk over a Unix socket.
"""

import ctypes
import os
import secrets
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

from orchestrator.errors import WorkerLost
from pbrl.agents.policies import Policy
from pbrl.compute.streams import Streams
from pbrl.data.transitions import Transitions
from pbrl.envs.actions import ActionSpace
from pbrl.plugins import describe_error
from pbrl.plugins.metrics import Total
from pbrl.settings import Settings
from pbrl.training.rollout import Collector, Outcome

_LIBC = ctypes.CDLL(None)


@dataclass(frozen=True)
class SocketAddress:
    """Where a Rollout listens."""

    path: str
    key: bytes  # A caller must know it.
    thread: int  # The system's id of the thread that answers.


def listen(rollout: Collector) -> SocketAddress:
    """Open a socket, and answer one caller on it, in a thread, for as long as the caller stays."""
    key = secrets.token_bytes(32)
    listener = Listener(family="AF_UNIX", authkey=key)
    thread = threading.Thread(target=_answer, args=(listener, rollout), daemon=True)
    thread.start()
    assert thread.native_id
    return SocketAddress(str(listener.address), key, thread.native_id)


def _answer(listener: Listener, rollout: Collector) -> None:
    """Call the methods that the caller names. Each reply is a result and a failure, or None."""
    with listener, listener.accept() as connection, suppress(EOFError, OSError):
        while True:
            method, arguments = connection.recv()
            result = failure = None
            try:
                result = getattr(rollout, method)(*arguments)
            except Exception as error:
                failure = f"{describe_error(error)}\n{traceback.format_exc()}"
            connection.send((result, failure))


@contextmanager
def _sharing_our_core(thread: int) -> Iterator[None]:
    """Keep ourselves and that thread on the core that we are on now.

    Left alone, each would wake on the core that has just been idle, which costs 8% of a run.
    """
    if sys.platform != "linux":
        yield
        return
    allowed = os.sched_getaffinity(0)
    here = {_LIBC.sched_getcpu()}
    with suppress(OSError):
        os.sched_setaffinity(thread, here)
        os.sched_setaffinity(0, here)
    try:
        yield
    finally:  # Between calls the system may move us, and the other then follows.
        os.sched_setaffinity(0, allowed)


class RemoteRollout:
    """A `Collector` that passes each call over the socket to a Rollout actor."""

    def __init__(self, find_socket: Callable[[], SocketAddress]) -> None:
        """`find_socket` is called once, when the Rollout is first needed."""
        self._find_socket = find_socket
        self._connection: Connection[Any, Any] | None = None

    def begin(self, task: str, settings: Settings, streams: Streams, step: int) -> ActionSpace:
        """Call the Rollout's `begin`."""
        actions: ActionSpace = self._call("begin", task, settings, streams, step)
        return actions

    def input_names(self) -> list[str]:
        """Call the Rollout's `input_names`."""
        return list(self._call("input_names"))

    def collect(self, policy: Policy | None, decisions: int) -> Transitions:
        """Call the Rollout's `collect`."""
        rows: Transitions = self._call("collect", policy, decisions)
        return rows

    def take_successes(self) -> list[bool | None]:
        """Call the Rollout's `take_successes`."""
        return list(self._call("take_successes"))

    def evaluate(self, policy: Policy, episode: int) -> Outcome:
        """Call the Rollout's `evaluate`."""
        return Outcome(*self._call("evaluate", policy, episode))

    def evaluate_aside(self, policy: Policy, episode: int) -> Outcome:
        """Call the Rollout's `evaluate_aside`."""
        return Outcome(*self._call("evaluate_aside", policy, episode))

    def take_logged(self) -> dict[str, Total]:
        """Call the Rollout's `take_logged`."""
        totals: dict[str, Total] = self._call("take_logged")
        return totals

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            if self._connection is None:
                self._address = self._find_socket()
                self._connection = Client(self._address.path, "AF_UNIX", self._address.key)
            with _sharing_our_core(self._address.thread):
                self._connection.send((method, arguments))
                result, failure = self._connection.recv()
        except (EOFError, OSError) as error:
            raise WorkerLost("its Rollout actor died") from error
        if failure:
            raise RuntimeError(f"in the Rollout, {failure}")
        return result
