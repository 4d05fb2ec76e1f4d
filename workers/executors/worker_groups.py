"""A worker group is one reservation, and the actors that work in it, for any run.

Only one of a group's actors works at a time, so they share the reservation. A group is reserved
whole or not at all and needs no other, so groups cannot deadlock.
"""

import time
import uuid
from collections.abc import Collection
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from orchestrator.experiments.experiment import Experiment
from orchestrator.scheduling.executor import ResourceRequest, request_of
from orchestrator.spec.plan import Stage
from pbrl.settings import Settings
from pbrl.settings.declaring import StageKind
from workers.executors.actors import (
    ExperimentRef,
    Labeller,
    PolicyTrainer,
    RewardTrainer,
    Rollout,
    Simulator,
)

_PREFIX = "pbrl "  # A reservation's name is this, its experiment's id, and an id of its own.

# Ray shows a GPU to any actor that has a part of it. The group holds the whole share.
_GPU_SLIVER = 0.001

_ACTOR_CLASSES: dict[StageKind, type] = {
    kind: actor
    for actor in (PolicyTrainer, RewardTrainer, Rollout, Labeller, Simulator)
    for kind in actor.kinds
}


def owner_of(reservation_name: str) -> str | None:
    """The id of the experiment that made a reservation, or None if pbrl did not make it."""
    return reservation_name.split()[1] if reservation_name.startswith(_PREFIX) else None


class WorkerGroup:
    """A reservation and its actors, each of which is started when it is first needed."""

    def __init__(
        self, experiment: Experiment, request: ResourceRequest, avoid: Collection[str]
    ) -> None:
        """Ask Ray for the resources, on any node but those with the ids in `avoid`."""
        self.request = request
        self.since = time.monotonic()  # When it was asked for, or when it last became idle.
        # A Ray reference that is ready once the resources are ours, or None if it needs none.
        # Until then, Ray's autoscaler sees the request.
        self.placed: Any = None
        self.run: str | None = None  # The one that it has worked for last.
        self._experiment = experiment
        self._ref = ExperimentRef.of(experiment)
        self._actors: dict[type, Any] = {}
        self._reservation: PlacementGroup | None = None
        self._strategy: NodeAffinitySchedulingStrategy | PlacementGroupSchedulingStrategy
        if request.cpus:
            self._reservation = _reserve(experiment, request, avoid)
            self._strategy = PlacementGroupSchedulingStrategy(self._reservation, 0)
            self.placed = self._reservation.ready()
        else:  # Beside the coordinator, it keeps no other node from being scaled away.
            here = ray.get_runtime_context().get_node_id()
            self._strategy = NodeAffinitySchedulingStrategy(here, soft=False)

    def actor_for(self, kind: StageKind, settings: Settings) -> Any:
        """The handle of the actor that does stages of this kind. It is started if need be."""
        actor_class = _ACTOR_CLASSES[kind]
        # In one group the two would take turns, and a second torch costs seconds and 300 MB.
        is_shared = request_of(settings, kind) == request_of(settings, "policy")
        if actor_class is RewardTrainer and is_shared:
            actor_class = PolicyTrainer
        if actor_class not in self._actors:
            remote_class: Any = ray.remote(actor_class)
            self._actors[actor_class] = remote_class.options(
                num_cpus=0,
                num_gpus=min(self.request.gpus, _GPU_SLIVER),
                scheduling_strategy=self._strategy,
            ).remote(self._ref)
        return self._actors[actor_class]

    def attempt(self, stage: Stage, attempt: str) -> Any:
        """Begin an attempt. Returns a stream of Ray references to its events."""
        actor = self.actor_for(stage.kind, self._experiment.settings_of(stage))
        self.run = stage.runs[0]
        return actor.attempt.remote(stage.id, attempt)

    def release(self) -> None:
        """Kill the actors, and give the resources back."""
        for actor in self._actors.values():
            ray.kill(actor)
        if self._reservation:
            remove_placement_group(self._reservation)


def _reserve(
    experiment: Experiment, request: ResourceRequest, avoid: Collection[str]
) -> PlacementGroup:
    other_nodes = [{"ray.io/node-id": f"!in({','.join(avoid)})"}] if avoid else None
    reservation: PlacementGroup = placement_group(
        [{"CPU": request.cpus, "GPU": request.gpus}, *({"CPU": n} for n in request.rollout_cpus)],
        name=f"{_PREFIX}{experiment.id} {uuid.uuid4().hex}",
        bundle_label_selector=other_nodes and other_nodes * (1 + len(request.rollout_cpus)),
    )
    return reservation
