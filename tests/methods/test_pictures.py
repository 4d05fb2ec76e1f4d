"""Observations with pictures."""

import copy
import io

import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, flatten
from gymnasium.wrappers import FrameStackObservation
from PIL import Image

import pbrl_api
from orchestrator.datasets import stored
from orchestrator.errors import BadInput
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle import in_process, start_files, trials
from orchestrator.lifecycle.forecast import estimates
from orchestrator.lifecycle.submission import submit
from orchestrator.results.export import offline_fit
from orchestrator.results.export.folder import export
from orchestrator.spec.reader import read_spec
from orchestrator.store import tables
from orchestrator.store.base import LocalStore
from orchestrator.store.layout import REPLAY
from pbrl.compute.encoder import _shifted
from pbrl.compute.streams import Streams
from pbrl.data.pictures import Pictures, as_pieces, first_picture, flat
from pbrl.envs.clips import cut_scene, stills
from pbrl.plugins import load
from pbrl.rewards import networks
from pbrl.rewards.base import LearnerSetup
from pbrl.training.rollout import Rollout
from tests.commands import ROOT
from tests.manual import unexplained_metrics
from tests.pbrl.support import CPU, trained
from tests.recordings import episodes_table, number_in, with_videos
from tests.support import drive, finished, tiny_spec

HERE = "tests.methods.test_pictures"
DRQ = ("agent=drq", "drq={width: 8, features: 4, batch: 4}", "reed.objective=none")
DRQ += ("pixels={layers: 1, channels: 2}", "reward.members=2")
ROBOT = (f"tasks={HERE}:Robot", *DRQ)


class Robot(gymnasium.Env):
    """Two cameras, of which one has its channels first, and some numbers. It reuses an array."""

    observation_space = Dict(
        above=Box(0, 255, (9, 12, 3), np.uint8),
        joints=Box(-9, 9, (2,)),
        wrist=Box(0, 255, (1, 8, 8), np.uint8),
    )
    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.above = np.empty((9, 12, 3), np.uint8)
        return self.step(0)[0], {}

    def step(self, action):
        self.above[:] = self.np_random.integers(256, size=self.above.shape)
        seen = {"above": self.above, "joints": np.float32([action, self.np_random.random()])}
        seen["wrist"] = self.np_random.integers(256, size=(1, 8, 8), dtype=np.uint8)
        return seen, float(action), self.np_random.random() < 0.05, False, {}


class Grey(gymnasium.Env):
    observation_space, action_space = Box(0, 255, (120, 100), np.uint8), Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        return np.zeros((120, 100), np.uint8), 0.0, False, False, {}


def collected(*changes, count=30):
    spec, rollout = tiny_spec(*changes), Rollout()
    rollout.begin(spec.tasks[0], settings := spec.all_settings()[0], Streams(0, "test"), 0)
    return rollout.collect(None, count), rollout, settings


def test_a_flat_observation_is_what_gymnasiums_wrappers_give():
    rows, rollout, _ = collected(*ROBOT, "action_repeat=1")
    copied = gymnasium.wrappers.TransformObservation(Robot(), copy.deepcopy, None)
    env = FrameStackObservation(copied, 3)
    for row in rows.row:
        if rows.episode[row] == row:
            seen, _ = env.reset(seed=int(rows.episode_seed[row]))
        np.testing.assert_array_equal(
            flat(rows.observation[row]), flatten(env.observation_space, seen)
        )
        seen = env.step(rows.action[row].argmax())[0]

    (above, wrist), joints = rollout.pictures.split(torch.tensor(flat(rows.next_observation[-1:])))
    np.testing.assert_array_equal(above[0, -3:].permute(1, 2, 0), seen["above"][-1])
    np.testing.assert_array_equal(wrist[0], seen["wrist"][:, 0])
    np.testing.assert_array_equal(joints[0], seen["joints"].ravel())


