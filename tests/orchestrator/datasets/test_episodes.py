"""`data` is read the same in every layout, or refused with the row and the cause."""

import io
import json
import shutil
import warnings
from dataclasses import replace

import av
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from orchestrator.datasets import parquet_sets, stored
from orchestrator.errors import BadInput
from orchestrator.lifecycle import start_files
from orchestrator.lifecycle.forks import fork
from orchestrator.lifecycle.submission import submit
from orchestrator.results.export.folder import export
from orchestrator.spec.reader import read_spec
from orchestrator.store import tables
from orchestrator.store.base import LocalStore
from pbrl.data.dataset import NO_SIMULATOR
from pbrl.data.transitions import Transitions
from pbrl.envs.clips import cut_scene, film, frames_of, stills
from tests import labelling
from tests.labelling import go_on, the_round
from tests.recordings import FPS, copies_of, episodes_table, number_in, with_videos, write_video
from tests.support import finished_copy, stages, tiny_spec

PENDULUM = "gym:Pendulum-v1"
(SETTINGS,) = tiny_spec().settings.values()


def load(path, task=NO_SIMULATOR, **changes):
    return stored.load(start_files.in_memory(copies_of(path, task, **changes), task, "a"))


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Writes a table, which is then read in several pieces."""
    monkeypatch.setattr(parquet_sets, "_NUMBERS_IN_A_PIECE", 300)

    def save(table):
        table.to_parquet(tmp_path / "set.parquet")
        return tmp_path / "set.parquet"

    return save


def assert_same_rows(found, expected):
    for name, column in vars(expected).items():
        np.testing.assert_array_equal(getattr(found, name), column, name)


def test_rows_keep_their_numbers_and_no_transition_or_end_is_made_up(saved):
    table = episodes_table(3, 4).assign(terminated=np.arange(12) == 7)
    dataset = load(saved(table), **{"rounds.segment_steps": 2})
    seen = np.stack(table.observation)
    np.testing.assert_array_equal(dataset.rows.observation, seen)
    assert dataset.rows.episode.tolist() == [0] * 4 + [4] * 4 + [8] * 4

    learned = dataset.transitions()
    np.testing.assert_array_equal(learned.observation, seen[[0, 1, 2, 4, 5, 6, 7, 8, 9, 10]])
    np.testing.assert_array_equal(learned.next_observation, seen[[1, 2, 3, 5, 6, 7, 7, 9, 10, 11]])
    assert learned.row.tolist() == list(range(10))
    assert learned.episode.tolist() == [0] * 3 + [3] * 4 + [7] * 3
    assert np.flatnonzero(learned.terminal).tolist() == [6]
    assert np.flatnonzero(learned.truncated).tolist() == [2, 9]


def test_next_observations_come_back_and_are_stored_only_where_they_are_new(saved):
    table = episodes_table(4, 200)
    following = np.roll(np.stack(table.observation), -1, 0)
    following[[50, 199, 399, 599, 799]] = 7
    without = len(copies_of(saved(table))["data/a/data"].data)
    path = saved(table.assign(next_observation=list(following)))
    np.testing.assert_array_equal(load(path).transitions().next_observation, following)
    assert len(copies_of(path)["data/a/data"].data) < without + 100


def spread(table, name, titles):
    numbers = pd.DataFrame(np.stack(table[name]), columns=titles)
    return pd.concat([table.drop(columns=name), numbers[sorted(titles)]], axis=1)


@pytest.mark.parametrize(
    "resave",
    [
        lambda t: spread(t, "observation", ["obs_8", "obs_9", "obs_10"]),
        lambda t: spread(t, "observation", ["Observation[0]", "Observation[1]", "Observation[2]"]),
        lambda t: spread(t, "observation", ["observation.a", "observation.b", "observation.c"]),
        lambda t: t.assign(observation=[{"arm": o[:2], "grip": o[2]} for o in t.observation]),
        lambda t: t.assign(observation=[[each.astype(float)] for each in t.observation]),
        lambda t: t.assign(action=np.concatenate(t.action).astype(float), action_log_prob=0),
        lambda t: t.rename(columns={"episode": "Episode ID", "action": "ACTIONS"}),
        lambda t: t.assign(episode=t.episode.map(dict(enumerate("zaqb"))).astype("category")),
        lambda t: t.assign(episode=9.0 - t.episode, step=t.index % 30).set_index("episode"),
        lambda t: t.drop(columns="episode").assign(timeouts=(t.index % 30 == 29).astype(str)),
        lambda t: t.assign(task="pick up the cube", pose=1.0),
    ],
)
def test_a_file_as_users_save_it_gives_the_same_rows(saved, resave):
    expected = load(saved(episodes_table())).rows
    assert_same_rows(load(saved(resave(episodes_table()))).rows, expected)


def changed(table, name, row, value):
    cells = list(table[name])
    cells[row] = value
    return table.assign(**{name: cells})


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda t: changed(t, "observation", 77, [1.0]), "row 77 has 1 numbers"),
        (lambda t: changed(t, "observation", 77, None), "observation is empty in row 77"),
        (lambda t: changed(t, "observation", 77, [0, np.nan, 0]), "NaN or infinity in row 77"),
        (lambda t: changed(t, "reward", 77, None), "reward has an empty cell.* row 77"),
        (lambda t: changed(t.assign(action="1"), "action", 77, "up"), 'row 77 has "up"'),
        (lambda t: changed(t, "episode", 77, None), "episode is empty in row 77"),
        (lambda t: changed(t, "episode", 77, 0), 'episode "0" comes back in row 77'),
        (lambda t: t.assign(terminated=t.index == 76), 'episode "2" goes on in row 77'),
        (lambda t: changed(t.assign(truncated=False), "truncated", 77, None), "empty in row 77"),
        (lambda t: changed(t.assign(step=t.index), "step", 77, 0), "goes back.* row 77"),
        (lambda t: t.assign(next_obs=[[0.0]] * 120), "has 1 numbers, and an observation has 3"),
        (lambda t: t.drop(columns="episode"), "where its episodes end"),
        (lambda t: t.rename(columns={"action": "acton"}), 'did you mean "acton"'),
        (lambda t: t.drop(columns="reward"), "no column reward, which the labeller oracle"),
        (lambda t: t.assign(episode=t.index // 4), "set rounds.segment_steps to 4 or fewer"),
    ],
)
def test_a_malformed_file_is_refused_with_the_row_and_the_cause(saved, spoil, said):
    with pytest.raises(BadInput, match=said):
        load(saved(spoil(episodes_table())))


def test_actions_are_scaled_by_the_task_s_bounds_or_else_by_their_own(saved, monkeypatch):
    table = episodes_table().assign(action=np.tile([-0.5, 0, 1.5], 40))
    assert load(saved(table), PENDULUM).rows.action[:3, 0].tolist() == [-0.25, 0, 0.75]
    with pytest.raises(BadInput, match="has 3 numbers, and in cartpole-swingup it has 5"):
        load(saved(table), "cartpole-swingup")

    monkeypatch.setattr("orchestrator.datasets.recorded.make_env", None)
    alone = load(saved(table))
    assert alone.rows.action[:3, 0].tolist() == [-1, -0.5, 1]
    assert alone.bounds.tolist() == [[-0.5], [1.5]] and not alone.discrete
    chosen = load(saved(table.assign(action=np.tile([3, 1, 3], 40))))
    assert chosen.discrete and chosen.rows.action[:2].tolist() == [[0, 0, 1], [1, 0, 0]]
    assert len(chosen.input_names) == 6


def test_a_minari_set_needs_no_simulator_and_keeps_its_bounds(tmp_path, monkeypatch):
    import minari
    from gymnasium.spaces import Box
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = np.arange(9, dtype=np.float32)[:, None]
    ends = {"terminations": [False] * 8, "truncations": [False] * 8}
    episode = EpisodeBuffer(observations=seen, actions=seen[:8] * 0 + 1, rewards=[1] * 8, **ends)
    with warnings.catch_warnings(action="ignore"):
        spaces = {"observation_space": Box(0, 9), "action_space": Box(-4, 4)}
        minari.create_dataset_from_buffers("demos-v0", [episode] * 2, **spaces)
    dataset = load("demos-v0")
    assert dataset.episode_names == ["0", "1"] and set(dataset.rows.action.flat) == {0.25}
    assert dataset.transitions().next_observation[:, 0].tolist() == [*range(1, 9)] * 2

    path = tmp_path / "demos-v0/data/metadata.json"
    path.write_text(path.read_text().replace('"action_space"', '"other"'))
    with pytest.raises(BadInput, match="lacks observation_space or action_space"):
        load("demos-v0")


# Videos.


def shown(dataset, start, length):
    """The numbers that a clip of these rows shows, and its frames a second."""
    scene = cut_scene(dataset.shown_by, dataset.rows, start, length)
    (clip,) = filter(None, film(dataset.shown_by, SETTINGS, 96, [scene]))
    with av.open(io.BytesIO(clip)) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        assert frames[0].shape == (96, 96, 3) and frames[0][:20].max() < 20  # It is padded.
        return [*map(number_in, frames)], video.streams.video[0].average_rate


@pytest.mark.parametrize(
    ("name", "codec"), [("all.mp4", "libx264"), ("all.MKV", "libx264"), ("all.avi", "mjpeg")]
)
def test_a_clip_shows_its_rows_at_true_speed(saved, tmp_path, name, codec):
    write_video(tmp_path / name, range(365), fps=30, codec=codec)  # Three frames for each row.
    table = episodes_table().assign(video=name, terminated=np.arange(120) == 59)
    dataset = load(saved(table.assign(video_seconds=table.index / FPS + 1 / 30)), labeller="human")
    for start in (100, 0, 115, 35):
        assert shown(dataset, start, 5) == ([3 * row + 1 for row in range(start, start + 5)], FPS)
    assert shown(dataset, 58, 4)[0] == [175, 178, 178, 178]  # After a true end it holds still.


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda t: t.drop(columns="video"), "it has no videos"),
        (lambda t: t.drop(columns="video_seconds"), "no video_seconds"),
        (lambda t: t.assign(video_seconds=1000 * t.video_seconds), "is 100 in row 1, .* lasts 1 s"),
        (lambda t: changed(t, "video_seconds", 7, 0), "goes back within an episode in row 7"),
        (lambda t: changed(t, "video", 7, None), "video is empty in row 7"),
        (lambda t: changed(t, "video", 7, "gone.mp4"), '"gone.mp4" of row 7 is no file'),
        (lambda t: changed(t, "video", 7, "../private.mp4"), "is outside"),
        (lambda t: changed(t, "video", 7, "link.mp4"), "is outside"),
        (lambda t: changed(t, "video", 7, "file:videos/0.mp4"), "is no file"),
        (lambda t: changed(t, "video", 7, "list.m3u8"), "is none of .mp4"),
        (lambda t: changed(t, "video", 7, "list.mp4"), "is no mp4 video"),
    ],
)
def test_videos_that_cannot_be_shown_stop_only_those_who_watch(tmp_path, spoil, said):
    folder = tmp_path / "set"
    spoil(with_videos(episodes_table(1, 10), folder)).to_parquet(path := folder / "set.parquet")
    (tmp_path / "private.mp4").write_bytes((folder / "videos/0.mp4").read_bytes())
    (folder / "link.mp4").symlink_to(tmp_path / "private.mp4")
    (folder / "list.mp4").write_text("ffconcat version 1.0\nfile videos/0.mp4\n")
    with pytest.raises(BadInput, match=f"labeller human needs clips, but .*{said}"):
        load(path, labeller="human")
    assert load(path).shown_by is None


def offline_run(folder, path, *changes):
    few = ["agent=none", "rounds={count: 2, pairs: 2, segment_steps: 5}", f"data={path}"]
    return go_on(submit(LocalStore(folder), read_spec("offline", changes=[*few, *changes])))


def test_a_fork_has_the_videos_though_the_set_and_its_parent_are_gone(tmp_path):
    with_videos(episodes_table(), tmp_path / "set").to_parquet(path := tmp_path / "set/a.parquet")
    parent = offline_run(tmp_path, path)
    shutil.rmtree(path.parent)
    forked = fork(parent, "people", 1, ["labeller=human", "page.clip_size=96"])
    shutil.rmtree(tmp_path / parent.folder)
    asked = the_round(go_on(forked))
    start = labelling.table(forked, asked.stage.parents[0], "pairs")["row"][1, 0]
    frames = frames_of(asked.clip(1, "left"), 5)
    assert [*map(number_in, frames)] == [*range(start, start + 5)]


def write_lerobot(folder, version):
    """Two episodes of ten rows. The wrist's videos show 500 more than the number of the row."""
    table = episodes_table(2, 10)
    cameras = {"observation.images.top": 0, "observation.images.wrist": 500}
    rows = pd.DataFrame(
        {
            "action": table.action,
            "observation.state": [each[:2] for each in table.observation],
            "observation.environment_state": [each[2] for each in table.observation],
            "timestamp": np.float32(table.index % 10 / FPS),
            "frame_index": table.index % 10,
            "episode_index": table.episode,
            "index": table.index,
            "task_index": 0,
            "next.reward": table.reward,
            "next.done": table.index % 10 >= 8,
        }
    )
    features = {name: {"dtype": "float32", "shape": [1], "names": None} for name in rows}
    features["observation.state"] |= {"shape": [2], "names": {"motors": ["waist", "elbow"]}}
    features |= {key: {"dtype": "video", "shape": [80, 160, 3]} for key in cameras}
    info = {"codebase_version": version, "total_frames": 20, "chunks_size": 1, "fps": FPS}
    files = {}
    if version == "v3.0":
        path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        listing = pd.DataFrame({"episode_index": [0, 1]})
        for key, more in cameras.items():
            place = {"chunk_index": 0, "file_index": 2}
            write_video(folder / path.format(video_key=key, **place), rows.index + more)
            for name, value in (place | {"from_timestamp": [0.0, 1.0]}).items():
                listing[f"videos/{key}/{name}"] = value
        files["data/chunk-000/file-000.parquet"] = rows
        files["meta/episodes/chunk-000/file-000.parquet"] = listing
    else:
        path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for n, own in rows.groupby("episode_index"):
            files[f"data/chunk-{n:03d}/episode_{n:06d}.parquet"] = own
            for key, more in cameras.items():
                name = path.format(episode_chunk=n, video_key=key, episode_index=n)
                write_video(folder / name, own.index + more)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True)
        content.to_parquet(folder / name, index=False)
    (folder / "meta").mkdir(exist_ok=True)
    info |= {"video_path": path, "features": features}
    (folder / "meta/info.json").write_text(json.dumps(info))


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_lerobot_folder_gives_its_rows_and_the_chosen_camera(saved, tmp_path, version):
    write_lerobot(folder := tmp_path / "robot", version)
    dataset, expected = load(folder, labeller="human"), load(saved(episodes_table(2, 10))).rows
    assert_same_rows(dataset.rows, replace(expected, pose=dataset.rows.pose))
    assert dataset.input_names[1:3] == ["observation.state.elbow", "observation.environment_state"]
    assert shown(dataset, 13, 3) == ([13, 14, 15], FPS)
    assert shown(load(folder, **{"page.camera": "wrist"}), 13, 3)[0] == [513, 514, 515]
    with pytest.raises(BadInput, match=r'has no "side", but observation\.images\.top'):
        load(folder, **{"page.camera": "side"})
    max(folder.glob("data/*/*")).unlink()
    with pytest.raises(BadInput, match="has all of the set been downloaded"):
        load(folder)


