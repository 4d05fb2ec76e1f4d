"""What Ray's nodes have, and who else is asking for it."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import ray

from orchestrator.scheduling.executor import ResourceRequest
from workers.executors import worker_groups
from workers.executors.gpu_survey import GpuSurvey

_FRESH_SECONDS = 3
_UNFIT_SECONDS = 900  # Then a node is tried again: it may have been mended.
_UNFAIR_LEAD = 2  # With a lead of one worker group, giving it up would only swap the roles.


class Capacity:
    """The resources of Ray's nodes, as one experiment may use them."""

    def __init__(self, experiment_id: str, gpus: GpuSurvey | None) -> None:
        """`gpus` is None for an experiment that asks for none."""
        self._experiment_id = experiment_id
        self._nodes: Counter[ResourceRequest] = Counter()
        self._nodes_read_at = -math.inf
        self._gpus = gpus
        self._unfit_until: dict[str, float] = {}

    def avoid(self, node: str) -> None:
        """Leave the node with this id out for a while."""
        self._unfit_until[node] = time.monotonic() + _UNFIT_SECONDS
        self._nodes_read_at = -math.inf

    def unfit_for(self, request: ResourceRequest) -> list[str]:
        """The ids of the nodes that a reservation must leave out now."""
        return [*self._unfit(), *(self._with_useless_gpus() if request.gpus else ())]

    def nodes(self) -> Counter[ResourceRequest]:
        """How many usable nodes there are of each size."""
        now = time.monotonic()
        if now - self._nodes_read_at > _FRESH_SECONDS:
            unfit = self._unfit()
            usable = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] not in unfit]
            if self._gpus:
                self._gpus.update(usable)
            self._nodes = Counter(map(self._resources_of, usable))
            self._nodes_read_at = now
        return self._nodes

    def resolve(self, request: ResourceRequest) -> ResourceRequest:
        """The request with `device: auto` decided: it keeps its GPUs if torch can use any."""
        self.nodes()
        does_without = request.if_any and not (self._gpus and self._gpus.any_usable)
        return request._replace(gpus=0 if does_without else request.gpus, if_any=False)

    def fits(self, request: ResourceRequest) -> bool:
        """Whether some node is large enough for it, and all for its rollout workers, if empty."""
        nodes, workers = self.nodes(), request.rollout_cpus

        def holds_workers(main: ResourceRequest) -> bool:
            free = [
                main.cpus - request.cpus,
                *(n.cpus for n in (nodes - Counter([main])).elements()),
            ]
            return sum(math.floor(cpus / workers[0] + 1e-6) for cpus in free) >= len(workers)

        large = (node for node in nodes if node.cpus >= request.cpus and node.gpus >= request.gpus)
        return any(not workers or holds_workers(node) for node in large)

    def shortfall(self, request: ResourceRequest, *, cluster: bool) -> str:
        """Say what a request that fits no node asks for, and what there is."""
        nodes = self.nodes().most_common()
        if cluster:
            sizes = ", ".join(f"{count} with {_size(node)}" for node, count in nodes)
            return f"asks for {_size(request)}, but the nodes are {sizes}"
        sizes = ", ".join(_size(node) for node, _ in nodes)
        return f"asks for {_size(request)}, but this machine has {sizes}"

    def others_waiting(self) -> list[ResourceRequest]:
        """What other experiments wait for, of those that hold far fewer worker groups than we."""
        held: Counter[str] = Counter()
        waiting: set[tuple[str, ResourceRequest]] = set()
        for reservation in ray.util.placement_group_table().values():
            owner = worker_groups.owner_of(reservation["name"])
            if owner is None:
                continue
            if reservation["state"] == "CREATED":
                held[owner] += 1
            elif reservation["state"] == "PENDING":
                bundle = reservation["bundles"][0]
                waiting.add((owner, ResourceRequest(bundle["CPU"], bundle.get("GPU", 0))))
        return [
            request
            for owner, request in waiting
            if held[self._experiment_id] - held[owner] >= _UNFAIR_LEAD and self.fits(request)
        ]

    def _unfit(self) -> list[str]:
        return [node for node, until in self._unfit_until.items() if time.monotonic() < until]

    def _with_useless_gpus(self) -> set[str]:
        """Where torch can use none at all, a GPU may still be asked for, to draw clips."""
        return self._gpus.unusable if self._gpus and self._gpus.any_usable else set()

    def _resources_of(self, node: Mapping[str, Any]) -> ResourceRequest:
        gpus = node["Resources"].get("GPU", 0)
        is_useless = node["NodeID"] in self._with_useless_gpus()
        return ResourceRequest(node["Resources"].get("CPU", 0), 0 if is_useless else gpus)


def _size(resources: ResourceRequest) -> str:
    size, workers = f"{resources.cpus:g} CPU and {resources.gpus:g} GPU", resources.rollout_cpus
    return f"{size}, and {len(workers)} x {workers[0]:g} CPU for rollouts" if workers else size
