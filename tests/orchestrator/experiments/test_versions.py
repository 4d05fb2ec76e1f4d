"""The notice that the code or the machine has changed since an experiment's last stage."""

import importlib.util
from pathlib import Path

import grimp
import pytest

from orchestrator.experiments import versions
from pbrl.agents import AGENTS
from pbrl.rewards import REWARD_LEARNERS
from pbrl.training.rollout import Rollout
from tests.support import stages, tiny
from workers.stages import STAGES
from workers.stages.attempts import attempt_stage


def test_every_module_that_a_stage_imports_counts_as_able_to_change_a_result():
    graph = grimp.build_graph("pbrl", "orchestrator", "workers", cache_dir=None)
    kinds = [*REWARD_LEARNERS.values(), *AGENTS.values()]
    paths = [*STAGES.values(), *(kind.path for kind in kinds if kind.path)]
    modules = ["workers.stages.attempts", *(path.partition(":")[0] for path in paths)]
    for module in modules:  # It grows as we go. Importing a module imports its package too.
        imported = graph.find_modules_directly_imported_by(module) | {module.rpartition(".")[0]}
        modules += imported - {"", *modules}
    assert {"pbrl.agents.passes", "orchestrator.experiments.ledger"} <= set(modules)
    counted = set(versions.result_code())
    assert [m for m in modules if Path(importlib.util.find_spec(m).origin) not in counted] == []


def after_one_stage(folder):
    experiment = tiny(folder)
    list(attempt_stage(experiment, stages(experiment, "explore")[0].id, "attempt-a", Rollout()))
    committed = experiment.ledger.committed()
    assert versions.change_notice(experiment, committed) is None
    return experiment, committed


@pytest.fixture
def uncached(monkeypatch):
    """Each look at the versions is as a new process's."""
    monkeypatch.setattr(versions, "current", versions.current.__wrapped__)


def test_an_edit_to_that_code_is_named(tmp_path, monkeypatch, uncached):
    (source := tmp_path / "method.py").write_text("discount = 0.99")
    monkeypatch.setattr(versions, "result_code", lambda: [source])
    experiment, committed = after_one_stage(tmp_path / "store")
    source.write_text("discount = 0.98")
    assert "changed since the last stage: code " in versions.change_notice(experiment, committed)


def test_another_type_of_cpu_is_named_where_the_stages_run_on_it(tmp_path, monkeypatch, uncached):
    def read_text(path, *more, **options):
        is_cpu = path == Path("/proc/cpuinfo")
        return f"model name\t: {model}\n" if is_cpu else really_read(path, *more, **options)

    model, really_read = "Abacus 1", Path.read_text
    monkeypatch.setattr(Path, "read_text", read_text)
    experiment, committed = after_one_stage(tmp_path)
    model = "Abacus 2"
    before, after = versions.change_notice(experiment, committed).split(" -> ")
    assert "stage: cpu Abacus 1" in before and after.startswith("Abacus 2")
    assert versions.change_notice(experiment, committed, runs_here=False) is None
