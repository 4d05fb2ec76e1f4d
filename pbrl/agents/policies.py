"""The policies of our agents, as torch modules. Each takes observations in the task's own units."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.special import log_ndtr

from pbrl.agents.acting import LOG_STD_CENTRE, LOG_STD_RADIUS
from pbrl.compute.networks import Mlp

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class MlpPolicy(nn.Module):
    """A distribution over actions that a network gives. Observations are (..., size)."""

    def __init__(self, network: Mlp, standardise: nn.Module | None = None) -> None:
        super().__init__()
        self.standardise = standardise or nn.Identity()
        self.network = network

    def outputs(self, observation: Tensor) -> Tensor:
        """The network's, (..., outputs)."""
        rows = self.standardise(observation.reshape(-1, observation.shape[-1]))
        outputs: Tensor = self.network(rows).view(*observation.shape[:-1], -1)
        return outputs

    def log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        """(...): the log probability, or density, of taking these actions while exploring."""
        raise NotImplementedError

    def sample(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Actions that gradients flow through, and an estimate of the entropy, (...)."""
        raise NotImplementedError


class SquashedGaussianPolicy(MlpPolicy):
    """SAC's: the tanh of a Gaussian, whose mean and deviation the network gives."""

    def forward(self, observation: Tensor, explore: bool = False) -> Tensor:
        """Actions in [-1, 1]."""
        return self.sample(observation)[0] if explore else self._gaussian(observation)[0].tanh()

    def sample(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self._gaussian(observation)
        noise = torch.randn_like(mean)
        raw = mean + log_std.exp() * noise
        return raw.tanh(), -_squashed_log_density(raw, noise, log_std)

    def log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        mean, log_std = self._gaussian(observation)
        raw = action.clamp(-1 + 1e-6, 1 - 1e-6).atanh()
        return _squashed_log_density(raw, (raw - mean) / log_std.exp(), log_std)

    def _gaussian(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.outputs(observation).chunk(2, -1)
        return mean, LOG_STD_CENTRE + LOG_STD_RADIUS * spread.tanh()


def _squashed_log_density(raw: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """Eq. 21 of Haarnoja et al. (2018), with log(1 - tanh^2) in a form that cannot overflow."""
    gaussian = -0.5 * noise.square() - log_std - _LOG_ROOT_TWO_PI
    return (gaussian - 2 * (math.log(2) - raw - softplus(-2 * raw))).sum(-1)


class ClippedGaussianPolicy(MlpPolicy):
    """PPO's: the network gives the mean, and the deviation is the same in every state."""

    def __init__(self, network: Mlp, actions: int) -> None:
        super().__init__(network)
        self.log_std = nn.Parameter(torch.zeros(actions))

    def forward(self, observation: Tensor, explore: bool = False) -> Tensor:
        """Actions, which are yet to be clipped to [-1, 1]."""
        mean = self.outputs(observation)
        return mean + self.log_std.exp() * torch.randn_like(mean) if explore else mean

    def log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        """An action on a bound stands for all draws beyond it (Fujita and Maeda 2018)."""
        z = (action - self.outputs(observation)) / self.log_std.exp()
        inside = -0.5 * z.square() - self.log_std - _LOG_ROOT_TWO_PI
        return torch.where(action.abs() >= 1, log_ndtr(-action.sign() * z), inside).sum(-1)

    def entropy(self, observation: Tensor) -> Tensor:
        """Before clipping. It is one number, for any observations."""
        return (self.log_std + 0.5 + _LOG_ROOT_TWO_PI).sum()


class TanhMeanPolicy(MlpPolicy):
    """IQL's: a Gaussian around the tanh of the network's output, of one deviation in all states."""

    def __init__(self, network: Mlp, actions: int, standardise: nn.Module) -> None:
        super().__init__(network, standardise)
        self.log_std = nn.Parameter(torch.zeros(actions))

    def forward(self, observation: Tensor, explore: bool = False) -> Tensor:
        """Actions, which with noise are yet to be clipped to [-1, 1]."""
        mean = self.outputs(observation).tanh()
        return mean + self.log_std.exp() * torch.randn_like(mean) if explore else mean

    def log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        log_std = self.log_std.clamp(min=LOG_STD_CENTRE - LOG_STD_RADIUS)  # An action may not vary.
        z = (action - self(observation)) / log_std.exp()
        density: Tensor = -0.5 * z.square() - log_std - _LOG_ROOT_TWO_PI
        return density.sum(-1)


class CategoricalPolicy(MlpPolicy):
    """For discrete actions: the network gives their logits."""

    def forward(self, observation: Tensor, explore: bool = False) -> Tensor:
        """Scores. With Gumbel noise, the highest is a draw from the softmax of the logits."""
        logits = self.outputs(observation)
        return logits - torch.empty_like(logits).exponential_().log() if explore else logits

    def sample(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of the one-hot actions stands for a draw, so that expectations are exact."""
        log_probs = self.outputs(observation).log_softmax(-1)
        return log_probs.exp(), -(log_probs.exp() * log_probs).sum(-1)

    def log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        return (self.outputs(observation).log_softmax(-1) * action).sum(-1)

    def entropy(self, observation: Tensor) -> Tensor:
        """(...)"""
        return self.sample(observation)[1]