# Our own exports.


def exported_replay(tmp_path, monkeypatch, task):
    monkeypatch.setattr("orchestrator.results.export.folder._programs", lambda *_: ())
    experiment = finished_copy(tmp_path, *([f"tasks={task}"] if task == PENDULUM else []))
    (name,) = export(experiment, tmp_path / "out", replays=True)["replays"]
    learning = [*stages(experiment, "explore"), *stages(experiment, "policy")]
    parts = (experiment.tables.read(each.id, "replay.parquet", task) for each in learning)
    return tmp_path / "out" / name, Transitions.join([Transitions(**each) for each in parts])


@pytest.mark.parametrize("task", ["cartpole-swingup", PENDULUM])
def test_an_exported_replay_reads_back_as_it_was_played(tmp_path, monkeypatch, task):
    path, played = exported_replay(tmp_path, monkeypatch, task)
    played = replace(played, true_reward=played.true_reward.astype(np.float32))
    torque = np.concatenate(pd.read_parquet(path).action)
    np.testing.assert_array_equal(torque, played.action[:, 0] * (2 if task == PENDULUM else 1))
    assert pq.read_schema(path).metadata[b"pbrl.task"] == task.encode()
    dataset = load(path, task, labeller="human")
    assert_same_rows(dataset.rows, played)
    np.testing.assert_array_equal(load(path).rows.action, played.action)
    (copy,) = copies_of(None, task, **{"start.replay": str(path)}).values()
    np.testing.assert_array_equal(tables.decode(copy.data)["action"], played.action)
    with pytest.raises(BadInput, match="recorded with action_repeat: 1, and this spec has 2"):
        load(path, task, action_repeat=2)
    with pytest.raises(BadInput, match="and not of cartpole-balance"):
        load(path, "cartpole-balance")

    if task == PENDULUM:  # It is played again, and raises if it then goes otherwise.
        assert stills(task, SETTINGS, 32, cut_scene(task, dataset.rows, 135, 2), 1, 1)
    else:
        watched = offline_run(tmp_path, path, "labeller=human", "page.clip_size=32")
        assert frames_of(the_round(watched).clip(0, "left"), 1).std() > 5


def test_a_task_s_labels_are_rescaled_for_a_set_whose_actions_span_less(tmp_path, monkeypatch):
    path, _ = exported_replay(tmp_path, monkeypatch, "cartpole-swingup")
    table = pd.read_parquet(path)[["episode", "observation", "reward"]]
    table.assign(action=np.resize([-0.5, 0.5], len(table))).to_parquet(
        own := tmp_path / "a.parquet"
    )
    theirs, ours = (
        copies_of(each, **{"start.labels": str(tmp_path / "out")})["data/a/start.labels"].data
        for each in (path, own)
    )
    np.testing.assert_allclose(tables.decode(ours)["action"], 2 * tables.decode(theirs)["action"])


def test_a_file_cannot_name_the_module_that_draws_it(tmp_path, monkeypatch):
    path, _ = exported_replay(tmp_path, monkeypatch, PENDULUM)
    pq.write_table(pq.read_table(path).replace_schema_metadata({"pbrl.task": "os:abort"}), path)
    with pytest.raises(BadInput, match="name that in `tasks`"):
        load(path, labeller="human")
