"""REED (Metcalf et al. 2023): the reward network learns to predict the next state's embedding."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import batch_norm, log_softmax, normalize

from pbrl.compute.device import captured
from pbrl.compute.logger import MetricsLogger
from pbrl.data.transitions import Transitions
from pbrl.rewards.ensemble import RewardModel
from pbrl.settings import ReedSettings

_GATHERED_ROWS = 2048  # Batches are gathered ahead, up to this many rows at a time.


def simsiam_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Each member's mean of minus the cosine. Both are (members, batch, size)."""
    return -(normalize(predicted, dim=-1) * normalize(target, dim=-1)).sum(-1).mean(-1)


def contrastive_loss(predicted: Tensor, target: Tensor, temperature: float) -> Tensor:
    """Each member's InfoNCE loss: a prediction must pick its own target out of the batch."""
    cosines = normalize(predicted, dim=-1) @ normalize(target, dim=-1).mT
    return -log_softmax(cosines / temperature, -1).diagonal(dim1=1, dim2=2).mean(-1)


def loss(
    model: RewardModel, settings: ReedSettings, observation: Tensor, action: Tensor, then: Tensor
) -> Tensor:
    heads = model.reed_heads
    with torch.no_grad():
        target = heads["projector"](model.embed(then))
    projected = heads["projector"](heads["dynamics"](model.features(observation, action)))
    if settings.objective == "contrastive":
        return contrastive_loss(projected, target, settings.temperature)
    # Each member's units are channels of their own, so that no statistics are shared.
    hidden = heads["predictor_in"](projected).transpose(0, 1)
    gain, bias = (model.reed_parameters[name].flatten() for name in ("norm.gain", "norm.bias"))
    normed = batch_norm(hidden.flatten(1), None, None, gain, bias, training=True)
    return simsiam_loss(
        heads["predictor_out"](normed.view_as(hidden).transpose(0, 1).relu()), target
    )


def fit(
    model: RewardModel,
    rows: Transitions,
    settings: ReedSettings,
    generator: torch.Generator,
    logger: MetricsLogger,
) -> Iterator[None]:
    """Plain SGD on a random share of `rows`, each member in its own order. Yields now and then."""
    parts = (rows.observation, rows.action, rows.next_observation)
    share = max(2, round(len(rows) * settings.replay_share))
    kept = torch.randperm(len(rows), generator=generator)[:share]
    data = torch.cat([torch.tensor(part)[kept] for part in parts], 1).to(model.device)
    size = min(settings.batch, len(data))
    batches = len(data) // size

    batch = data[:size].repeat(model.members, 1, 1)
    inputs = batch.split([part.shape[1] for part in parts], -1)
    total = torch.zeros((), device=model.device)
    parameters = list(model.reed_parameters.values())

    def descend() -> None:
        summed = loss(model, settings, *inputs).sum()
        found = torch.autograd.grad(summed, parameters)
        with torch.no_grad():
            torch._foreach_add_(parameters, found, alpha=-settings.lr)
            total.add_(summed)

    step = captured(descend, model.reed_parameters)
    for _ in range(settings.epochs):
        total.zero_()
        orders = [torch.randperm(len(data), generator=generator) for _ in range(model.members)]
        order = torch.stack(orders)[:, : batches * size].view(-1, batches, size).transpose(0, 1)
        for block in order.to(model.device).split(max(1, _GATHERED_ROWS // size)):
            with logger.timing("reed"):
                for gathered in data[block]:
                    batch.copy_(gathered)
                    step()
            yield
    with logger.timing("reed"):
        logger.log("reed/loss", float(total) / (batches * model.members))
