"""What the resume promise depends on besides the spec: code, libraries and the kind of machine."""

import hashlib
import platform
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pbrl
from orchestrator.experiments.experiment import Experiment
from pbrl import plugins

_LIBRARIES = ("pbrl", "torch", "numpy", "mujoco", "dm_control", "gymnasium", "scipy", "clarabel")


@cache
def current() -> dict[str, str]:
    root = Path(pbrl.__file__).parent.parent
    code = hashlib.sha256()
    for package in ("pbrl", "workers/stages"):
        for path in sorted((root / package).rglob("*.py")):
            code.update(path.read_bytes())
    return {name: version(name) for name in _LIBRARIES} | {
        "code": code.hexdigest()[:12],
        "python": platform.python_version(),
        "machine": platform.machine(),
    }


def of(experiment: Experiment) -> dict[str, str]:
    """With the files that its import paths name, but not what those import."""
    return current() | {name: _own_code(name) for name in experiment.spec.modules()}


@cache
def _own_code(name: str) -> str:
    plugins.code_folder()
    with suppress(ImportError, OSError, ValueError):  # The stage that needs it will say so.
        if (found := find_spec(name)) and found.origin:
            return hashlib.sha256(Path(found.origin).read_bytes()).hexdigest()[:12]
    return "absent"


def change_notice(experiment: Experiment, committed: Collection[str]) -> str | None:
    """What differs from the stage that committed last, if anything does."""
    ends = (
        next((stage.id for stage in reversed(stages) if stage.id in committed), None)
        for stages in experiment.plan.stages_of.values()
    )
    experiment.ledger.fetch(names := list(filter(None, ends)))
    commits = [experiment.ledger.commit(stage) for stage in names]
    if not commits or len(committed) == len(experiment.plan.stages):
        return None
    then = max(commits, key=lambda commit: commit.finished).versions
    ours = of(experiment)
    changes = [f"{k} {then[k]} -> {now}" for k, now in ours.items() if then.get(k, now) != now]
    if not changes:
        return None
    return (
        f"changed since the last stage: {', '.join(changes)}. Going on; the results may differ "
        "from those of an unbroken run"
    )
