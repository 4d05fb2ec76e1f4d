"""What the resume promise depends on besides the spec: code, libraries and the kind of machine."""

import hashlib
import platform
from collections.abc import Collection
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pbrl
from orchestrator.experiment import Experiment

_LIBRARIES = ("pbrl", "torch", "numpy", "mujoco", "dm_control", "scipy", "clarabel")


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
    changes = [f"{k} {then[k]} -> {now}" for k, now in current().items() if then.get(k, now) != now]
    if not changes:
        return None
    return (
        f"changed since the last stage: {', '.join(changes)}. Going on; the results may differ "
        "from those of an unbroken run"
    )
