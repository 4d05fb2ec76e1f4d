"""A reward learner whose members each learn from their own resample of the labels."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

import pbrl_api


class BootstrapLearner:
    """Each member weighs each pair by a Poisson draw, which it keeps from round to round."""

    def __init__(
        self,
        setup: pbrl_api.LearnerSetup,
        members: int = 5,
        width: int = 64,
        steps: int = 100,
        batch: int = 32,
        lr: float = 1e-3,
    ) -> None:
        inputs = setup.observation_size + setup.action_size
        self.networks = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, 1), nn.Tanh())
            for _ in range(members)
        ).to(setup.device)
        self.optimiser = torch.optim.Adam(self.networks.parameters(), lr)
        self.weights = torch.zeros(members, 0, device=setup.device)  # (members, pairs)
        self.steps = steps
        self.batch = batch
        self.log = setup.log

    def predict(self, observation: Tensor, action: Tensor) -> Tensor:
        """From (..., size) to (members, ...)."""
        inputs = torch.cat([observation, action], -1)
        return torch.stack([network(inputs)[..., 0] for network in self.networks])

    def fit(self, labels: pbrl_api.Labels) -> None:
        """Draw weights for the new pairs, and then descend on the Bradley-Terry loss."""
        members, known = self.weights.shape
        new = torch.poisson(self.weights.new_ones(members, len(labels.label) - known))
        self.weights = torch.cat([self.weights, new], 1)
        for _ in range(self.steps):
            chosen = torch.randint(len(labels.label), (self.batch,))
            returns = self.predict(labels.observation[chosen], labels.action[chosen]).sum(-1)
            gap = returns[..., 0] - returns[..., 1]
            wanted = labels.label[chosen].expand_as(gap)
            loss = binary_cross_entropy_with_logits(gap, wanted, self.weights[:, chosen])
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            self.log("loss", loss)

    def state_dict(self) -> dict[str, Any]:
        """All that must outlast a stage."""
        return {
            "networks": self.networks.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "weights": self.weights,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take it back."""
        self.networks.load_state_dict(state["networks"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.weights = state["weights"]
