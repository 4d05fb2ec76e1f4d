"""Embedded Ray: one node on loopback, owned by a helper process so that nothing outlives us.

Were the coordinator to start Ray itself, some of Ray's processes would linger after a kill -9.
"""

import logging
import os
import secrets
import site
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from orchestrator.errors import PbrlError
from orchestrator.system import processes, telemetry

USER_HOME = "PBRL_USER_HOME"  # The variable that tells actors where the user's real home is.

_OBJECT_STORE_BYTES = 2**29  # Only the user's code and the stages' events pass through it.
_ADDRESS_PREFIX = "address: "  # Marks the line in which the helper gives Ray's address.
_UNWATCHED = {  # Figures that only Ray's dashboard, or other nodes, would read.
    "RAY_event_stats": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}
_AGENTS_PORTS = ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN", "RUNTIME_ENV_AGENT")


@contextmanager
def embedded_ray() -> Iterator[None]:
    """Start a private Ray and connect this process to it."""
    os.environ.update(telemetry.RAY | _UNWATCHED)
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    with processes.private_folder() as folder, open(f"{folder}/host.log", "w+") as log:
        # Ray probes the cloud providers' metadata addresses before it reads the opt-out, unless
        # this file is in its home. Actors return to the user's home as they start.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": folder,
            "TMPDIR": folder,  # What a killed actor leaves there goes with the rest.
            USER_HOME: str(Path.home()),
            "PYTHONUSERBASE": site.getuserbase(),
        }
        with processes.helper(__name__, folder, environment=environment, errors=log) as host:
            with processes.loading():
                import ray  # While the host starts.

            assert host.stdout
            lines = (line.decode() for line in host.stdout)
            address = next((line for line in lines if line.startswith(_ADDRESS_PREFIX)), None)
            if address is None:
                log.seek(0)
                raise PbrlError(f"Ray did not start:\n{log.read()[-2000:]}\nTry --executor inline.")
            # Ray puts our working directory first on the workers' path, where a user's own
            # `workers.py` would stand in for ours.
            with chdir(folder):
                ray.init(
                    address.removeprefix(_ADDRESS_PREFIX).strip(),
                    log_to_driver=False,
                    logging_level=logging.CRITICAL,
                )
            try:
                yield
            finally:
                ray.shutdown()


def _idle_agent(*_: object, **__: object) -> list[str]:
    """In place of an agent's Python: it ignores its arguments, and ends when the raylet does."""
    return ["/bin/sh", "-c", "read _"]


def _host(folder: str) -> None:
    """The helper itself: start a Ray node in `folder`, and keep it until the owner has gone.

    `ray.init` would add a dashboard head, an autoscaler's monitor, a log monitor, and agents for
    the dashboard and for runtime environments. One node needs none of them, and they cost memory
    and seconds of the start. So no task or actor here can have a `runtime_env`. Leaving them out
    takes Ray's private interface, which is one reason why its version is held to one release.
    """
    with processes.cleaning_up(folder):
        with processes.loading():
            from ray import _raylet
            from ray._private import services
            from ray._private.node import Node
            from ray._private.parameter import RayParams
            from ray._private.utils import get_num_cpus

        class LeanNode(Node):
            """A node without the dashboard's process, and without agents."""

            def start_api_server(self, **_: object) -> None:
                """Start nothing."""

            def start_raylet(self, *arguments: Any, **options: Any) -> None:
                """The raylet must start two agents, and waits to hear their ports."""
                native: Any = _raylet
                for name in _AGENTS_PORTS:
                    port_name = getattr(native, f"{name}_PORT_NAME")
                    native.persist_port(self._session_dir, self.node_id, port_name, -1)
                services._build_python_executable_command_memory_profileable = _idle_agent
                super().start_raylet(*arguments, **options)

        os.chdir(folder)
        wanted = RayParams(
            node_ip_address="127.0.0.1",
            temp_dir=folder,
            num_cpus=min(int(get_num_cpus()), processes.usable_cores()),
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            include_log_monitor=False,  # type: ignore[arg-type]
            no_monitor=True,
        )
        node = LeanNode(wanted, head=True, shutdown_at_exit=False)
        print(f"\n{_ADDRESS_PREFIX}{node.gcs_address}", flush=True)
        processes.owner_gone(None)


if __name__ == "__main__":
    _host(sys.argv[1])
    os._exit(0)  # Ray's own exit hook would wait for the processes that are already gone.
