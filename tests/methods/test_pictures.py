"""Observations with pictures."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, flatten
from gymnasium.wrappers import FrameStackObservation

import pbrl_api
from orchestrator.errors import BadInput
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle import in_process, trials
from orchestrator.lifecycle.submission import submit
from orchestrator.results.export import offline_fit
from orchestrator.results.export.folder import export
from orchestrator.spec.reader import read_spec
from orchestrator.store import tables
from orchestrator.store.base import LocalStore
from orchestrator.store.layout import REPLAY
from pbrl.compute.encoder import _shifted
from pbrl.compute.streams import Streams
from pbrl.data.pictures import Pictures, flat
from pbrl.envs.clips import cut_scene, stills
from pbrl.training.rollout import Rollout
from tests.commands import ROOT
from tests.pbrl.support import trained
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
        seen = {"above": self.above, "joints": [action, self.np_random.random()]}
        seen["wrist"] = self.np_random.integers(256, size=(1, 8, 8))
        return seen, float(action), self.np_random.random() < 0.05, False, {}


def collected(*changes, count=30):
    spec, rollout = tiny_spec(*changes), Rollout()
    rollout.begin(spec.tasks[0], settings := spec.all_settings()[0], Streams(0, "test"), 0)
    return rollout.collect(None, count), rollout, settings


def test_a_flat_observation_is_what_gymnasiums_wrappers_give():
    rows, rollout, _ = collected(*ROBOT, "action_repeat=1")
    env = FrameStackObservation(
        gymnasium.wrappers.TransformObservation(
            Robot(),
            lambda seen: {
                k: np.array(v, Robot.observation_space[k].dtype) for k, v in seen.items()
            },
            None,
        ),
        3,
    )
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
    assert {*batch.reward.tolist()} <= {*range(10, 30)}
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
@pytest.mark.parametrize("task", ["cartpole-swingup", "gym:Pendulum-v1"])
def test_with_pixels_each_copy_sees_what_the_camera_shows(task):
    changes = f"tasks={task}", *DRQ, "observation=pixels", "pixels={size: 32, frames: 1}"
    rows, rollout, settings = collected(*changes, count=3)
    _, other, _ = collected(*changes, count=1)  # Its canvas is the last that was made.
    later = rollout.collect(None, 1)
    for each in (rollout, other):
        each.close()
    assert rollout.pictures == Pictures(((32, 32, 3),), 1)
    rows = rows.join([rows, later])
    frames = stills(task, settings, 32, cut_scene(task, rows, 0, 4), count=4, apart=0)
    assert np.ptp(frames) > 100
    np.testing.assert_array_equal(np.reshape(frames, (4, -1)), flat(rows.observation))


@pytest.mark.slow
def test_the_example_runs(tmp_path):
    smaller = "seeds=0", "steps=210", "explore.random_steps=150", "rounds={count: 2, pairs: 4}"
    spec = read_spec(str(ROOT / "examples/marble.yaml"), changes=[*smaller, "eval_episodes=1"])
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        said = drive(experiment := submit(LocalStore(tmp_path), spec))
    assert [run.labels for run in read_status(experiment).runs] == [8, 0], said


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([f"tasks={HERE}:Robot"], r"sac has no convolutions; set agent to drq \(.* has pictures"),
        (["observation=pixels"], "sac has no convolutions"),
        ([*ROBOT, "reward.learner=bayesian"], "bayesian takes no pictures"),
        ([*ROBOT, "reed.objective=simsiam"], "REED takes no pictures"),
        ([*ROBOT, "pixels.layers=3"], "8 x 8 are too small for 3 convolutions"),
        (DRQ, "drq learns from pictures, and cartpole-swingup has none; set observation to pixels"),
    ],
)
def test_a_part_that_does_not_suit_the_observations_is_refused(changes, message):
    with pytest.raises(BadInput, match=message):
        trials.check(tiny_spec(*changes))
