"""Handing out pairs and taking votes. The store has the truth; all that is held here follows it."""

import hmac
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

from orchestrator.errors import PbrlError
from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling import annotators
from orchestrator.labelling.annotators import OWNER, Link
from orchestrator.labelling.leases import Leases
from orchestrator.labelling.overview import overview
from orchestrator.labelling.rounds import Round, Tally, Vote, asked_so_far, sealed_votes
from orchestrator.storage.store import overlapped
from pbrl.feedback.votes import mirrored

_IN_HAND = 2  # The pair on show, and the next.


class Visitor(NamedTuple):
    link: Link
    annotator: str

    def number(self, *about: object) -> int:
        """Random to all who lack the link's key, and the same each time."""
        text = repr((self.annotator, *about)).encode()
        return int.from_bytes(
            blake2b(text, digest_size=16, key=self.link.signing_key.encode()).digest()
        )


class Assignment(NamedTuple):
    """Its signed ticket is all the record there is, so it outlives the service and Redis."""

    round_key: str
    pair: int
    check: bool

    def ticket(self, visitor: Visitor) -> str:
        return f"{self.round_key}-{self.pair}-{visitor.number('ticket', *self):032x}"

    def swapped(self, visitor: Visitor) -> bool:
        return bool(visitor.number("sides", *self) % 2)

    @staticmethod
    def of(ticket: str, visitor: Visitor) -> "Assignment":
        """Raises LookupError unless this visitor was given that ticket."""
        parts = ticket.split("-")
        if len(parts) == 3 and ticket.isascii() and parts[1].isdigit() and len(parts[1]) < 9:
            for check in (False, True):
                found = Assignment(parts[0], int(parts[1]), check)
                if hmac.compare_digest(found.ticket(visitor), ticket):
                    return found
        raise LookupError(ticket)


class Ballot(NamedTuple):
    round: Round
    vote: Vote


@dataclass
class _Open:
    round: Round
    tally: Tally
    news: deque[Vote] = field(default_factory=deque)  # From imports; Redis is yet to be told.
    loaded_for: object = None  # The exclusions and the number of pairs that Redis was told.


