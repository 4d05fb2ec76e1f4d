import shutil
import time
from contextlib import closing
from importlib.metadata import version

import numpy as np
import pytest

from orchestrator.experiments.experiment import open_experiment
from orchestrator.experiments.sessions import begin_session
from orchestrator.lifecycle.submission import submit
from orchestrator.results import stored_report
from orchestrator.results.export import artifacts
from orchestrator.results.tracking import tracker
from orchestrator.results.tracking.attachments import Attachments
from orchestrator.results.tracking.client import MlflowClient, connect, experiment_id, pyfunc
from orchestrator.results.tracking.projection import Projection
from orchestrator.store.base import LocalStore
from tests.commands import assert_projected_once, mlflow_runs, tiny_arguments
from tests.support import drive, finished, finished_copy, series, tiny, tiny_spec
from workers.stages import training

PARENT = "cartpole-swingup/oracle"


@pytest.fixture
def store(tmp_path, empty_mlflow, monkeypatch):
    """With an MLflow that is given no videos."""
    monkeypatch.setenv("MUJOCO_GL", "disable")
    shutil.copy(empty_mlflow, tmp_path)
    return tmp_path


@pytest.fixture
def no_policies(monkeypatch):
    monkeypatch.setattr(Attachments, "results", lambda *_: None)


@pytest.mark.usefixtures("no_policies")
def test_three_seeds_give_three_runs_with_the_settings_asked_for_under_a_parent(store):
    experiment = finished(store, "seeds=[3, 5, 9]", "sac.lr=3e-4")
    Projection(experiment).update()
    assert_projected_once(experiment)
    _, runs = mlflow_runs(experiment)
    asked = {"sac.lr": "0.0003", "sac.width": "8", "rounds.pairs": "4", "labeller": "oracle"}
    idle = ("cpus.", "gpus.", "bandit.", "mixture.", "model.url")  # They change no result here.
    finals = []
    for seed in "359":
        data = runs[f"{PARENT}/seed-{seed}"].data
        assert (asked | {"seed": seed}).items() <= data.params.items()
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
    assert {run.data.tags["pbrl.device"] for run in runs.values()} == {"cpu"}
    assert error > 0
    assert (metrics["return/final_mean"], metrics["return/final_se"]) == pytest.approx(
        (mean, error)
    )


def test_a_projection_that_dies_after_every_write_still_ends_with_each_point_once(
    store, monkeypatch
):
    experiment, made = finished_copy(store, "rounds.count=1"), set()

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


@pytest.mark.usefixtures("no_policies")
def test_more_seeds_get_a_new_mean_over_the_same_children(store):
    shared = ("share_start=true", "tasks=[walker-stand, walker-walk]")
    Projection(experiment := finished(store, *shared, "rounds.count=1")).update()
    parent = "walker-walk/oracle"
    child = mlflow_runs(experiment)[1][f"{parent}/seed-0"].info.run_id
    more = tiny_spec(*shared, "rounds.count=1", "seeds=[1]")
    drive(experiment := submit(experiment.store, more, extend=True))
    Projection(experiment).update()
    assert_projected_once(experiment)
    runs = mlflow_runs(experiment)[1]
    finals = [runs[f"{parent}/seed-{seed}"].data.metrics["return/final"] for seed in "01"]
    assert runs[parent].data.metrics["return/final_mean"] == pytest.approx(sum(finals) / 2)
    assert runs[f"{parent}/seed-0"].info.run_id == child


@pytest.mark.usefixtures("no_policies")
def test_the_status_in_mlflow_follows_the_truth_on_the_same_runs(store, monkeypatch):
    def statuses():
        Projection(experiment).update()
        runs = dict(sorted(mlflow_runs(experiment)[1].items()))
        seen.update(run.info.run_id for run in runs.values())
        return [run.info.status for run in runs.values()]

    def broken(context):
        assert context.experiment.run_of(context.stage).seed == 0, "on purpose"
        return (yield from reward(context))

    experiment, seen, reward = tiny(store, "seeds=0-1"), set(), training.reward
    session = begin_session(experiment, [])
    assert statuses() == ["RUNNING", "SCHEDULED", "SCHEDULED"]
    session.renew(ended=True)
    assert statuses() == ["KILLED"] * 3
    with monkeypatch.context() as patch:
        patch.setattr(training, "reward", broken)
        drive(experiment)
    assert statuses() == ["FAILED", "FINISHED", "FAILED"]
    metrics = mlflow_runs(experiment)[1][PARENT].data.metrics
    error = mlflow_runs(experiment)[1][PARENT].data.tags["pbrl.error"]
    assert error.startswith("seed-1: ") and "on purpose" in error
    assert "return/final_mean" not in metrics
    assert metrics["return/final_mean_of_1"] == series(experiment, "return/final")[0][1]
    drive(experiment)
    assert statuses() == ["FINISHED"] * 3 and len(seen) == 4  # The parent has a successor.
    parent = mlflow_runs(experiment)[1][PARENT].data
    assert not [key for key in parent.metrics if "_of_" in key] and not parent.tags["pbrl.error"]
    assert_projected_once(experiment)


