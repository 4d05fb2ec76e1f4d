"""Results that leave the system."""

import hashlib
import json
import re
import resource
import shutil
import subprocess
import sys

import av
import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pbrl_api
from orchestrator.errors import BadInput
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle.submission import submit
from orchestrator.results.export.folder import export
from orchestrator.results.tracking.projection import Projection
from orchestrator.spec.reader import read_spec
from orchestrator.store import tables
from orchestrator.store.layout import REPLAY
from orchestrator.system.outputs import write_out
from pbrl import plugins
from pbrl.compute.streams import Streams
from tests.commands import ROOT
from tests.labelling import cast, go_on, opened
from tests.plugins.test_environments import COUNTER
from tests.plugins.test_warnings import LEARNS
from tests.support import drive, finished, finished_copy, series, stages, tiny

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/exports.md").read_text(), re.S)


@pytest.fixture
def no_models(monkeypatch):
    """For a test of the other files. Tracing a network takes longer than a tiny experiment."""
    for name in ("policy_program", "reward_program"):
        monkeypatch.setattr(f"pbrl.portable.programs.{name}", lambda *_: bytes(100_000))


def replay(experiment, number=-1):
    stage = [s for s in stages(experiment, "policy") if s.runs[0].endswith("seed-0")][number]
    return tables.decode(experiment.ledger.read(stage.id, REPLAY), experiment.spec.tasks[0])


