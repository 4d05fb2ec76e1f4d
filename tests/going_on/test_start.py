"""`start.labels` and `start.replay`."""

import shutil
import warnings

import gymnasium
import numpy as np
import pandas as pd
import pytest

from orchestrator.datasets.exported import read
from orchestrator.results.export.folder import export
from pbrl.agents.sac import Sac
from pbrl.rewards.ensemble import Ensemble
from tests.commands import tiny_arguments
from tests.support import finished_copy, series

PENDULUM = "tasks=gym:Pendulum-v1"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Eight labels on the pendulum."""
    folder = tmp_path_factory.mktemp("exported")
    export(finished_copy(folder, PENDULUM), folder / "Export")
    return folder / "Export"


@pytest.fixture
def labels(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "Export")


def refusal(user, *changes):
    return user("plan", *tiny_arguments(PENDULUM, *changes), code=2)


def test_the_labels_are_fitted_from_the_first_round_on(user, labels, monkeypatch):
    fitted, fit = [], Ensemble.fit
    monkeypatch.setattr(
        Ensemble, "fit", lambda self, data, *rest: fitted.append(data) or fit(self, data, *rest)
    )
    user.run(PENDULUM, "start.labels=Export", "seeds=[5]")
    assert series(user.open(), "labels/total") == [(40, 12), (80, 16)]
    segments = pd.read_parquet(next(labels.rglob("segments.parquet")))
    for data in fitted:
        assert (
            data.label[:8].tolist()
            == pd.read_parquet(next(labels.rglob("labels.parquet"))).label.tolist()
        )
        np.testing.assert_array_equal(data.observation[0, 1], np.stack(segments.observation[1]))
        np.testing.assert_allclose(2 * data.action[0, 1], np.stack(segments.action[1]), atol=1e-6)


def test_ratings_from_other_scales_keep_their_meaning(user, tmp_path, monkeypatch):
    rated = (PENDULUM, "feedback=rating")
    export(finished_copy(tmp_path / "source", *rated), tmp_path / "Export")
    path = next((tmp_path / "Export").rglob("labels.parquet"))
    stored = pd.read_parquet(path)
    assert read(path.parent).scale == (stored.scale_bottom[0], stored.scale_top[0])
    # As if from two seeds. These ratings stand for rewards of -10 and -3.
    two = {"label": [3.0, 4.0], "scale_bottom": [-20.0, -10.0], "scale_top": 0.0}
    stored[:2].assign(**two).to_parquet(path)
    assert read(path.parent).labelled.label.tolist() == pytest.approx([3, 4.75])

    fitted, fit = [], Ensemble.fit
    monkeypatch.setattr(
        Ensemble, "fit", lambda self, data, *rest: fitted.append(data) or fit(self, data, *rest)
    )
    user.run(*rated, "start.labels=Export", "rating={bottom: -15, top: 10}")
    assert fitted[-1].label[:2].tolist() == pytest.approx([1.5, 2.9])


@pytest.mark.slow
def test_without_rounds_nobody_is_asked_and_all_else_works_from_the_store_s_copy(user, labels):
    spec = (PENDULUM, "start.labels=Export", "rounds.count=0", "labeller=human")
    assert user.json("plan", *tiny_arguments(*spec))["human_votes"] == 0
    user.run(*spec)
    assert user.runs(key="labels") == [8] and series(user.open(), "return/learned")
    shutil.rmtree(labels)
    user.run(*spec, "seeds=0-1", extend=True)
    user("fork", "tiny", "new", "--round=0")
    user.resume("new")
    assert user.runs("new") == user.runs()
    user("fork", "tiny", "asking", "--round=0", "--set=rounds.count=1", "--set=labeller=oracle")
    user.resume("asking")
    user.run(*spec, "labeller=oracle", code=2)
    assert user.runs("asking", "labels") == [12, 12]
    assert user.json("export", "tiny", "--run=seed-0")["runs"][0]["reward"]
    assert "final-returns.csv" in user.json("report", "tiny")["files"]


def test_rounds_can_be_added_later_and_changed_data_are_refused(user, labels):
    spec = (PENDULUM, "start.labels=Export", "share_start=true")
    user.run(*spec, "rounds.count=0")
    user.run(*spec, "rounds.count=1", "steps=180", extend=True)
    assert series(user.open(), "labels/total") == [(40, 8), (140, 12)]

    (copy,) = user.files("start/*")
    copy.write_text("")
    assert "copies it again" in user("repair", "tiny", code=1)
    user.run(*spec, "rounds.count=1", "steps=180")
    assert "as it was written" in user("repair", "tiny")

    path = next(labels.rglob("labels.parquet"))
    pd.read_parquet(path)[1:].to_parquet(path)
    assert "other data" in user.run(*spec, "rounds.count=1", "steps=180", code=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("tasks=cartpole-swingup", 'has labels of "gym:Pendulum-v1", and none of cartpole-swingup'),
        ("rounds.segment_steps=4", "rounds.segment_steps: 5, and this spec has 4"),
        ("feedback=rating", "feedback: preference"),
        ("labeller=none", "set rounds.count to 0"),
        ("start.labels=nowhere", "no preference data"),
    ],
)
def test_labels_that_do_not_suit_are_refused_by_plan(user, labels, change, message):
    assert message in refusal(user, "start.labels=Export", change)


def demonstrations(rows=30):
    observation = 10 + np.arange(3.0 * rows).reshape(rows, 3)
    return pd.DataFrame(
        {
            "observation": list(observation),
            "action": list(np.linspace(-2, 2, rows)[:, None]),
            "next_observation": list(observation + 3),
            "reward": np.arange(rows) / 2,
            "terminated": np.arange(rows) == 9,
        }
    )


@pytest.fixture
def replays(monkeypatch):
    """All that the agent's replay holds, at each update."""
    seen, update = [], Sac.update

    def watched(self, replay, new_rows):
        seen.append(replay.latest(len(replay)))
        return update(self, replay, new_rows)

    monkeypatch.setattr(Sac, "update", watched)
    return seen


