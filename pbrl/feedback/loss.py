"""The interface of the loss that a reward ensemble minimises."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pbrl.plugins import metrics
from pbrl.settings import RewardSettings


@dataclass(frozen=True)
class LossSetup:
    """What a loss is told before one fit."""

    labels: np.ndarray  # (all pairs,)
    settings: RewardSettings
    device: torch.device
    generator: torch.Generator  # On the CPU.
    # Draws so many unlabelled pairs for each member, and gives their rewards as a batch has them.
    unlabelled_rewards: Callable[[int], Tensor]


@dataclass(frozen=True)
class LossBatch:
    """Some labelled pairs. Each member of the ensemble has its own."""

    rewards: Tensor  # (members, pairs, sides, length), with gradients
    label: Tensor  # (members, pairs): the probability that left is better, or the rating
    index: Tensor  # (members, pairs): each pair's lasting place among the run's labels
    round: Tensor  # (members, pairs): the round that asked it, counted from 1
    state: dict[str, Tensor]  # It is stored with the stage, and so lasts from round to round.

    log = staticmethod(metrics.log)


@dataclass(frozen=True)
class LossValue:
    """What one batch comes to. Each is a scalar."""

    # What is minimised. It is the sum over the members and not their mean, so that a member's
    # gradient does not depend on the size of the ensemble.
    total: Tensor
    logged: Tensor  # A member's mean loss on the labelled pairs.


class Loss(Protocol):
    """It lives for one fit."""

    def __call__(self, batch: LossBatch) -> LossValue:
        """The loss of one batch."""

    def end_epoch(self) -> float | None:
        """The accuracy of the batches since the last call, if fitting is to stop on that."""