def test_the_manual_s_models_run_without_pbrl_and_act_alike(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")  # No time goes into a video.
    experiment = finished(shell.store, "tasks=walker-walk", name="smoke")
    export(experiment, tmp_path / "results")
    Projection(experiment).update()
    barred = "import sys; sys.modules.update(dict.fromkeys(['pbrl', 'orchestrator', 'workers']))"
    ending = "print(abs(policy(observation[:1]).numpy() - action).max(), abs(action).max())"
    program = "\n".join(
        [barred, EXAMPLES[0], "observation += 1", EXAMPLES[2].replace("0.0", "1.0"), ending]
    )
    apart, size = map(float, subprocess.check_output([sys.executable, "-c", program]).split())
    assert apart < 1e-6 < 0.01 < size


@pytest.mark.slow
def test_exported_models_give_the_run_s_own_returns_in_the_task_s_units(tmp_path):
    experiment = finished(tmp_path, "tasks=gym:Pendulum-v1", "reward.standardise=true")
    (run,) = export(experiment, out := tmp_path / "out")["runs"]
    assert run["policy"] == "gym.Pendulum-v1/oracle/seed-0/policy.pt2" and run["round"] == 2
    rows = replay(experiment)
    env = pbrl_api.LearnedReward(gymnasium.make("Pendulum-v1"), out / run["reward"])
    env.reset(seed=int(rows["episode_seed"][0]))
    steps = [env.step(2 * action) for action in rows["action"]]
    assert sum(step[1] for step in steps) == pytest.approx(
        series(experiment, "return/learned")[-1][1], abs=1e-5
    )
    assert sum(step[4]["true_reward"] for step in steps) == pytest.approx(rows["true_reward"].sum())

    policy, total = torch.export.load(out / run["policy"]).module(), 0
    observation, _ = env.reset(seed=Streams(0, "gym:Pendulum-v1").short("evaluation", 0))
    for _ in range(20):
        observation, *_, info = env.step(policy(torch.tensor(observation)[None])[0].numpy())
        total += info["true_reward"]
    assert total == pytest.approx(read_status(experiment).runs[0].final_return, rel=1e-5)
    with pytest.raises(ValueError, match=r"sizes \[3, 1\].* have \[2, 1\]"):
        pbrl_api.LearnedReward(gymnasium.make("MountainCarContinuous-v0"), out / run["reward"])


@pytest.mark.usefixtures("no_models")
@pytest.mark.slow
def test_people_s_data_join_up_and_hold_no_name(tmp_path):
    experiment = opened(tmp_path, f"tasks={COUNTER}", "votes_per_pair=2", "rounds.count=1")
    cast(experiment, ["left", "right", "equal", "cannot_tell"], "zebedee")
    cast(experiment, ["left", "right", "equal", "cannot_tell"], "5f3a9c")
    (group,) = export(go_on(experiment), out := tmp_path / "out")["data"]
    labels, segments, votes = (
        pd.read_parquet(out / group / f"{name}.parquet") for name in ("labels", "segments", "votes")
    )
    np.testing.assert_array_equal(labels.label, [1, 0, 0.5, np.nan])
    assert votes.groupby("annotator").pair_id.agg(list).to_dict() == {
        f"annotator-{n}": list(labels.pair_id) for n in "12"
    }
    assert list(votes.reply) == [""] * 8
    assert list(zip(segments.pair_id, segments.side, strict=True)) == [
        (pair, side) for pair in labels.pair_id for side in ("left", "right")
    ]
    for action, reward in zip(segments.action, segments.true_reward, strict=True):
        paid = np.stack(action)[:, 0]  # As Counter pays.
        is_resting = np.diff(paid, prepend=np.nan) == 0
        np.testing.assert_allclose(np.where(is_resting, 0, paid), reward, atol=1e-6)
    everything = b"".join(path.read_bytes() for path in out.rglob("*.*") if path.is_file())
    assert b"zebedee" not in everything and b"5f3a9c" not in everything
    manual = (ROOT / "docs/exports.md").read_text()
    about = json.loads((out / group / "about.json").read_text())
    assert [
        name for name in (*labels, *segments, *votes, *about) if f"`{name}`" not in manual
    ] == []


@pytest.mark.slow
def test_another_library_s_agent_learns_the_task_from_a_reward_fitted_offline(tmp_path, pbrl):
    from stable_baselines3 import PPO

    finished(tmp_path / "pbrl-runs", *LEARNS, "steps=420", "rounds={count: 1, pairs: 300}")
    assert pbrl("export", "tiny", "--out", "out")[0] == 0
    shutil.rmtree(tmp_path / "pbrl-runs")
    fitted = json.loads(pbrl("fit", "out", "--set", "reward.epochs=40", "--json")[1])
    assert fitted["labels"] == 300 and fitted["held_out_accuracy"] > 0.85

    env = pbrl_api.LearnedReward(plugins.load("my_parts:Slider")(), "reward.pt2")
    options = {"n_steps": 200, "batch_size": 100, "n_epochs": 5, "gamma": 0.8}
    agent = PPO("MultiInputPolicy", env, 3e-3, seed=0, device="cpu", **options)

    def true_return():
        total = 0
        for seed in range(5):
            observation, _ = env.reset(seed=seed)
            for _ in range(20):
                observation, *_, info = env.step(agent.predict(observation, deterministic=True)[0])
                total += info["true_reward"] / 5
        return total

    before = true_return()
    agent.learn(2000)
    assert before < -20 and true_return() > -8


@pytest.mark.usefixtures("no_models")
@pytest.mark.slow
def test_fitting_follows_changed_labels_and_names_what_it_cannot_read(tmp_path, pbrl):
    changes = ("sweep.feedback=[preference, rating]", "rating={top: 0.0005, levels: 10}")
    export(finished(tmp_path, *changes), tmp_path / "out")
    folder = tmp_path / "out/cartpole-swingup/preference"

    def refusal(*arguments):
        code, _, errors = pbrl("fit", *arguments)
        assert code == 2
        return errors

    assert "holds 2 sets of data" in refusal("out") and "no preference data" in refusal("none")
    assert "is none of reward.network" in refusal(folder, "--set", "sac.lr=1")
    assert "reward.learner to bayesian" in refusal(folder, "--set", "bayesian.distances=2")
    assert "8 labels" in pbrl("fit", folder.with_name("rating"))[1]
    labels = pd.read_parquet(path := folder / "labels.parquet")
    labels[:2:-1].to_parquet(path)
    assert "5 labels" in pbrl("fit", folder)[1]
    labels[:6].set_index("pair_id").to_parquet(path)
    assert "6 labels" in pbrl("fit", folder)[1]
    labels.assign(label=2).to_parquet(path)
    assert "labels.parquet: needs labels, each from 0 to 1" in refusal(folder)
    labels.assign(label=0.5).to_parquet(path)
    assert "tell no two segments apart" in refusal(folder)
    labels.assign(pair_id="other").to_parquet(path)
    assert 'labels.parquet: pair "other" is not in segments.parquet' in refusal(folder)
    path.write_text("pair_id,label")
    assert "labels.parquet: is not as" in refusal(folder)
    about = json.loads((path := folder / "about.json").read_text())
    path.write_text(json.dumps(about | {"action_bounds": [[None], [1]]}))
    assert "about.json: is not as" in refusal(folder)
    path.write_text('{"format": 2}')
    assert "has format 2" in refusal(folder)


@pytest.mark.slow
def test_play_gives_the_final_return_again_and_any_round_s_policy(tmp_path, pbrl):
    changes = ("seeds=0-1", "eval_episodes=3", "action_repeat=5", "checkpoint_steps=20")
    experiment = finished(tmp_path / "pbrl-runs", *changes)
    final = json.loads(pbrl("play", "--run=seed-1", "--size=63", "--json")[1])
    assert final["mean_return"] == pytest.approx(
        read_status(experiment).runs[1].final_return, rel=1e-9
    )
    with av.open(final["video"]) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode()]
        assert video.duration == 200_000  # Twenty steps of a hundredth of a second.
    assert frames[0].shape == (64, 64, 3) and frames[0].std() > 5
    rounds = [json.loads(pbrl("play", f"--round={n}", "--no-video", "--json")[1]) for n in "012"]
    assert [each["step"] for each in rounds] == [40, 80, 140]
    assert len({each["mean_return"] for each in rounds}) == 3
    assert "rounds 0 to 2" in pbrl("play", "--round=3")[2]