def test_transitions_join_the_replay_after_exploration_and_are_no_steps_of_the_run(user, replays):
    demonstrations().to_parquet("Demos.parquet")
    user.run(PENDULUM, "start.replay=Demos.parquet", "labeller=none", "sac.standardise=true")
    last = replays[-1]
    assert len(last.reward) == 140 + 30 and user.runs(key="step") == [140]
    np.testing.assert_array_equal(last.observation[40:70], np.stack(demonstrations().observation))
    np.testing.assert_allclose(last.action[40:70, 0], np.linspace(-1, 1, 30), atol=1e-6)
    assert last.reward[40:70].tolist() == demonstrations().reward.tolist()
    assert last.terminal.nonzero().tolist() == [[49]] and last.observation[70:].abs().max() < 10


def test_a_full_replay_drops_them_like_any_rows_and_a_fork_ends_the_same(user, replays):
    demonstrations().drop(columns="reward").to_parquet("d.parquet")
    user.run(PENDULUM, "start.replay=d.parquet", "sac.replay_steps=70")
    held = [int((each.observation[:, 0] >= 10).sum()) for each in replays[2:]]
    assert held == [30, 30, 30, 30, 20, 10, 0, 0, 0, 0]  # The 40 rows of exploration go first.
    assert all(each.reward.abs().max() <= 1 for each in replays[2:])  # The learned one.
    user("fork", "tiny", "new", "--round=2")
    user.resume("new")
    assert user.runs("new") == user.runs()


def test_a_file_as_other_tools_write_it_gives_the_same_data(user):
    clean = demonstrations()
    names = {
        "observation": "Observations",
        "next_observation": "next-obs",
        "terminated": "terminals",
    }
    other = clean.assign(action=np.concatenate(clean.action), Task="Pendulum-v1", note="x").rename(
        columns=names
    )
    clean.to_parquet("a.parquet")
    pd.concat([other.assign(Task="walker-walk"), other]).astype({"terminals": float}).to_parquet(
        "b.pq"
    )
    conditions = "conditions={a: {start.replay: a.parquet}, b: {start.replay: b.pq}}"
    user.run(PENDULUM, conditions, "steps=60", "rounds.count=1")
    assert len(user.files("start/*")) == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.assign(observation=[[1.0, 2]] * 30), "each observation has 2 numbers"),
        (lambda t: t.assign(action=[[1.0]] * 29 + [[1.0, 2]]), "differ in length"),
        (lambda t: t.assign(action=2.5), "takes numbers from -2 to 2"),
        (lambda t: t.assign(action="left"), "must hold numbers"),
        (lambda t: t.assign(reward=np.inf), "NaN or infinity in row 0"),
        (lambda t: t.assign(reward=[None] + [1.0] * 29), "empty cell, NaN or infinity in row 0"),
        (lambda t: t.assign(task="walker-walk"), "none of gym:Pendulum-v1"),
        (lambda t: t.drop(columns=["next_observation", "terminated"]), "where its episodes end"),
        (lambda t: t.drop(columns="reward"), "labeller: none learns from"),
        (lambda t: t.rename(columns={"terminated": "done"}), "terminated or truncated"),
        (lambda t: t[:0], "has no rows"),
    ],
)
def test_transitions_that_do_not_suit_are_refused_by_plan(user, spoil, message):
    spoil(demonstrations()).to_parquet("d.parquet")
    assert message in refusal(user, "start.replay=d.parquet", "labeller=none")


@pytest.mark.parametrize("layout", ["hdf5", "arrow"])
def test_a_local_minari_data_set_is_read_by_its_id_or_its_folder(
    user, tmp_path, monkeypatch, layout
):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    observations = np.arange(24, dtype=np.float32).reshape(6, 4)
    episode = EpisodeBuffer(
        observations=observations,
        actions=np.array([0, 1, 1, 0, 1]),
        rewards=[1.0] * 5,
        terminations=[False] * 4 + [True],
        truncations=[False] * 5,
    )
    with warnings.catch_warnings(action="ignore"):  # Of the author that it has not been told.
        env = gymnasium.make("CartPole-v1")
        minari.create_dataset_from_buffers("cart/demos-v0", [episode] * 2, env, data_format=layout)
    user.run("tasks=gym:CartPole-v1", "start.replay=cart/demos-v0", "labeller=none", "steps=60")
    (copy,) = user.files("start/*")
    stored = pd.read_parquet(copy)
    np.testing.assert_array_equal(np.stack(stored.next_observation[5:]), observations[1:])
    assert np.stack(stored.action).argmax(1).tolist() == [0, 1, 1, 0, 1] * 2
    assert stored.terminal.tolist() == ([False] * 4 + [True]) * 2
    assert "recorded in gym:CartPole-v1" in refusal(user, "start.replay=sets/cart/demos-v0")
    assert "no Minari data set" in refusal(user, "start.replay=cart/other-v0")
