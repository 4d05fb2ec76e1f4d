"""Holding out labelled pairs so that no step of theirs is in any pair that is fitted.

Segments that are cut from the same episodes overlap. A model that has been told about most of a
segment predicts its label better than that of a new one.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from pbrl.data.pairs import LabelledPairs, Pairs
from pbrl.feedback.base import Feedback
from pbrl.feedback.preferences import TIE
from pbrl.rewards.model import RewardModel

Fit = Callable[[LabelledPairs], RewardModel]  # Makes a new model, and fits it.

_FEWEST_QUESTIONS = 25
_ENOUGH = 100  # Pairs that have been held out. Until then, one trial follows another.
_FITTED_FOR_EACH = 4  # Pairs, for each that is held out.
_LEAST_FITTED = 0.2  # Of all pairs. A model of fewer would say little of the whole one.


def steps_by_content(pairs: Pairs) -> np.ndarray:
    """(pairs, sides, length): a number for each step, of pairs that may come from several runs.

    Steps are the same if their rows, observations and actions are. A segment whose row is unknown
    has -1 there, and goes by the other two.
    """
    starts = pairs.row[..., None]
    rows = np.where(starts < 0, -1, starts + np.arange(pairs.action.shape[2]))
    columns = (each.reshape(rows.size, -1) for each in (pairs.observation, pairs.action))
    steps = zip(rows.flat, *(map(np.ndarray.tobytes, each) for each in columns), strict=True)
    return np.asarray(pd.factorize(np.fromiter(map(hash, steps), np.int64))[0].reshape(rows.shape))


def trials(
    data: LabelledPairs,
    steps: np.ndarray,
    fit: Fit,
    feedback: Feedback,
    generator: np.random.Generator,
) -> Iterator[tuple[RewardModel, LabelledPairs]]:
    """Models of some of the labels, each with pairs of which it has seen no step."""
    for fitted, held in folds(steps, generator):
        if feedback.tells_apart(data.label[fitted]):
            yield fit(data[generator.permutation(np.flatnonzero(fitted))]), data[held]


def accuracy(found: Iterable[tuple[RewardModel, LabelledPairs]]) -> tuple[float | None, int]:
    """Over as many such trials as it takes. With it, how many of their pairs were not ties."""
    right, decided, tried = 0.0, 0, 0
    for model, unseen in found:
        if (share := model.accuracy(unseen)) is not None:
            count = int((unseen.label != TIE).sum())
            right, decided = right + share * count, decided + count
        if (tried := tried + len(unseen)) >= _ENOUGH:
            break
    return right / decided if decided else None, decided


def folds(
    steps: np.ndarray, generator: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Which pairs to fit, and which to hold out, as masks. No pair is held out twice.

    `steps` is (pairs, sides, length), and numbers each step. Without any overlap there are five
    folds, each of a fifth. With much, a fold is some whole episodes, and the pairs that have one
    side in those are not used in it. Too few pairs give no fold.
    """
    if len({frozenset(side.tobytes() for side in pair) for pair in steps}) < _FEWEST_QUESTIONS:
        return
    places, start = _places(steps, generator), 0

    def split(stop: int) -> tuple[np.ndarray, np.ndarray]:
        held = np.asarray(((start <= places) & (places < stop)).all(1))
        is_seen = np.zeros(steps.max() + 1, bool)
        is_seen[steps[held]] = True
        return ~is_seen[steps].any((1, 2)), held

    def is_enough(stop: int) -> bool:
        fitted, held = split(stop)
        return bool(_FITTED_FOR_EACH * held.sum() >= fitted.sum())

    while start < places.size:
        stop = bisect_left(range(places.size), True, start + 1, key=is_enough)
        fitted, held = split(stop)
        if held.any() and fitted.sum() >= max(held.sum(), _LEAST_FITTED * len(steps)):
            yield fitted, held
        start = stop


def _places(steps: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """(pairs, sides): an order of the segments in which those that overlap are close together.

    A *group* is the segments that overlaps connect. The groups come as they do in the shuffled
    pairs, so that the two sides of a pair are close too, where overlaps leave the choice.
    """
    pairs, sides, length = steps.shape
    count, nodes = pairs * sides, pairs * sides + steps.max() + 1
    edges = np.arange(count).repeat(length), count + steps.ravel()
    graph = sparse.csr_array((np.ones(steps.size, bool), edges), shape=(nodes, nodes))
    groups = csgraph.connected_components(graph, directed=False)[1][:count]
    shuffled = groups.reshape(pairs, sides)[generator.permutation(pairs)].ravel()
    turns = pd.Index(pd.unique(shuffled)).get_indexer(groups)
    within = np.argsort(csgraph.reverse_cuthill_mckee(graph))[:count]
    return np.argsort(np.lexsort((within, turns))).reshape(pairs, sides)