@pytest.mark.parametrize("command", ["play", "export"])
def test_with_nothing_trained_there_is_nothing_to_give(tmp_path, pbrl, command):
    tiny(tmp_path / "pbrl-runs")
    code, _, errors = pbrl(command)
    assert code == 2 and "no policy yet" in errors


@pytest.mark.usefixtures("no_models")
def test_repeated_pairs_count_as_one_question(tmp_path, pbrl):
    export(finished(tmp_path, "rounds.pairs=50", "rounds.query=uniform"), tmp_path / "out")
    labels = pd.read_parquet(path := tmp_path / "out/cartpole-swingup/oracle/labels.parquet")
    few = labels[:10].assign(label=[0.0, 1] * 5)
    pd.concat([few] * 10).to_parquet(path)  # A hundred rows, and too few questions to hold any out.
    assert json.loads(pbrl("fit", "out", "--json")[1])["held_out_accuracy"] is None


@pytest.mark.usefixtures("no_models")
def test_an_export_replaces_an_earlier_one_and_leaves_other_files(tmp_path, pbrl):
    finished_copy(tmp_path / "pbrl-runs", "seeds=0-1")
    finished(tmp_path / "pbrl-runs", "conditions={oracle: {labeller: none}}", name="second")
    assert pbrl("export", "tiny", "--out", "out", "--tensorboard")[0] == 0
    (tmp_path / "out/cartpole-swingup/oracle/notes.txt").write_text("mine")
    (tmp_path / "outside.txt").write_text("mine too")
    index = json.loads((tmp_path / "out/export.json").read_text())
    index["checksums"]["../outside.txt"] = hashlib.sha256(b"mine too").hexdigest()
    (tmp_path / "out/export.json").write_text(json.dumps(index))

    assert pbrl("export", "second", "--out", "out")[0] == 0
    left = {path.name for path in (tmp_path / "out").rglob("*")}
    assert left == {
        "export.json",
        "cartpole-swingup",
        "oracle",
        "notes.txt",
        "seed-0",
        "policy.pt2",
    }
    assert (tmp_path / "outside.txt").exists()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.usefixtures("no_models")
