"""Whatever the order of votes, seals, exclusions and lost replies, people are told the truth.

A seed decides the order. What is true is kept here, from what has been done, and never read back
from the service.
"""

import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from orchestrator.errors import BadInput
from orchestrator.experiments.experiment import open_experiment
from orchestrator.labelling import annotators, participants
from orchestrator.labelling.rounds import read_rounds
from orchestrator.system import live
from tests.labelling import go_on, opened_copy
from workers.service import assigning, leases, sealing
from workers.service.access import Assignment, Visitor
from workers.service.assigning import PairAssigner, Visit

SEEDS, EVENTS, SHARE, ROUNDS = range(12), 120, 3, 2


@dataclass
class Page:
    """One person's tab, in one study."""

    visitor: Visitor
    offer: dict | None = None  # The last that has reached it.
    outbox: tuple | None = None  # An answer whose reply has not.
    sent: dict = field(default_factory=dict)  # For each ticket, whether its round was open then.
    unpaid: dict = field(default_factory=dict)  # Those sent after the code, for the next study.
    code: str | None = None  # That the service has given, whether or not the reply has arrived.

    @property
    def paid(self):
        return self.visitor.link.kind == "crowd"


class Study:
    def __init__(self, folder, redis, dice, clock):
        quota = dice.choice([1, 2])
        self.experiment = opened_copy(folder, f"votes_per_pair={quota}", "page.check_every=3")
        self.redis, self.dice, self.clock = redis, dice, clock
        self.client, self.opened = live.connect(redis, 60), 1
        (crowd,) = annotators.invite(self.experiment, "crowd", ["crowd"], "CODE", SHARE, "BACK")
        (invited,) = annotators.invite(self.experiment, "personal", ["ann"])
        crowd, invited = (
            replace(each, signing_key=str(dice.random())) for each in (crowd, invited)
        )
        self.pages = [Page(Visitor(invited, "ann"))]
        self.pages += [
            Page(Visitor(crowd, f"prolific:{name}", dice.choice(["", "S"]))) for name in "abc"
        ]
        self.choices = dice.choice([["cannot_tell"], *[["left", "right", "cannot_tell"]] * 3])
        self.excluded, self.sealed, self.states = set(), set(), Counter()
        self.earned = {page.visitor.annotator: [] for page in self.pages}
        self.restart()

    def happen(self):
        events = {self.visit: 60, self.sync: 12, self.exclude: 3, self.come_back: 4}
        events |= {self.lapse: 3, self.seal: 2, self.restart: 2, self.train: 6}
        self.dice.choices(list(events), list(events.values()))[0]()

    def restart(self):
        self.client.flushall()
        self.service = PairAssigner(open_experiment(self.experiment.store, "tiny"), self.redis)
        self.sync()

    def sync(self):
        self.service.sync()
        self.known = self.opened

    def lapse(self):
        self.clock.ahead += 121

    def seal(self):
        keys = {each.key for each in read_rounds(self.experiment)}
        with suppress(BadInput):
            sealing.close(self.experiment)
            self.sealed |= keys

    def train(self):
        if len(self.sealed) == self.opened < ROUNDS:
            go_on(self.experiment)
            self.opened += 1

    def exclude(self):
        name = self.dice.choice(self.pages).visitor.annotator
        with suppress(BadInput):  # They have not voted.
            sealing.exclude(
                self.experiment, name.removeprefix("prolific:"), undo=name in self.excluded
            )
            self.excluded ^= {name}

    def come_back(self):
        """Under a new study, which has an id of its own or else only a code of its own."""
        place = self.dice.randrange(len(self.pages))
        old = self.pages[place]
        if old.code and not old.outbox:
            link = replace(old.visitor.link, code=old.code + "+")
            study = old.visitor.study and old.visitor.study + "+"
            self.pages[place] = Page(Visitor(link, old.visitor.annotator, study), sent=old.unpaid)

    def visit(self):
        page, ballot = self.dice.choice(self.pages), None
        if not page.outbox and page.offer and page.offer["items"] and self.dice.random() < 0.8:
            page.outbox = page.offer["items"][0]["ticket"], self.dice.choice(self.choices)
        if page.outbox:
            ticket, choice = page.outbox
            if ticket not in page.sent:
                page.sent[ticket] = ticket.partition("-")[0] not in self.sealed
                page.unpaid |= {ticket: page.sent[ticket]} if page.code else {}
            ballot = self.service.ballot(page.visitor, ticket, choice, 1, 0)
        shown = page.offer["state"] if page.offer else ""
        (offer,) = self.service.serve([Visit(page.visitor, ballot, None if ballot else shown)])
        self.check(page, offer, shown)
        if self.dice.random() < 0.75:  # Else the reply is lost.
            page.offer, page.outbox = offer, None

    def check(self, page, offer, shown):
        name, state = page.visitor.annotator, offer["state"]
        self.states[state] += 1
        assert offer["answered"] == len(page.sent)
        assert not {item["ticket"] for item in offer["items"]} & page.sent.keys()
        if page.outbox:
            assert offer["in_time"] == page.sent[page.outbox[0]]

        if offer["code"] and not page.code:
            assert page.sent and name not in self.excluded
            page.code = page.visitor.link.code
            self.earned[name].append(page.code)
        assert offer["code"] == page.code and not (page.code and offer["items"])
        if page.paid:
            tickets = [*page.sent, *(item["ticket"] for item in offer["items"])]
            assert sum(not Assignment.from_ticket(t, page.visitor).check for t in tickets) <= SHARE
            if state not in ("excluded", "working"):
                assert bool(page.code) == bool(page.sent)
                assert ("return_code" in offer) == (state == "full") <= (not page.sent)
                assert offer["ending"] or offer.get("wait_seconds", 601) <= 600
        assert state != "finished" or self.known == ROUNDS
        if state in ("others", "training"):  # Both promise another round.
            assert self.known < ROUNDS

        key = f"pbrl:presence:{self.experiment.id}"
        patience = self.client.zscore(key, name) - time.time()
        knows_its_end = offer["ending"] and not page.outbox and shown == state
        assert patience <= 0 if knows_its_end else patience > 60 or not offer["ending"]


def test_no_order_of_events_costs_anyone_a_code_or_tells_them_what_is_not_so(
    tmp_path, redis, monkeypatch
):
    clock, states = SimpleNamespace(ahead=0), Counter()
    monkeypatch.setattr(leases, "time", SimpleNamespace(time=lambda: time.time() + clock.ahead))
    for seed in SEEDS:
        print("seed", seed)
        dice = random.Random(seed)
        estimate = dice.choice([None, 90, 900])
        monkeypatch.setattr(assigning, "seconds_to_next_round", lambda *_, found=estimate: found)
        study = Study(tmp_path / str(seed), redis, dice, clock)
        for _ in range(EVENTS):
            study.happen()
        stored = participants.completions(study.experiment)
        assert {name: [each.code for each in own] for name, own in stored.items()} == {
            name: codes for name, codes in study.earned.items() if codes
        }
        states += study.states
    assert states.keys() >= {"excluded", "completed", "full", "held", "finished", "training"}
