"""Ratings of single segments: the scale, the synthetic rater, and agreement on numbers.

A rating is a whole number from 1 to `rating.levels`. A label is a segment's mean rating, or NaN.
"""

import math
from typing import Any

import numpy as np

from pbrl.settings import RatingSettings, Settings, TeacherName

_ROUNDING = 1e-6  # Of a class. Sums of rewards fall short of a boundary by less than this.


def quality(true_reward: np.ndarray, settings: Settings) -> np.ndarray:
    """From (..., length) to each segment's mean reward per step, on a scale of 0 to 1."""
    mean = true_reward.mean(-1, dtype=np.float64) / settings.action_repeat
    bottom, top = settings.rating.bottom, settings.rating.top
    share: np.ndarray = ((mean - bottom) / (top - bottom)).clip(0, 1)
    return share


def on_scale(quality: np.ndarray, settings: RatingSettings) -> np.ndarray:
    """The classes are equally wide, and a boundary belongs to the class above it."""
    below = np.floor(quality * settings.levels + _ROUNDING)
    rating: np.ndarray = 1 + below.clip(0, settings.levels - 1)
    return rating


def rate(
    teacher: TeacherName,
    true_reward: np.ndarray,
    settings: Settings,
    generator: np.random.Generator,
) -> np.ndarray:
    """The labels of segments whose rewards are `true_reward`, (segments, 1, length)."""
    seen, rater = quality(true_reward[:, 0], settings), settings.teacher
    if teacher == "biased":
        seen = seen**rater.bias
    if teacher != "oracle":
        variance = math.prod(range(1, 2 * rater.noise_degree, 2))  # Of a Gaussian's odd power.
        draws = generator.standard_normal(len(seen)) ** rater.noise_degree
        seen = seen + rater.noise * draws / math.sqrt(variance)
    return on_scale(seen, settings.rating)


def krippendorff_alpha(item: np.ndarray, rating: np.ndarray) -> float | None:
    """With the interval metric. Both have an entry for each rating; items are numbered from 0."""
    paired = np.bincount(item)[item] > 1
    item, rating = item[paired], rating[paired]
    if not len(rating) or rating.min() == rating.max():
        return None
    counts = np.bincount(item)[item]
    within = np.square(rating - np.bincount(item, rating)[item] / counts) * counts / (counts - 1)
    return float(1 - within.mean() / rating.var(ddof=1))


def statistics(item: np.ndarray, annotator: np.ndarray, rating: np.ndarray) -> dict[str, Any]:
    """A rating is NaN where its annotator could not tell."""
    told = ~np.isnan(rating)
    return {
        "segments": len(np.unique(item)),
        "votes": len(item),
        "annotators": len(np.unique(annotator)),
        "krippendorff_alpha": krippendorff_alpha(item[told], rating[told]),
        "mean_rating": float(rating[told].mean()) if told.any() else None,
    }


def concordance(labels: np.ndarray, scores: np.ndarray) -> float | None:
    """Of any two segments with different labels: how often their scores are in the same order."""
    right = compared = 0
    for label in np.unique(labels)[1:]:
        lower, ours = np.sort(scores[labels < label]), scores[labels == label]
        right += int(np.searchsorted(lower, ours).sum())
        compared += len(lower) * len(ours)
    return right / compared if compared else None
