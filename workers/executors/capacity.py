"""What Ray's nodes have, and who else is asking for it."""

import math
import time
from collections import Counter

import ray

from orchestrator.scheduling.executor import ResourceRequest
from workers.executors import worker_groups

_FRESH_SECONDS = 3
_UNFIT_SECONDS = 900  # Then a node is tried again: it may have been mended.


class Capacity:
    def __init__(self, experiment_id: str) -> None:
        self._us, self._looked = experiment_id, -math.inf
        self._nodes: Counter[ResourceRequest] = Counter()
        self._has_gpus = False  # Once true it stays so: a run must not leave the GPU half-way.
        self._unfit: dict[str, float] = {}

    def avoid(self, node: str) -> None:
        self._unfit[node], self._looked = time.monotonic() + _UNFIT_SECONDS, -math.inf

    def unfit(self) -> list[str]:
        return [node for node, until in self._unfit.items() if time.monotonic() < until]

    def nodes(self) -> Counter[ResourceRequest]:
        if (now := time.monotonic()) - self._looked > _FRESH_SECONDS:
            unfit = self.unfit()
            alive = (n["Resources"] for n in ray.nodes() if n["Alive"] and n["NodeID"] not in unfit)
            self._nodes = Counter(
                ResourceRequest(has.get("CPU", 0), has.get("GPU", 0)) for has in alive
            )
            self._has_gpus |= any(node.gpus for node in self._nodes)
            self._looked = now
        return self._nodes

    def settle(self, demand: ResourceRequest) -> ResourceRequest:
        """With `device: auto` decided."""
        self.nodes()
        gpus = demand.gpus if self._has_gpus or not demand.if_any else 0
        return demand._replace(gpus=gpus, if_any=False)

    def fits(self, demand: ResourceRequest) -> bool:
        return any(n.cpus >= demand.cpus and n.gpus >= demand.gpus for n in self.nodes())

    def shortfall(self, demand: ResourceRequest, *, cluster: bool) -> str:
        nodes = self.nodes().most_common()
        kinds = [f"{n} with " * cluster + f"{d.cpus:g} CPU and {d.gpus:g} GPU" for d, n in nodes]
        has = "the nodes are" if cluster else "this machine has"
        return f"asks for {demand.cpus:g} CPU and {demand.gpus:g} GPU, but {has} {', '.join(kinds)}"

    def others_wanting(self) -> list[ResourceRequest]:
        """What other experiments wait for, if they hold at least two crews fewer than we do."""
        held: Counter[str] = Counter()
        wanted: set[tuple[str, ResourceRequest]] = set()
        for group in ray.util.placement_group_table().values():
            if group["name"].startswith(f"{worker_groups.NAME} "):
                owner = group["name"].split()[1]
                held[owner] += group["state"] == "CREATED"
                if group["state"] == "PENDING":
                    (bundle,) = group["bundles"].values()
                    wanted.add((owner, ResourceRequest(bundle["CPU"], bundle.get("GPU", 0))))
        return [d for owner, d in wanted if held[owner] + 2 <= held[self._us] and self.fits(d)]
