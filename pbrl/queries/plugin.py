"""A user's own query."""

import numpy as np

from pbrl import plugins
from pbrl.queries.base import Candidates, Query
from pbrl.settings import Settings


class PluginQuery(Query):
    """Calls the `plugins.Query` at an import path. That is not shown the true reward."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def scores(self, candidates: Candidates, generator: np.random.Generator) -> np.ndarray:
        pairs = candidates.pairs()
        segments = plugins.Segments(pairs.observation, pairs.action)
        part = plugins.Part("rounds.query", self._settings)
        return part.number_for_each(segments, candidates.segment_rewards(), generator)
