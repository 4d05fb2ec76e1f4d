"""The replay as an agent sees it: a ring of transitions on the agent's device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

import numpy as np
import torch
from torch import Tensor

from pbrl.data.pictures import flat
from pbrl.data.transitions import Transitions
from pbrl.plugins import Unusable
from pbrl.rewards.base import Labels


class Batch(NamedTuple):
    """Some transitions, as float32 tensors with a row for each."""

    observation: Tensor  # (rows, observation size)
    action: Tensor  # (rows, action size): in [-1, 1], or one-hot
    reward: Tensor  # (rows,)
    next_observation: Tensor
    terminal: Tensor  # (rows,): 1 where the task ended; 0 elsewhere, at time limits too


@dataclass(frozen=True)
class Sequences:
    """As a `Batch`, but each tensor is (size, length, ...): consecutive rows of one episode."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    next_observation: Tensor
    terminal: Tensor
    index: Tensor  # Each row's number in the run, which it keeps for good.


class Replay:
    """Keeps the latest `capacity` rows, in a ring in which a row's number decides its place.

    Where several copies of the environment play, rows come out of the order of their numbers. The
    ring then has `spare` places, so that none is written over while it is among the latest.

    Rewards come from the caller with each row and are never saved, so a replay that is loaded
    after a round holds the current model's rewards only.
    """

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        capacity: int,
        device: torch.device,
        generator: torch.Generator | None = None,
        spare: int = 0,
    ) -> None:
        self.capacity = capacity
        self._ring = ring = capacity + spare
        self._widths = [observation_size, action_size, observation_size, 1, 1]
        self.generator = generator  # On the device. All sampling draws on it.
        # QPA's hybrid replay: this share of each batch is from the latest episodes alone.
        self.recent_share = 0.0
        self.recent_episodes = 1
        # Observation, action, next observation, 1 unless the task ended there, and reward.
        self._rows = torch.zeros(ring, sum(self._widths), device=device)
        self._episode = torch.full((ring,), -1, device=device)  # Of the row in each place.
        self._row = torch.full((ring,), -1, device=device)
        self._end = 0  # How many rows the run has played.
        self._played = torch.zeros(capacity, dtype=torch.int64, device=device)  # A ring of rows.
        self._stops: dict[int, int] = {}  # By episode, the row after its last.
        self._began: list[int] = []  # How many rows had been played before each episode.
        self._sequences: dict[int, tuple[Tensor, Tensor]] = {}  # By length, once found.
        self.read_labels: Callable[[], Labels | None] = lambda: None
        self.read_learner: Callable[[], Any] = lambda: None

    def __len__(self) -> int:
        return min(self.capacity, self._end)

    @property
    def rows_added(self) -> int:
        """The run's rows so far, with any that are no longer held."""
        return self._end

    @property
    def labels(self) -> Labels | None:
        """All the labels so far, or None before the first."""
        return self.read_labels()

    @property
    def learner(self) -> Any:
        """A copy of the reward learner that the rewards come from, or None if they do not."""
        return self.read_learner()

    @property
    def rewards(self) -> Tensor:
        """Of all the rows that it holds, the oldest first."""
        return self._rows[self._last_played(len(self)) % self._ring, -1]

    @rewards.setter
    def rewards(self, values: Tensor) -> None:
        self._rows[self._last_played(len(self)) % self._ring, -1] = values.to(self._rows)

    def add(self, rows: Transitions, reward: Tensor, before: int | None = None) -> None:
        """Add rows in their order of play. With those before, they must reach back `capacity`.

        `before` is how many the run had played by then, which is otherwise the first one's number.
        """
        before = int(rows.row[0]) if before is None else before
        self._end = before + len(rows)
        episodes, firsts, counts = np.unique(rows.episode, return_index=True, return_counts=True)
        for first, episode, count in sorted(zip(firsts, episodes.tolist(), counts, strict=True)):
            if episode not in self._stops:
                self._began.append(before + int(first))
            self._stops[episode] = int(rows.row[first] + count)
        self._sequences.clear()

        if len(rows) > self._ring:  # Sequences go by their numbers, and so need the spare rows.
            rows, reward = rows[-self._ring :], reward[-self._ring :]
        device, turns = self._rows.device, np.arange(self._end - len(rows), self._end)
        seen, following = self._observations(rows)
        parts = [seen, rows.action, following, ~rows.terminal[:, None]]
        played = torch.from_numpy(np.concatenate(parts, 1, dtype=np.float32)).to(device)
        numbers = np.stack([rows.row, rows.row % self._ring, rows.episode, turns % self.capacity])
        row, place, episode, turn = torch.from_numpy(numbers).to(device)
        self._rows.index_copy_(0, place, torch.column_stack([played, reward.to(played)]))
        self._episode[place], self._row[place] = episode, row
        self._played[turn[-self.capacity :]] = row[-self.capacity :]

    def lower_rewards(self, by: float, at_ends: float) -> None:
        """Take `by` from each reward that it holds, and `at_ends` more where the task ended."""
        self._rows[:, -1] -= by + at_ends * (1 - self._rows[:, -2])

    @overload
    def sample(self, size: int) -> Batch: ...
    @overload
    def sample(self, size: int, length: int) -> Sequences: ...
    def sample(self, size: int, length: int | None = None) -> Batch | Sequences:
        """Uniformly random transitions; or with a `length`, sequences within one episode."""
        if length is None:
            return self._batch(self.sample_rows(1, size))
        if length not in self._sequences:
            self._sequences[length] = self._find_sequences(length)
        firsts, before = self._sequences[length]
        chosen = self._randint(0, int(before[-1]), size)
        if recent_rows := round(self.recent_share * size):
            oldest = before[:-1][-self.recent_episodes :][0]
            chosen[:recent_rows] = self._randint(int(oldest), int(before[-1]), recent_rows)
        episode = torch.searchsorted(before, chosen, right=True) - 1
        starts = firsts[episode] + chosen - before[episode]
        index = starts[:, None] + torch.arange(length, device=starts.device)
        return Sequences(*self._batch(self._rows[index % self._ring]), index)

    def sample_n_step(self, size: int, steps: int, discount: float) -> Batch:
        """Random transitions that each span so many steps, or fewer where their episode stops.

        `reward` is the discounted sum, and `next_observation` the last. `terminal` also holds the
        discount of the steps between, so that a one-step target on these is the n-step target.
        """
        return self._batch(self.sample_rows(1, size, steps, discount))

    def latest(self, count: int) -> Batch:
        """The last `count` rows, episode by episode, or all that it holds if those are fewer."""
        return self._batch(self._rows[self._last_played(count).sort().values % self._ring])

    def episode_ends(self, count: int) -> Tensor:
        """For each of the `latest` rows: whether it is the last of its episode among them."""
        episode = self._episode[self._last_played(count).sort().values % self._ring]
        return episode.diff(append=episode[-1:] + 1) != 0

    def sample_rows(self, batches: int, size: int, steps: int = 1, discount: float = 1) -> Tensor:
        """(batches * size, width): as `sample_n_step`, laid out as stored, batch after batch."""
        turns = self._randint(0, len(self), batches * size)
        if recent_rows := round(self.recent_share * size):
            first = max(self._began[-self.recent_episodes :][0], self._end - len(self))
            recent = self._randint(first, self._end, batches, recent_rows)
            turns.view(batches, size)[:, :recent_rows] = recent % self.capacity
        places = self._played[turns] % self._ring
        rows = self._rows.index_select(0, places)
        if steps == 1:
            return rows

        episode, weight = self._episode[places], torch.ones_like(rows[:, -1])
        for _ in range(steps - 1):
            following = (places + 1) % self._ring
            goes_on = (self._episode[following] == episode) & (
                self._row[following] > self._row[places]
            )
            places = following.where(goes_on, places)
            weight = (weight * discount).where(goes_on, weight)
            rows[:, -1] += goes_on * weight * self._rows[places, -1]
        outcome = slice(sum(self._widths[:2]), -1)
        rows[:, outcome] = self._rows[:, outcome].index_select(0, places)
        rows[:, -2] *= weight
        return rows

    def _observations(self, rows: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """What stands in the ring for these rows' observations, and for the next ones."""
        return rows.observation, rows.next_observation

    def _randint(self, low: int, high: int, *shape: int) -> Tensor:
        return torch.randint(low, high, shape, generator=self.generator, device=self._rows.device)

    def _find_sequences(self, length: int) -> tuple[Tensor, Tensor]:
        """The first row of each episode that is long enough, and the sequences before each."""
        firsts, stops = np.array(list(self._stops.items())).T.clip(self._end - len(self))
        counts = stops - firsts - length + 1
        if length < 1 or counts.max() < 1:
            raise Unusable(
                f"replay.sample() takes a length from 1 to that of the longest episode so far, "
                f"which has {(stops - firsts).max():,} rows; got {length}"
            )
        firsts, before = firsts[counts > 0], np.append(0, counts[counts > 0].cumsum())
        device = self._rows.device
        return torch.tensor(firsts, device=device), torch.tensor(before, device=device)

    def _last_played(self, count: int) -> Tensor:
        """The numbers of the last rows, in their order of play."""
        turns = torch.arange(self._end - min(count, len(self)), self._end, device=self._rows.device)
        return self._played[turns % self.capacity]

    def _batch(self, rows: Tensor) -> Batch:
        observation, action, following, continues, reward = rows.split(self._widths, -1)
        return Batch(observation, action, reward[..., 0], following, 1 - continues[..., 0])


class PictureReplay(Replay):
    """Frames stay in the host's memory, once each, and are stacked when they are sampled."""

    def __init__(self, pieces: int, *others: Any) -> None:
        """As a `Replay`, but it takes the number of pieces in an observation, and not its size."""
        super().__init__(1, *others)
        self._pieces = np.empty((2, self._ring, pieces), object)

    def _observations(self, rows: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """Their places."""
        places = rows.row % self._ring
        self._pieces[0, places], self._pieces[1, places] = rows.observation, rows.next_observation
        return places[:, None], places[:, None]

    def _batch(self, rows: Tensor) -> Batch:
        batch = super()._batch(rows)
        places = torch.stack([batch.observation, batch.next_observation])[..., 0].long().cpu()
        seen, following = (
            torch.from_numpy(flat(pieces[own])).to(rows.device).float()
            for pieces, own in zip(self._pieces, places.numpy(), strict=True)
        )
        return batch._replace(observation=seen, next_observation=following)
