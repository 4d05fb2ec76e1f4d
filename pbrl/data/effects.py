"""What a reward depends on, for learners that can tell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Effects:
    """A curve for each input, the most important first. Their sum decides the reward.

    A *place* counts through an observation's numbers and then an action's. Curves are in standard
    deviations of that sum over the replay, and each is zero on average there.
    """

    first: np.ndarray  # (inputs,) int64: the input's place
    second: np.ndarray  # (inputs,) int64: another, if the input is their distance, or else -1
    share: np.ndarray  # (inputs,): its curve's variance, as a share of all the curves'
    value: np.ndarray  # (inputs, points): from the input's 1st percentile to its 99th
    effect: np.ndarray  # (inputs, points): the curve at those values
    spread: np.ndarray  # (inputs, points): its posterior standard deviation

    def names(self, of_places: Sequence[str]) -> list[str]:
        """Each input's name, given that of each place."""
        return [
            of_places[a] if b < 0 else f"distance of {of_places[a]} from {of_places[b]}"
            for a, b in zip(self.first, self.second, strict=True)
        ]
