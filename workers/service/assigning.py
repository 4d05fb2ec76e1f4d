"""Handing out pairs and taking votes. The store has the truth; all that is held here follows it."""

import sys
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, NotRequired, TypedDict

from orchestrator.errors import PbrlError
from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling import annotators
from orchestrator.labelling.annotators import OWNER
from orchestrator.labelling.leases import Leases
from orchestrator.labelling.overview import overview
from orchestrator.labelling.rounds import Round, Tally, Vote, asked_so_far, sealed_votes
from orchestrator.storage.store import overlapped
from pbrl.feedback.votes import mirrored
from workers.service.tickets import Assignment, Visitor

_IN_HAND = 2  # The pair on show, and the next.
_UNLIMITED = 2**31


class Ballot(NamedTuple):
    """A vote, and the round that it is for."""

    round: Round
    vote: Vote


class Visit(NamedTuple):
    """A request for pairs, which may bring a vote."""

    visitor: Visitor
    ballot: Ballot | None = None


class Clip(NamedTuple):
    """One side of one of a round's pairs."""

    round: Round
    pair: int
    side: str


class Item(TypedDict):
    """One question, as the page gets it."""

    ticket: str
    instructions: str
    levels: NotRequired[int]  # Of the scale, if a clip is to be rated.


class Offer(TypedDict):
    """The answer to a visit, as the page gets it."""

    items: list[Item]
    answered: int
    left: int
    finished: bool  # Whether all of the experiment's rounds are sealed.
    code: str | None  # A crowd's completion code, once it is earned.
    in_time: NotRequired[bool]  # Whether the visit's vote came before its round's seal.


class _LeaseBasis(NamedTuple):
    """What a round's leases in Redis rest on. When it changes, they are loaded again."""

    excluded: frozenset[str]
    pairs: int


@dataclass
class _OpenRound:
    round: Round
    tally: Tally
    imported: deque[Vote] = field(default_factory=deque)  # Votes that Redis is yet to be told of.
    loaded_for: _LeaseBasis | None = None


