"""An ensemble of the user's own network."""

import torch
from torch import Tensor, nn

from pbrl import plugins
from pbrl.compute.tensors import restore
from pbrl.rewards.base import RewardSetup
from pbrl.rewards.networks import Networks


class PluginNetworks(Networks):
    """Its members run in turn. Where they train, dropout draws on torch's global generator."""

    def __init__(self, setup: RewardSetup) -> None:
        self._setup = setup
        self._part = plugins.Part("reward.network", setup.settings)
        members = [self._make(seed=0) for _ in range(setup.settings.reward.members)]
        self._members = nn.ModuleList(members).to(setup.device)
        named = self._members.named_parameters()
        self.parameters = {name: tensor for name, tensor in named if tensor.requires_grad}
        if not self.parameters:
            raise self._part.fault("has no parameter to train")

    def draw_member(self, member: int, generator: torch.Generator) -> None:
        drawn = self._make(seed=int(torch.randint(2**31, (), generator=generator)))
        restore(self._members[member].state_dict(), drawn.state_dict())

    def __call__(self, observation: Tensor, action: Tensor) -> Tensor:
        self._members.train(torch.is_grad_enabled())
        inputs = zip(self._members, observation, action, strict=True)
        with self._part.running():
            rewards = torch.stack([network(state, act) for network, state, act in inputs])
        if rewards.dim() == 3:
            rewards = rewards.squeeze(2)
        if rewards.shape != action.shape[:2]:
            raise self._part.fault(
                f"must give one reward for each of {action.shape[1]} rows; "
                f"got {tuple(rewards.shape[1:])}"
            )
        if not torch.compiler.is_exporting() and not rewards.isfinite().all():
            raise self._part.fault("gave a reward of NaN or infinity")
        return rewards

    def model_state(self) -> dict[str, Tensor]:
        return self.parameters | self._members.state_dict()

    def modules(self) -> nn.Module:
        return self._members

    def _make(self, seed: int) -> nn.Module:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            made = self._part.make(self._setup.observation_size, self._setup.action_size)
        if not isinstance(made, nn.Module):
            raise self._part.fault("must give a torch.nn.Module")
        return made
