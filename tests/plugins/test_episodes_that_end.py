"""The labels decide whether ending is good."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import pbrl_api
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle import trials
from orchestrator.results.export.folder import export
from orchestrator.results.export.playback import play
from orchestrator.results.frames import Results
from orchestrator.results.report.control.behaviours import film_strips
from orchestrator.results.report.control.study import ControlStudy
from pbrl.data.pairs import Pairs, segment_starts, segment_sums
from pbrl.data.transitions import Transitions
from pbrl.envs.clips import frames_of
from tests.plugins.ending import Ledge
from tests.support import drive, finished, series, tiny, tiny_spec

LEDGE = (
    "tasks=tests.plugins.ending:Ledge",
    "steps=1500",
    "chunk_steps=50",
    "checkpoint_steps=2000",
    "eval_episodes=5",
    "explore={random_steps: 500, entropy_steps: 0}",
    "rounds={count: 1, pairs: 100, segment_steps: 8}",
)
SAC = "sac={width: 16, batch: 32, lr: 5e-3, discount: 0.9, policy_every: 2, target_rate: 0.05}"
BAYESIAN = "reward.learner=bayesian"
ENSEMBLE = ("reward={width: 16, lr: 1e-2, batch: 25, epochs: 20}", "reed.objective=none")
PPO = ("agent=ppo", "ppo={width: 16, rollout_steps: 100, batch: 50, lr: 1e-2, discount: 0.9}")


def random_episodes(seed, count=60):
    generator = np.random.default_rng(seed)
    ending = generator.choice(3, count, p=[0.8, 0.15, 0.05])
    observation, following, action = generator.normal(size=(3, count, 1))
    return Transitions.of_episodes(
        observation=observation,
        action=action,
        next_observation=following,
        true_reward=generator.normal(size=count),
        terminal=ending == 1,
        truncated=ending == 2,
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_segment_stays_in_the_last_observation_after_a_true_end_and_earns_nothing(seed):
    rows, length = random_episodes(seed), 5
    starts = segment_starts(rows, length)
    assert set(np.flatnonzero(rows.terminal)) <= set(starts)
    pairs = Pairs.cut(rows, starts[:, None], length)
    for index, row in enumerate(starts):
        resting = False
        for step in range(length):
            expected = rows.next_observation[row] if resting else rows.observation[row]
            assert pairs.observation[index, 0, step] == expected
            assert pairs.action[index, 0, step] == rows.action[row]
            assert pairs.true_reward[index, 0, step] == (0 if resting else rows.true_reward[row])
            resting = rows.terminal[row]
            row += not resting

    rewards = rows.with_rests().observation.T
    sums = segment_sums(rewards, rows, starts[:, None], length)
    np.testing.assert_allclose(sums[0], pairs.observation.sum((2, 3)), atol=1e-9)


def test_a_task_without_a_reward_has_none_in_its_rests():
    rows = replace(random_episodes(0), true_reward=np.full(60, np.nan))
    assert len(rows.rests()) and np.isnan(rows.rests().true_reward).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [(SAC, BAYESIAN), (SAC, *ENSEMBLE), (*PPO, BAYESIAN)], ids=["bayesian", "sac", "ppo"]
)
def test_the_agent_ends_where_ending_is_preferred_and_goes_on_where_it_is_not(tmp_path, method):
    experiment = finished(tmp_path, *LEDGE, *method, "sweep={args.task.wage: [-1, 1]}")
    ended = [series(experiment, "success/final", run)[0][1] for run in experiment.plan.runs]
    assert ended == [1, 0]


@pytest.mark.slow
def test_an_exported_reward_pays_for_the_rest_on_the_step_that_ends(tmp_path):
    experiment = finished(tmp_path, *LEDGE, BAYESIAN, "steps=550")
    (run,) = export(experiment, tmp_path / "out")["runs"]
    path = tmp_path / "out" / run["reward"]
    model, forward = torch.export.load(path).module(), np.float32([1])
    env = pbrl_api.LearnedReward(Ledge(), path, discount=0.75)
    env.reset(seed=0)
    for _ in range(4):
        before = env.unwrapped.place
        _, paid, over, _, _ = env.step(forward)
        step, rest = model(torch.tensor([[float(before)], [2]]), torch.ones(2, 1)).tolist()
        assert paid == pytest.approx(step + 3 * rest if over else step, abs=1e-5)
        if over:
            break
    assert over and rest > step


@pytest.mark.slow
def test_a_video_and_a_film_strip_show_how_the_episode_ended(tmp_path):
    changes = ("tasks=tests.plugins.ending:QuickLedge", "steps=1000", SAC, BAYESIAN)
    experiment = finished(tmp_path, *LEDGE, *changes)
    assert play(experiment, "", None, 1, video := tmp_path / "play.mp4", 32)["successes"] == [True]
    assert frames_of(video.read_bytes(), 1).mean() > 200

    (axes,) = film_strips(ControlStudy(Results(experiment))).figure().axes
    strip = axes.images[0].get_array()
    assert strip[2:-2, 2 - len(strip) : -2].min() == 255  # Its last frame, within its edge.


@pytest.mark.parametrize(("wage", "warnings"), [(1, 0), (0, 1)])
def test_a_reward_that_is_the_same_at_each_step_is_not_taken_for_none(wage, warnings):
    spec = tiny_spec("tasks=tests.plugins.ending:Ledge", f"args.task.wage={wage}")
    assert len(trials.check(spec)) == warnings


@pytest.mark.parametrize("learner", ["ensemble", "bayesian"])
def test_a_run_whose_labels_order_nothing_fails(tmp_path, learner):
    changes = ("tasks=tests.plugins.ending:Ledge", "args.task.wage=0", f"reward.learner={learner}")
    experiment = tiny(tmp_path, *changes)
    assert "none of the run's 8 labels puts one segment above another" in "".join(drive(experiment))
    (run,) = read_status(experiment).runs
    assert (run.state, run.final_return) == ("failed", None)


@pytest.mark.parametrize("labeller", ["noisy", "biased", "simulated-crowd"])
def test_a_run_fails_whose_teacher_can_only_guess(tmp_path, labeller):
    changes = ("tasks=tests.plugins.ending:Ledge", "args.task.wage=0", f"labeller={labeller}")
    experiment = tiny(tmp_path, *changes)
    assert "labels are noise, as all their steps earn the same" in "".join(drive(experiment))
    assert read_status(experiment).state == "failed"


@pytest.mark.parametrize("learner", ["ensemble", "bayesian"])
def test_no_accuracy_is_logged_of_a_model_that_has_had_no_label(tmp_path, learner):
    experiment = finished(tmp_path, f"reward.learner={learner}")
    assert [step for step, _ in series(experiment, "reward/new_pair_accuracy")] == [80]