@pytest.mark.slow
def test_an_export_into_a_used_folder_loses_nothing(tmp_path, pbrl):
    conditions = "conditions={oracle: {}, plain: {labeller: none}}"
    experiment = finished(tmp_path / "pbrl-runs", conditions, "rounds.count=1")
    out = tmp_path / "out"

    def refusal(*arguments):
        before = contents(out)
        code, _, errors = pbrl("export", *arguments, "--out", "out")
        assert code == 2 and contents(out) == before
        return errors

    export(experiment, out, "oracle")
    labels = out / "cartpole-swingup/oracle/labels.parquet"
    pd.read_parquet(labels)[:2].to_parquet(labels)
    (out / "export.json").write_text((out / "export.json").read_text(), "utf-8-sig", newline="\r\n")
    earlier = contents(out / "cartpole-swingup/oracle")
    index = export(experiment, out, "plain")
    assert contents(out / "cartpole-swingup/oracle") == earlier
    assert [run["condition"] for run in index["runs"]] == ["oracle", "plain"]
    assert index["data"] == ["cartpole-swingup/oracle"]
    assert "labels.parquet has been edited" in refusal("tiny", "--run", "oracle")

    labels.unlink()
    export(experiment, out, "oracle")
    assert len(pd.read_parquet(labels)) == 4

    shutil.rmtree(tmp_path / "pbrl-runs")  # Now the export is all that is left of it.
    tiny(tmp_path / "pbrl-runs")
    assert "holds an earlier export of tiny" in refusal("tiny")


@pytest.mark.usefixtures("no_models")
def test_a_full_disk_leaves_the_folder_as_it_was(tmp_path):
    experiment = finished_copy(tmp_path / "pbrl-runs", "rounds.count=1")
    (run,) = export(experiment, used := tmp_path / "used")["runs"]
    before, limits = contents(used), resource.getrlimit(resource.RLIMIT_FSIZE)
    too_little = (used / run["reward"]).stat().st_size // 2
    resource.setrlimit(resource.RLIMIT_FSIZE, (too_little, limits[1]))
    try:
        for out in (used, tmp_path / "new/out"):
            with pytest.raises(BadInput, match=r"--out: cannot write .*: File too large"):
                export(experiment, out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(used) == before and not (tmp_path / "new").exists()


def test_files_that_were_already_replaced_come_back_when_a_later_one_fails(tmp_path):
    write_out(out := tmp_path / "out", {"a": b"old"})
    (out / "b").symlink_to(tmp_path / "unmounted/b")
    before = contents(out)
    with pytest.raises(BadInput, match="--out: cannot write"):
        write_out(out, {"a": b"new", "added/a": b"new", "b": b"new"})
    assert contents(out) == before


@pytest.mark.usefixtures("no_models")
def test_tensorboard_reads_the_metrics_of_control_tasks_and_of_bandits(tmp_path, pbrl):
    control = finished_copy(tmp_path / "pbrl-runs")
    small = ["seeds=[0]", "bandit={trials: 5, n: [30, 300]}"]
    drive(bandit := submit(control.store, read_spec("bandit", changes=small)))
    for experiment, key in ((control, "return/true"), (bandit, "bandit/value")):
        index = json.loads(pbrl("export", experiment.name, "--tensorboard", "--json")[1])
        events = EventAccumulator(f"{experiment.name}-export/{index['tensorboard'][0]}").Reload()
        found = [(each.step, each.value) for each in events.Scalars(key)]
        np.testing.assert_allclose(found, series(experiment, key), rtol=1e-6)
        assert len(index["tensorboard"]) == len(experiment.plan.runs) and len(found) > 1
    value = series(bandit, "bandit/value")[-1][1]
    assert f"return {value:.4f}" in pbrl("logs", "bandit")[1]