class PairAssigner:
    """One thread at a time may call `serve`, and any may call the rest."""

    def __init__(self, experiment: Experiment, redis: str) -> None:
        self.experiment, self._leases = experiment, Leases(redis, experiment.id)
        self._total = sum(map(experiment.awaits_people, experiment.plan.stages.values()))
        self._open: dict[str, _Open] = {}  # By key, in the order in which they opened.
        self._sealed: dict[str, Round] = {}
        self._known: dict[str, Round] = {}  # By stage.
        self._answered_before: Counter[str] = Counter()
        self._excluded: frozenset[str] = frozenset()
        self._syncing = threading.Lock()
        self._fault: str | None = None

    def sync(self) -> None:
        """Catch up with the store: new rounds, seals, imports and exclusions."""
        with self._syncing:
            committed, now_open = self.experiment.ledger.committed(), dict(self._open)
            self._excluded = annotators.excluded(self.experiment)
            for stage in asked_so_far(self.experiment, committed):
                if stage.id not in self._known:
                    self._known[stage.id] = Round(self.experiment, stage)
                asked = self._known[stage.id]
                if stage.id not in committed:
                    new = asked.refresh()
                    tally = asked.tally(self._excluded)
                    held = now_open.setdefault(asked.key, _Open(asked, tally))
                    held.tally = tally
                    held.news += new
                elif asked.key not in self._sealed:
                    counted = sealed_votes(self.experiment, stage)
                    self._answered_before.update(name for _, name, _ in counted)
                    # Anew, without its votes: they need not stay in memory.
                    self._known[stage.id] = self._sealed[asked.key] = Round(self.experiment, stage)
                    now_open.pop(asked.key, None)
            closed, self._open = self._open.keys() - now_open.keys(), now_open
        for key in closed:
            self._leases.drop(key)

    def serve(self, calls: Sequence[tuple[Visitor, Ballot | None]]) -> list[dict[str, Any]]:
        """Keep the votes that these visitors bring, and give each their next pairs."""
        votes: defaultdict[Round, list[Vote]] = defaultdict(list)
        for asked, vote in filter(None, (ballot for _, ballot in calls)):
            votes[asked].append(vote)
        kept = overlapped(self.experiment.store, lambda r: self._keep(r, votes[r]), votes)
        in_time = dict(zip(votes, kept, strict=True))
        return [
            self._offer(visitor) | ({"in_time": in_time[ballot.round]} if ballot else {})
            for visitor, ballot in calls
        ]

    def _offer(self, visitor: Visitor) -> dict[str, Any]:
        """What the page shows: the visitor's pairs in hand, and their progress."""
        link, name = visitor
        rounds = [] if name in self._excluded else list(self._open.values())
        answered = self._answered_before[name] + sum(each.round.given[name] for each in rounds)
        allowed = (link.pairs or 2**31) - answered
        items: list[dict[str, object]] = []
        want = min(_IN_HAND, allowed)
        for each in rounds:
            asked = each.round
            for pair in self._take(each, name, want) if want > 0 else []:
                want -= 1
                for check in (True, False) if self._checks(asked, pair, visitor) else (False,):
                    ticket = Assignment(asked.key, pair, check).ticket(visitor)
                    scale = {"levels": asked.settings.rating.levels} if asked.settings.rates else {}
                    items.append({"ticket": ticket, "instructions": asked.instructions, **scale})
        left = sum(
            min(each.tally.asked - each.round.given[name], each.tally.missing) for each in rounds
        )
        earned = link.code and not items and answered and name not in self._excluded
        return {
            "items": items,
            "answered": answered,
            "left": max(min(left, allowed), 1) if items else 0,
            "finished": len(self._sealed) == self._total,
            "code": link.code if earned else None,
        }

    def _keep(self, asked: Round, votes: list[Vote]) -> bool:
        """Returns once they are in the store; False if their round was sealed by then."""
        asked.record(votes)
        if held := self._open.get(asked.key):
            self._settle(held, votes)
        return not asked.sealed

    def _settle(self, held: _Open, votes: Iterable[Vote]) -> None:
        slots = [(v.pair, v.annotator) for v in votes if not v.check]
        try:
            self._leases.settle(held.round.key, [s for s in slots if s[1] not in self._excluded])
        except BaseException:
            held.loaded_for = None
            raise

    def ballot(
        self, visitor: Visitor, ticket: str, choice: str, seconds: float, revision: int
    ) -> Ballot:
        assignment = Assignment.of(ticket, visitor)
        asked = self._round(assignment)
        swapped = assignment.swapped(visitor) and not asked.settings.rates
        meant = mirrored(choice) if swapped else choice
        how = swapped, seconds, assignment.check, revision
        vote = Vote(assignment.pair, visitor.annotator, meant, time.time(), "page", *how)
        return Ballot(asked, vote)

    def clip_of(self, visitor: Visitor, ticket: str, place: int) -> tuple[Round, int, str]:
        """The round, pair and side that is shown on the left (0) or on the right (1)."""
        assignment = Assignment.of(ticket, visitor)
        asked, side = self._round(assignment), assignment.swapped(visitor)
        side ^= bool(place) and not assignment.check
        return asked, assignment.pair, asked.sides[side % len(asked.sides)]

    def overview(self) -> dict[str, Any]:
        self.sync()
        rounds = [each.round for each in self._open.values()]
        progress = {"name": self.experiment.name, "sealed": len(self._sealed), "total": self._total}
        return progress | overview(rounds, self._excluded) | {"fault": self._fault}

    def complain(self, error: Exception) -> None:
        """To the owner alone: the message may name paths and seeds."""
        fault = str(error) if isinstance(error, PbrlError) else type(error).__name__
        if fault != self._fault:
            print(f"the labelling service could not answer: {fault}", file=sys.stderr)
        self._fault = fault

    def _round(self, assignment: Assignment) -> Round:
        held = self._open.get(assignment.round_key)
        return held.round if held else self._sealed[assignment.round_key]

    def _take(self, held: _Open, name: str, want: int) -> list[int]:
        asked, settings = held.round, held.round.settings
        # A full first round without a usable label takes more votes, from whoever has given none.
        stuck = not held.tally.sealable and not held.tally.missing
        quota = 2**31 if stuck else settings.votes_per_pair
        if held.news:
            self._settle(held, [held.news.popleft() for _ in range(len(held.news))])
        for _ in range(2):
            if held.loaded_for != (wanted := (self._excluded, held.tally.asked)):
                voted = [slot for slot in asked.voters() if slot[1] not in wanted[0]]
                self._leases.load(asked.key, wanted[1], voted)
                held.loaded_for = wanted
            pairs = self._leases.take(asked.key, name, want, quota, settings.page.lease_seconds)
            if pairs is not None:
                return pairs[:want]
            held.loaded_for = None  # Redis has been wiped.
        return []

    @staticmethod
    def _checks(asked: Round, pair: int, visitor: Visitor) -> bool:
        """Whether an attention check is still to come before this pair."""
        every, name = asked.settings.page.check_every, visitor.annotator
        due = every and name != OWNER and visitor.number("check", asked.key, pair) % every == 0
        return bool(due) and not asked.settings.rates and (pair, name) not in asked.checks
