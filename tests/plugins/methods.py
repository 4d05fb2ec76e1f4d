"""Losses, learners and agents as users write them, sound and unsound.

A line that an error should name ends in a comment that says whose fault it is.
"""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

import pbrl_api


def usual_loss(batch):
    returns = batch.rewards.sum(-1)
    gap = returns[..., 0] - returns[..., 1]
    return binary_cross_entropy_with_logits(gap, batch.label, reduction="none").mean(1).sum()


def counting_loss(batch, scale: float = 1.0):
    """Counts in its state how often each pair has been seen."""
    seen = batch.state.setdefault("seen", torch.zeros(100))
    seen.index_add_(0, batch.index[0], torch.ones(batch.index.shape[1]))
    batch.log("first_pair_seen", seen[0])
    batch.log("round_as_by_index", (batch.round == 1 + batch.index // 4).all())
    batch.log("scale", scale)
    return scale * usual_loss(batch)


def loss_for_each_member(batch):  # loss_for_each_member
    return batch.rewards.sum((1, 2, 3))


def nan_loss(batch):  # nan_loss
    return usual_loss(batch) * torch.nan


def nan_gradient_loss(batch):  # nan_gradient_loss
    return (batch.rewards * 0).sqrt().sum()


def detached_loss(batch):  # detached_loss
    return usual_loss(batch).detach()


def raising_loss(batch):
    return batch.rewards[:, :, 2].sum()  # raising_loss


def loss_that_logs_a_vector(batch):
    batch.log("all", batch.label)  # loss_that_logs_a_vector
    return usual_loss(batch)


class ForgetfulLoss:  # ForgetfulLoss
    calls = 0

    def __call__(self, batch):
        ForgetfulLoss.calls += 1
        return usual_loss(batch) + ForgetfulLoss.calls * batch.rewards.mean()


def loss_that_breaks_in_round_three(batch):
    if batch.round.max() == 3:
        raise KeyError("late")  # loss_that_breaks_in_round_three
    return usual_loss(batch)


class Linear(nn.Module):
    """A learner with one member, whose `state_dict` is nn.Module's own."""

    def __init__(self, setup, steps=3):
        super().__init__()
        self.layer = nn.Linear(setup.observation_size + setup.action_size, 1)
        self.steps = steps

    def predict(self, observation, action):
        return self.layer(torch.cat([observation, action], -1))[..., 0]

    def fit(self, labels):
        for _ in range(self.steps):
            self.descend(labels, torch.optim.SGD(self.parameters(), 0.1))

    def descend(self, labels, optimiser):
        returns = self.predict(labels.observation, labels.action).sum(-1)
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(returns[:, 0] - returns[:, 1], labels.label).backward()
        optimiser.step()


class LosesItsOptimiser(Linear):
    def __init__(self, setup):
        super().__init__(setup)
        self.optimiser = torch.optim.Adam(self.parameters())

    def fit(self, labels):
        self.descend(labels, self.optimiser)

    def state_dict(self):  # LosesItsOptimiser
        return super().state_dict()


class PredictsColumns(Linear):
    def predict(self, observation, action):  # PredictsColumns
        return super().predict(observation, action)[..., None]


class PredictsNan(Linear):
    def predict(self, observation, action):  # PredictsNan
        return super().predict(observation, action) * torch.nan


class RaisesInFit(Linear):
    def fit(self, labels):
        return labels.preferences  # RaisesInFit


class StoresAnObject(Linear):
    def state_dict(self):  # StoresAnObject
        return {"layer": self.layer}


class NoFit:  # NoFit
    def __init__(self, setup):
        self.predict = self.state_dict = self.load_state_dict = print


class Scores(nn.Linear):
    def forward(self, observation, explore):
        scores = super().forward(observation)
        return scores + torch.randn_like(scores) if explore else scores


class Drifter:
    """An agent that moves towards the actions with the higher rewards."""

    def __init__(self, setup, pace=0.1):
        self.policy = Scores(setup.observation_size, setup.action_size)
        self.pace, self.updates, self.log = pace, 0, setup.log

    def update(self, replay, new_rows):
        batch = replay.latest(new_rows)
        self.updates += 1
        drift = (batch.reward[:, None] * batch.action).mean(0)
        self.policy.bias.data += self.pace * drift / self.updates
        self.log("updates", self.updates)

    def state_dict(self):
        return {"updates": self.updates}

    def load_state_dict(self, state):
        self.updates = state["updates"]


class LosesItsCount(Drifter):
    def state_dict(self):  # LosesItsCount
        return {"updates": 0}


class Diverges(Drifter):
    def update(self, replay, new_rows):  # Diverges
        self.updates = torch.tensor(torch.nan)


class RaisesInUpdate(Drifter):
    def update(self, replay, new_rows):
        return replay.sample(4).rewards  # RaisesInUpdate


class Flat(Scores):
    def forward(self, observation, explore):  # ActsFlatly
        return super().forward(observation, explore)[0]


class ActsFlatly(Drifter):
    def __init__(self, setup):
        super().__init__(setup)
        self.policy = Flat(setup.observation_size, setup.action_size)


class NoPolicy(Drifter):  # NoPolicy
    def __init__(self, setup):
        pass


class Paying(gymnasium.Env):
    """It pays `wage` for each step, and logs that."""

    observation_space = Box(-1, 1, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, wage: float = 1.0, title="plain", shape: tuple[int, int] = (1, 1)):
        assert isinstance(wage, float) and isinstance(shape, tuple)
        self.wage = wage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1), {}

    def step(self, action):
        pbrl_api.log("task/wage", self.wage)
        return self.np_random.uniform(-1, 1, 1), self.wage, False, False, {}


def leaning_teacher(segments, true_reward, generator, *, lean: float):
    segments.log("teacher/lean", lean)
    return np.full(len(true_reward), lean)


def logging_query(segments, predicted, generator, power=2):
    segments.log("query/power", power)
    return predicted.var(0).sum((1, 2)) ** power


class Sized(nn.Module):
    def __init__(self, observations, actions, width=4):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(observations, width), nn.Linear(width, 1))

    def forward(self, observation, action):
        pbrl_api.log("network/width", self.layers[0].out_features)
        return self.layers(observation)
