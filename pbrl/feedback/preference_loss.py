"""Fitting the reward ensemble to labelled pairs under the Bradley-Terry model."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pbrl.compute.device import flushing_denormals
from pbrl.compute.logger import MetricsLogger
from pbrl.data.pairs import Pairs
from pbrl.data.transitions import Transitions
from pbrl.feedback.augmenting import Unlabelled, cropped_gaps, pseudo_labels
from pbrl.rewards.ensemble import RewardModel
from pbrl.settings import RewardSettings


def preference_loss(gaps: Tensor, labels: Tensor) -> Tensor:
    """Each member's cross-entropy (Eq. 2), where P[left wins] = sigmoid(gap) (Eq. 1).

    Both are (members, pairs). A gap is the left return less the right; a label is the
    probability that left is preferred, 0.5 for a tie.
    """
    return binary_cross_entropy_with_logits(gaps, labels, reduction="none").mean(1)


def _smoothed(labels: Tensor, settings: RewardSettings) -> Tensor:
    return labels * (1 - 2 * settings.smoothing) + settings.smoothing


def gradients(
    model: RewardModel,
    observation: Tensor,
    action: Tensor,
    labels: Tensor,
    settings: RewardSettings,
    generator: torch.Generator,
    unlabelled: Unlabelled | None = None,
) -> tuple[list[Tensor], Tensor, Tensor]:
    """Gradients, losses and how many of its pairs each member orders rightly.

    Segments are (members, pairs, 2, length, size).
    """
    gaps = cropped_gaps(model.of_segments(observation, action), settings.crops, generator)
    wanted = labels[..., None].expand_as(gaps)
    losses = preference_loss(gaps.flatten(1), _smoothed(wanted, settings).flatten(1))
    # The sum, not the mean: a member's gradient must not depend on the ensemble's size.
    total = losses.sum()
    if unlabelled:
        rewards = model.of_segments(
            *unlabelled.draw(len(labels), labels.shape[1] * settings.unlabelled)
        )
        guessed, sure = pseudo_labels(rewards, settings.confidence)
        seen = cropped_gaps(rewards, settings.crops, generator)
        guessed = _smoothed(guessed, settings)
        each = binary_cross_entropy_with_logits(seen, guessed.expand_as(seen), reduction="none")
        total = total + (each * sure).mean((1, 2)).sum()
    return (
        model.gradients(total),
        losses.detach(),
        (gaps * (wanted - 0.5) > 0).float().mean(2).sum(1),
    )


def fit(
    model: RewardModel,
    pairs: Pairs,
    labels: np.ndarray,
    settings: RewardSettings,
    generator: torch.Generator,
    logger: MetricsLogger,
    recent: Transitions | None = None,
) -> Iterator[None]:
    """Train until the members order the pairs that aren't ties well enough. Yields each batch.

    Unlabelled pairs come from `recent`.
    """
    observation, action, target = (
        torch.tensor(array, dtype=torch.float32, device=model.device)
        for array in (pairs.observation, pairs.action, labels)
    )
    decided = int((labels != 0.5).sum()) * model.members
    unlabelled = Unlabelled(recent, action.shape[2], generator, model.device) if recent else None
    epochs, loss, accuracy = 0, 0.0, 0.0
    while epochs < settings.epochs and accuracy <= settings.stop_accuracy:
        orders = [torch.randperm(len(labels), generator=generator) for _ in range(model.members)]
        totals = torch.zeros(2, device=model.device)
        for chosen in torch.stack(orders).to(model.device).split(settings.batch, 1):
            with logger.timing("reward"), flushing_denormals():
                batch = observation[chosen], action[chosen], target[chosen]
                found, losses, ordered = gradients(model, *batch, settings, generator, unlabelled)
                model.adam.step(found)
                totals[0] += losses.mean() * chosen.shape[1]
                totals[1] += ordered.sum()
            yield
        total_loss, right = totals.tolist()
        epochs, loss, accuracy = epochs + 1, total_loss / len(labels), right / max(decided, 1)
    logger.log("reward/epochs", epochs)
    logger.log("reward/loss", loss)
    if decided:
        logger.log("reward/train_accuracy", accuracy)


def assess(model: RewardModel, pairs: Pairs, labels: np.ndarray, logger: MetricsLogger) -> None:
    """Log how the ensemble does on pairs that it has not been trained on."""
    with logger.timing("reward"):
        returns = model.predict(pairs.observation, pairs.action).sum(-1).cpu().numpy()
    gaps = (returns[..., 0] - returns[..., 1]).mean(0)
    decided = labels != 0.5
    if decided.any():
        logger.log("reward/new_pair_accuracy", np.mean((gaps * (labels - 0.5) > 0)[decided]))
