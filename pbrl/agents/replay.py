"""The replay as the learner holds it: a ring on the learner's device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pbrl.data.transitions import Transitions


class Batch(NamedTuple):
    """Views of one tensor, (width, batch), with all that an update reads, its noise included."""

    observation_action: Tensor
    observation: Tensor
    next_observation: Tensor
    continues: Tensor  # 0 where the task ended; 1 elsewhere, at time limits too
    reward: Tensor
    noise: Tensor
    next_noise: Tensor

    @staticmethod
    def width(observations: int, actions: int) -> int:
        return 2 * observations + 3 * actions + 2

    @staticmethod
    def of(columns: Tensor, observations: int, actions: int) -> "Batch":
        sizes = [observations + actions, observations, 1, 1, actions, actions]
        joined, *rest = columns.split(sizes)
        return Batch(joined, joined[:observations], *rest)


class Replay:
    """Keeps the latest `capacity` rows; row r of the run lies at r % capacity.

    Rewards come from the caller with each row and are never saved, so a replay that is loaded
    after a round holds the current model's rewards only.
    """

    def __init__(
        self, observations: int, actions: int, capacity: int, device: torch.device
    ) -> None:
        self.capacity, self._noises = capacity, 2 * actions
        width = Batch.width(observations, actions) - self._noises
        self._rows = torch.empty(capacity, width, device=device)
        self.reward = self._rows[:, -1]
        self._next = 0
        self._episodes: list[int] = []  # The rows on which they began.

    def add(self, rows: Transitions, reward: Tensor) -> None:
        """`rows` follow on those added before, and all of them together reach back `capacity`."""
        rows, reward, device = rows[-self.capacity :], reward[-self.capacity :], self._rows.device
        parts = [rows.observation, rows.action, rows.next_observation, ~rows.terminal[:, None]]
        places = torch.tensor(rows.row % self.capacity, device=device)
        self._rows[places, :-1] = torch.tensor(np.hstack(parts), device=device)
        self.reward[places] = reward.to(self.reward)
        self._next = int(rows.row[-1]) + 1
        known = self._episodes[-1:]
        self._episodes += [row for row in np.unique(rows.episode).tolist() if [row] != known]

    def sample(
        self,
        updates: int,
        batch: int,
        generator: torch.Generator,
        *,
        recent: int = 0,
        episodes: int = 1,
    ) -> Tensor:
        """(updates, batch, Batch.width): uniformly drawn rows, with fresh noise.

        `recent` rows of each batch come from the last `episodes` alone (QPA's hybrid replay).
        """
        count, device = updates * batch, self._rows.device
        size = min(self.capacity, self._next)
        places = torch.randint(size, (count,), generator=generator, device=device)
        if recent:
            first = max(self._episodes[-episodes:][0], self._next - size)
            late = torch.randint(
                first, self._next, (updates, recent), generator=generator, device=device
            )
            places.view(updates, batch)[:, :recent] = late % self.capacity
        noise = torch.randn(count, self._noises, generator=generator, device=device)
        return torch.cat([self._rows.index_select(0, places), noise], 1).view(updates, batch, -1)
