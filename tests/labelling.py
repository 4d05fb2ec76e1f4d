"""Small rounds for people, and people who answer them over HTTP."""

import http.client
import json
import secrets
from urllib.parse import urlsplit

from orchestrator.labelling import annotators
from orchestrator.labelling.rounds import SIDES, read_rounds
from orchestrator.scheduling.coordinator import RetryPolicy
from orchestrator.store import tables
from orchestrator.store.schemas import Vote
from tests.support import drive, private_copy, tiny
from workers.service import address

HUMAN = ("labeller=human", "votes_per_pair=3", "page={clip_size: 32, check_every: 0}")


def opened(folder, *changes, name="tiny"):
    """A tiny experiment that has come as far as it can without people."""
    return go_on(tiny(folder, *HUMAN, *changes, name=name))


def opened_copy(folder, *changes):
    """As `opened`, copied from where it was made once. The copies have the same id."""
    experiment = private_copy(opened, folder, *changes)
    # The port would follow from that id, and two workers may serve their copies at once.
    address.record(experiment, address.Address(address.LOOPBACK, 20_000 + secrets.randbelow(10**4)))
    return experiment


def go_on(experiment):
    drive(experiment, retries=RetryPolicy(for_people=False))
    return experiment


def the_round(experiment):
    (only,) = read_rounds(experiment)
    return only


def cast(experiment, choices, annotator):
    """As from the page: one choice for each pair, in order."""
    votes = [Vote(pair, annotator, choice, 1.0, "page") for pair, choice in enumerate(choices)]
    the_round(experiment).record(votes)


def table(experiment, stage, name):
    return tables.decode(experiment.ledger.read(stage, f"{name}.parquet"))


def true_returns(asked):
    """(pairs, 2)"""
    return table(asked.experiment, asked.stage.parents[0], "pairs")[
        f"true_reward/{asked.task}"
    ].sum(-1)


def returns_by_clip(experiment):
    """The true return of each clip in the open rounds, by its bytes."""
    return {
        asked.clip(pair, side): value
        for asked in read_rounds(experiment)
        for pair, both in enumerate(true_returns(asked))
        for side, value in zip(SIDES, both, strict=True)
    }


def link(experiment, name, kind="personal", **options):
    (made,) = annotators.invite(experiment, kind, [name], **options)
    return made.url(address.recorded(experiment).url).partition("?")[0]


def request(url, body=None):
    """Gives the status and the content."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    try:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request("GET" if body is None else "POST", f"{parts.path}?{parts.query}", data)
        answer = connection.getresponse()
        return answer.status, answer.read()
    finally:
        connection.close()


class Person:
    def __init__(self, url, participant="", study=""):
        self.url = url
        self.query = f"?PROLIFIC_PID={participant}&STUDY_ID={study}" if participant else ""

    def raw(self, path, body=None):
        return request(f"{self.url}/{path}{self.query}", body)

    def ask(self, path, body=None):
        status, content = self.raw(path, body)
        assert status == 200, content
        return content if path.startswith("clip") else json.loads(content)

    def tickets(self):
        return [item["ticket"] for item in self.ask("next", {})["items"]]

    def clips(self, ticket):
        return [self.ask(f"clip/{ticket}/{place}") for place in (0, 1)]

    def vote(self, ticket, choice="left", **more):
        return self.ask("vote", {"ticket": ticket, "choice": choice, "seconds": 1.5, **more})

    def work(self, choose=lambda ticket: "left"):
        """Answer all that is offered. Gives the tickets."""
        done = []
        while tickets := self.tickets():
            self.vote(tickets[0], choose(tickets[0]))
            done.append(tickets[0])
        return done
