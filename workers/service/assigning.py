"""Handing out pairs and taking votes. The store has the truth; all that is held here follows it."""

import math
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from orchestrator.errors import Damaged, PbrlError
from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.experiments.sessions import all_sessions
from orchestrator.labelling import annotators, losses, participants
from orchestrator.labelling.annotators import PARTICIPANT, name_key, spellings
from orchestrator.labelling.overview import overview
from orchestrator.labelling.rounds import Round, asked_so_far, damage_in
from orchestrator.store import layout
from orchestrator.store.base import overlapped
from orchestrator.store.schemas import Completion, Vote
from orchestrator.system import live
from pbrl.feedback.votes import mirrored
from workers.service.access import Assignment, NotGiven, Visitor
from workers.service.leases import Leases, OpenRound, Presence
from workers.service.offers import Item, Offer, checks_due, items_for, seconds_to_next_round
from workers.service.states import LONGEST_PAID_WAIT_SECONDS, Facts, state_of

_IN_HAND = 2  # The pair on show, and the next.
_UNLIMITED = 2**31
_MOST_LOOKS = 20
_POLL_SECONDS = 6  # A page that waits asks again within this long.


class Ballot(NamedTuple):
    """A vote, and the round that it is for."""

    round: Round
    vote: Vote


class Visit(NamedTuple):
    """A request for pairs, which may bring a vote."""

    visitor: Visitor
    ballot: Ballot | None = None
    shown: str | None = None  # The state that the page knows of, if it says.


class Clip(NamedTuple):
    """One side of one of a round's pairs."""

    round: Round
    pair: int
    side: str


