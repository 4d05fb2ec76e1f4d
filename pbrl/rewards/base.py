"""The interface of a reward learner."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from pbrl.compute.logger import MetricsLogger
from pbrl.data.effects import Effects
from pbrl.data.pairs import LabelledPairs
from pbrl.data.transitions import Transitions
from pbrl.feedback import feedback_of
from pbrl.settings import Settings

_BLOCK = 1024  # Rows predicted at a time: the activations stay in the cache.

ReadRows = Callable[[], Transitions]  # Rows take time to load, so a learner asks if it needs them.


@dataclass(frozen=True)
class RewardSetup:
    """What a reward learner is made from."""

    observation_size: int
    action_size: int
    settings: Settings
    device: torch.device
    logger: MetricsLogger


class RewardLearner(Protocol):
    """Fits a reward to labels, and predicts it with its uncertainty.

    One is made for each stage, and is then either initialised or loaded. Methods that take long
    are generators, which yield whenever they have made progress.
    """

    setup: RewardSetup

    def initialise(self, observation: np.ndarray, generator: torch.Generator) -> None:
        """Start afresh, knowing the observations so far, (rows, size)."""

    def pretrain(self, replay: ReadRows, generator: torch.Generator) -> Iterator[None]:
        """Learn from the whole replay without labels, before a round's pairs are chosen."""
        return iter(())

    def fit(
        self, data: LabelledPairs, recent: ReadRows, generator: torch.Generator
    ) -> Iterator[None]:
        """Learn from all the labels so far. `recent` reads the episodes that pairs come from."""

    def rewards(self, observation: Tensor, action: Tensor) -> Tensor:
        """From (rows, size) to (members, rows).

        The members' mean is the reward, and their spread its uncertainty. This is what is exported.
        """

    def beliefs(self, observation: np.ndarray, action: np.ndarray) -> Tensor:
        """What queries see, (members, rows): rewards whose sums over segments predict labels.

        Only a learner that reshapes its rewards for the agent has any others to give.
        """
        return self.predict(observation, action)

    def effects(self) -> Effects | None:
        """After a fit: how the reward depends on each input, if this learner can tell."""
        return None

    def model_state(self) -> dict[str, Tensor]:
        """What it takes to predict rewards. It is kept for each round."""

    def training_state(self) -> dict[str, Tensor]:
        """What only further training needs. It is kept until the next round."""

    def load(self, saved: Mapping[str, Tensor], *, to_train: bool) -> None:
        """Take over a stored model state, and with `to_train` a training state too."""

    def freeze(self) -> nn.Module:
        """End training, for export. Gives a module that holds any modules that `rewards` calls."""

    @torch.no_grad()
    def predict(self, observation: np.ndarray, action: np.ndarray) -> Tensor:
        """`rewards` for arrays of any shape and length: (..., size) to (members, ...)."""
        blocks = [
            torch.tensor(part.reshape(-1, part.shape[-1]), device=self.setup.device).split(_BLOCK)
            for part in (observation, action)
        ]
        rewards = torch.cat([self.rewards(*block) for block in zip(*blocks, strict=True)], 1)
        return rewards.view(len(rewards), *observation.shape[:-1])

    def log_accuracy(self, key: str, data: LabelledPairs) -> None:
        """Log how often it orders segments as these labels do, if they order any."""
        with self.setup.logger.timing("reward"):
            returns = self.predict(data.pairs.observation, data.pairs.action).sum(-1)
        accuracy = feedback_of(self.setup.settings).accuracy(data.label, returns.cpu().numpy())
        if accuracy is not None:
            self.setup.logger.log(key, accuracy)
