"""Who may use the service: those with a working link of the right kind, at a bounded rate."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple

from fastapi import HTTPException, Request

from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling.annotators import (
    PARTICIPANT,
    TRUSTED_SECONDS,
    Link,
    annotator_name,
    find_link,
)
from workers.service.tickets import Visitor

WINDOW_SECONDS = 10
MOST_PER_ANNOTATOR = 1000  # Requests in a window. A vote and its two clips are three.
MOST_PER_LINK = 30_000


class _CachedLink(NamedTuple):
    link: Link
    read_at: float


class LinkChecker:
    """Checks the link in a request's path. Each refusal is an HTTPException."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._links: dict[str, _CachedLink] = {}  # By token.
        self._window = 0
        self._requests: Counter[object] = Counter()  # In this window, by link and by annotator.

    async def link(self, request: Request, *kinds: str) -> Link:
        """The request's link, which must be of one of these kinds."""
        link = await self._find(request.path_params["token"])
        if link is None or link.kind not in kinds:
            raise HTTPException(404, "This link does not work. Ask the researcher for a new one.")
        self._count(link.token, MOST_PER_LINK)
        return link

    async def visitor(self, request: Request) -> Visitor:
        """The annotator who made the request."""
        link = await self.link(request, "personal", "crowd")
        name = link.name
        if link.kind == "crowd":
            given = annotator_name(request.query_params.get("PROLIFIC_PID", ""), "participant id")
            if "{{" in given:
                raise HTTPException(422, "The link has a placeholder where your id belongs.")
            name = annotator_name(PARTICIPANT + given, "participant id")
        self._count((link.token, name), MOST_PER_ANNOTATOR)
        return Visitor(link, name)

    async def _find(self, token: str) -> Link | None:
        now = time.monotonic()
        cached = self._links.get(token)
        if cached and now - cached.read_at < TRUSTED_SECONDS:
            return cached.link
        link = await asyncio.to_thread(find_link, self._experiment, token)
        if link:
            self._links[token] = _CachedLink(link, now)
        return link

    def _count(self, who: object, most: int) -> None:
        window = int(time.monotonic() / WINDOW_SECONDS)
        if window != self._window:
            self._window = window
            self._requests.clear()
        self._requests[who] += 1
        if self._requests[who] > most:
            raise HTTPException(429, "Too many requests.", {"Retry-After": str(WINDOW_SECONDS)})
