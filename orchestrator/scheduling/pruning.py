"""Pruning for a coordinator. A remote store is too slow to wait for, so there threads do it."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from orchestrator.plan.graph import Stage
from orchestrator.storage.ledger import Ledger

_THREADS = 4


class Pruner:
    def __init__(self, ledger: Ledger, committed: Collection[str]) -> None:
        """`committed` is the coordinator's own, and grows."""
        self._ledger, self._committed = ledger, committed
        self._threads = ThreadPoolExecutor(_THREADS) if ledger.store.remote else None

    def sweep(self, stage: str = "") -> None:
        self._do(lambda: self._ledger.prune(self._committed, stage))

    def after(self, stage: Stage) -> None:
        """Its commit may be the last that its parents' scratch files were kept for."""
        for key in (k for p in stage.parents for k in self._ledger.used_up(self._committed, p)):
            self._do(partial(self._ledger.store.delete, key))

    def close(self, *, finish: bool) -> None:
        if self._threads:
            self._threads.shutdown(wait=finish, cancel_futures=not finish)

    def _do(self, chore: Callable[[], None]) -> None:
        if self._threads:
            self._threads.submit(chore)  # If it fails, the next coordinator's sweep makes it good.
        else:
            chore()
