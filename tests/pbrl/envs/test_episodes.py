"""How long an episode lasts, and the random actions with which a run begins."""

from contextlib import closing

import numpy as np
import pytest
from scipy import stats

from pbrl.compute.streams import Streams
from pbrl.envs.actions import action_space
from pbrl.settings.keys import unflatten
from pbrl.training.rollout import Rollout


def random_rows(task, count, changes):
    with closing(Rollout()) as rollout:
        rollout.begin(task, unflatten(changes), Streams(0, task), 0)
        return rollout.collect(None, count)


@pytest.mark.parametrize(
    ("task", "changes", "steps"),
    [
        ("gym:Pendulum-v1", {}, 200),
        ("gym:Pendulum-v1", {"args.task.max_episode_steps": 1600}, 1600),
        ("gym:Pendulum-v1", {"args.task.max_episode_steps": 1600, "episode_steps": 1200}, 1200),
        ("gym:Pendulum-v1", {"args.task.max_episode_steps": -1}, 1000),  # Gymnasium's "none".
        ("cartpole-swingup", {}, 1000),
        ("cartpole-swingup", {"args.task.time_limit": 15}, 1500),
    ],
    ids=str,
)
def test_a_task_s_own_time_limit_holds_and_one_without_gets_1000(task, changes, steps):
    assert 2 * (random_rows(task, 850, changes).truncated.argmax() + 1) == steps


def test_correlated_random_actions_are_still_uniform():
    actions = random_rows("gym:Pendulum-v1", 4000, {"explore.correlation": 0.8}).action[:, 0]
    assert np.corrcoef(actions[1:], actions[:-1])[0, 1] == pytest.approx(0.8, abs=0.04)
    assert stats.kstest(actions[::20], stats.uniform(-1, 2).cdf).pvalue > 0.01


def test_correlated_discrete_actions_persist():
    actions = action_space([[0], [2]], discrete=True).wander(6000, np.random.default_rng(0), 0.9)
    assert actions.mean(0) == pytest.approx([1 / 3] * 3, abs=0.06) and (actions.sum(1) == 1).all()
    assert (actions[1:] == actions[:-1]).all(1).mean() > 0.7
