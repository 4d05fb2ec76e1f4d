"""REED (Metcalf et al. 2023): the reward network learns to predict the next state's embedding."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import batch_norm, leaky_relu_, log_softmax, normalize

from pbrl.compute.device import captured
from pbrl.data.transitions import Transitions
from pbrl.rewards.base import RewardSetup
from pbrl.rewards.networks import Linear, MlpNetworks, Standardiser, parameters_of

_GATHERED_ROWS = 2048  # Batches are gathered ahead, up to this many rows at a time.


def simsiam_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Each member's mean of minus the cosine. Both are (members, batch, size)."""
    return -(normalize(predicted, dim=-1) * normalize(target, dim=-1)).sum(-1).mean(-1)


def contrastive_loss(predicted: Tensor, target: Tensor, temperature: float) -> Tensor:
    """Each member's InfoNCE loss: a prediction must pick its own target out of the batch."""
    cosines = normalize(predicted, dim=-1) @ normalize(target, dim=-1).mT
    return -log_softmax(cosines / temperature, -1).diagonal(dim1=1, dim2=2).mean(-1)


class ReedNetworks(MlpNetworks):
    """State and action are embedded before the trunk, which also feeds REED's own heads."""

    def __init__(self, setup: RewardSetup) -> None:
        reward, reed = setup.settings.reward, setup.settings.reed
        super().__init__(setup, reed.state_embedding + reed.action_embedding)
        self._setup = setup
        self._embeddings = {
            "state": Linear(setup, setup.observation_size, reed.state_embedding),
            "action": Linear(setup, setup.action_size, reed.action_embedding),
        }
        self._heads = {
            "dynamics": Linear(setup, reward.width, reed.state_embedding),
            "projector": Linear(setup, reed.state_embedding, reed.projection),
        }
        self._norm = {}
        if reed.objective == "simsiam":  # Its predictor, with a batch norm in the middle.
            self._heads["predictor_in"] = Linear(setup, reed.projection, reed.bottleneck)
            self._heads["predictor_out"] = Linear(setup, reed.bottleneck, reed.projection)
            shape = (reward.members, 1, reed.bottleneck)
            self._norm = {
                "norm.gain": torch.ones(shape, device=setup.device, requires_grad=True),
                "norm.bias": torch.zeros(shape, device=setup.device, requires_grad=True),
            }
        self.parameters = parameters_of(self._embeddings | self.layers)
        self.reed_parameters = parameters_of(self._embeddings | self.trunk) | self.training_state()
        self.layers = self._embeddings | self.layers | self._heads

    def features(self, observation: Tensor, action: Tensor) -> Tensor:
        embedded_action = leaky_relu_(self._embeddings["action"](action))
        return super().features(self._embed(observation), embedded_action)

    def training_state(self) -> dict[str, Tensor]:
        return parameters_of(self._heads) | self._norm

    def loss(self, observation: Tensor, action: Tensor, next_observation: Tensor) -> Tensor:
        """Each member's loss in predicting the next state, whose embedding takes no gradient."""
        reed, heads = self._setup.settings.reed, self._heads
        with torch.no_grad():
            target = heads["projector"](self._embed(next_observation))
        projected = heads["projector"](heads["dynamics"](self.features(observation, action)))
        if reed.objective == "contrastive":
            return contrastive_loss(projected, target, reed.temperature)
        # Each member's units are channels of their own, so that no statistics are shared.
        hidden = heads["predictor_in"](projected).transpose(0, 1)
        gain, bias = (tensor.flatten() for tensor in self._norm.values())
        normed = batch_norm(hidden.flatten(1), None, None, gain, bias, training=True)
        predicted = heads["predictor_out"](normed.view_as(hidden).transpose(0, 1).relu())
        return simsiam_loss(predicted, target)

    def pretrain(
        self, rows: Transitions, standardise: Standardiser, generator: torch.Generator
    ) -> Iterator[None]:
        """Plain SGD on a random share of `rows`, each member in its own order."""
        reed, members = self._setup.settings.reed, self._setup.settings.reward.members
        device, logger = self._setup.device, self._setup.logger
        columns = (rows.observation, rows.action, rows.next_observation)
        share = max(2, round(len(rows) * reed.replay_share))
        kept = torch.randperm(len(rows), generator=generator)[:share]
        data = torch.cat([torch.tensor(column)[kept] for column in columns], 1).to(device)
        size = min(reed.batch, len(data))
        batches = len(data) // size

        # A CUDA graph reads and writes fixed tensors, so each batch is copied into this one.
        batch = data[:size].repeat(members, 1, 1)
        observation, action, following = batch.split([each.shape[1] for each in columns], -1)
        total = torch.zeros((), device=device)
        parameters = list(self.reed_parameters.values())

        def descend() -> None:
            summed = self.loss(standardise(observation), action, standardise(following)).sum()
            gradients = torch.autograd.grad(summed, parameters)
            with torch.no_grad():
                torch._foreach_add_(parameters, gradients, alpha=-reed.lr)
                total.add_(summed)

        step = captured(descend, self.reed_parameters)
        for _ in range(reed.epochs):
            total.zero_()
            orders = [torch.randperm(len(data), generator=generator) for _ in range(members)]
            order = torch.stack(orders)[:, : batches * size].view(-1, batches, size).transpose(0, 1)
            for block in order.to(device).split(max(1, _GATHERED_ROWS // size)):
                with logger.timing("reed"):
                    for gathered in data[block]:
                        batch.copy_(gathered)
                        step()
                yield
        with logger.timing("reed"):
            logger.log("reed/loss", float(total) / (batches * members))

    def _embed(self, observation: Tensor) -> Tensor:
        return leaky_relu_(self._embeddings["state"](observation))