def test_each_frame_is_held_and_stored_once_as_bytes():
    rows, *_ = collected(*ROBOT, count=400)
    moments = len(rows) + len({*rows.episode})
    data = tables.encode_file(REPLAY, vars(rows))
    assert len(data) < moments * (9 * 12 * 3 + 8 * 8 + 2 * 4 + 200)
    back = tables.decode(data)
    for name in ("observation", "next_observation"):
        np.testing.assert_array_equal(flat(back[name]), flat(getattr(rows, name)))
    for both in (
        (rows.observation, rows.next_observation),
        (back["observation"], back["next_observation"]),
    ):
        pieces = {id(piece): piece for piece in np.hstack(both).flat}
        assert sum(each.nbytes for each in pieces.values()) == moments * (
            9 * 12 * 3 + 8 * 8 + 2 * 4
        )


def test_the_replay_gives_each_sampled_row_its_own_frames():
    run = trained(*ROBOT, "labeller=none", "steps=60")
    rows, replay = run.read_replay(), run.new_replay(20, torch.Generator().manual_seed(0))
    replay.add(rows, torch.tensor(rows.row))
    batch = replay.sample(50)
    assert {*batch.reward.tolist()} <= {*range(40, 60)}
    np.testing.assert_array_equal(batch.observation, flat(rows.observation[batch.reward.long()]))
    np.testing.assert_array_equal(batch[3], flat(rows.next_observation[batch.reward.long()]))


def test_a_shift_moves_each_picture_whole_and_repeats_its_edge():
    torch.manual_seed(0)
    picture = torch.arange(2 * 5 * 6.0).view(2, 5, 6)
    padded = np.pad(picture, ((0, 0), (1, 1), (1, 1)), "edge")
    expected = {padded[:, y : y + 5, x : x + 6].tobytes() for y in range(3) for x in range(3)}
    shifted = _shifted(picture.expand(99, 2, 5, 6), 1)
    assert {each.numpy().tobytes() for each in shifted} == expected


@pytest.mark.slow
def test_stage_by_stage_it_is_the_same_run_and_its_exports_take_gymnasiums_stacks(tmp_path):
    experiment = finished(tmp_path / "store", *ROBOT)
    whole = in_process.train(tiny_spec(*ROBOT), 0, None, None)
    assert read_status(experiment).runs[0].digest == whole.digest
    assert not unexplained_metrics(whole.metrics)
    export(experiment, out := tmp_path / "out")
    rows = torch.tensor(flat(collected(*ROBOT)[0].observation))
    policy = torch.export.load(next(out.rglob("policy.pt2"))).module()
    assert policy(rows).tolist() == whole.agent.policy(rows).argmax(1).tolist()

    env = pbrl_api.LearnedReward(FrameStackObservation(Robot(), 3), next(out.rglob("reward.pt2")))
    first = torch.tensor(flatten(env.observation_space, env.reset(seed=1)[0])).float()
    expected = whole.learner.predict(first[None], torch.eye(3)[2:]).mean().item()
    assert env.step(2)[1] == pytest.approx(expected, abs=1e-5)
    assert offline_fit.fit(out, tmp_path / "again.pt2")["labels"] == 8


@pytest.mark.slow
@pytest.mark.parametrize("task", ["cartpole-swingup", "gym:Pendulum-v1", "gym:Reacher-v5"])
def test_with_pixels_each_copy_sees_what_the_camera_shows(task):
    changes = f"tasks={task}", *DRQ, "observation=pixels", "pixels={size: 32, frames: 1}"
    rows, rollout, settings = collected(*changes, count=3)
    _, other, _ = collected(*changes, count=1)  # Its canvas is the last that was made.
    later = rollout.collect(None, 1)
    other.close()  # Now no canvas is current.
    rows = rows.join([rows, later, rollout.collect(None, 1)])
    rollout.close()
    assert rollout.pictures == Pictures(((32, 32, 3),), 1)
    frames = stills(task, settings, 32, cut_scene(task, rows, 0, 5), count=5, apart=0)
    assert np.ptp(frames) > 100
    np.testing.assert_array_equal(np.reshape(frames, (5, -1)), flat(rows.observation))


