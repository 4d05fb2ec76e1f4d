"""An ensemble's networks. Each takes (members, rows, size), and gives rewards, (members, rows)."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_

from pbrl.compute.encoder import Encoder, Trunk
from pbrl.compute.networks import Linear, Mlp, Standardiser, spread
from pbrl.plugins import Part
from pbrl.rewards.base import LearnerSetup

_FEATURES = 50  # That a picture is reduced to.
_BLOCK_NUMBERS = 2**23  # Of the pictures whose activations are held at a time.
_MOST_TYPICAL = 3  # The root mean square of a standardised input is kept below this,
_MOST = 100  # and any one value below this.


class SteadyStandardiser(Standardiser):
    """It keeps its first scale for as long as it can, since the networks are trained on that."""

    def adapt(self, observation: Tensor) -> None:
        """At first, take the mean and the spread of these observations, (..., size).

        After that, only make room for inputs that have outgrown their scale, as when an object is
        first touched.
        """
        rows = observation.flatten(0, -2).to(self.centre.device)
        is_first = not self.scale.any()
        if is_first:
            self.centre.copy_(rows.double().mean(0))
        found = spread(self.centre, (rows - self.centre).square().mean(0).sqrt())
        self.scale.clamp_(min=found if is_first else found / _MOST_TYPICAL)

    def forward(self, x: Tensor) -> Tensor:
        """Of (..., size)."""
        return super().forward(x).clamp_(-_MOST, _MOST)


class Embedding(Linear):
    """A layer with its activation."""

    def forward(self, x: Tensor) -> Tensor:
        """As a `Linear`."""
        return leaky_relu_(super().forward(x))


class RewardMlp(nn.Module):
    """PEBBLE's reward network: LeakyReLU layers on state and action, and a tanh at the end.

    With REED, state and action are each embedded first.
    """

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__()
        reward, reed = setup.settings.reward, setup.settings.reed
        inputs = setup.observation_size + setup.action_size
        self.embeds = reed.objective != "none"
        if self.embeds:
            self.state = Embedding(setup.observation_size, reed.state_embedding, reward.members)
            self.action = Embedding(setup.action_size, reed.action_embedding, reward.members)
            inputs = reed.state_embedding + reed.action_embedding
        self.mlp = Mlp([inputs, *[reward.width] * reward.depth, 1], reward.members, leaky_relu_)

    def features(self, observation: Tensor, action: Tensor) -> Tensor:
        """The last hidden layer, (members, rows, width)."""
        return self.mlp.features(self._joined(observation, action))

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        """Rewards in [-1, 1]."""
        output: Tensor = self.mlp(self._joined(observation, action))
        return output.tanh().squeeze(2)

    def _joined(self, observation: Tensor, action: Tensor) -> Tensor:
        if self.embeds:
            observation, action = self.state(observation), self.action(action)
        return torch.cat([observation, action], -1)


class RewardCnn(nn.Module):
    """For pictures: each member has its own convolutions, and then the layers of `RewardMlp`."""

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__()
        reward = setup.settings.reward
        encoders = [Encoder(setup.pictures, setup.settings.pixels) for _ in range(reward.members)]
        self.encoders = nn.ModuleList(nn.Sequential(e, Trunk(e.size, _FEATURES)) for e in encoders)
        sizes = [_FEATURES + setup.action_size, *[reward.width] * reward.depth, 1]
        self.mlp = Mlp(sizes, reward.members, leaky_relu_)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        """Rewards in [-1, 1]."""
        seen = torch.stack([*map(_in_blocks, self.encoders, observation)])
        output: Tensor = self.mlp(torch.cat([seen, action], -1))
        return output.tanh().squeeze(2)


def _in_blocks(encoder: nn.Module, rows: Tensor) -> Tensor:
    """For the gradient, a large batch's activations are computed again a block at a time.

    Those of 50 pairs of 84 x 84 pictures would otherwise come to gigabytes for each member.
    """
    if not torch.is_grad_enabled() or rows.numel() <= _BLOCK_NUMBERS:
        return cast(Tensor, encoder(rows))
    blocks = rows.split(-(-_BLOCK_NUMBERS // rows.shape[1]))
    trained = [each for each in encoder.parameters() if each.requires_grad]
    recomputed: Any = _Recomputed.apply
    return torch.cat([recomputed(encoder, block, *trained) for block in blocks])


class _Recomputed(torch.autograd.Function):
    """As `torch.utils.checkpoint`, but without the seconds and the memory of torch's compiler."""

    @staticmethod
    def forward(context: Any, encoder: nn.Module, rows: Tensor, *trained: Tensor) -> Any:
        context.given = encoder, rows, trained
        return encoder(rows)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        encoder, rows, trained = context.given
        with torch.enable_grad():
            return None, None, *torch.autograd.grad((encoder(rows) * gradient).sum(), trained)


class Members(nn.ModuleList):
    """A user's network for each member. They run in turn, and `part` is named for their faults."""

    def __init__(self, networks: Sequence[nn.Module], part: Part) -> None:
        if not all(isinstance(network, nn.Module) for network in networks):
            raise part.fault("must give a torch.nn.Module")
        super().__init__(networks)
        self._part = part
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise part.fault("has no parameter to train")

    def forward(self, *inputs: Tensor) -> Tensor:
        """Each network gets its own rows of each input."""
        with self._part.running():
            rewards = torch.stack([net(*own) for net, *own in zip(self, *inputs, strict=True)])
        if rewards.dim() == 3:
            rewards = rewards.squeeze(2)
        if rewards.shape != inputs[0].shape[:2]:
            raise self._part.fault(
                f"must give one reward for each of {inputs[0].shape[1]} rows; "
                f"got {tuple(rewards.shape[1:])}"
            )
        if not torch.compiler.is_exporting() and not rewards.isfinite().all():
            raise self._part.fault("gave a reward of NaN or infinity")
        return rewards
