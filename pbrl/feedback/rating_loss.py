"""Least squares on rated segments, whose ratings are taken as samples of their mean reward."""

import numpy as np
import torch

from pbrl.feedback.loss import Loss, LossBatch, LossSetup, LossValue

_REACH = 0.8  # Of the targets. Nearer to 1, the tanh that ends the network is flat.


def targets(labels: np.ndarray) -> np.ndarray:
    """Centred and stretched, since early ratings are all low. That changes no policy's rank."""
    centred = labels - labels.mean()
    stretched: np.ndarray = centred * float(_REACH / (np.abs(centred).max() or 1))
    return stretched


class SquaredErrorLoss(Loss):
    """It has no accuracy to stop on, so fitting goes through all its epochs."""

    def __init__(self, setup: LossSetup) -> None:
        self._targets = torch.tensor(
            targets(setup.labels), dtype=torch.float32, device=setup.device
        )

    def __call__(self, batch: LossBatch) -> LossValue:
        means = batch.rewards[:, :, 0].mean(-1)
        losses = (means - self._targets[batch.index]).square().mean(1)
        return LossValue(losses.sum(), losses.detach().mean())

    def end_epoch(self) -> None:
        return None
