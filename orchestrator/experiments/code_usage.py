"""Which of the user's modules a run names, where they lie, and which of them each stage runs."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.spec.plan import Stage
from orchestrator.spec.resolved import Spec
from pbrl import plugins
from pbrl.envs import FAMILIES
from pbrl.parts import plugin_paths
from pbrl.settings.declaring import FITTING, LEARNING, StageKind
from pbrl.settings.keys import DECLARATIONS

# A part runs in the stages that its setting is declared to affect, except for these.
_RUNS_IN: dict[str, tuple[StageKind, ...]] = {
    "reward.network": (*FITTING, "policy"),  # A policy stage gives the replay its rewards.
    "reward.learner": (*FITTING, "policy"),
    "reward.loss": ("reward",),
}
_TASK_RUNS_IN = (*LEARNING, "render", "play")


def task_module(task: str) -> str | None:
    """Return the module that a task is in, if it names one."""
    return next((family.module(task) for family in FAMILIES.values() if family.has(task)), None)


def named_modules(spec: Spec, task: str, condition: str) -> list[str]:
    """Return the modules that the runs of a task and condition name, sorted."""
    history = spec.settings[task, condition].history()
    paths = [path for settings in history for path in plugin_paths(settings).values()]
    return sorted(filter(None, {task_module(task), *map(_module_of, paths)}))


def modules_run_by(stage: Stage, spec: Spec, task: str, condition: str) -> set[str]:
    """Return those of the named modules that a stage of such a run calls."""
    paths = plugin_paths(stage.settings_within(spec.settings[task, condition]))
    modules = {_module_of(path) for key, path in paths.items() if _runs_part(stage, key)}
    if stage.kind in _TASK_RUNS_IN and (module := task_module(task)):
        modules.add(module)
    return modules


@contextmanager
def looking_beside(spec: Spec) -> Iterator[None]:
    """Meanwhile, find the spec's modules beside its file or a base, unless they are here.

    PBRL_CODE comes first. They are forgotten afterwards, since a notebook's next spec may lie
    beside namesakes of these.
    """
    away = [each for each in spec.modules() if not _has(Path.cwd(), each)]
    beside = {each: [k for k in spec.folders if _has(k, each)] for each in away}
    nearest = {module: folders[0] for module, folders in beside.items() if folders}
    if os.environ.get(plugins.CODE) or not nearest:
        yield
        return
    folder, *others = set(nearest.values())
    if others:  # Workers are given one folder.
        places = ", ".join(f"{module} in {each}" for module, each in nearest.items())
        raise BadInput(f"spec: its modules must lie in one folder, or be installed; found {places}")
    was_on_path, known = str(folder) in sys.path, set(sys.modules)
    os.environ[plugins.CODE] = str(folder)
    try:
        yield
    finally:
        del os.environ[plugins.CODE]
        if not was_on_path:
            sys.path[:] = [each for each in sys.path if each != str(folder)]
            new = {name for name in sys.modules.keys() - known if "." not in name}
            theirs = {name for name in new if _lies_in(folder, name)}
            for name in [each for each in sys.modules if each.partition(".")[0] in theirs]:
                del sys.modules[name]


def _has(folder: Path, module: str) -> bool:
    return PathFinder.find_spec(module.partition(".")[0], [str(folder)]) is not None


def _lies_in(folder: Path, module: str) -> bool:
    loaded = getattr(sys.modules[module], "__spec__", None)
    places = [*(loaded.submodule_search_locations or [loaded.origin])] if loaded else []
    return any(place and Path(place).parent == folder for place in places)


def _runs_part(stage: Stage, key: str) -> bool:
    if key == "rounds.query" and stage.round <= 1:
        return False  # The first round's pairs are always drawn uniformly.
    return stage.kind in _RUNS_IN.get(key, DECLARATIONS[key].affects)


def _module_of(path: str) -> str:
    return path.partition(":")[0]
