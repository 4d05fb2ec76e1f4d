"""Deleting the files that no stage needs any more, as a coordinator goes along."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from orchestrator.errors import Damaged
from orchestrator.experiments.ledger import Ledger
from orchestrator.spec.plan import Plan, Stage
from orchestrator.store import layout

_THREADS = 4


class Pruner:
    """Prunes for one coordinator. A remote store is too slow to wait for, so there threads do it.

    `committed` is the coordinator's own set, which grows.
    """

    def __init__(self, ledger: Ledger, committed: Collection[str]) -> None:
        self._ledger = ledger
        self._committed = committed
        self._with_leftovers: set[str] = set()  # Only these stages are worth a listing.
        self._threads = ThreadPoolExecutor(_THREADS) if ledger.store.remote else None

    def sweep(self, stage: str = "") -> None:
        """List the files of one stage, or of all, and delete those that are not needed."""
        self._do(partial(self._ledger.prune, self._committed, stage))

    def expect_leftovers(self, stage: Stage) -> None:
        """Note that a dead attempt may have left files, which can go when the stage commits."""
        self._with_leftovers.add(stage.id)

    def after(self, stage: Stage) -> None:
        """Delete what a stage's commit has made needless: leftovers, and its parents' scratch."""
        if stage.id in self._with_leftovers:
            self.sweep(stage.id)
        for parent in stage.parents:
            with suppress(Damaged):  # Then nothing of it is deleted.
                for key in self._ledger.used_scratch(self._committed, parent):
                    self._do(partial(self._ledger.store.delete, key))

    def clear_copies(self, plan: Plan) -> None:
        """Delete the recomputed files and the kept answers of the runs that have ended."""
        for place in (layout.recomputed, layout.answered):
            copies = self._ledger.beside(place)
            for name in copies.listed():
                ends = (plan.stages_of[run][-1].id for run in plan.stages[name].runs)
                if all(end in self._committed for end in (name, *ends)):
                    copies.drop(name)

    def close(self, *, finish: bool) -> None:
        """Wait for the deletions that are under way if `finish`, or else drop them."""
        if self._threads:
            self._threads.shutdown(wait=finish, cancel_futures=not finish)

    def _do(self, chore: Callable[[], None]) -> None:
        if self._threads:
            self._threads.submit(chore)  # If it fails, the next coordinator's sweep makes it good.
        else:
            chore()
