"""The reward ensemble. Its members run together, as one batched product for each layer."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import leaky_relu_

from pbrl.compute.adam import Adam
from pbrl.compute.tensors import restore
from pbrl.settings import Settings

_BLOCK = 1024  # Rows predicted at a time: the activations stay in the cache.
_LEAST_SCALE = 0.05  # An input that barely moved so far must not be blown up when it does.


class Linear:
    """One linear layer for each member: (members, rows, in) to (members, rows, out)."""

    def __init__(self, members: int, inputs: int, outputs: int, device: torch.device) -> None:
        self.weight = torch.zeros(members, inputs, outputs, device=device, requires_grad=True)
        self.bias = torch.zeros(members, 1, outputs, device=device, requires_grad=True)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)

    @torch.no_grad()
    def initialise(self, member: int, generator: torch.Generator) -> None:
        """As `torch.nn.Linear` does."""
        bound = self.weight.shape[1] ** -0.5
        for stack in (self.weight, self.bias):
            stack[member] = torch.empty(stack.shape[1:]).uniform_(
                -bound, bound, generator=generator
            )


def _parameters(layers: Mapping[str, Linear]) -> dict[str, Tensor]:
    return {
        f"{name}.{part}": t for name, layer in layers.items() for part, t in vars(layer).items()
    }


class RewardModel:
    """With REED, state and action are embedded before the trunk, and it gains REED's heads."""

    def __init__(
        self, observations: int, actions: int, settings: Settings, device: torch.device
    ) -> None:
        reward = settings.reward
        self.members, self.sizes, self.device = reward.members, (observations, actions), device
        self._standardise = reward.standardise
        self._centre = torch.zeros(observations, device=device)
        self._scale = torch.ones(observations, device=device)
        self._embeddings: dict[str, Linear] = {}
        self.reed_heads: dict[str, Linear] = {}
        self.reed_parameters: dict[str, Tensor] = {}
        self._build(settings)
        self.adam = Adam(self.parameters, reward.lr)

    def _build(self, settings: Settings) -> None:
        reward, reed, device = settings.reward, settings.reed, self.device
        observations, actions = self.sizes

        def linear(inputs: int, outputs: int) -> Linear:
            return Linear(reward.members, inputs, outputs, device)

        joined = observations + actions
        if reed.objective != "none":
            joined = reed.state_embedding + reed.action_embedding
            self._embeddings = {
                "state": linear(observations, reed.state_embedding),
                "action": linear(actions, reed.action_embedding),
            }
            self.reed_heads = {
                "dynamics": linear(reward.width, reed.state_embedding),
                "projector": linear(reed.state_embedding, reed.projection),
            }
        if reed.objective == "simsiam":
            self.reed_heads |= {
                "predictor_in": linear(reed.projection, reed.bottleneck),
                "predictor_out": linear(reed.bottleneck, reed.projection),
            }
        sizes = pairwise([joined] + [reward.width] * reward.depth)
        self._trunk = {f"trunk.{i}": linear(m, n) for i, (m, n) in enumerate(sizes)}
        self._head = linear(reward.width, 1)

        shared = self._embeddings | self._trunk
        self._layers = shared | {"head": self._head} | self.reed_heads
        self.parameters = _parameters(shared | {"head": self._head})
        self.reed_parameters = _parameters(shared | self.reed_heads)
        if reed.objective == "simsiam":  # The predictor's batch norm.
            for name, value in (("norm.gain", 1.0), ("norm.bias", 0.0)):
                shape = (reward.members, 1, reed.bottleneck)
                self.reed_parameters[name] = torch.full(
                    shape, value, device=device
                ).requires_grad_()

    def _draw(self, member: int, generator: torch.Generator) -> None:
        for layer in self._layers.values():
            layer.initialise(member, generator)

    def initialise(self, observation: np.ndarray, generator: torch.Generator) -> None:
        """Draw the members in turn, so that none depends on how many follow it."""
        for member in range(self.members):
            self._draw(member, generator)
        if self._standardise:
            self._centre.copy_(torch.tensor(observation.mean(0)))
            self._scale.copy_(torch.tensor(observation.std(0)).clamp(min=_LEAST_SCALE))

    def embed(self, observation: Tensor) -> Tensor:
        state = (observation - self._centre) / self._scale
        return leaky_relu_(self._embeddings["state"](state)) if self._embeddings else state

    def features(self, observation: Tensor, action: Tensor) -> Tensor:
        """The trunk's output. Inputs are (members, rows, size): each member may have its own."""
        if self._embeddings:
            action = leaky_relu_(self._embeddings["action"](action))
        x = torch.cat([self.embed(observation), action], -1)
        for layer in self._trunk.values():
            x = leaky_relu_(layer(x))
        return x

    def __call__(self, observation: Tensor, action: Tensor) -> Tensor:
        """Each member's rewards, (members, rows), within (-1, 1)."""
        return self._head(self.features(observation, action)).tanh()[..., 0]

    def of_segments(self, observation: Tensor, action: Tensor) -> Tensor:
        """(members, pairs, sides, length, size) to (members, pairs, sides, length)."""
        return self(observation.flatten(1, 3), action.flatten(1, 3)).view(action.shape[:-1])

    def gradients(self, loss: Tensor) -> list[Tensor]:
        """Laid out as the parameters are, which the fused Adam takes on trust."""
        found = torch.autograd.grad(loss, list(self.parameters.values()), materialize_grads=True)
        return [gradient.contiguous() for gradient in found]

    @torch.no_grad()
    def predict(self, observation: np.ndarray, action: np.ndarray) -> Tensor:
        """Each member's rewards for the same inputs: (..., size) to (members, ...)."""
        inputs = [
            torch.tensor(part.reshape(-1, part.shape[-1]), device=self.device)
            .expand(self.members, -1, -1)
            .split(_BLOCK, 1)
            for part in (observation, action)
        ]
        rewards = torch.cat([self(*block) for block in zip(*inputs, strict=True)], 1)
        return rewards.view(self.members, *observation.shape[:-1])

    def model_state(self) -> dict[str, Tensor]:
        """What it takes to predict rewards."""
        return self.parameters | {"centre": self._centre, "scale": self._scale}

    def training_state(self) -> dict[str, Tensor]:
        """What only further training needs."""
        heads = {k: t for k, t in self.reed_parameters.items() if k not in self.parameters}
        return heads | self.adam.state()

    def load(self, saved: Mapping[str, Tensor], *, to_train: bool) -> None:
        restore(self.model_state() | (self.training_state() if to_train else {}), saved)
