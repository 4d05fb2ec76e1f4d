"""A *crew*: one reservation on one node, and the actors that take turns in it, for any run.

It is reserved whole or not at all and needs no other, so crews cannot deadlock.
"""

import time
import uuid
from collections.abc import Collection
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from orchestrator.experiments.experiment import Experiment
from orchestrator.plan.graph import Kind, Stage
from orchestrator.scheduling.executor import ResourceRequest
from workers.executors.actors import Labeller, Learner, RewardTrainer, Rollout, Simulator

NAME = "pbrl"  # A reservation's name is this, its experiment's id, and one of its own.

_ROLES: dict[Kind, type] = {
    kind: role for role in (Learner, RewardTrainer, Labeller, Simulator) for kind in role.kinds
}
_ROLES["render"] = Rollout


class WorkerGroup:
    def __init__(
        self, experiment: Experiment, demand: ResourceRequest, avoid: Collection[str]
    ) -> None:
        """Until `placed` is ready, it shows as demand to Ray's autoscaler."""
        self.demand, self.since = demand, time.monotonic()  # Asked for, or idle, since.
        self._where = experiment.store.uri, experiment.name, experiment.id
        self._actors: dict[type, Any] = {}
        self._group: Any = None
        self.placed: Any = None
        self._place: Any = NodeAffinitySchedulingStrategy(  # Here it keeps no node from going.
            ray.get_runtime_context().get_node_id(), soft=False
        )
        if demand.cpus:
            self._group = placement_group(
                [{"CPU": demand.cpus, "GPU": demand.gpus}],
                name=f"{NAME} {experiment.id} {uuid.uuid4().hex}",
                bundle_label_selector=[{"ray.io/node-id": f"!in({','.join(avoid)})"}]
                if avoid
                else None,
            )
            self._place = PlacementGroupSchedulingStrategy(self._group, 0)
            self.placed = self._group.ready()

    def hire(self, kind: Kind) -> Any:
        if (role := _ROLES[kind]) not in self._actors:
            partner = [self.hire("render")] if role is Learner else []
            # Ray shows a card to any actor with a part of it, and the crew holds the whole share.
            gpus = min(self.demand.gpus, 0.001)
            actor: Any = ray.remote(role)
            actor = actor.options(num_cpus=0, num_gpus=gpus, scheduling_strategy=self._place)
            self._actors[role] = actor.remote(self._where, *partner)
        return self._actors[role]

    def attempt(self, stage: Stage, name: str) -> Any:
        """A stream of references to the attempt's events."""
        return self.hire(stage.kind).attempt.remote(stage.id, name)

    def dismiss(self) -> None:
        for actor in self._actors.values():
            ray.kill(actor)
        if self._group:
            remove_placement_group(self._group)
