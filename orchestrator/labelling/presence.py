"""Who is still at work on the page, so that a run which has ended can go on serving them."""

import time
from collections.abc import Mapping
from typing import Any

from orchestrator.system import live


class Presence:
    """Redis holds it. Raises `live.outages()` while that is down."""

    def __init__(self, url: str, experiment: str) -> None:
        self._client = live.connect(url, 3)
        self._key = f"pbrl:presence:{experiment}"

    def expect(self, until: Mapping[str, float]) -> None:
        """Note, for some annotators, up to when they may be heard from again."""
        if until:
            self._client.zadd(self._key, dict(until))

    def expected(self) -> tuple[int, float]:
        """Return how many may still be heard from, and for how many seconds at most."""
        now = time.time()
        found: Any = self._client.zrangebyscore(self._key, now, "+inf", withscores=True)
        return len(found), max((until - now for _, until in found), default=0)
