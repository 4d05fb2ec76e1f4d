"""The tables that a process has read lately, so that each stage need not read a run's past anew."""

import threading
from collections import OrderedDict

import numpy as np

from orchestrator.formats import tables
from orchestrator.storage.ledger import Ledger

_MOST_BYTES = 2**27

_Columns = dict[str, np.ndarray]


class TableCache:
    """A committed file never changes, so what is kept here cannot go stale."""

    def __init__(self, ledger: Ledger, most_bytes: int = _MOST_BYTES) -> None:
        self._ledger = ledger
        self._room = most_bytes
        self._kept: OrderedDict[tuple[str, str, str | None], _Columns] = OrderedDict()
        self._lock = threading.Lock()  # The labelling service reads from several threads.

    def read(self, stage: str, name: str, task: str | None = None) -> _Columns:
        """As `tables.decode` gives it. The arrays are shared, and so cannot be written to."""
        key = stage, name, task
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return dict(self._kept[key])
        columns = tables.decode(self._ledger.read(stage, name), task)
        for column in columns.values():
            column.flags.writeable = False
        with self._lock:
            if self._kept.setdefault(key, columns) is columns:
                self._room -= _bytes_of(columns)
            while self._room < 0:  # The one that has gone unused for longest goes first.
                self._room += _bytes_of(self._kept.popitem(last=False)[1])
        return dict(columns)


def _bytes_of(columns: _Columns) -> int:
    return sum(column.nbytes for column in columns.values())
