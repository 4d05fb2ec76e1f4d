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

    first: np.ndarray  # (inputs,) int64: the input's place, or where a distance's one point begins
    second: np.ndarray  # (inputs,) int64: where its other point begins, or -1 for the origin
    axes: np.ndarray  # (inputs,) int64: the numbers in each point, or 0 if it is no distance
    share: np.ndarray  # (inputs,): its curve's variance, as a share of all the curves'
    value: np.ndarray  # (inputs, points): from the input's 1st percentile to its 99th
    effect: np.ndarray  # (inputs, points): the curve at those values
    spread: np.ndarray  # (inputs, points): its posterior standard deviation

    def names(self, of_places: Sequence[str]) -> list[str]:
        """Each input's name, given that of each place."""

        def point(place: int, axes: int) -> str:
            if place < 0:
                return "0"
            return (
                f"({', '.join(of_places[place : place + axes])})" if axes > 1 else of_places[place]
            )

        return [
            f"distance of {point(a, axes)} from {point(b, axes)}" if axes else of_places[a]
            for a, b, axes in zip(self.first, self.second, self.axes, strict=True)
        ]