class PairAssigner:
    """Gives annotators pairs, so that each pair gets its votes and nobody sees one twice.

    One thread at a time may call `serve`, and any may call the rest.
    """

    def __init__(self, experiment: Experiment, redis: str) -> None:
        self.experiment = experiment
        self._leases = Leases(redis, experiment.id)
        stages = experiment.plan.stages.values()
        self._total_rounds = len([stage for stage in stages if experiment.awaits_people(stage)])
        self._open: dict[str, _OpenRound] = {}  # By key, in the order in which they opened.
        self._sealed: dict[str, Round] = {}  # By key.
        self._by_stage: dict[str, Round] = {}
        self._answered_in_sealed: Counter[str] = Counter()  # By annotator.
        self._excluded: frozenset[str] = frozenset()
        self._syncing = threading.Lock()
        self._fault: str | None = None

    def sync(self) -> None:
        """Catch up with the store: new rounds, seals, imports and exclusions."""
        with self._syncing:
            committed = self.experiment.ledger.committed()
            self._excluded = annotators.excluded(self.experiment)
            now_open = dict(self._open)  # A copy, since other threads are reading it.
            for stage in asked_so_far(self.experiment, committed):
                if stage.id not in self._by_stage:
                    self._by_stage[stage.id] = Round(self.experiment, stage)
                asked = self._by_stage[stage.id]
                if stage.id not in committed:
                    new_votes = asked.refresh()
                    tally = asked.tally(self._excluded)
                    open_round = now_open.setdefault(asked.key, _OpenRound(asked, tally))
                    open_round.tally = tally
                    open_round.imported += new_votes
                elif asked.key not in self._sealed:
                    self._note_seal(asked)
                    now_open.pop(asked.key, None)
            closed = self._open.keys() - now_open.keys()
            self._open = now_open
        for key in closed:
            self._leases.drop(key)

    def serve(self, visits: Sequence[Visit]) -> list[Offer]:
        """Store the votes that these visits bring, and give each visitor their next pairs."""
        votes: defaultdict[Round, list[Vote]] = defaultdict(list)
        for visit in visits:
            if visit.ballot:
                votes[visit.ballot.round].append(visit.ballot.vote)
        stored = overlapped(
            self.experiment.store, lambda asked: self._store_votes(asked, votes[asked]), votes
        )
        in_time = dict(zip(votes, stored, strict=True))
        offers = []
        for visit in visits:
            offer = self._offer(visit.visitor)
            if visit.ballot:
                offer["in_time"] = in_time[visit.ballot.round]
            offers.append(offer)
        return offers

    def ballot(
        self, visitor: Visitor, ticket: str, choice: str, seconds: float, revision: int
    ) -> Ballot:
        """Turn a choice among the clips as they were shown into a vote on the pair's own sides."""
        assignment = Assignment.from_ticket(ticket, visitor)
        asked = self._round_of(assignment)
        swapped = assignment.swapped(visitor) and asked.feedback.is_comparison
        vote = Vote(
            pair=assignment.pair,
            annotator=visitor.annotator,
            choice=mirrored(choice) if swapped else choice,
            time=time.time(),
            source="page",
            swapped=swapped,
            seconds=seconds,
            check=assignment.check,
            revision=revision,
        )
        return Ballot(asked, vote)

    def clip_of(self, visitor: Visitor, ticket: str, on_the_right: bool) -> Clip:
        """The clip that a ticket shows this visitor on the left or on the right."""
        assignment = Assignment.from_ticket(ticket, visitor)
        asked = self._round_of(assignment)
        sides = asked.sides[::-1] if assignment.swapped(visitor) else asked.sides
        # An attention check shows the same clip twice.
        side = sides[-1] if on_the_right and not assignment.check else sides[0]
        return Clip(asked, assignment.pair, side)

    def overview(self) -> dict[str, object]:
        """What the owner's page shows, fresh from the store."""
        self.sync()
        rounds = [each.round for each in self._open.values()]
        return {
            "name": self.experiment.name,
            "sealed": len(self._sealed),
            "total": self._total_rounds,
            **overview(rounds, self._excluded),
            "fault": self._fault,
        }

    def report_fault(self, error: Exception) -> None:
        """Tell the owner, and nobody else, of an error. Its message may name paths and seeds."""
        fault = str(error) if isinstance(error, PbrlError) else type(error).__name__
        if fault != self._fault:
            print(f"the labelling service could not answer: {fault}", file=sys.stderr)
        self._fault = fault

    def _note_seal(self, asked: Round) -> None:
        counted = sealed_votes(self.experiment, asked.stage)
        self._answered_in_sealed.update(annotator for _, annotator, _ in counted)
        without_votes = Round(self.experiment, asked.stage)  # They need not stay in memory.
        self._by_stage[asked.stage.id] = without_votes
        self._sealed[asked.key] = without_votes

    def _round_of(self, assignment: Assignment) -> Round:
        open_round = self._open.get(assignment.round_key)
        return open_round.round if open_round else self._sealed[assignment.round_key]

    def _offer(self, visitor: Visitor) -> Offer:
        """The visitor's pairs in hand, and their progress."""
        name = visitor.annotator
        excluded = name in self._excluded
        rounds = [] if excluded else list(self._open.values())
        answered = self._answered_in_sealed[name] + sum(each.round.given[name] for each in rounds)
        allowed = (visitor.link.pairs or _UNLIMITED) - answered

        items: list[Item] = []
        wanted = min(_IN_HAND, allowed)
        for each in rounds:
            if wanted <= 0:
                break
            for pair in self._lease_pairs(each, name, wanted):
                items += _items(each.round, pair, visitor)
                wanted -= 1

        unanswered = sum(
            min(each.tally.asked - each.round.given[name], each.tally.missing) for each in rounds
        )
        earned_code = answered > 0 and not items and not excluded
        return Offer(
            items=items,
            answered=answered,
            left=max(min(unanswered, allowed), 1) if items else 0,
            finished=len(self._sealed) == self._total_rounds,
            code=visitor.link.code if visitor.link.code and earned_code else None,
        )

    def _lease_pairs(self, open_round: _OpenRound, name: str, wanted: int) -> list[int]:
        """Up to `wanted` of the round's pairs, held for this annotator for a while."""
        asked = open_round.round
        # A full first round without a usable label takes more votes, from whoever has given none.
        stuck = not open_round.tally.sealable and not open_round.tally.missing
        quota = _UNLIMITED if stuck else asked.settings.votes_per_pair
        if open_round.imported:
            # One by one, since `sync` may be adding more.
            imported = [open_round.imported.popleft() for _ in range(len(open_round.imported))]
            self._settle_leases(open_round, imported)
        for _ in range(2):  # The second try is for a Redis that has been wiped.
            self._load_leases(open_round)
            seconds = asked.settings.page.lease_seconds
            pairs = self._leases.take(asked.key, name, wanted, quota, seconds)
            if pairs is not None:
                return pairs[:wanted]
            open_round.loaded_for = None
        return []

    def _load_leases(self, open_round: _OpenRound) -> None:
        """Tell Redis who has voted on which pair, unless what it has still holds."""
        basis = _LeaseBasis(self._excluded, open_round.tally.asked)
        if open_round.loaded_for != basis:
            voters = open_round.round.voters()
            voted = [(pair, name) for pair, name in voters if name not in basis.excluded]
            self._leases.load(open_round.round.key, basis.pairs, voted)
            open_round.loaded_for = basis

    def _store_votes(self, asked: Round, votes: list[Vote]) -> bool:
        """Write the votes to the store. Returns False if their round was sealed by then."""
        asked.record(votes)
        if open_round := self._open.get(asked.key):
            self._settle_leases(open_round, votes)
        return not asked.sealed

    def _settle_leases(self, open_round: _OpenRound, votes: Iterable[Vote]) -> None:
        """Tell Redis of new votes. If that fails, the round is loaded afresh next time."""
        voted = [
            (vote.pair, vote.annotator)
            for vote in votes
            if not vote.check and vote.annotator not in self._excluded
        ]
        try:
            self._leases.settle(open_round.round.key, voted)
        except BaseException:
            open_round.loaded_for = None
            raise


def _items(asked: Round, pair: int, visitor: Visitor) -> list[Item]:
    """The question on a pair, after an attention check if one is due."""
    assignments = [Assignment(asked.key, pair, check=False)]
    if _check_is_due(asked, pair, visitor):
        assignments.insert(0, Assignment(asked.key, pair, check=True))
    items = []
    for assignment in assignments:
        item = Item(ticket=assignment.ticket(visitor), instructions=asked.instructions)
        if levels := asked.feedback.levels(asked.settings):
            item["levels"] = levels
        items.append(item)
    return items


def _check_is_due(asked: Round, pair: int, visitor: Visitor) -> bool:
    """Whether an attention check is still to come before this pair."""
    every = asked.settings.page.check_every
    if not every or visitor.annotator == OWNER or not asked.feedback.is_comparison:
        return False
    drawn = visitor.keyed_hash("check", asked.key, pair) % every == 0
    return drawn and (pair, visitor.annotator) not in asked.checks
