"""The Ray executor. Stages run on *crews* of actors, which do one at a time, for any run.

A Learner, its Rollout and a RewardTrainer take turns, so they are one crew with one reservation on
one node. The Labeller is a crew by itself.
"""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import psutil
import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from orchestrator.errors import PbrlError
from orchestrator.executor import Ended, Event, Unplaceable
from orchestrator.experiment import Experiment
from orchestrator.plan import Kind, Stage
from orchestrator.processes import usable_cores
from workers.actors import Labeller, LabellingService, Learner, RewardTrainer, Rollout, StageActor

_CREW_BYTES = 1e9  # Three Python processes, two of them with torch.
_IDLE_SECONDS = 10  # Then a crew goes, so that a wait for people holds no core, card or memory.


class Demand(NamedTuple):
    cpus: int
    gpus: float


_LABELLING = Demand(0, 0)  # A teacher answers in milliseconds, so one Labeller serves all runs.


class _Crew:
    def __init__(self, experiment: Experiment, demand: Demand) -> None:
        self.demand, self.idle_since = demand, 0.0
        self._group: Any = None
        self._rollout: Any = None
        roles: list[type[StageActor]] = [Labeller]
        if demand != _LABELLING:
            self._group = placement_group([{"CPU": demand.cpus, "GPU": demand.gpus}])
            self._rollout = self._hire(Rollout, 0, experiment.store.uri, experiment.name)
            roles = [Learner, RewardTrainer] if _has_rounds(experiment) else [Learner]
        self._actors: dict[Kind, Any] = {"render": self._rollout}
        for role in roles:
            gpus = int(demand.gpus * 10_000 / len(roles)) / 10_000  # Ray's smallest unit.
            actor = self._hire(role, gpus, experiment.store.uri, experiment.name, self._rollout)
            self._actors |= dict.fromkeys(role.kinds, actor)

    def _hire(self, role: type, gpus: float, *arguments: Any) -> Any:
        place = self._group and PlacementGroupSchedulingStrategy(self._group, 0)
        actor: Any = ray.remote(role)
        actor = actor.options(num_cpus=0, num_gpus=gpus, scheduling_strategy=place)
        return actor.remote(*arguments)

    def attempt(self, stage: Stage, name: str) -> Any:
        """A stream of references to the attempt's events."""
        return self._actors[stage.kind].attempt.remote(stage.id, name)

    def dismiss(self) -> None:
        for actor in filter(None, set(self._actors.values())):
            ray.kill(actor)
        if self._group:
            remove_placement_group(self._group)


@dataclass(frozen=True)
class _Flight:
    crew: _Crew
    events: Any


class RayExecutor:
    def __init__(self, experiment: Experiment, most_crews: int | None) -> None:
        self._experiment = experiment
        resources = ray.cluster_resources()
        self._has = Demand(min(int(resources["CPU"]), usable_cores()), resources.get("GPU", 0))
        fitting = max(1, int(psutil.virtual_memory().available / _CREW_BYTES))
        self._most_crews = most_crews or fitting
        self._idle = [_Crew(experiment, _LABELLING)] if _has_rounds(experiment) else []
        self._flights: dict[str, _Flight] = {}

    def serve(self, redis: str) -> None:
        """Keep the labelling service up for as long as this executor lives."""
        actor: Any = ray.remote(LabellingService)
        where = self._experiment.store.uri, self._experiment.name
        self._service = actor.options(num_cpus=0, max_restarts=-1).remote(*where, redis)
        try:
            ray.get(self._service.ready.remote())
        except ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise PbrlError(f"the labelling service did not start: {cause}") from None

    def start(self, stage: Stage, attempt: str) -> bool:
        demand = self._demand(stage)
        crew = next((crew for crew in self._idle if crew.demand == demand), None)
        if crew:
            self._idle.remove(crew)
        else:
            for other in list(self._idle):
                if demand.cpus and other.demand.cpus and not self._has_room(demand):
                    self._idle.remove(other)
                    other.dismiss()
            if not self._has_room(demand):
                return False
            crew = _Crew(self._experiment, demand)
        self._flights[stage.id] = _Flight(crew, crew.attempt(stage, attempt))
        return True

    def poll(self, seconds: float) -> list[Event]:
        events: list[Event] = []
        for crew in list(self._idle):
            if crew.demand != _LABELLING and time.monotonic() - crew.idle_since > _IDLE_SECONDS:
                self._idle.remove(crew)
                crew.dismiss()
        if not self._flights:
            time.sleep(seconds)
        while self._flights:
            stages = {flight.events: name for name, flight in self._flights.items()}
            ready, _ = ray.wait(list(stages), timeout=0 if events else seconds)
            if not ready:
                break
            events.append(self._receive(stages[ready[0]]))
        return events

    def abort(self, stage: str) -> None:
        self._flights.pop(stage).crew.dismiss()

    def _receive(self, stage: str) -> Event:
        event: Event
        try:
            event = ray.get(next(self._flights[stage].events))
        except ray.exceptions.RayError as error:
            memory = isinstance(error, ray.exceptions.OutOfMemoryError)
            reason = (
                "the machine ran out of memory; lower --workers" if memory else "its actor died"
            )
            event = Ended(stage, reason, str(error), lost=True)
        if isinstance(event, Ended):
            # After any failure the crew goes: a CUDA error, for one, spoils its process for good.
            if event.reason:
                self.abort(stage)
            else:
                self._idle.append(crew := self._flights.pop(stage).crew)
                crew.idle_since = time.monotonic()
        return event

    def _demand(self, stage: Stage) -> Demand:
        if stage.kind in Labeller.kinds:
            return _LABELLING
        settings = self._experiment.settings_of(stage)
        on_gpu = settings.device == "cuda" or (settings.device == "auto" and self._has.gpus > 0)
        demand = Demand(settings.threads, settings.gpu_share if on_gpu else 0)
        if demand.cpus > self._has.cpus or demand.gpus > self._has.gpus:
            raise Unplaceable(
                f"asks for {demand.cpus} CPU (threads) and {demand.gpus:g} GPU (gpu_share), "
                f"but this machine has {self._has.cpus} CPU and {self._has.gpus:g} GPU"
            )
        return demand

    def _has_room(self, demand: Demand) -> bool:
        crews = [*self._idle, *(flight.crew for flight in self._flights.values())]
        if demand == _LABELLING:
            return all(crew.demand != _LABELLING for crew in crews)
        demands = [demand, *(crew.demand for crew in crews if crew.demand != _LABELLING)]
        # A share cannot span two cards, so count in slots of the largest share.
        shares = [each.gpus for each in demands if each.gpus]
        slots = self._has.gpus * int(1 / max(shares, default=1) + 1e-9)
        return (
            len(demands) <= self._most_crews
            and sum(each.cpus for each in demands) <= self._has.cpus
            and len(shares) <= slots
        )


def _has_rounds(experiment: Experiment) -> bool:
    return any(settings.round_steps for settings in experiment.spec.conditions.values())
