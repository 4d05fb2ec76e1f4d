"""PPO against worked values, and against Stable-Baselines3."""

import numpy as np
import pytest
import torch
from scipy.stats import norm

from pbrl.agents.base import AgentSetup
from pbrl.agents.part import AgentPart
from pbrl.agents.policies import ClippedGaussianPolicy
from pbrl.agents.ppo import Ppo, advantages
from pbrl.agents.replay import Replay
from pbrl.compute.networks import Mlp
from tests.pbrl.support import CPU, logged, replay_of, trained
from tests.support import conditions_of, finished, made_up_rows, series, tiny_spec


def test_advantages_decay_and_stop_at_an_episode_s_end():
    ends = torch.tensor([False, False, True, False, True])
    found = advantages(torch.tensor([1.0, 2, 4, 8, 16]), ends, 0.5)
    assert found.tolist() == [3, 4, 4, 16, 16]


def test_an_action_on_a_bound_has_the_probability_of_the_tail():
    action = torch.tensor([[-1.0], [0.2], [1.0]])
    policy = ClippedGaussianPolicy(Mlp([1, 1]), 1).requires_grad_(False)
    policy.network.layers[0].bias.fill_(0.5)
    policy.log_std.fill_(np.log(2))
    found = policy.log_prob(torch.zeros(3, 1), action)
    wanted = [norm.logcdf(-1, 0.5, 2), norm.logpdf(0.2, 0.5, 2), norm.logsf(1, 0.5, 2)]
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


@pytest.mark.slow
def test_an_update_moves_the_networks_as_stable_baselines3_s_does():
    import gymnasium
    from stable_baselines3 import PPO
    from stable_baselines3.common.logger import Logger

    changes = "ppo={width: 8, depth: 2, rollout_steps: 40, batch: 40, epochs: 6, lr: 0.02}"
    more = "ppo={discount: 0.99, clip: 0.1, gae_lambda: 0.9, entropy_weight: 0.01}"
    settings = conditions_of(tiny_spec("agent=ppo", changes, more))["oracle"]
    torch.manual_seed(0)
    ours = Ppo(AgentSetup(3, 2, False, CPU, settings))

    env = gymnasium.Env()
    env.observation_space = gymnasium.spaces.Box(-9, 9, (3,))
    env.action_space = gymnasium.spaces.Box(-1, 1, (2,))
    options = {"n_steps": 40, "batch_size": 40, "n_epochs": 6, "gae_lambda": 0.9, "ent_coef": 0.01}
    networks = {"net_arch": [8, 8], "optimizer_kwargs": {"eps": 1e-8}}
    theirs = PPO("MlpPolicy", env, 0.02, clip_range=0.1, policy_kwargs=networks, **options)
    theirs.set_logger(Logger(None, []))
    policy = theirs.policy
    layers = [policy.mlp_extractor.policy_net, policy.action_net]
    their_tensors = [each for layer in layers for each in layer.parameters()] + [policy.log_std]
    their_tensors += [*policy.mlp_extractor.value_net.parameters(), *policy.value_net.parameters()]
    parameters = [*ours.policy.network.parameters(), ours.policy.log_std, *ours.critic.parameters()]
    our_tensors = [each.detach() for each in parameters]
    twins = [
        (our if our.dim() == 1 else our[0].T.view_as(their), their)
        for our, their in zip(our_tensors, their_tensors, strict=True)
    ]
    for our, their in twins:
        their.data.copy_(our)
    before = [our.detach().clone() for our, _ in twins]

    rows = made_up_rows(
        40, first=40
    )  # Two episodes after the exploration, each ended by its time limit.
    rows.next_observation[:19], rows.next_observation[20:39] = (
        rows.observation[1:20],
        rows.observation[21:],
    )
    observation, action = torch.tensor(rows.observation), torch.tensor(rows.action)
    with torch.no_grad():
        values, log_probs, _ = policy.evaluate_actions(observation, action)
        following = policy.predict_values(torch.tensor(rows.next_observation))[:, 0].numpy()
    rewards = rows.true_reward + 0.99 * rows.truncated * following  # As it treats time limits.
    for n in range(40):
        row = rows.observation[n], rows.action[n], rewards[n], n % 20 == 0
        theirs.rollout_buffer.add(*row, values[n], log_probs[n])
    theirs.rollout_buffer.compute_returns_and_advantage(torch.zeros(1), np.ones(1))
    theirs.train()

    replay = Replay(3, 2, 100, CPU)
    for half in (rows[:20], rows[20:]):
        replay.add(half, torch.tensor(half.true_reward))
        ours.update(replay, 20)
    assert ours.latest_metrics()["ppo/clipped_share"] > 0.2
    for (our, their), first in zip(twins, before, strict=True):
        assert (our - first).abs().max() > 0.01
        torch.testing.assert_close(our, their, atol=1e-4, rtol=0)


def test_rows_wait_for_their_update_across_stages(tmp_path):
    changes = ("agent=ppo", "ppo={width: 8, epochs: 1, rollout_steps: 60}", "steps=220")
    experiment = finished(tmp_path, *changes, "explore.entropy_steps=0", "checkpoint_steps=20")
    assert [step for step, _ in series(experiment, "ppo/value_loss")] == [80, 140, 200]


@pytest.mark.parametrize(
    ("rollout_steps", "expected"), [(200, [60, 100, 140, 180, 380]), (120, [140, 260, 380])]
)
def test_it_updates_four_times_in_an_exploration_that_is_shorter_than_a_rollout(
    rollout_steps, expected
):
    ppo = f"ppo={{width: 4, epochs: 1, batch: 1000, rollout_steps: {rollout_steps}}}"
    changes = ("agent=ppo", ppo, "labeller=none", "explore.entropy_steps=160", "steps=400")
    (settings,) = tiny_spec(*changes, "action_repeat=2").settings.values()
    agent, rows = AgentPart(AgentSetup(3, 2, False, CPU, settings), seed=0), made_up_rows(200)
    replay, updated_at = replay_of(rows[:10], len(rows)), []
    for start in range(10, len(rows), 5):
        replay.add(rows[start : start + 5], torch.zeros(5))
        updated_at += [2 * (start + 5)] * len(list(agent.update(replay, 5)))
    assert updated_at == expected


def test_a_run_s_exploration_has_updates():
    run = trained("agent=ppo", "ppo={width: 8, epochs: 1, rollout_steps: 60, batch: 20}")
    assert [step for step, _ in logged(run, "ppo/value_loss")] == [40, 100]