def extended(experiment):
    drive(longer := submit(experiment.store, tiny_spec("seeds=[1]"), extend=True))
    return longer


@pytest.mark.usefixtures("no_policies")
def test_a_new_parent_keeps_the_user_s_notes_and_stays_the_only_one(store):
    Projection(experiment := finished_copy(store)).update()
    client, runs = mlflow_runs(experiment)
    old = runs[PARENT].info
    client.set_tag(old.run_id, "mlflow.note.content", "my notes")
    client.update_run(old.run_id, name="my name")
    client.log_text(old.run_id, "mine", "plots/mine.txt")
    before = time.time()
    Projection(experiment := extended(experiment)).update()
    client.delete_experiment(old.experiment_id)
    Projection(experiment).update()

    assert_projected_once(experiment)
    runs = mlflow_runs(experiment)[1]
    parent, first, second = (runs[PARENT + end] for end in ("", "/seed-0", "/seed-1"))
    assert (parent.data.tags["mlflow.note.content"], parent.info.run_name) == (
        "my notes",
        "my name",
    )
    assert [each.path for each in client.list_artifacts(parent.info.run_id)] == ["plots"]
    assert first.info.start_time < 1000 * before <= second.info.start_time <= second.info.end_time
    assert second.info.run_name == f"seed-1 {PARENT}"
    assert second.data.tags["pbrl.version.torch"] == parent.data.tags["pbrl.version.torch"]
    assert second.data.tags["pbrl.version.torch"] == version("torch")


@pytest.mark.usefixtures("no_policies")
def test_notes_in_the_first_release_s_database_survive_a_new_parent(store):
    """Its runs had only these tags. A parent that it had replaced comes back with a restore."""

    def old_run(name, **tags):
        tags |= {"pbrl.experiment": experiment.id, "pbrl.run": name}
        return client.create_run(number, tags=tags, run_name=name).info.run_id

    client = connect((experiment := finished_copy(store, "seeds=0-1")).store)
    number = experiment_id(client, experiment)
    parent = old_run(PARENT, **{"pbrl.members": "2", "mlflow.note.content": "of the parent"})
    old_run(PARENT, **{"pbrl.members": "1", "verdict": "of the replaced one"})
    tags = {"mlflow.parentRunId": parent, "mlflow.note.content": "of the seed"}
    child = old_run(f"{PARENT}/seed-0", **tags)
    Projection(experiment).update()

    assert_projected_once(experiment)
    runs = mlflow_runs(experiment)[1]
    assert runs[f"{PARENT}/seed-0"].info.run_id == child
    assert runs[f"{PARENT}/seed-0"].data.tags["mlflow.note.content"] == "of the seed"
    assert runs[PARENT].data.tags["mlflow.note.content"] == "of the parent"
    assert runs[PARENT].data.tags["verdict"] == "of the replaced one"


def test_each_finished_run_is_listed_among_the_models_once_wherever_the_store_moves(store):
    experiment = finished_copy(store / "here", "seeds=0-1")
    shutil.copy(store / "mlflow.db", store / "here")
    Projection(experiment).update()
    Projection(experiment, afresh=True).update()
    moved = open_experiment(LocalStore((store / "here").rename(store / "there")), "tiny")
    Projection(moved).update()
    client, runs = mlflow_runs(moved)
    models = client.search_logged_models([runs[PARENT].info.experiment_id])
    assert sorted(model.name[:6] for model in models) == ["seed-0", "seed-1"]
    assert pyfunc.load_model(models[0].artifact_location).predict(np.zeros((1, 5))).shape == (1, 1)


@pytest.mark.usefixtures("no_policies")
def test_a_report_of_unfinished_runs_is_taken_from_the_parents_when_they_finish(store):
    def attached():
        Projection(experiment).update()
        client, runs = mlflow_runs(experiment)
        return [each.path for each in client.list_artifacts(runs[PARENT].info.run_id)]

    stored_report.write(experiment := tiny(store), "early", 0)
    assert attached() == ["report.html"]
    drive(experiment)
    assert attached() == []
    stored_report.write(experiment, "whole", len(experiment.plan.stages))
    assert attached() == ["report.html"]


