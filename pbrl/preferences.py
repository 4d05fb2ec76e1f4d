"""Fitting the reward ensemble to labelled pairs under the Bradley-Terry model."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pbrl.device import flushing_denormals
from pbrl.journal import Journal
from pbrl.pairs import Pairs
from pbrl.reward import RewardModel
from pbrl.settings import RewardSettings


def preference_loss(gaps: Tensor, labels: Tensor) -> Tensor:
    """Each member's cross-entropy (Eq. 2), where P[left wins] = sigmoid(gap) (Eq. 1).

    Both are (members, pairs). A gap is the left return less the right; a label is the
    probability that left is preferred, 0.5 for a tie.
    """
    return binary_cross_entropy_with_logits(gaps, labels, reduction="none").mean(1)


def gradients(
    model: RewardModel, observation: Tensor, action: Tensor, labels: Tensor
) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
    """Gradients, losses and gaps for segments of shape (members, pairs, 2, length, size)."""
    rewards = model(observation.flatten(1, 3), action.flatten(1, 3))
    returns = rewards.view(observation.shape[:-1]).sum(-1)
    gaps = returns[..., 0] - returns[..., 1]
    losses = preference_loss(gaps, labels)
    # The sum, not the mean: a member's gradient must not depend on the ensemble's size.
    found = torch.autograd.grad(losses.sum(), list(model.parameters.values()))
    return found, losses.detach(), gaps.detach()


def fit(
    model: RewardModel,
    pairs: Pairs,
    labels: np.ndarray,
    settings: RewardSettings,
    generator: torch.Generator,
    journal: Journal,
) -> Iterator[None]:
    """Train until the members order the pairs that aren't ties well enough. Yields each batch."""
    observation, action, target = (
        torch.tensor(array, dtype=torch.float32, device=model.device)
        for array in (pairs.observation, pairs.action, labels)
    )
    decided = int((labels != 0.5).sum()) * model.members
    epochs, loss, accuracy = 0, 0.0, 0.0
    while epochs < settings.epochs and accuracy <= settings.stop_accuracy:
        orders = [torch.randperm(len(labels), generator=generator) for _ in range(model.members)]
        totals = torch.zeros(2, device=model.device)
        for chosen in torch.stack(orders).to(model.device).split(settings.batch, 1):
            with journal.timing("reward"), flushing_denormals():
                wanted = target[chosen]
                found, losses, gaps = gradients(model, observation[chosen], action[chosen], wanted)
                model.adam.step(found)
                totals[0] += losses.mean() * chosen.shape[1]
                totals[1] += (gaps * (wanted - 0.5) > 0).sum()
            yield
        total_loss, right = totals.tolist()
        epochs, loss, accuracy = epochs + 1, total_loss / len(labels), right / max(decided, 1)
    journal.log("reward/epochs", epochs)
    journal.log("reward/loss", loss)
    if decided:
        journal.log("reward/train_accuracy", accuracy)


def assess(model: RewardModel, pairs: Pairs, labels: np.ndarray, journal: Journal) -> None:
    """Log how the ensemble does on pairs that it has not been trained on."""
    with journal.timing("reward"):
        returns = model.predict(pairs.observation, pairs.action).sum(-1).cpu().numpy()
    gaps = (returns[..., 0] - returns[..., 1]).mean(0)
    decided = labels != 0.5
    if decided.any():
        journal.log("reward/new_pair_accuracy", np.mean((gaps * (labels - 0.5) > 0)[decided]))
