"""One command at a time changes an experiment: it takes the lease on the name before it looks.

This lease is brief, and covers creating, extending, repairing, deleting, and the start of a
labelling service or a coordinator. Each of those two then has a claim of its own instead.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from orchestrator.errors import BadInput, StoreError
from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.experiments.sessions import EXPIRY_SECONDS, HEARTBEAT_SECONDS, Lease
from orchestrator.spec.resolved import checked_name
from orchestrator.store import backups, layout, records
from orchestrator.store.base import Store

_WAIT_SECONDS = 2 * EXPIRY_SECONDS  # Long enough to outlast a holder that has died elsewhere.
_LOOK_SECONDS = 0.2


@contextmanager
def holding(store: Store, name: str) -> Iterator[None]:
    """Hold the lease on a name, after waiting for any other holder. It leaves no file behind."""
    key, lease = _acquire(store, checked_name(name, "experiment"))
    released = threading.Event()

    def renew() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(StoreError):
                records.save(store, key, replace(lease, heartbeat=time.time()))

    heartbeats = threading.Thread(target=renew, daemon=True)
    heartbeats.start()
    try:
        yield
    finally:
        released.set()
        heartbeats.join()
        store.delete(key)


@contextmanager
def changing(experiment: Experiment) -> Iterator[None]:
    """Hold the lease on an experiment that was opened earlier, unless it has been deleted since."""
    store, name = experiment.store, experiment.name
    with holding(store, name):
        if open_experiment(store, name).id != experiment.id:
            raise BadInput(f"{name} has been deleted meanwhile, and its name given to another")
        yield
        backups.complete(store, experiment.folder)


def _acquire(store: Store, name: str) -> tuple[str, Lease]:
    """Create the first lease file of this name that no dead process has left.

    Those stay for good: deleting one could not be told from deleting its living successor's.
    """
    deadline, number = time.monotonic() + _WAIT_SECONDS, 0
    while True:
        key, ours = layout.name_lease(name, number), Lease.for_this_process([], None, None)
        if records.create(store, key, ours):
            return key, ours
        seen, theirs = store.read(key), records.load_if_sound(store, key, Lease)
        # It is read again, since its holder may have released it and then ended.
        if seen is not None and not (theirs and theirs.held) and store.read(key) == seen:
            number += 1
        elif time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
        else:
            who = f" (process {theirs.pid} on {theirs.host})" if theirs else ""
            raise BadInput(f"another command is changing {name}{who}; try again when it has ended")
