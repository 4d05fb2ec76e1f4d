"""A user's own loss, in the place of the one that a kind of feedback has."""

import torch
from torch import Tensor

from pbrl.feedback.loss import Loss, LossBatch, LossValue
from pbrl.plugins import Part


class PluginLoss(Loss):
    """Minimises what the user's function gives. `usual` still says how accurate a fit is."""

    def __init__(self, part: Part, usual: Loss) -> None:
        self._part = part
        self._function = part.as_function(positional=1)
        self._usual = usual

    def __call__(self, batch: LossBatch) -> LossValue:
        with torch.no_grad():
            self._usual(batch)
        if not batch.rewards.isfinite().all():
            raise FloatingPointError("training diverged: NaN or infinity in a reward; lower the lr")
        batch.rewards.register_hook(self._check_gradient)
        with self._part.running():
            total = self._function(batch)
        if not isinstance(total, Tensor) or total.numel() != 1:
            given = tuple(total.shape) if isinstance(total, Tensor) else type(total).__name__
            raise self._part.fault(
                f"must give a tensor with one number, the sum over the members; got {given}"
            )
        if not total.isfinite():
            raise self._part.fault(f"gave the loss {total.item()}")
        if not total.requires_grad:
            raise self._part.fault("gave a loss without a gradient; compute it from batch.rewards")
        total = total.reshape(())
        return LossValue(total, total.detach() / len(batch.rewards))

    def end_epoch(self) -> float | None:
        return self._usual.end_epoch()

    def _check_gradient(self, gradient: Tensor) -> None:
        if not gradient.isfinite().all():
            raise self._part.fault("gave a loss whose gradient holds NaN or infinity")
