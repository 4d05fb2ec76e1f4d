"""Choosing the distances that the reward should see.

A sum of one curve for each input cannot say that a gripper is near a handle. With their distance as
a further input it can. There are too many such distances to fit them all, so they are screened.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pbrl.rewards.bayesian.features import MOST_AXES, PER_INPUT, ZERO
from pbrl.rewards.bayesian.posterior import Posterior

_ANCHORS = 48  # A distance starts at one of the most relevant inputs, so the time stays linear.
_ROWS_OF_A_SEGMENT = 5  # Enough for its mean distance, roughly.
_ROWS_FOR_RANGES = 500
_SHORTLIST = 200
_BLOCK = 2**18  # Distances at a time, so that they stay in the cache.


def possible_distances(segments: Tensor, posterior: Posterior) -> Tensor:
    """(distances, 2, MOST_AXES): pairs of points that can come near each other.

    A point is one to three neighbouring numbers of the observation, or the origin. `segments` has
    the labelled observations, (labels, sides, length, size), and `posterior` is of a fit to them.
    """
    size = segments.shape[-1]
    relevance = posterior.variance.view(PER_INPUT, -1)[0, :size]
    anchors = relevance.argsort(descending=True, stable=True)[:_ANCHORS]
    others, counts = torch.arange(ZERO, size), torch.arange(1, MOST_AXES + 1)
    first, second, axes = torch.cartesian_prod(anchors, others, counts).T
    is_new = (second > first) | ~torch.isin(second, anchors)
    is_apart = (second == ZERO) | ((first - second).abs() >= axes)
    fits = first.maximum(second) + axes <= size

    starts, steps = torch.stack([first, second], 1)[..., None], torch.arange(MOST_AXES)
    pairs = (starts + steps).where((steps < axes[:, None, None]) & (starts != ZERO), ZERO)
    pairs = pairs[is_new & is_apart & fits]

    rows = segments.flatten(0, -2)
    rows = pad(rows[:: -(-len(rows) // _ROWS_FOR_RANGES)], (0, 1))
    low, high = rows.quantile(rows.new_tensor([0.05, 0.95]), dim=0)
    a, b = pairs.unbind(1)
    return pairs[((low[a] < high[b]) & (low[b] < high[a])).any(1)]


def best_distances(segments: Tensor, posterior: Posterior, pairs: Tensor, count: int) -> Tensor:
    """Up to `count` of the `pairs`, which best explain what the fit has left over.

    Each gets Rao's score test. They are picked one at a time, given those before them.
    """
    rows = segments[:, :, :: max(1, segments.shape[2] // _ROWS_OF_A_SEGMENT)]
    by_place = pad(rows, (0, 1)).movedim(-1, 0).contiguous()

    def tested(some: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The likelihood's slope in each weight, the whitened columns, and what is new in them."""
        blocks = some.split(-(-_BLOCK // by_place[0].numel()))
        means = torch.cat([_mean_distances(by_place, block) for block in blocks], -1)
        added = torch.from_numpy(posterior.likelihood.contrast(means.double().numpy()))
        added = normalize(added, dim=0, eps=1e-100)  # So that no pair's units matter.
        whitened = posterior.sharpness[:, None] * added
        return posterior.slope @ added, whitened, posterior.unexplained(whitened)

    scores = [
        slope.square() / (whitened * new).sum(0).clamp(min=1e-12)
        for slope, whitened, new in map(tested, pairs.split(10 * _SHORTLIST))
    ]
    shortlist = pairs[torch.cat(scores).argsort(descending=True, stable=True)[:_SHORTLIST]]
    slope, whitened, new = tested(shortlist)
    information = whitened.T @ new
    floor = 0.02 * information.diagonal() + 1e-12  # Or a near copy of a pick could score highly.
    picked: list[int] = []
    while len(picked) < count:
        score = slope.square() / (information.diagonal() + floor)
        if score[best := int(score.argmax())] <= 1:  # As much as chance gives.
            break
        picked.append(best)
        along = information[best] / information[best, best]
        slope = slope - along * slope[best]
        information = information - along.outer(information[best])
    return shortlist[picked]


def _mean_distances(by_place: Tensor, pairs: Tensor) -> Tensor:
    """From (size + 1, labels, sides, length) to (labels, sides, pairs)."""
    squares = torch.zeros(len(pairs), *by_place.shape[1:])
    for a, b in pairs.permute(2, 1, 0):
        squares += (by_place[a] - by_place[b]).square_()
    return squares.sqrt_().mean(-1).movedim(0, -1)
