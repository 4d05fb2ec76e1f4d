"""Inverse preference learning (Hejna and Sadigh 2023): IQL with no reward model.

A critic implies a reward, Q(s, a) - discount * V(s'), and the labels train it through that.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

import pbrl_api


def mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


class Policy(nn.Module):
    def __init__(self, observations: int, width: int, actions: int) -> None:
        super().__init__()
        self.layers = mlp(observations, width, actions)

    def forward(self, observation: Tensor, explore: bool = False) -> Tensor:
        action: Tensor = self.layers(observation).tanh()
        return action


class Ipl(nn.Module):
    """For continuous actions, with `data` and `reward.learner: none`."""

    def __init__(
        self,
        setup: pbrl_api.AgentSetup,
        width: int = 128,
        batch: int = 128,
        pairs: int = 8,
        discount: float = 0.98,
        expectile: float = 0.7,
        temperature: float = 3.0,
        regularisation: float = 0.5,
    ) -> None:
        super().__init__()
        self.batch, self.pairs, self.discount, self.log = batch, pairs, discount, setup.log
        self.expectile, self.temperature = expectile, temperature
        self.regularisation = regularisation
        self.policy = Policy(setup.observation_size, width, setup.action_size)
        self.critic = mlp(setup.observation_size + setup.action_size, width, 1)
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.value = mlp(setup.observation_size, width, 1)
        self.to(setup.device)
        self.optimizer = pbrl_api.Optimizer(self.named_parameters(), lr=1e-3)

    def implied_reward(
        self, observation: Tensor, action: Tensor, following: Tensor, terminal: Tensor | float = 0
    ) -> Tensor:
        """The inverse Bellman operator."""
        with torch.no_grad():
            later = self.discount * (1 - terminal) * self.value(following)[..., 0]
        reward: Tensor = self.critic(torch.cat([observation, action], -1))[..., 0] - later
        return reward

    def update(self, replay: pbrl_api.Replay, count: int) -> None:
        """Each update has some transitions and some labelled pairs."""
        if (labels := replay.labels) is None:
            return
        for _ in range(count):
            batch = replay.sample(self.batch)
            chosen = torch.randint(len(labels.label), (self.pairs,), device=labels.label.device)
            seen, done = labels.observation[chosen], labels.action[chosen]
            segments = self.implied_reward(seen[:, :, :-1], done[:, :, :-1], seen[:, :, 1:])
            left, right = segments.sum(2).T
            label_loss = binary_cross_entropy_with_logits(left - right, labels.label[chosen])
            rows = self.implied_reward(
                batch.observation, batch.action, batch.next_observation, batch.terminal
            )
            size = (rows.square().mean() + segments.square().mean()) / 2

            worth = self.target(torch.cat([batch.observation, batch.action], 1))
            advantage = (worth - self.value(batch.observation))[:, 0]
            side = torch.where(advantage > 0, self.expectile, 1 - self.expectile)
            weight = (self.temperature * advantage.detach()).exp().clamp(max=100)
            error = (self.policy(batch.observation) - batch.action).square().sum(1)

            value_loss, policy_loss = (side * advantage.square()).mean(), (weight * error).mean()
            self.optimizer.minimise(
                label_loss + self.regularisation * size + value_loss + policy_loss
            )
            for old, new in zip(self.target.parameters(), self.critic.parameters(), strict=True):
                old.lerp_(new.detach(), 0.01)
            self.log("label_loss", label_loss)
