"""Who may use the service, and which pairs they may see and answer.

A visitor needs a working link of the right kind, and is held to a bounded rate. The page names a
pair by a ticket, which is signed with the key of the visitor's link. That is the only record of an
assignment, so assignments outlive both the service and Redis.
"""

import asyncio
import hmac
import time
from collections import Counter
from hashlib import blake2b
from typing import NamedTuple, Self

from fastapi import HTTPException, Request

from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling.annotators import (
    LONGEST_NAME,
    OWNER,
    PARTICIPANT,
    TRUSTED_SECONDS,
    Link,
    annotator_name,
    find_link,
    name_key,
)

_MOST_PAIR_DIGITS = 8


class NotGiven(Exception):
    """A ticket names nothing that this visitor was given."""


class Visitor(NamedTuple):
    """Someone who has come with a working link."""

    link: Link
    annotator: str  # A crowd's link is shared by many.
    study: str = ""  # The platform's id of the study that a participant has come by, if it is told.

    @property
    def is_owner(self) -> bool:
        """Whether they have come by the experiment's owner's own link."""
        return name_key(self.annotator) == OWNER

    def keyed_hash(self, *about: object) -> int:
        """A number that is random to all who lack the link's key, and the same each time."""
        text = repr((self.annotator, *about)).encode()
        digest = blake2b(text, digest_size=16, key=self.link.signing_key.encode()).digest()
        return int.from_bytes(digest)


class Assignment(NamedTuple):
    """A pair that is given to a visitor."""

    round_key: str
    pair: int
    check: bool  # An attention check: one of the pair's clips is shown on both sides.

    def ticket(self, visitor: Visitor) -> str:
        """The ticket for this visitor. It does not show whether this is an attention check."""
        signature = visitor.keyed_hash("ticket", *self)
        return f"{self.round_key}-{self.pair}-{signature:032x}"

    def swapped(self, visitor: Visitor) -> bool:
        """Whether this visitor sees the pair's left clip on the right."""
        return visitor.keyed_hash("sides", *self) % 2 == 1

    @classmethod
    def from_ticket(cls, ticket: str, visitor: Visitor) -> Self:
        """Read a ticket. Raises NotGiven unless this visitor was given it."""
        parts = ticket.split("-")
        if len(parts) != 3 or not ticket.isascii():
            raise NotGiven
        round_key, pair, _ = parts
        if pair.isdigit() and len(pair) <= _MOST_PAIR_DIGITS:
            for check in (False, True):
                assignment = cls(round_key, int(pair), check)
                if hmac.compare_digest(assignment.ticket(visitor), ticket):
                    return assignment
        raise NotGiven


# Links, and the rate of requests.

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
        name, study = link.name, ""
        if link.kind == "crowd":
            given = annotator_name(request.query_params.get("PROLIFIC_PID", ""), "participant id")
            if "{{" in given:
                raise HTTPException(422, "The link has a placeholder where your id belongs.")
            name = annotator_name(PARTICIPANT + given, "participant id")
            study = request.query_params.get("STUDY_ID", "").strip()[:LONGEST_NAME]
        self._count((link.token, name), MOST_PER_ANNOTATOR)
        return Visitor(link, name, "" if "{{" in study else study)

    async def owner(self, request: Request) -> Link:
        """The request's link, which must be the overview's or the one by which the owner labels."""
        link = await self.link(request, "personal", "overview")
        if link.kind == "personal" and not Visitor(link, link.name).is_owner:
            raise HTTPException(404)
        return link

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