def test_a_large_batch_has_the_same_gradient_in_blocks(monkeypatch):
    settings = tiny_spec(*DRQ).all_settings()[0]
    pictures = Pictures(((8, 8, 3),), 1)
    network = networks.RewardCnn(LearnerSetup(192, 2, "preference", CPU, settings, pictures))
    network.mlp.initialise_orthogonal()
    inputs = torch.randint(256, (2, 9, 192), dtype=torch.uint8), torch.rand(2, 9, 2)
    whole = torch.autograd.grad(network(*inputs).sum(), [*network.parameters()])
    monkeypatch.setattr(networks, "_BLOCK_NUMBERS", 4 * 192)
    in_blocks = torch.autograd.grad(network(*inputs).sum(), [*network.parameters()])
    assert whole[0].any()
    torch.testing.assert_close(in_blocks, whole)


@pytest.mark.parametrize(
    ("shape", "shown"),
    [((8, 8, 4), [0, 1, 2]), ((4, 8, 8), [3, 3, 3]), ((6, 8, 8), [3, 4, 5]), ((8, 8, 1), [0] * 3)],
)
def test_people_see_the_colours_of_a_picture_and_not_its_opacity(shape, shown):
    channel = np.indices(shape, np.uint8)[np.argmin(shape)]
    assert first_picture([shape], as_pieces(channel))[0, 0].tolist() == shown


def test_plan_counts_each_frame_once_and_takes_a_large_grey_one_for_a_picture():
    spec = tiny_spec(f"tasks={HERE}:Grey", *DRQ, "steps=20000", "labeller=none")
    (estimate,) = estimates(spec)
    assert estimate[1] == pytest.approx(20_000 * 120 * 100, rel=0.05)


def test_cameras_are_checked_under_pixels_without_drawing():
    changes = ("tasks=walker-walk", *DRQ, "observation=pixels", "page.camera=back")
    assert trials.check(tiny_spec(*changes, "pixels.camera=side")) == []
    with pytest.raises(BadInput, match=r'pixels\.camera: .* no camera "sied"; it has side, back'):
        trials.check(tiny_spec(*changes, "pixels.camera=sied"))


OFFLINE = ("steps=6", "pixels={layers: 1, channels: 2}", "iql={width: 4, batch: 4}")
OFFLINE += ("reward={learner: ensemble, members: 2, width: 4, epochs: 1}", "eval_episodes=1")
OFFLINE += ("rounds={count: 2, pairs: 4, segment_steps: 4, candidates: 2}",)


def data_of(path, *changes):
    spec = read_spec("offline", changes=[f"data={path}", *OFFLINE, *changes])
    return stored.load(
        start_files.in_memory(start_files.read(spec, None), *next(iter(spec.settings)))
    )


@pytest.mark.slow
def test_a_replay_with_pictures_is_a_data_set_that_iql_learns_from(tmp_path):
    first = finished(tmp_path / "store", *ROBOT, "labeller=none", "steps=60")
    export(first, tmp_path / "out", replays=True)
    (path,) = (tmp_path / "out").rglob("replay.parquet")
    played = trained(*ROBOT, "labeller=none", "steps=60").read_replay()
    rows = data_of(path, ROBOT[0]).rows
    for name in ("observation", "next_observation"):
        np.testing.assert_array_equal(flat(getattr(rows, name)), flat(getattr(played, name)))

    spec = read_spec("offline", changes=[f"data={path}", *OFFLINE])
    drive(second := submit(first.store, spec))
    assert read_status(second).runs[0].digest == in_process.train(spec, 0, None, None).digest


