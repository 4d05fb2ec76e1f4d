"""A user's own query."""

import numpy as np

from pbrl import plugins
from pbrl.queries.base import Candidates, Query


class PluginQuery(Query):
    """Calls the `plugins.Query` at an import path. That is not shown the true reward."""

    def __init__(self, path: str) -> None:
        self._path = path

    def scores(self, candidates: Candidates, generator: np.random.Generator) -> np.ndarray:
        pairs = candidates.pairs()
        segments = plugins.Segments(pairs.observation, pairs.action)
        return plugins.numbers_from(self._path, segments, candidates.segment_rewards(), generator)
