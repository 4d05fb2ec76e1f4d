"""The features whose weighted sum is the score: five simple functions of each input."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pbrl.compute.networks import divisor, spread

PER_INPUT = 5
MOST_AXES = 3  # Of the points between which a distance is taken.
ZERO = -1  # As a place in a row, it stands for the number 0.
NO_PAIRS = torch.zeros(0, 2, MOST_AXES, dtype=torch.int64)
_BLOCK = 2**16  # Numbers of segments at a time, so that their features stay in the cache.


class Features:
    """Of *rows*: an observation and an action joined, (..., size).

    The *inputs* are a row's numbers, and then the distances between some pairs of points. A point
    is up to three of those numbers, or the origin.
    """

    def __init__(self, pairs: Tensor, centre: Tensor, scale: Tensor) -> None:
        self.pairs = pairs  # (distances, 2, MOST_AXES): places in a row
        self.centre = centre  # (inputs,)
        self.scale = scale

    @staticmethod
    def standardised_on(rows: Tensor, pairs: Tensor = NO_PAIRS) -> "Features":
        """With each input's mean and spread over these rows."""
        inputs = _with_distances(rows, pairs).flatten(0, -2)
        centre = inputs.mean(0)
        scale = divisor(spread(centre, inputs.std(0, correction=0)))
        return Features(pairs, centre, scale)

    def inputs(self, rows: Tensor) -> Tensor:
        """(..., inputs), in the task's units."""
        return _with_distances(rows, self.pairs)

    def of_inputs(self, inputs: Tensor) -> Tensor:
        """(..., PER_INPUT, inputs): a line, steps below, at and above the mean, and a V."""
        z = (inputs - self.centre) / self.scale
        steps = [0.4 * torch.tanh(1.5 * z + shift) for shift in (-1.5, 0, 1.5)]
        z = z.clamp(-5, 5)
        return torch.stack([0.5 * z, *steps, 0.5 * z.abs() - 0.4], -2)

    def __call__(self, rows: Tensor) -> Tensor:
        """(..., PER_INPUT * inputs)"""
        return self.of_inputs(self.inputs(rows)).flatten(-2)

    def segment_means(self, segments: Tensor) -> Tensor:
        """From (segments, ..., length, size) to their mean features, in float64."""
        blocks = segments.split(-(-_BLOCK // segments[0].numel()))
        return torch.cat([self(block).mean(-2) for block in blocks]).double()


def _with_distances(rows: Tensor, pairs: Tensor) -> Tensor:
    points = pad(rows, (0, 1))[..., pairs]
    distances = torch.linalg.vector_norm(points[..., 0, :] - points[..., 1, :], dim=-1)
    return torch.cat([rows, distances], -1)
