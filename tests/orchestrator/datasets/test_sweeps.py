"""Bandit sweeps as experiments: the spec, Ray, resume, MLflow and the report."""

import shutil

import pytest

from orchestrator.errors import BadInput
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle.submission import submit
from orchestrator.results.report.output import write_curves
from orchestrator.results.tracking.projection import Projection
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from tests.commands import mlflow_runs
from tests.support import drive, outcome
from workers.executors.inline import InlineExecutor

SMALL = ["seeds=0-1", "bandit={trials: 5, n: [300, 30]}"]


@pytest.mark.parametrize(
    ("preset", "change", "message"),
    [
        ("bandit", "steps=5", "steps: is for control tasks"),
        ("bandit", "sweep.labeller=[oracle, noisy]", "labeller: is for control tasks"),
        ("bandit", "share_start=true", "share_start: is for control tasks"),
        ("bandit", "tasks=[bandit, walker-walk]", "tasks: bandit goes with no other"),
        ("bandit", "bandit.n=[10, 1e9]", "bandit.n: should be less than"),
        ("bandit", "bandit.n=[10, 1e1]", "bandit.n: 10 is given twice"),
        ("bandit", "bandit.noise_degree=2", "bandit.noise_degree: must be odd"),
        ("bandit", "bandit.instance=theorem_1", "bandit.instance: theorem-1 has too many"),
        ("smoke", "mixture.careless=0.1", "mixture.careless: is for bandits"),
    ],
)
def test_a_bad_sweep_is_refused_by_its_field(preset, change, message):
    with pytest.raises(BadInput, match=message):
        read_spec(preset, changes=[change])


def test_a_sweep_of_noise_compares_only_once():
    spec = read_spec("bandit", changes=["sweep.bandit.noise=[1, 2]"])
    assert [each.feedback for each in spec.settings.values()] == ["rating"] * 2 + ["preference"]


def test_bandits_and_control_tasks_cannot_be_added_to_each_other(tmp_path):
    submit(store := LocalStore(tmp_path), read_spec("smoke", changes=["name=bandit"]))
    with pytest.raises(BadInput, match="Choose another with --name"):
        submit(store, read_spec("bandit"), extend=True)


def test_a_sweep_without_results_has_no_curves(tmp_path):
    assert write_curves(submit(LocalStore(tmp_path), read_spec("bandit"))) is None


class Dying(InlineExecutor):
    def poll(self, seconds):
        if len(self._experiment.ledger.committed()) == 3:
            raise KeyboardInterrupt
        return super().poll(seconds)


def test_a_sweep_resumed_on_ray_equals_an_unbroken_one_and_is_in_mlflow(
    tmp_path, untracked_shell, empty_mlflow
):
    shell = untracked_shell
    spec = read_spec("bandit", changes=SMALL)
    drive(unbroken := submit(LocalStore(tmp_path / "other"), spec))
    broken = submit(LocalStore(shell.store), spec)
    with pytest.raises(KeyboardInterrupt):
        drive(broken, Dying(broken))
    assert read_status(broken).stages == {"done": 3, "total": 8}
    assert "Learning curves" in shell.finish(shell.start("resume", "bandit"))
    assert outcome(shell.experiment("bandit")) == outcome(unbroken)
    assert len({run.digest for run in read_status(unbroken).runs}) == 4

    shutil.copy(empty_mlflow, shell.store)
    Projection(broken).update()
    client, runs = mlflow_runs(broken)
    parent = runs["bandit/preference"]
    means = client.get_metric_history(parent.info.run_id, "bandit/suboptimality_mean")
    assert len(runs) == 6 and sorted(point.step for point in means) == [30, 300]
    assert parent.data.params["bandit.trials"] == "5" and "sac.lr" not in parent.data.params
