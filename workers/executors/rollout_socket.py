"""The line between a Learner and its Rollout, which are always on one node.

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
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

import numpy as np

from orchestrator.errors import WorkerLost
from pbrl.agents.policies import Policy
from pbrl.compute.streams import Streams
from pbrl.data.transitions import Transitions
from pbrl.settings import Settings
from pbrl.training.rollout import Collector

Number = tuple[str, bytes, int]  # The socket's path, the key to it, and the answering thread.

_LIBC = ctypes.CDLL(None)


def open_line(rollout: Collector) -> Number:
    """Answer one caller, in a thread, for as long as it stays."""
    listener = Listener(family="AF_UNIX", authkey=(key := secrets.token_bytes(32)))

    def answer() -> None:
        with listener, listener.accept() as line, suppress(EOFError, OSError):
            while True:
                method, arguments = line.recv()
                reply: tuple[Any, str | None]
                try:
                    reply = getattr(rollout, method)(*arguments), None
                except Exception as error:
                    reply = None, f"{type(error).__name__}: {error}\n{traceback.format_exc()}"
                line.send(reply)

    (thread := threading.Thread(target=answer, daemon=True)).start()
    assert thread.native_id
    return str(listener.address), key, thread.native_id


@contextmanager
def _sharing_our_core(thread: int) -> Iterator[None]:
    """Left alone, each would wake on the core that has just been idle, which costs 8% of a run."""
    if sys.platform != "linux":
        yield
        return
    allowed, here = os.sched_getaffinity(0), {_LIBC.sched_getcpu()}
    with suppress(OSError):
        os.sched_setaffinity(thread, here)
        os.sched_setaffinity(0, here)
    try:
        yield
    finally:  # Between calls the system may move us, and the other then follows.
        os.sched_setaffinity(0, allowed)


class RemoteRollout:
    """A learner's `Collector` at the other end of a line."""

    def __init__(self, look_up: Callable[[], Number]) -> None:
        self._look_up = look_up
        self._line: Connection[Any, Any] | None = None

    def begin(self, task: str, settings: Settings, streams: Streams, step: int) -> np.ndarray:
        return np.asarray(self._call("begin", task, settings, streams, step))

    def collect(self, policy: Policy | None, decisions: int) -> Transitions:
        rows: Transitions = self._call("collect", policy, decisions)
        return rows

    def evaluate(self, policy: Policy, episode: int) -> float:
        return float(self._call("evaluate", policy, episode))

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            if self._line is None:
                path, key, self._thread = self._look_up()
                self._line = Client(path, "AF_UNIX", key)
            with _sharing_our_core(self._thread):
                self._line.send((method, arguments))
                result, failure = self._line.recv()
        except (EOFError, OSError) as error:
            raise WorkerLost("its Rollout actor died") from error
        if failure:
            raise RuntimeError(f"in the Rollout, {failure}")
        return result
