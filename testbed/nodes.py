"""A Ray head and two workers. In a private network each has its own address, name and processes."""

import os
import secrets
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import requests

from orchestrator.system import processes, telemetry
from testbed.network import HOST, HUB, LOOPBACK, SUBNET, ip
from testbed.programs import Program, free_ports

WORKERS = {"cpu-node": (1, 0), "gpu-node": (1, 1)}  # CPUs, and GPUs that are only declared.

_QUICK = {  # A silent node is given up after about ten seconds, and not a minute.
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "2000",
    "RAY_health_check_failure_threshold": "4",
    "RAY_enable_metrics_collection": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
_MEMORY = 2**27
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
    def __init__(self, cluster: "Cluster", name: str, number: int) -> None:
        self.name, self._isolated, self._link = name, cluster.isolated, ""
        self.host = f"{SUBNET}.{number}" if self._isolated else LOOPBACK
        cpus, gpus = WORKERS.get(name, (0, 0))
        command: list[Any] = [Path(sys.executable).with_name("ray"), "start", "--block"]
        command += [f"--node-name={name}", f"--node-ip-address={self.host}"]
        command += [f"--num-cpus={cpus}", f"--num-gpus={gpus}", f"--object-store-memory={_MEMORY}"]
        command += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
        gcs, dashboard = cluster.ports
        if name == "head":
            command += ["--head", f"--port={gcs}", f"--temp-dir={cluster.unshared}"]
            command += ["--no-monitor", "--include-log-monitor=false"]
            command += [f"--dashboard-host={self.host}", f"--dashboard-port={dashboard}"]
        elif self._isolated:
            command += [f"--address={cluster.head.host}:{gcs}", "--include-log-monitor=false"]
        else:
            joining = [f"{LOOPBACK}:{gcs}", name, cpus, gpus, _MEMORY]
            command = [sys.executable, "-c", _JOIN_ON_LOOPBACK, *joining]
        if self._isolated:
            command = [*HOST, "sh", "-ec", self._boot(cluster, number, command)]
        super().__init__(command, lambda: cluster.knows(self), cluster.environment)

    def _boot(self, cluster: "Cluster", number: int, command: list[Any]) -> str:
        return f"""
            hostname {self.name}
            mount -t tmpfs none {cluster.unshared}
            until ip link show wire >/dev/null 2>&1; do sleep 0.05; done
            ip link set wire address 02:00:00:00:01:{number:02x}
            ip address add {self.host}/24 dev wire
            ip link set lo up && ip link set wire up && ip route add default via {HUB}
            exec {shlex.join(map(str, command))}"""

    def start(self) -> None:
        self.started = time.time()
        super().start()
        if self._isolated:
            while len(members := self.members("hostname")) < 2:  # `unshare`, and its child.
                time.sleep(0.02)
            self._link = f"v{secrets.token_hex(4)}"
            ip(f"link add {self._link} type veth peer name wire netns {members[0].pid}")
            ip(f"link set {self._link} master hub up")

    def connect(self, connected: bool) -> None:
        """Cut it off, or let it back. On loopback it stands still instead."""
        if self._isolated:
            ip(f"link set {self._link} {'master hub' if connected else 'nomaster'}")
        for process in [] if self._isolated else self.members():
            with suppress(psutil.Error):
                process.resume() if connected else process.suspend()


class Cluster:
    def __init__(self, *, isolated: bool, home: str, unshared: str) -> None:
        self.isolated, self.ports = isolated, free_ports(2)
        self.unshared = unshared  # In a private network, each node has its own folder there.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # Else Ray probes for a cloud.
        self.environment = telemetry.RAY | _QUICK | {"HOME": home, "SPT_NOENV": "1"}
        self.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = str(int(isolated))
        self.head = Node(self, "head", 2)
        self.workers = [Node(self, name, number) for number, name in enumerate(WORKERS, 3)]
        self.address = f"http://{self.head.host}:{self.ports[1]}"

    def state(self, kind: str) -> list[dict[str, Any]]:
        """Ray's own account of its `nodes`, `actors` or `placement_groups`."""
        token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
        url = f"{self.address}/api/v0/{kind}?detail=1&limit=9999"
        return list(requests.get(url, headers=token, timeout=60).json()["data"]["result"]["result"])

    def knows(self, node: Node) -> bool:
        return any(
            (each["node_name"], each["state"]) == (node.name, "ALIVE")
            and each["start_time_ms"] > 1000 * node.started
            for each in self.state("nodes")
        )

    def start(self) -> None:
        """All of it, anew."""
        self.kill()
        self.head.restart()
        for action in (Node.start, Node.wait):
            for worker in self.workers:
                action(worker)

    def kill(self) -> None:
        for node in (self.head, *self.workers):
            node.kill()


@contextmanager
def cluster(host: str) -> Iterator[Cluster]:
    """Its nodes get the environment of this moment."""
    with ExitStack() as stack:
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        stack.enter_context(patch.dict(os.environ, token | {"no_proxy": "*"}))
        home, unshared = (stack.enter_context(processes.private_folder()) for _ in range(2))
        made = Cluster(isolated=host != LOOPBACK, home=home, unshared=unshared)
        stack.callback(made.kill)
        made.start()
        yield made
