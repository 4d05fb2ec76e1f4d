"""A Ray head and two workers. In a private network each has its own address, name and processes."""

import os
import secrets
import shlex
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import psutil
import requests

from orchestrator.system import processes, telemetry
from testbed.network import HUB, LOOPBACK, SUBNET, UNSHARE, ip
from testbed.programs import Program, free_ports


class Resources(NamedTuple):
    """What a node offers to Ray."""

    cpus: int
    gpus: int  # They are only declared.


WORKERS = {"cpu-node": Resources(cpus=1, gpus=0), "gpu-node": Resources(cpus=1, gpus=1)}

_FAST_SETTINGS = {  # A silent node is given up after about ten seconds, and not a minute.
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "2000",
    "RAY_health_check_failure_threshold": "4",
    "RAY_gcs_rpc_server_reconnect_timeout_s": "600",  # One that is cut off lives on, as a zombie.
    "RAY_enable_metrics_collection": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
_OBJECT_STORE_BYTES = 2**27
# `ray start --address` refuses to stay on loopback.
_JOIN_ON_LOOPBACK = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
address, name, (cpus, gpus, memory) = *sys.argv[1:3], map(int, sys.argv[3:])
node = Node(RayParams(gcs_address=address, node_ip_address="127.0.0.1", node_name=name,
    num_cpus=cpus, num_gpus=gpus, object_store_memory=memory, dashboard_agent_listen_port=0))
signal.pause()
"""


class Node(Program):
    """One machine of the cluster. `number` is the last part of its address."""

    def __init__(self, cluster: "Cluster", name: str, number: int) -> None:
        self.name = name
        self.host = f"{SUBNET}.{number}" if cluster.isolated else LOOPBACK
        self.started = 0.0  # When it was last started, in seconds since the epoch.
        self._isolated = cluster.isolated
        self._link = ""  # Our end of its virtual cable.
        command = self._ray_command(cluster)
        if self._isolated:
            command = [*UNSHARE, "sh", "-ec", self._boot_script(cluster, number, command)]
        super().__init__(command, lambda: cluster.knows(self), cluster.environment)

    def _ray_command(self, cluster: "Cluster") -> list[object]:
        cpus, gpus = WORKERS.get(self.name, Resources(cpus=0, gpus=0))
        if self.name != "head" and not self._isolated:
            arguments = [f"{LOOPBACK}:{cluster.gcs_port}", self.name, cpus, gpus]
            return [sys.executable, "-c", _JOIN_ON_LOOPBACK, *arguments, _OBJECT_STORE_BYTES]
        command: list[object] = [
            Path(sys.executable).with_name("ray"),
            "start",
            "--block",
            f"--node-name={self.name}",
            f"--node-ip-address={self.host}",
            f"--num-cpus={cpus}",
            f"--num-gpus={gpus}",
            f"--object-store-memory={_OBJECT_STORE_BYTES}",
            "--dashboard-agent-listen-port=0",
            "--min-worker-port=0",
            "--max-worker-port=0",
            "--include-log-monitor=false",
        ]
        if self.name != "head":
            return [*command, f"--address={cluster.head.host}:{cluster.gcs_port}"]
        return [
            *command,
            "--head",
            f"--port={cluster.gcs_port}",
            f"--temp-dir={cluster.unshared}",
            "--no-monitor",
            f"--dashboard-host={self.host}",
            f"--dashboard-port={cluster.dashboard_port}",
        ]

    def _boot_script(self, cluster: "Cluster", number: int, command: list[object]) -> str:
        """What runs in the node's namespaces: it waits for its cable, and then starts Ray."""
        return f"""
            hostname {self.name}
            mount -t tmpfs none {cluster.unshared}
            until ip link show wire >/dev/null 2>&1; do sleep 0.05; done
            ip link set wire address 02:00:00:00:01:{number:02x}
            ip address add {self.host}/24 dev wire
            ip link set lo up && ip link set wire up && ip route add default via {HUB}
            exec {shlex.join(map(str, command))}"""

    def start(self) -> None:
        """Start it, and in a private network plug it into the bridge."""
        self.started = time.time()
        super().start()
        if self._isolated:
            while len(members := self.members("hostname")) < 2:  # `unshare`, and its child.
                time.sleep(0.02)
            self._link = f"v{secrets.token_hex(4)}"
            ip(f"link add {self._link} type veth peer name wire netns {members[0].pid}")
            ip(f"link set {self._link} master hub up")

    def connect(self, connected: bool) -> None:
        """Cut it off, or let it back. On loopback its processes are suspended instead."""
        if self._isolated:
            ip(f"link set {self._link} {'master hub' if connected else 'nomaster'}")
            return
        for process in self.members():
            with suppress(psutil.Error):
                if connected:
                    process.resume()
                else:
                    process.suspend()


class Cluster:
    """A head, which offers no resources, and the `WORKERS`. `address` is that of its Jobs API."""

    def __init__(self, *, isolated: bool, home: str, unshared: str) -> None:
        self.isolated = isolated
        self.gcs_port, self.dashboard_port = free_ports(2)
        self.unshared = unshared  # In a private network, each node has its own folder there.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # Else Ray probes for a cloud.
        self.environment = telemetry.RAY | _FAST_SETTINGS | {"HOME": home, "SPT_NOENV": "1"}
        self.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1" if isolated else "0"
        self.head = Node(self, "head", 2)
        self.workers = [Node(self, name, number) for number, name in enumerate(WORKERS, 3)]
        self.address = f"http://{self.head.host}:{self.dashboard_port}"

    def state(self, kind: str) -> list[dict[str, Any]]:
        """Ray's own account, as JSON, of its `nodes`, `jobs`, `actors` or `placement_groups`."""
        token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
        url = f"{self.address}/api/v0/{kind}?detail=1&limit=9999"
        return list(requests.get(url, headers=token, timeout=60).json()["data"]["result"]["result"])

    def knows(self, node: Node) -> bool:
        """Whether Ray counts the node as alive, since the node was last started."""
        return any(
            (each["node_name"], each["state"]) == (node.name, "ALIVE")
            and each["start_time_ms"] > 1000 * node.started
            for each in self.state("nodes")
        )

    def start(self) -> None:
        """Start every node anew, and wait until all have joined."""
        try:
            self._start()
        except RuntimeError as error:  # On a busy machine, Ray may miss its own deadlines.
            warnings.warn(f"the cluster is started a second time: {error}", stacklevel=2)
            self._start()

    def _start(self) -> None:
        self.kill()
        self.head.restart()
        for worker in self.workers:
            worker.start()
        for worker in self.workers:
            worker.wait(self.head)

    def kill(self) -> None:
        """Kill every node."""
        for node in (self.head, *self.workers):
            node.kill()


@contextmanager
def cluster(host: str, more_environment: Mapping[str, str] | None = None) -> Iterator[Cluster]:
    """Run a cluster in the network where we are `host`. Nodes get this moment's environment."""
    with ExitStack() as stack:
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        stack.enter_context(patch.dict(os.environ, token | {"no_proxy": "*"}))
        home = stack.enter_context(processes.private_folder())
        unshared = stack.enter_context(processes.private_folder())
        made = Cluster(isolated=host != LOOPBACK, home=home, unshared=unshared)
        made.environment.update(more_environment or {})
        stack.callback(made.kill)
        made.start()
        yield made
