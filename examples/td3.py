"""TD3 (Fujimoto et al. 2018) as an agent of your own."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

import pbrl_api


def mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """Two hidden layers."""
    hidden = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


class Policy(nn.Module):
    """Deterministic, with Gaussian noise while it explores. pbrl clips actions to [-1, 1]."""

    def __init__(self, observations: int, actions: int, width: int, noise: float) -> None:
        super().__init__()
        self.network = mlp(observations, width, actions)
        self.noise = noise

    def forward(self, observation: Tensor, explore: bool = False) -> Tensor:
        """From (rows, observations) to (rows, actions)."""
        action: Tensor = self.network(observation).tanh()
        return action + self.noise * torch.randn_like(action) if explore else action


class Critics(nn.Module):
    """Two estimates of an action's value."""

    def __init__(self, observations: int, actions: int, width: int) -> None:
        super().__init__()
        self.networks = nn.ModuleList(mlp(observations + actions, width, 1) for _ in range(2))

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        """(2, rows)"""
        inputs = torch.cat([observation, action], 1)
        return torch.stack([network(inputs)[:, 0] for network in self.networks])


class Td3:
    """One update for each new row of the replay, and one of the policy for every second."""

    def __init__(
        self,
        setup: pbrl_api.AgentSetup,
        width: int = 256,
        batch: int = 256,
        lr: float = 3e-4,
        discount: float = 0.99,
        target_rate: float = 0.005,
        noise: float = 0.1,
    ) -> None:
        if setup.discrete:
            raise ValueError("TD3 needs continuous actions")
        sizes = setup.observation_size, setup.action_size
        self.policy = Policy(*sizes, width, noise).to(setup.device)
        self.critics = Critics(*sizes, width).to(setup.device)
        self.target_policy = deepcopy(self.policy)
        self.target_critics = deepcopy(self.critics)
        self.policy_optimiser = torch.optim.Adam(self.policy.parameters(), lr)
        self.critic_optimiser = torch.optim.Adam(self.critics.parameters(), lr)
        self.updates = 0
        self.batch = batch
        self.discount = discount
        self.target_rate = target_rate
        self.log = setup.log

    def update(self, replay: pbrl_api.Replay, new_rows: int) -> None:
        """Called after each chunk of steps."""
        for _ in range(new_rows):
            batch = replay.sample(self.batch)
            self.update_critics(batch)
            self.updates += 1
            if self.updates % 2 == 0:
                self.update_policy(batch)
                self.move_targets()

    def update_critics(self, batch: pbrl_api.Batch) -> None:
        """Regress on the lesser target's value of a slightly disturbed next action."""
        with torch.no_grad():
            smoothing = (0.2 * torch.randn_like(batch.action)).clamp(-0.5, 0.5)
            next_action = (self.target_policy(batch.next_observation) + smoothing).clamp(-1, 1)
            next_value = self.target_critics(batch.next_observation, next_action).amin(0)
            target = batch.reward + self.discount * (1 - batch.terminal) * next_value
        loss = (self.critics(batch.observation, batch.action) - target).square().mean()
        self.critic_optimiser.zero_grad()
        loss.backward()
        self.critic_optimiser.step()
        self.log("critic_loss", loss)

    def update_policy(self, batch: pbrl_api.Batch) -> None:
        """Climb the first critic's value."""
        loss = -self.critics(batch.observation, self.policy(batch.observation))[0].mean()
        self.policy_optimiser.zero_grad()
        loss.backward()
        self.policy_optimiser.step()

    @torch.no_grad()
    def move_targets(self) -> None:
        """A little way towards the networks."""
        targets = [*self.target_policy.parameters(), *self.target_critics.parameters()]
        sources = [*self.policy.parameters(), *self.critics.parameters()]
        for target, source in zip(targets, sources, strict=True):
            target.lerp_(source, self.target_rate)

    def stored(self) -> dict[str, Any]:
        """All that has a state of its own. pbrl stores `policy` by itself."""
        return {
            "critics": self.critics,
            "target_policy": self.target_policy,
            "target_critics": self.target_critics,
            "policy_optimiser": self.policy_optimiser,
            "critic_optimiser": self.critic_optimiser,
        }

    def state_dict(self) -> dict[str, Any]:
        """All that must outlast a stage."""
        state = {name: each.state_dict() for name, each in self.stored().items()}
        return state | {"updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take it back."""
        for name, each in self.stored().items():
            each.load_state_dict(state[name])
        self.updates = state["updates"]
