"""`pbrl doctor`: what works on this machine, and the remedy for what does not.

Each part is really tried, in a process of its own, since a broken one may crash its importer.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from orchestrator.errors import PbrlError
from orchestrator.storage.store import Store, require_atomic
from orchestrator.system import live, telemetry
from orchestrator.tracking import tracker
from pbrl.compute import gl

_PACKAGES = ("pbrl", "torch", "numpy", "dm_control", "mujoco", "ray", "mlflow", "redis", "pyarrow")
_REINSTALL = "run `make setup`, or reinstall pbrl"
_PROBE_SECONDS = 120

_PHYSICS = """
from pbrl.envs.suite import DmControlEnv
environment = DmControlEnv("walker-walk", 1)
environment.step(environment.reset(0)[:6] * 0)
print("walker-walk steps")
"""
_RAY = """
from workers.executors.ray_host import embedded_ray
with embedded_ray():
    import ray
    print(f"starts on loopback, with {ray.cluster_resources()['CPU']:g} CPUs")
"""
_GPU = """
import sys, torch
if not torch.cuda.is_available():
    sys.exit("no GPU or driver found" if torch.version.cuda else "this torch is a CPU build")
assert torch.ones(2, device="cuda").sum() == 2
print(", ".join(torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())))
"""
_MLFLOW = """
import sys
from orchestrator.tracking.projection import MlflowClient
try:
    MlflowClient().search_experiments(max_results=1)
except Exception as error:
    sys.exit(f"MLFLOW_TRACKING_URI does not answer ({type(error).__name__})")
print("MLFLOW_TRACKING_URI answers")
"""


@dataclass(frozen=True)
class Finding:
    part: str
    works: bool
    needed: bool  # Or else experiments run without it.
    detail: str
    remedy: str | None


def examine(store: Store) -> Iterator[Finding]:
    python = "use Python 3.11 or 3.12; `make setup` gets one"
    gpu = "training uses the CPU; for a GPU, install the NVIDIA driver and a CUDA build of torch"
    rendering = f"for people to label, {gl.REMEDY}"
    redis = f"for people to label and for a live `status`, {live.REMEDY}"
    mlflow = "start that server, or unset the variable; training goes on meanwhile"
    checks: list[tuple[str, bool, Callable[[], str], str]] = [
        ("python", True, _python, python),
        ("packages", True, _packages, _REINSTALL),
        ("store", True, lambda: _store(store), "choose a writable folder or bucket with --store"),
        ("physics", True, lambda: _probe(_PHYSICS), _REINSTALL),
        ("ray", True, lambda: _probe(_RAY), f"{_REINSTALL}; or use --executor inline"),
        ("mlflow", False, lambda: _mlflow(store), mlflow),
        ("redis", False, _redis, redis),
        ("gpu", False, lambda: _probe(_GPU), gpu),
        ("rendering", False, _rendering, rendering),
    ]
    for part, needed, check, remedy in checks:
        try:
            yield Finding(part, True, needed, check(), None)
        except PbrlError as error:
            yield Finding(part, False, needed, str(error), remedy)


def _probe(program: str) -> str:
    try:
        result = subprocess.run(
            [sys.executable, "-P", "-c", program],
            capture_output=True,
            text=True,
            timeout=_PROBE_SECONDS,
            env={**os.environ, **telemetry.MLFLOW},
        )
    except subprocess.TimeoutExpired:
        raise PbrlError(f"no answer within {_PROBE_SECONDS} s") from None
    if result.returncode:
        last = result.stderr.strip().rpartition("\n")[2]
        raise PbrlError(last or f"crashed with exit code {result.returncode}")
    return result.stdout.strip().rpartition("\n")[2]


def _python() -> str:
    found = sys.version.split()[0]
    if not found.startswith(("3.11.", "3.12.")):
        raise PbrlError(found)
    return found


def _packages() -> str:
    try:
        return ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    except PackageNotFoundError as error:
        raise PbrlError(f"{error.name} is not installed") from None


def _store(store: Store) -> str:
    require_atomic(store)
    if store.remote:
        return f"{store.uri} takes commits"
    (root := store.local).mkdir(exist_ok=True)
    return f"{store.uri} takes commits, with {shutil.disk_usage(root).free / 1e9:,.0f} GB free"


def _mlflow(store: Store) -> str:
    return _probe(_MLFLOW) if tracker.is_server(store) else "a database, with no server to reach"


def _redis() -> str:
    if trouble := live.outside_trouble():
        raise PbrlError(trouble)
    if live.outside_url():
        return "PBRL_REDIS_URL answers"
    try:
        live.require_server()
    except PbrlError:
        program = live.server_program()
        raise PbrlError(f"{program} does not answer" if program else "no server on PATH") from None
    return f"{live.server_program()} starts and answers"


def _rendering() -> str:
    if not (back_end := gl.back_end()):
        raise PbrlError("no OpenGL back end works")
    return f"works with {back_end}"
