"""The stages that can start, in the order in which they should."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

from orchestrator.experiments.experiment import Experiment
from orchestrator.scheduling.executor import ResourceRequest, Waiting, request_of
from orchestrator.spec.plan import Stage
from pbrl.labellers import labeller_of
from pbrl.queries.schedule import round_sizes
from pbrl.settings import Settings


class _Priority(IntEnum):
    """What people are waiting for goes first."""

    CLIPS = 0
    LEADS_TO_A_ROUND = 1
    ORDINARY = 2


class _Entry(NamedTuple):
    """A queued stage. The least entry starts first."""

    priority: _Priority
    start_step: int  # The least advanced run first keeps seeds level and all cores busy to the end.
    place_in_plan: int
    stage: str


class ReadyQueue:
    """The stages whose parents have committed. It is true while it holds any.

    There is a heap for each resource request, so a stage without room blocks none that asks less.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._stages = experiment.plan.stages
        self._places = {name: place for place, name in enumerate(self._stages)}
        self._heaps: defaultdict[ResourceRequest, list[_Entry]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._heaps)

    def add(self, stage: Stage) -> None:
        """Queue a stage."""
        settings = self._experiment.settings_of(stage)
        # A mere checkpoint costs a run no turn, since its worker still has its replay and rewards.
        fitted = self._experiment.plan.parent(stage, "reward") if stage.kind == "policy" else None
        step = fitted.start if fitted else stage.start
        entry = _Entry(_priority(stage, settings), step, self._places[stage.id], stage.id)
        heapq.heappush(self._heaps[request_of(settings, stage.kind)], entry)

    def offer(self, take: Callable[[Stage], bool]) -> None:
        """Offer the stages in order, and remove those that `take` accepts.

        Once it refuses one, no more with the same resource request are offered.
        """
        on_offer = dict(self._heaps)
        while on_offer:
            request = min(on_offer, key=lambda each: on_offer[each][0])
            heap = on_offer[request]
            if not take(self._stages[heap[0].stage]):
                del on_offer[request]
                continue
            heapq.heappop(heap)
            if not heap:
                del on_offer[request]
                del self._heaps[request]

    def waiting(self) -> dict[ResourceRequest, Waiting]:
        """Return how many stages are queued with each resource request."""
        return {
            request: Waiting(len(heap), urgent=heap[0].priority != _Priority.ORDINARY)
            for request, heap in self._heaps.items()
        }

    def stages_with(self, request: ResourceRequest) -> Iterator[Stage]:
        """Yield the queued stages that have this resource request, in no order."""
        return (self._stages[entry.stage] for entry in self._heaps.get(request, ()))


def _priority(stage: Stage, settings: Settings) -> _Priority:
    if stage.kind == "render":
        return _Priority.CLIPS
    before_a_round = stage.round < len(round_sizes(settings)) or stage.kind in ("propose", "gather")
    if labeller_of(settings).is_waited_for and before_a_round:
        return _Priority.LEADS_TO_A_ROUND
    return _Priority.ORDINARY
