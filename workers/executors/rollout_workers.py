"""`rollout.workers`: a run's copies of the environment, stepped by Ray actors on any nodes.

The policy stays with its trainer, and acts on all the observations at once. So the actors need no
torch and no weights, and nothing depends on how many they are. Ray places and watches them, but
each step goes over a connection of its own, since a call through Ray takes 3 ms of processor time.
"""

import math
import os
import secrets
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from orchestrator.errors import PbrlError, WorkerLost
from pbrl.envs.copies import Copies, Facts, LocalCopies, Moved
from pbrl.plugins import PartError, describe_error, metrics
from pbrl.settings import Settings

_SILENT_SECONDS = 1


def allow_threads(settings: Settings) -> None:
    """Let a simulator that is yet to be loaded have a thread for each of `cpus.rollout`.

    Ray holds our actors to one, since it is their group that reserves the CPUs. Any other number
    is the user's own.
    """
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        if settings.cpus.rollout > 1 and os.environ.get(name) == "1":
            os.environ[name] = str(math.ceil(settings.cpus.rollout))


class RolloutWorker:
    """Steps some of the copies. It dies with the trainer that has started it."""

    def __init__(self, set_up: Callable[[], None], settings: Settings) -> None:
        set_up()
        allow_threads(settings)
        self._copies = LocalCopies(has_process=True)
        self._key = secrets.token_bytes(32)
        self._listener = Listener((ray.util.get_node_ip_address(), 0), authkey=self._key)
        metrics.start_collecting()

    def address(self) -> tuple[Any, bytes]:
        """Where its trainer can connect, once, and the key that it must know."""
        return self._listener.address, self._key

    def serve(self) -> None:
        """Answer the trainer's calls for as long as that is there."""
        connection = None
        while not connection:
            with suppress(AuthenticationError, EOFError, ConnectionError):
                connection = _without_delay(self._listener.accept())
        self._listener.close()
        with suppress(EOFError, ConnectionError):
            while True:
                connection.send(self._call(*connection.recv()))

    def _call(self, method: str, *given: Any) -> tuple[Any, dict[str, metrics.Total]]:
        """What a method of the copies gives, or its error, and what they have logged meanwhile."""
        try:
            found = getattr(self._copies, method)(*given)
        except (Exception, SystemExit) as error:  # Only here is the user's line known.
            is_worded = isinstance(error, PartError | PbrlError)
            found = PartError(str(error) if is_worded else describe_error(error))
        return found, metrics.take_totals()


class _Link:
    """A trainer's end of the connection to one worker."""

    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self._address, self._serving = actor.address.remote(), actor.serve.remote()

    @cached_property
    def connection(self) -> Connection:
        """It is made on first use, so that a run's workers start side by side."""
        address, key = ray.get(self._address)
        connection: Connection = _without_delay(Client(address, authkey=key))
        return connection

    def reply(self) -> Any:
        """A node that is cut off closes no connection, so Ray is asked about a silent worker."""
        while not self.connection.poll(_SILENT_SECONDS):
            if ray.wait([self._serving], timeout=0)[0]:
                raise EOFError
        return self.connection.recv()


def _without_delay(connection: Any) -> Any:
    with socket.socket(fileno=os.dup(connection.fileno())) as same:
        same.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class RayCopies(Copies):
    """It keeps its actors from stage to stage. If one is lost, the stage is attempted again."""

    def __init__(self, set_up: Callable[[], None]) -> None:
        """Each actor first calls `set_up`, to take on the job's settings and the user's code."""
        self._set_up = set_up
        self._links: dict[int, _Link] = {}  # By place. Only those that have had a copy to step.
        self._workers = 0

    def make(self, task: str, settings: Settings, numbers: Iterable[int]) -> Facts:
        if self._workers != settings.rollout.workers:
            self.close()
            self._workers = settings.rollout.workers
        shares = self._shares(dict.fromkeys(numbers))
        self._links |= {k: _Link(self._start(k, settings)) for k in shares if k not in self._links}
        facts: Facts = self._call("make", {k: (task, settings, v) for k, v in shares.items()})[0]
        return facts

    def reset(self, seeds: Mapping[int, int]) -> dict[int, np.ndarray]:
        return self._for_each("reset", seeds)

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Moved]:
        return self._for_each("step", actions)

    def close(self) -> None:
        while self._links:
            ray.kill(self._links.popitem()[1].actor)

    def _start(self, place: int, settings: Settings) -> Any:
        """In its own part of the run's reservation if that has one, and else on any node."""
        reservation = ray.util.get_current_placement_group()
        strategy: Any = "SPREAD"
        if reservation and reservation.bundle_count > 1:
            strategy = PlacementGroupSchedulingStrategy(reservation, 1 + place)
        actor_class: Any = ray.remote(RolloutWorker)
        options = {"num_cpus": 0, "scheduling_strategy": strategy, "enable_task_events": False}
        return actor_class.options(**options).remote(self._set_up, settings)

    def _shares(self, by_copy: Mapping[int, Any]) -> dict[int, dict[int, Any]]:
        shares: dict[int, dict[int, Any]] = defaultdict(dict)
        for copy, value in by_copy.items():
            shares[copy % self._workers][copy] = value
        return shares

    def _for_each(self, method: str, by_copy: Mapping[int, Any]) -> dict[int, Any]:
        replies = self._call(method, {k: (v,) for k, v in self._shares(by_copy).items()})
        return {copy: found for reply in replies for copy, found in reply.items()}

    def _call(self, method: str, by_actor: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        try:
            for place, given in by_actor.items():
                self._links[place].connection.send((method, *given))
            replies = [self._links[place].reply() for place in by_actor]
        except (ray.exceptions.RayError, EOFError, OSError) as error:
            raise WorkerLost("one of its rollout workers died, or cannot be reached") from error
        for found, totals in replies:
            if isinstance(found, PartError):
                raise found
            for key, total in totals.items():
                metrics.add(key, total.sum, total.count)
        return [found for found, _ in replies]
