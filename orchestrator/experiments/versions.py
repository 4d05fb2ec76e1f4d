"""What the resume promise depends on besides the spec: code, libraries and the kind of machine."""

import hashlib
import platform
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import pbrl
from orchestrator.experiments.experiment import Experiment
from pbrl import plugins

MACHINE = ("machine", "cpu")  # The keys that describe a machine, and not what is installed on it.

_LIBRARIES = ("pbrl", "torch", "numpy", "mujoco", "dm_control", "gymnasium", "scipy", "clarabel")
_ROOT = Path(pbrl.__file__).parent.parent
_PACKAGES = ("pbrl", "orchestrator", "workers")
# All other code counts as able to change a result. These only show results, or take them away.
_PRESENTATION = (
    "orchestrator/bandit",
    "orchestrator/console",
    "orchestrator/export",
    "orchestrator/report",
    "orchestrator/results",
    "orchestrator/tracking",
    "workers/commands",
)


def result_code() -> list[Path]:
    """Our source files that can change a result."""
    files = [path for package in _PACKAGES for path in sorted((_ROOT / package).rglob("*.py"))]
    return [p for p in files if not any(p.is_relative_to(_ROOT / each) for each in _PRESENTATION)]


@cache
def current() -> dict[str, str]:
    """The versions of this process, as each commit records them."""
    code = hashlib.sha256()
    for path in result_code():
        code.update(path.read_bytes())
    return {name: version(name) for name in _LIBRARIES} | {
        "code": code.hexdigest()[:12],
        "python": platform.python_version(),
        "machine": platform.machine(),
        "cpu": _cpu_type(),
    }


def of(experiment: Experiment) -> dict[str, str]:
    """With the files that its import paths name, but not what those import."""
    return current() | {name: _own_code(name) for name in experiment.spec.modules()}


def change_notice(
    experiment: Experiment, committed: Collection[str], *, runs_here: bool = True
) -> str | None:
    """What differs from the stage that committed last, if anything does and work is left.

    Unless stages run on this machine, its CPU says nothing about theirs.
    """
    if not committed or len(committed) == len(experiment.plan.stages):
        return None
    ends = (
        next((stage.id for stage in reversed(stages) if stage.id in committed), None)
        for stages in experiment.plan.stages_of.values()
    )
    names = list(filter(None, ends))
    experiment.ledger.fetch(names)
    then = max(map(experiment.ledger.commit, names), key=lambda commit: commit.finished).versions
    changes = [
        f"{key} {then[key]} -> {now}"
        for key, now in of(experiment).items()
        if then.get(key, now) != now and (runs_here or key not in MACHINE)
    ]
    if not changes:
        return None
    return (
        f"changed since the last stage: {', '.join(changes)}. Going on; the results may differ "
        "from those of an unbroken run"
    )


def _cpu_type() -> str:
    """Its model, and its newest vector instructions. Both decide which kernels libraries pick."""
    model = platform.processor()
    with suppress(OSError):  # Only Linux has this file.
        found = re.search(r"(?:model name|CPU part)\s*: (.+)", Path("/proc/cpuinfo").read_text())
        model = found[1] if found else model
    vectors = np.show_config(mode="dicts")["SIMD Extensions"]
    return " ".join([model, *(vectors.get("found") or vectors.get("baseline", []))[-1:]]).strip()


@cache
def _own_code(name: str) -> str:
    plugins.code_folder()
    with suppress(ImportError, OSError, ValueError):  # The stage that needs it will say so.
        found = find_spec(name)
        if found and found.origin:
            return hashlib.sha256(Path(found.origin).read_bytes()).hexdigest()[:12]
    return "absent"