def test_pictures_as_files_as_lists_and_as_videos_give_the_same_set(tmp_path):
    table, size = episodes_table(episodes=2, length=8), 40
    with_videos(table, tmp_path).to_parquet(tmp_path / "videos.parquet")
    filmed = data_of(tmp_path / "videos.parquet", "observation=pixels", f"pixels.size={size}")
    frames = flat(filmed.rows.observation[:, -1:]).reshape(-1, size, size, 3)
    assert [*map(number_in, frames)] == [*range(16)]

    def png(frame):
        Image.fromarray(frame).save(file := io.BytesIO(), "PNG")
        return {"bytes": file.getvalue(), "path": "frame.png"}

    lists = pa.array(frames.tolist(), pa.list_(pa.list_(pa.list_(pa.uint8()))))
    rest = pa.Table.from_pandas(table.drop(columns="observation"))
    for name, column in (
        ("observation", lists),
        ("observation.camera", pa.array(map(png, frames))),
    ):
        pq.write_table(rest.append_column(name, column), path := tmp_path / "pictures.parquet")
        found = data_of(path, "labeller=human")
        np.testing.assert_array_equal(flat(found.rows.observation), flat(filmed.rows.observation))
    scene = cut_scene(found.shown_by, found.rows, 9, 3)
    assert [*map(number_in, stills(found.shown_by, None, 80, scene, 3, 0))] == [9, 10, 11]

    files = [png(frame)["bytes"] for frame in frames]
    broken = files[0][:33] + b"\0\0\0\5" + files[0][37:]  # Its second chunk has a wrong length.
    for odd in (b"no picture", broken, png(np.full((size, size), 999, np.uint16))["bytes"]):
        damaged = pa.array([*files[:5], odd, *files[6:]])
        pq.write_table(rest.append_column("observation", damaged), path)
        with pytest.raises(BadInput, match=r"observation has no whole picture .* in row 5"):
            data_of(path)
    maps = pa.array([[("x", 1.0)]] * 16, pa.map_(pa.string(), pa.float32()))
    pq.write_table(rest.append_column("observation", maps), path)
    with pytest.raises(BadInput, match="observation must hold numbers"):
        data_of(path)


@pytest.mark.filterwarnings("ignore")  # Minari asks for an author.
def test_a_minari_set_may_hold_pictures(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, actions, never = load("marble:Marble")(), np.ones((6, 2), np.float32), [False] * 6
    seen = np.stack([env.reset(seed=0)[0], *(env.step(each)[0] for each in actions)])
    episode = minari.data_collector.EpisodeBuffer(
        0, 0, None, seen, actions, [0] * 6, never, never, {}
    )
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    minari.create_dataset_from_buffers("marble/test-v0", [episode], **spaces)
    found = data_of("marble/test-v0", "tasks=marble:Marble", "pixels.frames=1")
    np.testing.assert_array_equal(flat(found.rows.next_observation), np.reshape(seen[1:], (6, -1)))


@pytest.mark.slow
def test_the_example_runs(tmp_path):
    smaller = "seeds=0", "steps=210", "explore.random_steps=150", "rounds={count: 2, pairs: 4}"
    spec = read_spec(str(ROOT / "examples/marble.yaml"), changes=[*smaller, "eval_episodes=1"])
    said = drive(experiment := submit(LocalStore(tmp_path), spec))
    assert [run.labels for run in read_status(experiment).runs] == [8, 0], said


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([f"tasks={HERE}:Robot"], r"sac has no convolutions; set agent to drq \(.* has pictures"),
        (["observation=pixels"], "sac has no convolutions"),
        ([*ROBOT, "reward.learner=bayesian"], "bayesian takes no pictures"),
        ([*ROBOT, "reed.objective=simsiam"], "REED takes no pictures"),
        ([*ROBOT, "pixels.layers=3"], "pictures of 8 pixels have room for 2 convolutions"),
        ([*ROBOT, "conditions={deep: {pixels.layers: 3}, flat: {}}"], "have room for 2"),
        (DRQ, "drq learns from pictures, and cartpole-swingup has none; set observation to pixels"),
    ],
)
def test_a_part_that_does_not_suit_the_observations_is_refused(changes, message):
    with pytest.raises(BadInput, match=message):
        trials.check(tiny_spec(*changes))
