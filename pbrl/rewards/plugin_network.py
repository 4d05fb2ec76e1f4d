"""A reward ensemble of the user's own network."""

import torch
from torch import Tensor, nn

from pbrl import plugins
from pbrl.compute.tensors import restore
from pbrl.rewards.ensemble import RewardModel
from pbrl.settings import Settings


class OwnRewardModel(RewardModel):
    """Its members run in turn. Where they train, dropout draws on torch's global generator."""

    def _build(self, settings: Settings) -> None:
        assert settings.reward.network
        self._path = settings.reward.network
        self.networks = nn.ModuleList(self._make(0) for _ in range(self.members)).to(self.device)
        named = self.networks.named_parameters()
        self.parameters = {name: tensor for name, tensor in named if tensor.requires_grad}
        if not self.parameters:
            raise plugins.Unusable(f"{self._path} has no parameter to train")

    def _make(self, seed: int) -> nn.Module:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            made = plugins.load(self._path)(*self.sizes)
        if not isinstance(made, nn.Module):
            raise plugins.Unusable(f"{self._path} must give a torch.nn.Module")
        return made

    def _draw(self, member: int, generator: torch.Generator) -> None:
        drawn = self._make(int(torch.randint(2**31, (), generator=generator)))
        restore(self.networks[member].state_dict(), drawn.state_dict())

    def __call__(self, observation: Tensor, action: Tensor) -> Tensor:
        self.networks.train(torch.is_grad_enabled())
        inputs = zip(self.networks, self.embed(observation), action, strict=True)
        rewards = torch.stack([network(state, act) for network, state, act in inputs])
        rewards = rewards.squeeze(2) if rewards.dim() == 3 else rewards
        if rewards.shape != action.shape[:2]:
            raise plugins.Unusable(
                f"{self._path} must give one reward for each of {action.shape[1]} rows; "
                f"got {tuple(rewards.shape[1:])}"
            )
        return rewards

    def model_state(self) -> dict[str, Tensor]:
        return super().model_state() | self.networks.state_dict()


def reward_model(
    observations: int, actions: int, settings: Settings, device: torch.device
) -> RewardModel:
    """Of the kind that the settings ask for."""
    kind = OwnRewardModel if settings.reward.network else RewardModel
    return kind(observations, actions, settings, device)
