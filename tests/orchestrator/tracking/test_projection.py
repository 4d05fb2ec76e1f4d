import shutil

import pytest

from orchestrator.experiments.sessions import begin_session
from orchestrator.submitting.storing import submit
from orchestrator.tracking.client import MlflowClient
from orchestrator.tracking.projection import Projection
from pbrl.settings.keys import flatten
from tests.commands import assert_projected_once, mlflow_runs
from tests.support import drive, finished, series, tiny, tiny_spec
from workers.stages import rewarding

PARENT = "cartpole-swingup/oracle"


@pytest.fixture
def store(tmp_path, empty_mlflow, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")  # No time goes into videos.
    shutil.copy(empty_mlflow, tmp_path)
    return tmp_path


def test_three_seeds_give_three_runs_with_the_settings_asked_for_under_a_parent(store):
    experiment = finished(store, "seeds=[3, 5, 9]", "sac.lr=3e-4")
    Projection(experiment).update()
    assert_projected_once(experiment)
    _, runs = mlflow_runs(experiment)
    settings = flatten(experiment.spec.conditions["oracle"])
    idle = ("cpus.", "gpus.", "bandit.", "mixture.")  # They change no result here.
    asked = {k: str(v) for k, v in settings.items() if not k.startswith(idle)}
    finals = []
    for seed in "359":
        data = runs[f"{PARENT}/seed-{seed}"].data
        assert (asked | {"seed": seed, "sac.lr": "0.0003"}).items() <= data.params.items()
        assert not [key for key in data.params if key.startswith(idle)]
        assert data.metrics.keys() >= {
            *("return/true", "return/learned", "sac/critic_loss", "sac/policy_loss", "reed/loss"),
            *("reward/loss", "reward/new_pair_accuracy", "reward/disagreement", "labels/total"),
            *("reward/correlation", "speed/steps_per_second", "time_share/update"),
        }
        shares = [value for key, value in data.metrics.items() if key.startswith("time_share/")]
        assert sum(shares) == pytest.approx(1)
        finals.append(data.metrics["return/final"])
    mean = sum(finals) / 3
    error = (sum((final - mean) ** 2 for final in finals) / 2 / 3) ** 0.5
    metrics = runs[PARENT].data.metrics
    assert error > 0
    assert (metrics["return/final_mean"], metrics["return/final_se"]) == pytest.approx(
        (mean, error)
    )


def test_a_projection_that_dies_after_every_write_still_ends_with_each_point_once(
    store, monkeypatch
):
    experiment, made = finished(store, "rounds.count=1"), set()

    def dying(name, method):
        def call(client, *arguments, **options):
            result = method(client, *arguments, **options)
            if (write := repr((name, arguments, options)).partition("<")[0][:200]) not in made:
                made.add(write)
                raise ConnectionError
            return result

        return call

    for name in ("create_experiment", "create_run", "log_batch", "set_tag", "set_terminated"):
        method = getattr(MlflowClient, name)
        monkeypatch.setattr(MlflowClient, name, dying(name, method))
    for deaths in range(100):  # noqa: B007
        try:
            Projection(experiment).update()
            break
        except ConnectionError:
            pass
    assert 10 < deaths < 99
    assert_projected_once(experiment)


def test_more_seeds_get_a_new_mean_over_the_same_children(store):
    shared = ("share_start=true", "tasks=[cartpole-swingup, cartpole-swingup-sparse]")
    Projection(experiment := finished(store, *shared, "rounds.count=1")).update()
    child = mlflow_runs(experiment)[1][f"{PARENT}/seed-0"].info.run_id
    more = tiny_spec(*shared, "rounds.count=1", "seeds=[1]")
    drive(experiment := submit(experiment.store, more, extend=True))
    Projection(experiment).update()
    assert_projected_once(experiment)
    runs = mlflow_runs(experiment)[1]
    finals = [runs[f"{PARENT}/seed-{seed}"].data.metrics["return/final"] for seed in "01"]
    assert runs[PARENT].data.metrics["return/final_mean"] == pytest.approx(sum(finals) / 2)
    assert runs[f"{PARENT}/seed-0"].info.run_id == child


def test_the_status_in_mlflow_follows_the_truth_on_the_same_runs(store, monkeypatch):
    def statuses():
        Projection(experiment).update()
        runs = dict(sorted(mlflow_runs(experiment)[1].items()))
        seen.update(run.info.run_id for run in runs.values())
        return [run.info.status for run in runs.values()]

    def broken(context):
        assert context.streams.seed == 0, "on purpose"
        return (yield from reward(context))

    experiment, seen, reward = tiny(store, "seeds=0-1"), set(), rewarding.reward
    session = begin_session(experiment, [])
    assert statuses() == ["RUNNING", "SCHEDULED", "SCHEDULED"]
    session.renew(ended=True)
    assert statuses() == ["KILLED"] * 3
    with monkeypatch.context() as patch:
        patch.setattr(rewarding, "reward", broken)
        drive(experiment)
    assert statuses() == ["FAILED", "FINISHED", "FAILED"]
    metrics = mlflow_runs(experiment)[1][PARENT].data.metrics
    assert "return/final_mean" not in metrics
    assert metrics["return/final_mean_of_1"] == series(experiment, "return/final")[0][1]
    drive(experiment)
    assert statuses() == ["FINISHED"] * 3 and len(seen) == 3
    assert_projected_once(experiment)
