"""Tickets, by which the page names the pairs that it was given.

A ticket is signed with the key of the visitor's link. It is the only record of an assignment, so
assignments outlive both the service and Redis.
"""

import hmac
from hashlib import blake2b
from typing import NamedTuple, Self

from orchestrator.labelling.annotators import Link

_MOST_PAIR_DIGITS = 8


class NotGiven(Exception):
    """A ticket names nothing that this visitor was given."""


class Visitor(NamedTuple):
    """Someone who has come with a working link."""

    link: Link
    annotator: str  # A crowd's link is shared by many.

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
