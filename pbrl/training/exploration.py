"""The state-entropy reward of PEBBLE's unsupervised phase."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor

from pbrl.agents.replay import Replay
from pbrl.compute.networks import divisor, spread
from pbrl.data.pictures import flat
from pbrl.data.transitions import Transitions
from pbrl.training.collector import RANDOM_CHUNK
from pbrl.training.rollout import order_of_play
from pbrl.training.run import Run

_PROJECTED = 64  # The numbers that stand for an observation with pictures.
_BLOCK = 128  # New states compared at a time, which bounds the distance matrix.


class StateEntropy:
    """Each state's distance to its k-th nearest other state, over a running standard deviation.

    Every state keeps its k least distances, and new states amend them. So each two states are
    compared once, where searching the replay for every batch compares them thousands of times.
    """

    def __init__(self, size: int, capacity: int, neighbours: int, device: torch.device) -> None:
        # float64, since |a|^2 + |b|^2 - 2ab cancels badly for near neighbours.
        self._states = torch.empty(capacity, size, dtype=torch.float64, device=device)
        self._nearest = self._states.new_full((capacity, neighbours), torch.inf)
        self._count = 0
        self._moments = self._states.new_zeros(3)  # Sums of 1, distance and its square.

    def add(self, states: Tensor) -> None:
        """Take in new states, (rows, size)."""
        neighbours = self._nearest.shape[1]
        for block in states.split(_BLOCK):
            old, end = self._count, self._count + len(block)
            self._states[old:end] = block
            distances = torch.cdist(
                self._states[:end], self._states[old:end], compute_mode="use_mm_for_euclid_dist"
            )
            distances[old:].fill_diagonal_(torch.inf)
            for rows, found in ((slice(old), distances[:old]), (slice(old, end), distances.T)):
                known = torch.cat([self._nearest[rows], found], 1)
                self._nearest[rows] = known.topk(neighbours, largest=False).values
            self._count = end

    def distances(self) -> Tensor:
        """Each state's distance to its k-th nearest other, or 0 while there are too few."""
        return self._nearest[: self._count, -1].nan_to_num(posinf=0)

    def rewards(self) -> Tensor:
        """The reward of every state so far. Each call counts towards the running deviation."""
        distances = self.distances()
        self._moments += torch.stack([(distances**power).sum() for power in range(3)])
        _, mean, square = self._moments / self._moments[0]
        return distances.div(divisor(spread(mean, (square - mean**2).clamp(min=0).sqrt())))


class EntropyRewarder:
    """Fills the exploration's replay, in which each transition's reward is its state's entropy."""

    phase = "neighbours"  # What its time counts as.

    def __init__(self, run: Run, generator: torch.Generator) -> None:
        explore, size = run.settings.explore, run.shape.observation_size
        capacity = run.settings.agent_steps(explore.steps)
        self.replay = run.new_replay(capacity, generator)
        self._device = run.device
        self._projection = None
        if run.shape.pictures:  # A random projection keeps distances, roughly.
            drawing = run.first_streams.torch("projection")
            self._projection = torch.randn(size, _PROJECTED, generator=drawing).to(run.device)
            size = _PROJECTED
        self._entropy = StateEntropy(size, capacity, explore.neighbours, run.device)

    def add(self, rows: Transitions) -> None:
        """New states change the rewards of the old ones too."""
        self.replay.add(rows, torch.zeros(len(rows)), before=self.replay.rows_added)
        states = torch.tensor(flat(rows.observation), device=self._device).float()
        self._entropy.add(states if self._projection is None else states @ self._projection)
        self.replay.rewards = self._entropy.rewards()


def play_back(run: Run) -> Iterator[Replay]:
    """The exploration's replay as it was after each chunk, for a reward learner to observe.

    It does not watch as that happens, so that conditions with different learners can still share
    one exploration.
    """
    settings, rows = run.settings, run.experience[0].read()
    rows = rows[order_of_play(len(rows), settings.rollout.envs)]
    rewarder = EntropyRewarder(run, run.streams.torch("observing", 0, run.device))
    random = settings.agent_steps(settings.explore.random_steps)
    later = range(random, len(rows), settings.chunk_rows())
    for start, end in pairwise([*range(0, random, RANDOM_CHUNK), *later, len(rows)]):
        rewarder.add(rows[start:end])
        yield rewarder.replay
