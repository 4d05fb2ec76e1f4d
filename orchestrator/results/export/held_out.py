"""Holding out labelled pairs so that no step of theirs is in any pair that is fitted.

Segments that are cut from the same episodes overlap. A model that has been told about most of a
segment predicts its label better than that of a new one.
"""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from pbrl.data.pairs import Pairs

_FEWEST_QUESTIONS = 25
_FITTED_FOR_EACH = 4  # Pairs, for each that is held out.
_LEAST_FITTED = 0.2  # Of all pairs. A model of fewer would say little of the whole one.


def steps_by_content(pairs: Pairs) -> np.ndarray:
    """(pairs, sides, length): a number for each step, of pairs that may come from several runs.

    Steps are the same if their rows, observations and actions are. A segment whose row is unknown
    has -1 there, and goes by the other two.
    """
    starts = pairs.row[..., None]
    rows = np.where(starts < 0, -1, starts + np.arange(pairs.action.shape[2]))
    steps = np.concatenate([pairs.observation, pairs.action], -1)
    table = pd.DataFrame(steps.reshape(rows.size, -1)).assign(row=rows.ravel())
    hashes = pd.util.hash_pandas_object(table, index=False)
    return np.asarray(pd.factorize(hashes)[0].reshape(steps.shape[:-1]))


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
