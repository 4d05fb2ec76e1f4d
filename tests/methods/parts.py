"""Parts that read other parts and log what they have seen, with some tasks and teachers."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch.nn.functional import binary_cross_entropy_with_logits

import pbrl_api
from pbrl.rewards.losses import bradley_terry


@torch.no_grad()
def wreck(module):
    for tensor in (*module.parameters(), *module.buffers()):
        tensor.fill_(7)


def blind_query(segments, predicted, generator):
    return predicted.sum(3).std(0)[:, 0] + torch.rand(len(segments)).numpy() / 1e3


def reading_query(segments, predicted, generator):
    inputs = (torch.tensor(each).flatten(0, 2) for each in (segments.observation, segments.action))
    again = segments.learner.predict(*inputs).detach().numpy()
    segments.log("query/error", np.abs(again - predicted.reshape(again.shape)).max())
    segments.log("query/agent_updates", segments.agent.updates)
    wreck(segments.agent)
    wreck(segments.learner)
    return blind_query(segments, predicted, generator)


class BlindLearner(pbrl_api.Ensemble):
    pass


class ReadingLearner(pbrl_api.Ensemble):
    def observe(self, replay):
        self.log(f"learner/observed_{len(replay)}", replay.sample(64).reward.std())
        replay.rewards = torch.full_like(replay.rewards, 7)

    def fit(self, labels):
        self.log("learner/agent_updates", labels.agent.updates)
        wreck(labels.agent)
        super().fit(labels)
        labels.observation.fill_(7)


class BlindAgent(pbrl_api.Sac):
    pass


class ReadingAgent(pbrl_api.Sac):
    def update(self, replay, new_rows):
        labels, learner = replay.labels, replay.learner
        self.log("agent/labels", 0 if labels is None else len(labels.label))
        self.log("agent/has_learner", learner is not None)
        if labels is not None and labels.label.max() <= 1:  # It has not wrecked them yet.
            rows = replay.latest(len(replay))
            again = learner.predict(rows.observation, rows.action).mean(0)
            self.log("agent/error", (again - rows.reward).abs().max())
            wreck(learner)
            labels.label.fill_(7)
            labels.observation.fill_(7)
        super().update(replay, new_rows)


class PolicyWeighted(pbrl_api.Ensemble):
    """Its fit depends on the agent's critics, which the store prunes."""

    def loss(self, batch):
        labels = batch.labels
        with torch.no_grad():
            values = labels.agent.critics.value(labels.observation, labels.action).mean((1, 2))
        return bradley_terry(batch, values.sigmoid()[batch.index])


def valuable_query(segments, predicted, generator):
    """So does its choice."""
    inputs = map(torch.tensor, (segments.observation, segments.action))
    return segments.agent.critics.value(*inputs).detach().mean((1, 2))


class Contrastive(pbrl_api.Sac):
    """It makes the preferred segment the likelier one, as in CPL, and needs no reward."""

    def update(self, replay, new_rows):
        if (labels := replay.labels) is None:
            return
        self.log("largest_reward", replay.rewards.abs().max())
        self.log("has_learner", replay.learner is not None)
        for _ in range(new_rows):
            scores = 0.1 * self.policy.log_prob(labels.observation, labels.action).sum(-1)
            loss = binary_cross_entropy_with_logits(scores[:, 0] - scores[:, 1], labels.label)
            self.policy_optimizer.minimise(loss)
            self.log("loss", loss)


class Stairs(gymnasium.Env):
    """Each action climbs 1 or 2 steps and earns that, until the episode ends at the top."""

    observation_space, action_space = Box(0, 2, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.height = 0
        return np.zeros(1), {}

    def step(self, action):
        self.height += 1 + action
        return np.array([self.height / 10]), 1.0 + action, bool(self.height >= 10), False, {}


def likes_pushing_right(segments, true_reward, generator):
    push = segments.action.sum((2, 3))
    return (push[:, 0] > push[:, 1]).astype(float)


def contrary_teacher(segments, true_reward, generator):
    returns = true_reward.sum(2)
    return (returns[:, 0] < returns[:, 1]).astype(float)


def blind_loss(batch):
    return bradley_terry(batch)


def peeking_loss(batch):
    batch.log("wrong_share", (batch.label != batch.oracle_label).float().mean())
    return bradley_terry(batch)


def brightness_teacher(segments, true_reward, generator):
    frames = segments.frames.astype(float)
    segments.log("brightness", frames.mean())
    change = np.abs(frames[:, :, -1] - frames[:, :, 0]).sum((2, 3, 4))
    return (change[:, 0] > change[:, 1]).astype(float)