def test_a_failing_upload_holds_up_no_metric_and_is_named_and_tried_again(store, monkeypatch):
    def refuse(*_):
        raise PermissionError("no access to s3://me:secret@bucket")

    experiment = finished(store, "tasks=[cartpole-swingup, cartpole-balance]")
    stored_report.write(experiment, "page", len(experiment.plan.stages))
    projection = Projection(experiment)
    with monkeypatch.context() as patch:
        for name in ("log_text", "log_artifacts"):
            patch.setattr(MlflowClient, name, refuse)
        projection.update()
    assert_projected_once(experiment)
    assert projection.trouble == (
        f"the report of {PARENT}, with 3 more, is missing: PermissionError: no access to s3://bucket"
    )
    projection.update()
    assert not projection.trouble
    assert mlflow_runs(experiment)[1][f"{PARENT}/seed-0"].data.tags["pbrl.model"]


@pytest.mark.slow
def test_a_video_whose_process_is_killed_is_made_again(store, monkeypatch):
    def killing_the_first(process, *files):
        if not killed:
            killed.append(process.kill())
        wait_for(process, *files)

    monkeypatch.delenv("MUJOCO_GL")
    killed, wait_for, told = [], artifacts._wait_for, []
    monkeypatch.setattr(artifacts, "_wait_for", killing_the_first)
    Projection(experiment := finished_copy(store, "seeds=0-1"), tell=told.append).update()
    client, runs = mlflow_runs(experiment)
    for name in experiment.plan.runs:
        assert "policy.mp4" in [each.path for each in client.list_artifacts(runs[name].info.run_id)]
    assert killed and told[-1] == "filming videos: 2 of 2 done"


@pytest.mark.slow
def test_one_warm_process_films_runs_that_finish_at_different_times(store, monkeypatch):
    monkeypatch.delenv("MUJOCO_GL")
    experiment, folders = finished_copy(store, "seeds=0-1"), set()
    with closing(artifacts.Filming(experiment)) as filming:
        filming.warm_up()
        for name in experiment.plan.runs:
            with filming.videos([name]) as videos:
                (video,) = videos
                assert video.run == name and b"ftyp" in video.path.read_bytes()
                folders.add(video.path.parent)
    (folder,) = folders
    assert not folder.exists()


def test_videos_can_be_turned_off_later_and_the_run_says_so(store, monkeypatch):
    monkeypatch.delenv("MUJOCO_GL")
    monkeypatch.setattr(artifacts.Filming, "_order", lambda *_: pytest.fail("it films"))
    experiment = submit(finished_copy(store).store, tiny_spec("videos=false"))
    Projection(experiment).update()
    tags = mlflow_runs(experiment)[1][f"{PARENT}/seed-0"].data.tags
    assert tags["pbrl.model"] and "`videos` is false" in tags["pbrl.no_video"]


@pytest.mark.slow
def test_the_tracker_of_a_report_films_nothing(store, monkeypatch):
    monkeypatch.delenv("MUJOCO_GL")
    with tracker.tracked(experiment := finished_copy(store), print):
        pass
    tags = mlflow_runs(experiment)[1][f"{PARENT}/seed-0"].data.tags
    assert tags["pbrl.model"] and not tags.keys() & {"pbrl.video", "pbrl.no_video"}


def test_the_owner_hears_out_a_talkative_helper_and_passes_on_its_news(store, monkeypatch):
    (store / "talker.py").write_text(
        "import sys, time\n"
        "print('View run at: http://127.0.0.1/\\n' * 100_000, end='')\n"
        "print('doing: filming', flush=True)\n"
        "sys.stdin.read(), time.sleep(1)\n"
        "sys.exit(print('trouble: the disk is full') or 1)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(store))
    monkeypatch.setattr(tracker, "__name__", "talker")
    monkeypatch.setattr(tracker, "_TELLING_SECONDS", 0.05)
    with tracker.tracked(tiny(store), (said := []).append):
        pass
    assert any(line.startswith("Waiting for MLflow: filming.") for line in said)
    assert said[-1].startswith("warning: MLflow is behind (the disk is full)")


def test_a_databricks_uri_is_refused(pbrl, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks://profile")
    code, _, errors = pbrl("run", *tiny_arguments(), "--executor", "inline")
    assert code == 2 and "Databricks is not supported" in errors
