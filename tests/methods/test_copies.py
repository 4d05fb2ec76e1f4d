"""Many copies of the environment in one run."""

import os
import random
import signal
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from gymnasium.spaces import Box

from orchestrator.errors import BadInput
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle import in_process, trials
from orchestrator.spec.reader import read_spec
from orchestrator.store.layout import REPLAY
from pbrl.agents.replay import Replay
from pbrl.compute.streams import Streams
from pbrl.envs.copies import LocalCopies
from pbrl.rewards.model import RewardModel, _windows
from pbrl.training.rollout import Rollout, order_of_play
from tests.commands import ROOT, tiny_arguments
from tests.pbrl.support import CPU, logged, rows_with_ends, trained
from tests.support import finished, made_up_rows, outcome, series, stages, tiny_spec

HERE = "tests.methods.test_copies"
COPIES = (f"tasks={HERE}:Wander", "rollout.envs=3", "action_repeat=1", "episode_steps=8")


class Wander(gymnasium.Env):
    """It draws on the global generators, counts its steps, and ends at random."""

    observation_space, action_space = Box(-99, 99, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.array([np.random.randn(), 0])
        return self.seen, {}

    def step(self, action):
        self.seen = self.seen + np.array([action[0] + np.random.randn(), 1])
        info = {"age": self.seen[1], "odd name!": True, "text": "no number", "many": self.seen}
        return self.seen, float(self.seen[0]), random.random() < 0.1, False, info


class Dying(Wander):
    """While the file is there, a rollout worker ends in its hundredth step, and takes it along."""

    steps = 0

    def step(self, action):
        Dying.steps += "RolloutWorker" in psutil.Process().cmdline()[0]
        if Dying.steps == 100 and (doom := Path(os.environ.get("DOOM", "/none"))).exists():
            doom.unlink(missing_ok=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


class OnTorch(Wander):
    def reset(self, *, seed=None, options=None):
        torch.manual_seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        return self.seen, torch.rand(()).item(), False, False, {}


def vector():
    return gymnasium.vector.SyncVectorEnv([Wander, Wander])


@pytest.mark.parametrize("seed", range(20))
def test_a_replay_that_is_filled_in_turns_keeps_the_latest_rows_and_their_episodes_whole(seed):
    generator = np.random.default_rng(seed)
    count, copies, capacity = generator.integers([30, 1, 12], [90, 6, 90])
    rows, order = rows_with_ends(count, generator), order_of_play(count, copies)
    assert sorted(order) == [*range(count)]
    begins = (rows.row == rows.episode) | np.isin(rows.row, order[:copies])
    episode = np.maximum.accumulate(np.where(begins, rows.row, 0))
    seen = np.c_[rows.row, episode, episode].astype(np.float32)
    rows = replace(rows, episode=episode, observation=seen, next_observation=seen)
    replay = Replay(3, 2, capacity, CPU, torch.Generator().manual_seed(0), spare=count)
    for chunk in np.array_split(order, 7):
        replay.add(rows[chunk], torch.ones(len(chunk)), replay.rows_added)
        played = order[: replay.rows_added]
        held = sorted(played[-capacity:])
        assert replay.latest(999).observation[:, 0].tolist() == held
        assert replay.episode_ends(999).tolist() == [*(np.diff(episode[held], append=-1) != 0)]
        batch = replay.sample_n_step(500, 3, discount=1)
        first, last = (each[:, 0].long().numpy() for each in (batch[0], batch[3]))
        assert {*first} <= {*held} and {*last} <= {*played}
        later = [sum(episode[played[played > row]] == episode[row]) for row in first]
        assert batch.reward.tolist() == [*(last - first + 1)] == [*(np.minimum(later, 2) + 1)]
    sequences = replay.sample(100, length=2)
    assert (sequences.observation.diff(dim=1)[:, 0] == torch.tensor([1, 0, 0])).all()


def test_each_stored_episode_lies_in_one_piece_and_is_logged_with_its_own_return():
    run = trained(*COPIES)
    rows = run.read_replay().in_order()
    assert rows.row.tolist() == [*range(140)]
    assert (rows.observation[:, 1] == rows.row - rows.episode).all()
    assert len({*rows.episode_seed}) == len({*rows.episode})
    ended = rows.episode[rows.terminal | rows.truncated]
    returns = sorted(rows.true_reward[rows.episode == each].sum() for each in ended)
    assert sorted(value for _, value in logged(run, "return/true")) == pytest.approx(returns)

    env = Wander()  # No copy has disturbed another's draws.
    for row in rows.row:
        if rows.episode[row] == row:
            np.random.seed(seed := int(rows.episode_seed[row]))
            env.reset(seed=seed)
        np.testing.assert_allclose(env.step(rows.action[row])[0], rows.next_observation[row], 1e-5)


def test_sequences_are_real_rows_although_a_stage_overfills_the_replay():
    rows = made_up_rows(60, episode_rows=20)
    replay = Replay(3, 2, 15, CPU, torch.Generator().manual_seed(0), spare=120)
    replay.add(played := rows[order_of_play(60, 3)], torch.tensor(played.row))
    sequences = replay.sample(100, length=4)
    assert sequences.reward.tolist() == sequences.index.tolist()
    assert replay.latest(99).reward.tolist() == sorted(played.row[-15:])


def test_the_recent_episodes_are_the_latest_of_every_copy():
    changes = ("tasks=cartpole-swingup", "checkpoint_steps=120", "steps=160", "rounds.count=1")
    run = trained(*COPIES, *changes, "rounds.recent_episodes=1")
    recent = run.read_recent()  # Each copy has had 40 rows, in five episodes.
    assert recent.row.tolist() == [*range(72, 80), *range(112, 120), *range(152, 160)]
    every = run.read_replay(6)
    assert every.episode[::8].tolist() == [64, 104, 144, 72, 112, 152]
    assert every.row[every.places(np.array([150, 73]))].tolist() == [150, 73]
    real = _windows(every, np.array([23, 24, 25]), history=3)[1]
    assert real.sum(1).tolist() == [3, 1, 2]


def test_rounds_that_leave_the_copies_no_whole_episode_or_segment_are_told_of():
    (warning,) = read_spec("fast", changes=["rollout.envs=8"]).warnings
    assert "only 500 of its 1,000 steps" in warning and "lower rollout.envs to 4" in warning
    assert not read_spec("fast", changes=["rollout.envs=3"]).warnings
    with pytest.raises(BadInput, match=r"rollout\.envs: .* after 4 steps, and a segment has 5"):
        tiny_spec("rollout.envs=5", "rounds.every=20", "action_repeat=1")


def test_a_simulator_that_seeds_torch_disturbs_neither_another_copy_nor_the_agent():
    copies, settings = LocalCopies(), tiny_spec(*COPIES).all_settings()[0]
    copies.make(f"{HERE}:OnTorch", settings, range(2))
    before = torch.get_rng_state()
    copies.reset({0: 7, 1: 7})
    (_, first), (_, second) = copies.step(dict.fromkeys(range(2), np.zeros(1))).values()
    assert first.reward == second.reward
    assert torch.equal(torch.get_rng_state(), before)


def test_an_evaluation_during_training_has_a_rollout_worker_too():
    made = []
    rollout = Rollout(lambda: made.append(LocalCopies()) or made[-1])
    settings = tiny_spec(*COPIES, "rollout.workers=1").all_settings()[0]
    rollout.aside().begin(f"{HERE}:Wander", settings, Streams(0, "test"), 0)
    assert [len(each._envs) for each in made] == [0, 1]


@pytest.mark.parametrize(("cpus", "before", "after"), [(0, "1", "1"), (4, "1", "4"), (4, "2", "2")])
def test_a_simulator_may_have_a_thread_for_each_reserved_cpu(monkeypatch, cpus, before, after):
    from workers.executors.rollout_workers import allow_threads

    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, before)
    allow_threads(tiny_spec(f"cpus.rollout={cpus}").all_settings()[0])
    assert os.environ["OMP_NUM_THREADS"] == after


def test_the_numbers_in_info_are_logged_as_their_means():
    run = trained(*COPIES)
    names = {point.key for point in run.logger.points if point.key.startswith("info/")}
    assert names == {"info/age", "info/odd_name"}
    ages = run.read_replay().in_order().next_observation[order_of_play(40, 3)[:20], 1]
    assert logged(run, "info/age")[0] == (20, pytest.approx(ages.mean()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        ["sac={n_step: 3, replay_steps: 50}"],
        ["agent=ppo", "ppo={width: 8, rollout_steps: 30, batch: 10}"],
    ],
    ids=["sac", "ppo"],
)
def test_stage_by_stage_it_is_the_same_run(tmp_path, changes):
    (run,) = read_status(finished(tmp_path, *COPIES, *changes)).runs
    assert run.digest == in_process.train(tiny_spec(*COPIES, *changes), 0, None, None).digest


def test_a_shared_start_gives_each_task_the_returns_of_its_own_reward(tmp_path):
    changes = ("rollout.envs=2", "labeller=none", "steps=60", "episode_steps=10")
    shared = finished(tmp_path, "tasks=[walker-stand, walker-walk]", "share_start=true", *changes)
    (explored,) = stages(shared, "explore")
    rows = shared.ledger.table(explored.id, REPLAY, "walker-walk")
    returns = rows["true_reward"].reshape(-1, 10).sum(1)
    logged_returns = series(shared, "return/true", "walker-walk/true-reward/seed-0")[:4]
    assert sorted(value for _, value in logged_returns) == pytest.approx(sorted(returns))


@pytest.mark.slow
def test_the_result_depends_neither_on_the_actors_nor_on_a_kill_of_one(untracked_shell, tmp_path):
    changes = (*COPIES, f"tasks={HERE}:Dying", "steps=200")
    shell, doom = untracked_shell, tmp_path / "doom"
    shell.environment["PYTHONPATH"] += f":{ROOT}"
    doom.touch()
    arguments = tiny_arguments(*changes, "rollout.workers=2", "cpus.rollout=0.25")
    assert "rollout workers died" in shell.run("run", *arguments, DOOM=str(doom))
    found, expected = outcome(shell.experiment()), outcome(finished(tmp_path / "here", *changes))
    assert (found["runs"], found["files"]) == (expected["runs"], expected["files"])
    assert series(shell.experiment(), "info/odd_name")


def test_a_vector_environment_is_told_of_the_keys():
    with pytest.raises(BadInput, match=r"rollout\.envs .* rollout\.workers"):
        trials.check(tiny_spec(f"tasks={HERE}:vector"))
    with pytest.raises(BadInput, match=r"raise rollout\.envs to 4"):
        tiny_spec("rollout.workers=4")


def test_a_checkpoint_relabels_only_the_rows_since_the_last(tmp_path, monkeypatch):
    counts, of_rows = [], RewardModel.of_rows

    def counting(self, rows, **options):
        counts.append(len(rows))
        return of_rows(self, rows, **options)

    monkeypatch.setattr(RewardModel, "of_rows", counting)
    finished(tmp_path, "rounds.count=1", "steps=240", "chunk_steps=40")
    # The exploration twice, and each interval as it is played and once more if another follows.
    assert counts == [40] * (2 + 5 + 4)
