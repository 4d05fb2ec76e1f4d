"""Signs that a learned reward is wrong. docs/metrics.md gives the rules and how they were set."""

from collections.abc import Iterable

import numpy as np

VARYING_EPISODES = (
    "episodes end early or vary in length, which leaks reward: a positive learned reward teaches "
    "the policy to survive, and a negative one to end the episode, whatever was preferred"
)

_FEWEST_LABELS, _ENOUGH_LABELS = 60, 400
_NEAR_CHANCE, _DOUBT = 0.6, 0.64  # 0.64 / sqrt(n) is a coin's one-sided 90% bound.
_FEWEST_EPISODES, _MOST_BLOCKS, _STANDARD_ERRORS, _SHARE_OF_RANGE = 5, 10, 3, 0.25


def near_chance(rounds: Iterable[tuple[float, int]], query: str) -> str | None:
    """`rounds` has each one's accuracy on its new labels, and their number; the newest first.

    A query picks hard pairs, on which a sound model scores little more than `_NEAR_CHANCE`, so
    there it must be clearly under. `entropy` picks the very pairs that are a toss-up.
    """
    right, count = 0.0, 0
    for accuracy, labels in rounds:
        right, count = right + accuracy * labels, count + labels
        if count >= _ENOUGH_LABELS:
            break
    if count < _FEWEST_LABELS or query == "entropy":
        return None
    if right / count >= _NEAR_CHANCE - (query != "uniform") * _DOUBT / count**0.5:
        return None
    return (
        f"accuracy on new pairs is near chance: {right / count:.0%} on the last {count:,} labels, "
        "before training on them. The labels may be noise, or turn on what is not observed"
    )


def gamed(true: np.ndarray, learned: np.ndarray) -> str | None:
    """Both have each whole episode's return so far; `learned` under one and the same model."""
    size = max(_FEWEST_EPISODES, len(true) // _MOST_BLOCKS)
    if len(true) < 2 * size:
        return None
    blocks = np.stack([true, learned])[:, len(true) % size :].reshape(2, -1, size)
    means, variances = blocks.mean(2), blocks.var(2, ddof=1) / size
    since = means[:, -1:] - means  # From each block to the latest.
    clear = np.abs(since) > _STANDARD_ERRORS * np.sqrt(variances[:, -1:] + variances)
    fell = since[0] < -_SHARE_OF_RANGE * np.ptp(means[0])
    if not (parted := fell & (since[1] > 0) & clear.all(0)).any():
        return None
    best = np.where(parted, means[0], -np.inf).argmax()
    (was, now), (thought, thinks) = means[:, [best, -1]]
    return (
        f"learned return climbed ({thought:,.1f} to {thinks:,.1f}) while true return fell "
        f"({was:,.1f} to {now:,.1f}). The policy may be exploiting a wrong reward"
    )
