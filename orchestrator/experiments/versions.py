"""What the resume promise depends on besides the spec: code, libraries and the kind of machine."""

import hashlib
import platform
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

import pbrl
from orchestrator.experiments.experiment import Experiment
from orchestrator.spec.plan import Stage
from orchestrator.system import user_sources
from pbrl.settings.declaring import LEARNING

MACHINE = ("machine", "cpu")  # The keys that describe a machine, and not what is installed on it.

_LIBRARIES = ("pbrl", "torch", "numpy", "mujoco", "dm_control", "gymnasium", "scipy", "clarabel")
_ROOT = Path(pbrl.__file__).parent.parent
_PACKAGES = ("pbrl", "orchestrator", "workers")
# All other code counts as able to change a result. These only show results, or take them away.
_PRESENTATION = (
    "orchestrator/datasets/bandit",
    "orchestrator/experiments/display.py",
    "orchestrator/experiments/logs.py",
    "orchestrator/results",
    "workers/commands",
)


def result_code() -> list[Path]:
    """Our source files that can change a result."""
    files = [path for package in _PACKAGES for path in sorted((_ROOT / package).rglob("*.py"))]
    left_out = tuple(f"{_ROOT / each}/" for each in _PRESENTATION)
    return [path for path in files if not f"{path}/".startswith(left_out)]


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
    """With the installed modules that its import paths name, but not what those import."""
    found = dict(current())
    for name in experiment.spec.modules():
        found |= _installed_module(name)
    return found


def devices(experiment: Experiment, committed: Iterable[Stage]) -> list[str]:
    """Where the agent trained in these stages, such as "cuda (Tesla T4)", in order of first use."""
    commits = (experiment.ledger.commit(each.id) for each in committed if each.kind in LEARNING)
    used = (f"{each.device} ({each.gpu})" if each.gpu else each.device for each in commits)
    return list(dict.fromkeys(filter(None, used)))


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
    commits = [experiment.ledger.commit(n) for n in names if n not in experiment.ledger.damaged]
    if not commits:
        return None
    then = max(commits, key=lambda commit: commit.finished).versions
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
def _installed_module(name: str) -> dict[str, str]:
    """The checksum of a named module's file, if it is a library's. The user's own are copied."""
    with suppress(OSError):  # The stage that needs it will say so.
        if (path := user_sources.locate(name)) and not user_sources.users_file(name):
            return {name: hashlib.sha256(path.read_bytes()).hexdigest()[:12]}
    return {}