class PairAssigner:
    """Gives annotators pairs, so that each pair gets its votes and nobody sees one twice.

    One thread at a time may call `serve`, and any may call the rest.
    """

    def __init__(self, experiment: Experiment, redis: str) -> None:
        self.experiment = experiment
        self._leases = Leases(redis, experiment.id)
        self._presence = Presence(redis, experiment.id)
        self._sessions = -1  # How many coordinators there had been when the plan was read.
        self._total_rounds = 0
        self.committed: set[str] = set()  # As of the last `sync`.
        # These two are replaced and never changed, since other threads read them. Both are by key.
        self._rounds: dict[str, Round] = {}  # All that have opened.
        self._open: dict[str, OpenRound] = {}  # In the order in which they opened.
        self._excluded: dict[str, str] = {}  # Their names, by `name_key`.
        self._completed = participants.completions(experiment)
        self._waiting_since: dict[Visitor, float] = {}  # On the monotonic clock.
        self._next_round_seconds: float | None = None
        self._syncing = threading.Lock()
        self._fault: str | None = None

    def sync(self) -> None:
        """Catch up with the store: a longer plan, new rounds, seals, imports and exclusions."""
        with self._syncing:
            is_first = self._sessions < 0
            known = {each.stage.id: each for each in self._rounds.values()}
            if self._follow_plan():
                known = {}
            committed = self.experiment.ledger.committed()
            excluded = annotators.excluded(self.experiment)
            rounds, now_open = {}, {}
            for stage in asked_so_far(self.experiment, committed):
                with suppress(Damaged):  # The other rounds go on, and `pbrl status` tells of it.
                    asked = known.get(stage.id) or Round(self.experiment, stage)
                    before = self._open.get(asked.key) if stage.id in known else None
                    if stage.id not in committed:
                        now_open[asked.key] = before or OpenRound(asked, self._leases)
                        now_open[asked.key].refresh(excluded)
                    elif before or stage.id not in known or asked.damage:
                        asked.refresh()
                        with suppress(Damaged):
                            asked.add_sealed()
                    rounds[asked.key] = asked
            closed = self._open.keys() - now_open.keys()
            in_order = [key for key in (*self._open, *now_open) if key in now_open]
            self._rounds, self._excluded = rounds, spellings(excluded)
            self._open = {key: now_open[key] for key in in_order}
            self.committed = committed
            self._next_round_seconds = seconds_to_next_round(self.experiment, committed)
        for key in closed:
            self._leases.drop(key)
        if is_first:
            self._expect_those_without_a_code()

    def serve(self, visits: Sequence[Visit]) -> list[Offer]:
        """Store the votes that these visits bring, and give each visitor their next pairs."""
        store = self.experiment.store
        votes: defaultdict[Round, list[Vote]] = defaultdict(list)
        for visit in visits:
            if visit.ballot:
                votes[visit.ballot.round].append(visit.ballot.vote)
        stored = overlapped(store, lambda asked: self._store_votes(asked, votes[asked]), votes)
        sealed = {asked for asked, is_open in zip(votes, stored, strict=True) if not is_open}
        unvoted = [each.round for each in self._open.values() if each.round not in votes]
        if not store.remote:  # There a look costs nothing. Elsewhere `sync` is a second behind.
            sealed.update(asked for asked in unvoted[:_MOST_LOOKS] if asked.sealed)
        offers, expected = [], {}
        for visit in visits:
            offer = self._offer(visit.visitor, sealed)
            if visit.ballot:
                asked, vote = visit.ballot
                offer["in_time"] = asked not in sealed
                with suppress(Damaged):  # The vote is stored, so the page must not send it again.
                    offer["in_time"] = offer["in_time"] or asked.was_sealed_with(vote)
            offers.append(offer)
            expected[visit.visitor.annotator] = time.time() + self._patience_with(visit, offer)
        self._presence.expect(expected)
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

    def example_for(self, visitor: Visitor, ticket: str) -> bytes:
        """The clip of the goal of the task that a ticket is about."""
        name = self._round_of(Assignment.from_ticket(ticket, visitor)).example_name
        if not name:
            raise NotGiven
        return self.experiment.read_given(name)

    def overview(self) -> dict[str, object]:
        """What the owner's page shows, fresh from the store."""
        self.sync()
        rounds = [each.round for each in self._open.values()]
        sealed = [each for each in self._rounds.values() if each not in rounds]
        excluded = self._excluded.values()
        damage = damage_in(self.experiment, list(self._rounds.values()))
        return {
            "name": self.experiment.name,
            "sealed": len(sealed),
            "total": self._total_rounds,
            **overview(rounds, excluded, sealed),
            "people": participants.totals(self._rounds.values(), dict(self._completed), excluded),
            "fault": self._fault,
            "warnings": [*damage, *losses.noted(self.experiment)],
        }

    def report_fault(self, error: Exception) -> None:
        """Tell the owner, and nobody else, of an error. Its message may name paths and seeds."""
        fault = str(error) if isinstance(error, PbrlError) else type(error).__name__
        if fault != self._fault:
            print(f"the labelling service could not answer: {fault}", file=sys.stderr)
            if not isinstance(error, (PbrlError, *live.outages())):
                traceback.print_exception(error)
        self._fault = fault

    def _follow_plan(self) -> bool:
        """Read the plan again after a coordinator has started. Gives whether it has changed."""
        old, sessions = self.experiment, len(all_sessions(self.experiment))
        if sessions == self._sessions:
            return False
        new = open_experiment(old.store, old.name)
        has_changed = new.plan != old.plan or bool(old.store.keys(layout.repairs(old.folder)))
        if has_changed:
            self.experiment = new
        self._sessions = sessions
        self._total_rounds = sum(map(new.awaits_people, new.plan.stages.values()))
        return has_changed

    def _expect_those_without_a_code(self) -> None:
        """They have worked for an earlier service, and may come back."""
        until: dict[str, float] = {}
        for asked in self._rounds.values():
            for vote in asked.raw:
                key = name_key(vote.annotator)
                is_owed = vote.source == "page" and key.startswith(PARTICIPANT)
                is_paid_for = any(each.time >= vote.time for each in self._completed.get(key, ()))
                if is_owed and not is_paid_for and key not in self._excluded:
                    later = vote.time + asked.settings.page.linger_seconds
                    until[vote.annotator] = max(later, until.get(vote.annotator, 0))
        self._presence.expect(until)

    def _round_of(self, assignment: Assignment) -> Round:
        if assignment.round_key not in self._rounds:  # As after a repair that has lost its pairs.
            raise NotGiven
        return self._rounds[assignment.round_key]

    def _store_votes(self, asked: Round, votes: list[Vote]) -> bool:
        """Write the votes to the store. Returns False if their round was sealed by then."""
        asked.record(votes)
        if open_round := self._open.get(asked.key):
            open_round.settle(votes)
        return not asked.sealed

    def _offer(self, visitor: Visitor, sealed: set[Round]) -> Offer:
        """The visitor's state, pairs in hand and progress. `sealed` may be ahead of `sync`."""
        link, key = visitor.link, name_key(visitor.annotator)
        rounds = [each for each in self._open.values() if each.round not in sealed]
        completion, before = participants.history(
            self._completed.get(key, ()), visitor.study, link.code
        )
        work = [
            each.work(key, before.time if before else -math.inf) for each in self._rounds.values()
        ]
        share = (link.pairs or _UNLIMITED) - sum(each.pairs for each in work)
        items, left = self._hand_out(
            visitor, rounds, 0 if completion or key in self._excluded else share
        )

        answered = sum(map(sum, work))
        lacking = [each for each in rounds if not each.tally.complete]
        # Where they could give a vote and no pair is free, others hold it, and may let it go.
        held = [each.round for each in lacking if not items and each.lacks_a_vote_of(key)]
        seconds = None if lacking else self._next_round_seconds
        seconds = max((each.settings.page.lease_seconds for each in held), default=seconds)
        facts = Facts(
            excluded=key in self._excluded,
            has_pairs=bool(items),
            paid=link.kind == "crowd",
            has_worked=bool(answered or completion),
            wait_is_short=not items and self._is_short(visitor, seconds),
            pairs_are_held=bool(held),
            lacks_a_label=any(each.tally.stuck for each in lacking),
            lacks_votes=bool(lacking),
            more_rounds=len(self._rounds) < self._total_rounds,
        )
        if state_of(facts).name == "completed" and not completion:
            completion = self._give_code(visitor)
            facts = facts._replace(excluded=not completion)
        state = state_of(facts)

        offer = Offer(
            items=items,
            state=state.name,
            ending=state.ending,
            answered=answered,
            left=left,
            rounds=(len(self._rounds) - len(lacking), self._total_rounds),
            open=[each.round.key for each in rounds],
            paid=facts.paid,
            code=completion.code if completion else None,
        )
        if before and not (answered or completion or visitor.study):
            offer["earlier_code"] = before.code
        if state.name == "full" and link.return_code:
            offer["return_code"] = link.return_code
        if seconds is not None and not (items or state.ending):
            offer["wait_seconds"] = round(seconds)
        if visitor.is_owner:
            offer["owner"] = True
        return offer

    def _hand_out(
        self, visitor: Visitor, rounds: list[OpenRound], share: int
    ) -> tuple[list[Item], int]:
        """The next questions of one who may answer `share` more pairs, and how many are to come."""
        items: list[Item] = []
        wanted, left = min(_IN_HAND, share), 0
        for each in rounds:
            pairs = each.lease(visitor.annotator, wanted) if wanted > 0 else []
            items += items_for(each.round, pairs, visitor)
            wanted -= len(pairs)
            unseen = each.tally.asked - each.round.given[name_key(visitor.annotator)]
            to_come = max(min(unseen, each.missing, share), len(pairs))
            left += to_come + checks_due(each.round, to_come, visitor)
            share -= to_come
        return items, left if items else 0

    def _is_short(self, visitor: Visitor, seconds: float | None) -> bool:
        """Whether a wait is, with all that they have waited: an estimate can be wrong for ever."""
        if seconds is None:
            return False
        now = time.monotonic()
        waited = now - self._waiting_since.setdefault(visitor, now)
        return waited + seconds <= LONGEST_PAID_WAIT_SECONDS

    def _give_code(self, visitor: Visitor) -> Completion | None:
        """None if they have been excluded since the last `sync`. No code can be taken back."""
        name, key = visitor.annotator, name_key(visitor.annotator)
        excluded = spellings(annotators.excluded(self.experiment))
        if key in excluded:
            self._excluded = self._excluded | excluded
            return None
        assert visitor.link.code
        answers = sum(each.given[key] for each in self._rounds.values())
        given = participants.give_code(
            self.experiment, name, visitor.link.code, answers, visitor.study
        )
        self._completed[key] = [*self._completed.get(key, ()), given]
        return given

    def _patience_with(self, visit: Visit, offer: Offer) -> float:
        """For how many seconds the visitor who gets this offer may be heard from again.

        Any reply may be lost, so they are at work until their page has shown that it knows better.
        """
        knows = not visit.ballot and visit.shown in (None, offer["state"])
        if (knows and not offer["items"]) or not self._rounds:
            return 0 if offer["ending"] else _POLL_SECONDS
        keys = [item["ticket"].partition("-")[0] for item in offer["items"]] or list(self._rounds)
        page = self._rounds[keys[-1]].settings.page
        return page.linger_seconds if offer["paid"] else page.lease_seconds
