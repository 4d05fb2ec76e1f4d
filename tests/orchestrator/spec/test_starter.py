"""`pbrl init` and `pbrl presets`."""

import json
import sys
from pathlib import Path

import pytest

from orchestrator.lifecycle.forecast import estimates
from orchestrator.spec.files import presets
from tests.support import finished


@pytest.fixture
def project(pbrl, monkeypatch):
    """A new project's folder. What the commands then note of its place is forgotten afterwards."""
    monkeypatch.setenv("PBRL_CODE", "")
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "my_parts", raising=False)
    assert not pbrl("init", "my project")[0]
    yield Path("my project")
    sys.modules.pop("my_parts", None)


@pytest.mark.slow
def test_a_new_project_runs_as_it_is_and_learns(pbrl, project, no_tracker, monkeypatch):
    monkeypatch.chdir(project)
    code, out, errors = pbrl("run", "spec.yaml", "--seeds=0", "--executor=inline", "--json")
    assert not code and "warning" not in errors
    returns = {run["condition"]: run["final_return"] for run in json.loads(out)["runs"]}
    assert returns.keys() == {"true-reward", "usual-loss", "my-loss"}
    # A dot that stays where it starts earns about 7 in its 50 steps, and one in the middle 50.
    assert min(returns.values()) > 15


def test_its_parts_are_found_from_another_folder(pbrl, project):
    code, out, _ = pbrl("plan", project / "spec.yaml", "--json")
    assert not code and json.loads(out)["runs"] == 6


def test_its_sweep_works_when_it_is_switched_on(pbrl, project):
    spec = project / "spec.yaml"
    spec.write_text(spec.read_text().replace("# sweep:", "sweep:"))
    assert json.loads(pbrl("plan", spec, "--json")[1])["runs"] == 8


def test_init_overwrites_nothing(pbrl, project):
    (project / "my_parts.py").write_text("mine")
    (project / "spec.yaml").unlink()
    code, _, errors = pbrl("init", project)
    assert code == 2 and "already has my_parts.py" in errors
    assert (project / "my_parts.py").read_text() == "mine" and not (project / "spec.yaml").exists()


def test_init_explains_a_folder_that_it_cannot_make(pbrl):
    Path("taken").write_text("")
    code, _, errors = pbrl("init", "taken/project")
    assert code == 2 and "cannot write taken/project" in errors


def test_each_preset_is_listed_with_its_purpose_and_the_cost_that_plan_gives(pbrl):
    listed = {each["name"]: each for each in json.loads(pbrl("presets", "--json")[1])["presets"]}
    assert sorted(listed) == presets()
    assert all(each["purpose"].endswith(".") for each in listed.values())
    assert "learner bayesian" in listed["fast"]["method"] and "REED" in listed["paper"]["method"]
    assert (listed["fast"]["runs"], listed["fast"]["pairs"]) == (2, 500)
    assert listed["teach"]["needs_people"] and not listed["laptop-study"]["needs_people"]
    for name in ("laptop", "bandit"):
        planned = json.loads(pbrl("plan", name, "--json")[1])
        assert listed[name]["core_hours"] == pytest.approx(planned["core_hours"], abs=0.01)
    shown = pbrl("presets")[1]
    assert all(name in shown and each["group"] in shown for name, each in listed.items())


@pytest.mark.slow
def test_the_estimate_of_the_disk_is_near_what_a_run_stores(tmp_path):
    long_start = ["explore={random_steps: 3000, entropy_steps: 0}", "checkpoint_steps=100"]
    experiment = finished(tmp_path, *long_start, "steps=3100", "episode_steps=50", "sac.width=64")
    stored = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    (estimate,) = estimates(experiment.spec)
    assert 1 / 3 < estimate.stored_bytes / stored < 3
