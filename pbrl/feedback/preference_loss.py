"""The Bradley-Terry loss on pairs, with label smoothing and SURF's two additions."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pbrl.feedback.augmenting import cropped_gaps, pseudo_labels
from pbrl.feedback.loss import Loss, LossBatch, LossSetup, LossValue


def cross_entropy(gaps: Tensor, labels: Tensor) -> Tensor:
    """The loss of each pair, where P[left wins] = sigmoid(gap) (Metcalf et al. 2024, Eq. 1 and 2).

    A gap is the left return less the right; a label is the probability that left is better.
    """
    return binary_cross_entropy_with_logits(gaps, labels, reduction="none")


class BradleyTerryLoss(Loss):
    """Its accuracy is the share of the pairs that aren't ties which the members order rightly."""

    def __init__(self, setup: LossSetup) -> None:
        self._setup = setup
        self._settings = setup.settings
        self._decided = int((setup.labels != 0.5).sum()) * setup.settings.members
        self._ordered = torch.zeros((), device=setup.device)

    def __call__(self, batch: LossBatch) -> LossValue:
        gaps = cropped_gaps(batch.rewards, self._settings.crops, self._setup.generator)
        labels = batch.label[..., None].expand_as(gaps)
        self._ordered += (gaps * (labels - 0.5) > 0).float().mean(2).sum(1).sum()
        losses = cross_entropy(gaps.flatten(1), self._smoothed(labels).flatten(1)).mean(1)
        total = losses.sum()
        if self._settings.unlabelled:
            total = total + self._unlabelled_loss(batch.label.shape[1] * self._settings.unlabelled)
        return LossValue(total, losses.detach().mean())

    def end_epoch(self) -> float | None:
        ordered = float(self._ordered)
        self._ordered.zero_()
        return ordered / self._decided if self._decided else None

    def _unlabelled_loss(self, pairs: int) -> Tensor:
        """Each member learns from its own labels of random pairs, where it is sure of them."""
        rewards = self._setup.unlabelled_rewards(pairs)
        guessed, sure = pseudo_labels(rewards, self._settings.confidence)
        gaps = cropped_gaps(rewards, self._settings.crops, self._setup.generator)
        losses = cross_entropy(gaps, self._smoothed(guessed).expand_as(gaps))
        return (losses * sure).mean((1, 2)).sum()

    def _smoothed(self, labels: Tensor) -> Tensor:
        return labels * (1 - 2 * self._settings.smoothing) + self._settings.smoothing
