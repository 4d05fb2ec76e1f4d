"""Choosing the pairs to ask about."""

import numpy as np

from pbrl import plugins
from pbrl.data.pairs import Pairs, random_starts
from pbrl.data.transitions import Transitions
from pbrl.settings import Settings


def win_probability(gaps: np.ndarray) -> np.ndarray:
    """Bradley-Terry (Eq. 1), for gaps of left return less right. This form cannot overflow."""
    probability: np.ndarray = 0.5 + 0.5 * np.tanh(gaps / 2)
    return probability


def disagreement(wins: np.ndarray) -> np.ndarray:
    """The standard deviation over the members of their win probabilities, (members, pairs)."""
    spread: np.ndarray = wins.std(0)
    return spread


def entropy(wins: np.ndarray) -> np.ndarray:
    """The entropy, in nats, of the ensemble's mean win probability."""
    win = wins.mean(0).clip(1e-12, 1 - 1e-12)
    nats: np.ndarray = -(win * np.log(win) + (1 - win) * np.log1p(-win))
    return nats


def own_scores(
    path: str, pairs: Pairs, predicted: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """A query is not shown the true reward."""
    segments = plugins.Segments(pairs.observation, pairs.action)
    return plugins.numbers_from(path, segments, predicted, generator)


def choose(
    rows: Transitions,
    rewards: np.ndarray,
    query: str,
    count: int,
    settings: Settings,
    generator: np.random.Generator,
) -> tuple[Pairs, float]:
    """One round's pairs from `rows`, given each member's rewards for them, (members, rows).

    Also returns the ensemble's mean disagreement over all the random candidates.
    """
    length = settings.decisions(settings.rounds.segment_steps)
    candidates = count * settings.rounds.candidates
    starts = random_starts(rows, candidates, length, generator, settings.sides)
    running = np.pad(rewards.cumsum(1, dtype=np.float64), ((0, 0), (1, 0)))
    returns = running[:, starts + length] - running[:, starts]
    if settings.rates:  # The members' mean rewards take the place of their win probabilities.
        wins = returns[..., 0] / length
    else:
        wins = win_probability(returns[..., 0] - returns[..., 1])
    if plugins.is_own(query):
        predicted = rewards[:, starts[..., None] + np.arange(length)]
        scores = own_scores(query, Pairs.cut(rows, starts, length), predicted, generator)
    else:
        scores = entropy(wins) if query == "entropy" else disagreement(wins)
    if query != "uniform":
        starts = starts[np.argsort(-scores, kind="stable")]
    return Pairs.cut(rows, starts[:count], length), float(disagreement(wins).mean())
