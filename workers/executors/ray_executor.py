"""The Ray executor: it keeps as many crews as there is work for, and hands stages to idle ones."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import psutil
import ray

from orchestrator.errors import PbrlError
from orchestrator.experiments.experiment import Experiment
from orchestrator.plan.graph import MOST_STAGES, Stage
from orchestrator.scheduling.executor import (
    Ended,
    Event,
    ResourceRequest,
    Unplaceable,
    Waiting,
    request_of,
)
from workers.executors.actors import LabellingService
from workers.executors.capacity import Capacity
from workers.executors.worker_groups import WorkerGroup

_CREW_BYTES = 1e9  # Three Python processes, two of them with torch.
_IDLE_SECONDS = 10  # Then a crew goes, so that a wait for people holds no core, card or memory.
_WANTED_SECONDS = 1  # It goes after this long, if other stages wait for room.
_YIELD_SECONDS = 4  # After giving up a crew we ask for none, so that the claimant gets the room.
_LEAST_ASKED = 32  # Crews asked for at once. Beyond that, the cluster is asked to double.
_CREWS_FOR_A_LABELLER = 100  # A teacher answers in milliseconds.


class _Flight(NamedTuple):
    crew: WorkerGroup
    events: Any


class RayExecutor:
    def __init__(self, experiment: Experiment, most_crews: int | None, *, cluster: bool) -> None:
        self._experiment, self._cluster = experiment, cluster
        fitting = MOST_STAGES if cluster else psutil.virtual_memory().available // _CREW_BYTES
        self._most_crews = most_crews or max(1, int(fitting))
        self._capacity = Capacity(experiment.id)
        self._asked: list[WorkerGroup] = []
        self._idle: list[WorkerGroup] = []
        self._flights: dict[str, _Flight] = {}
        self._busy: Counter[bool] = Counter()  # Flights, by whether they are labelling.
        self._urgent: list[ResourceRequest] = []
        self._weighed = self._yielded = time.monotonic() - _YIELD_SECONDS

    def serve(self, redis: str) -> None:
        """Keep the labelling service up for as long as this executor lives."""
        actor: Any = ray.remote(LabellingService)
        where = self._experiment.store.uri, self._experiment.name, self._experiment.id
        self._service = actor.options(num_cpus=0, max_restarts=-1).remote(where, redis)
        try:
            ray.get(self._service.ready.remote())
        except ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise PbrlError(f"the labelling service did not start: {cause}") from None

    def start(self, stage: Stage, attempt: str) -> bool:
        settings = self._experiment.settings_of(stage)
        demand = self._capacity.settle(request_of(settings, stage.kind))
        if not self._cluster and not self._capacity.fits(demand):
            raise Unplaceable(self._capacity.shortfall(demand, cluster=False))
        # The one that worked last, so that spare ones grow old and go.
        crew = next((crew for crew in reversed(self._idle) if crew.demand == demand), None)
        if not crew or self._room(demand) <= 0:
            return False
        self._idle.remove(crew)
        if not demand.labelling and self._owed(demand):
            crew.dismiss()
            return False
        self._flights[stage.id] = _Flight(crew, crew.attempt(stage, attempt))
        self._busy[demand.labelling] += 1
        if stage.kind == "explore" and settings.round_steps:  # So that they are warm when needed.
            if self._capacity.settle(request_of(settings, "reward")) == demand:
                crew.hire("reward")
            labelling = request_of(settings, "label")
            if not labelling.cpus and not any(each.demand == labelling for each in self._crews()):
                self._ask(labelling).hire("label")
        return True

    def expect(self, waiting: Mapping[ResourceRequest, Waiting]) -> Mapping[ResourceRequest, str]:
        now, wanted, notes = time.monotonic(), Counter[ResourceRequest](), {}
        self._urgent = []
        for asked, line in waiting.items():
            wanted[demand := self._capacity.settle(asked)] += line.stages
            if not self._capacity.fits(demand):
                notes[asked] = self._capacity.shortfall(demand, cluster=self._cluster)
            elif line.urgent and not demand.labelling:
                self._urgent.append(demand)
        for demand, stages in wanted.items():
            wanted[demand] = min(stages, self._room(demand), max(_LEAST_ASKED, len(self._flights)))
        for crew in list(self._asked):  # The oldest keep their place in Ray's queue.
            wanted[crew.demand] -= 1
            if wanted[crew.demand] < 0:
                self._asked.remove(crew)
                crew.dismiss()
        for demand in wanted.elements():
            if now - self._yielded >= _YIELD_SECONDS or demand.labelling:
                self._ask(demand)
        self._release_idle(now)
        return notes

    def poll(self, seconds: float) -> list[Event]:
        asked = {crew.placed: crew for crew in self._asked}
        stages = {flight.events: name for name, flight in self._flights.items()}
        if not (awaited := [*asked, *stages]):
            time.sleep(seconds)
            return []
        ready, _ = ray.wait(awaited, timeout=seconds)
        if ready and len(awaited) > 1:
            ready, _ = ray.wait(awaited, num_returns=len(awaited), timeout=0)
        for crew in (asked[each] for each in ready if each in asked):
            self._asked.remove(crew)
            self._rest(crew)
        return [self._receive(stages[each]) for each in ready if each in stages]

    def abort(self, stage: str) -> None:
        self._land(stage).dismiss()

    def _crews(self) -> list[WorkerGroup]:
        return [*self._asked, *self._idle, *(flight.crew for flight in self._flights.values())]

    def _room(self, demand: ResourceRequest) -> int:
        if demand.labelling:
            return 1 + self._busy[False] // _CREWS_FOR_A_LABELLER - self._busy[True]
        kept = bool(self._urgent) and demand not in self._urgent  # For what people wait for.
        return self._most_crews - self._busy[False] - kept

    def _ask(self, demand: ResourceRequest) -> WorkerGroup:
        crew = WorkerGroup(self._experiment, demand, self._capacity.unfit())
        (self._asked if crew.placed else self._idle).append(crew)
        return crew

    def _rest(self, crew: WorkerGroup) -> None:
        crew.since = time.monotonic()
        self._idle.append(crew)

    def _land(self, stage: str) -> WorkerGroup:
        crew = self._flights.pop(stage).crew
        self._busy[crew.demand.labelling] -= 1
        return crew

    def _release_idle(self, now: float) -> None:
        wanted = any(self._capacity.fits(demand) for demand in {c.demand for c in self._asked})
        for crew in list(self._idle):
            if not crew.demand.cpus and (self._flights or self._asked):
                crew.since = now  # It holds nothing that others want, and a round will come.
            elif now - crew.since > (_WANTED_SECONDS if wanted else _IDLE_SECONDS):
                self._idle.remove(crew)
                crew.dismiss()

    def _owed(self, held: ResourceRequest) -> bool:
        """Whether this room is due to stages that people wait for, or to another experiment."""
        if (now := time.monotonic()) - self._weighed < _YIELD_SECONDS / 2:
            return False
        self._weighed = now
        old = {crew.demand for crew in self._asked if now - crew.since > _YIELD_SECONDS / 2}
        ours = [] if held in self._urgent else [each for each in self._urgent if each in old]
        claims = ours or (self._capacity.others_wanting() if self._cluster else [])
        if owed := any(held.gpus or not claim.gpus for claim in claims):
            self._yielded = now
            for crew in [crew for crew in self._asked if crew.demand not in ours]:
                self._asked.remove(crew)
                crew.dismiss()
        return owed

    def _receive(self, stage: str) -> Event:
        event: Event
        try:
            event = ray.get(next(self._flights[stage].events))
        except ray.exceptions.RayError as error:
            memory = isinstance(error, ray.exceptions.OutOfMemoryError)
            reason = "its node ran out of memory; lower --workers" if memory else "its actor died"
            event = Ended(stage, reason, str(error), lost=True)
            while self._cluster and self._idle:  # They may have died with the same node.
                self._idle.pop().dismiss()
        if isinstance(event, Ended):
            if not self._cluster:  # There is no other node, so the retries must run out.
                event = replace(event, unfit_node=None)
            if event.unfit_node:
                self._capacity.avoid(event.unfit_node)
                while self._asked:
                    self._asked.pop().dismiss()
            # After any failure the crew goes: a CUDA error, for one, spoils its process for good.
            if event.reason:
                self.abort(stage)
            else:
                self._rest(self._land(stage))
        return event
