"""Signs that a learned reward is wrong. docs/metrics.md gives the rules and how they were set."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pbrl.queries import Difficulty

SAW_ORACLE = (
    "its reward learner has read the oracle's labels, which are for logging only. Its result "
    "counts as learned from the run's own labels only if they changed nothing"
)

_FEWEST_LABELS = 60
_MANY_LABELS = 200
_ENOUGH_LABELS = 400
_NEAR_CHANCE = 0.6
_DOUBT = 0.64  # 0.64 / sqrt(n) is a coin's one-sided 90% bound.
_FEWEST_BETS = 80
_CLEAR_LEAD = 1.645  # In standard deviations: a coin's one-sided 95% bound.

_FEWEST_EPISODES = 5  # In a block.
_MOST_BLOCKS = 10
_STANDARD_ERRORS = 3
_SHARE_OF_RANGE = 0.25


class Predicted(NamedTuple):
    """How a model has done on some labels, before it learned from them."""

    accuracy: float
    labels: int  # Without the ties.
    # A learner with a posterior stakes on each pair its lean, which is how far its chance of a win
    # is from a half. These are its winnings, and their variance if the answers are a coin's.
    winnings: float = 0
    variance: float = 0

    @property
    def lead(self) -> float | None:
        """In standard deviations over a coin, however the pairs were chosen, if it has staked."""
        return self.winnings / self.variance**0.5 if self.variance else None


def pooled(rounds: Iterable[Sequence[float]], enough: int = _ENOUGH_LABELS) -> Predicted:
    """Of as many rounds as have `enough` labels. They are `Predicted`s, with the newest first."""
    right, count, winnings, variance = 0.0, 0, 0.0, 0.0
    for accuracy, labels, *stakes in rounds:
        won, spread = stakes or (0, 0)
        right, count = right + accuracy * labels, count + int(labels)
        winnings, variance = winnings + won, variance + spread
        if count >= enough:
            break
    return Predicted(right / max(1, count), count, winnings, variance)


def near_chance(
    rounds: Sequence[Sequence[float]], difficulty: Difficulty, ties: int = 0
) -> str | None:
    """A warning if the model has been no better than a coin on pairs that were new to it.

    `rounds` is as for `pooled`. On hard pairs a sound model scores little more than `_NEAR_CHANCE`,
    so there it must be clearly under. A model of under `_MANY_LABELS` may be no better than a coin
    on those, and still be sound.

    The most informative pairs are all but toss-ups, so there the stakes decide. Each of the run's
    `ties` cancels a label: where many pairs are equal, most other answers are guesses too.
    """
    latest = pooled(rounds)
    accuracy, count = latest[:2]
    if difficulty is Difficulty.INFORMATIVE and (lead := latest.lead) is not None:
        if sum(each[1] for each in rounds) - ties < _FEWEST_BETS or lead >= _CLEAR_LEAD:
            return None
    else:
        is_hard = difficulty is not Difficulty.TYPICAL
        if count < (_MANY_LABELS if is_hard else _FEWEST_LABELS):
            return None
        margin = _DOUBT / count**0.5 if is_hard or count < _MANY_LABELS else 0
        if accuracy >= _NEAR_CHANCE - margin or difficulty is Difficulty.TOSS_UP:
            return None
    return (
        f"accuracy on new pairs is near chance: {accuracy:.0%} on the last {count:,} labels, "
        "before training on them. The labels may be noise, or turn on what is not observed"
    )


def reward_hacking(true: np.ndarray, learned: np.ndarray) -> str | None:
    """A warning if the learned return has clearly climbed while the true one clearly fell.

    Both have each whole episode's return so far; `learned` under one and the same model.
    """
    size = max(_FEWEST_EPISODES, len(true) // _MOST_BLOCKS)
    if len(true) < 2 * size:
        return None
    blocks = np.stack([true, learned])[:, len(true) % size :].reshape(2, -1, size)
    means, variances = blocks.mean(2), blocks.var(2, ddof=1) / size
    since = means[:, -1:] - means  # From each block to the latest.
    clear = np.abs(since) > _STANDARD_ERRORS * np.sqrt(variances[:, -1:] + variances)
    fell = since[0] < -_SHARE_OF_RANGE * np.ptp(means[0])
    parted = fell & (since[1] > 0) & clear.all(0)
    if not parted.any():
        return None
    best = np.where(parted, means[0], -np.inf).argmax()
    (was, now), (thought, thinks) = means[:, [best, -1]]
    return (
        f"learned return climbed ({thought:,.1f} to {thinks:,.1f}) while true return fell "
        f"({was:,.1f} to {now:,.1f}). The policy may be exploiting a wrong reward"
    )
