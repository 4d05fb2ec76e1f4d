"""Real signals to the service, Redis and the coordinator while people are voting."""

import re
from contextlib import suppress

import pytest

from orchestrator.experiments.status import read_status
from orchestrator.labelling.rounds import read_rounds
from tests.commands import tiny_arguments, until
from tests.labelling import HUMAN, Person, link, opened, table
from tests.support import stages


@pytest.fixture
def shell(untracked_shell):
    return untracked_shell


def offered(voter):
    """Its first ticket, as soon as the service is up and has one."""

    def tickets():
        with suppress(OSError, AssertionError):
            return voter.tickets()

    return until(tickets)[0]


def test_no_acknowledged_vote_is_lost_and_nobody_is_asked_twice(shell):
    coordinator = shell.start("run", *tiny_arguments(*HUMAN, "votes_per_pair=2"))
    experiment, acknowledged = shell.experiment(), []
    owner = Person(until(lambda: re.search(r"Label at: (\S+)", coordinator.out()))[1])
    voters = {"owner": owner, "guest": Person(link(experiment, "guest"))}

    def one_vote_each():
        for name, voter in voters.items():
            ticket = offered(voter)
            assert (name, ticket) not in acknowledged and all(voter.clips(ticket))
            voter.vote(ticket)
            acknowledged.append((name, ticket))

    def kill(title):
        (victim,) = [p for p in shell.processes(title) if title in p.cmdline()[0]]
        victim.kill()
        until(lambda: victim not in shell.processes())

    one_vote_each()
    until(lambda: not shell.processes("ray::PolicyTrainer"))  # A wait holds no worker.
    assert read_status(experiment).state == "waiting"
    kill("ray::LabellingService")
    one_vote_each()
    kill("redis-server")  # It keeps nothing on disk, so it comes back wiped.
    one_vote_each()
    for process in shell.processes("ray::LabellingService"):
        process.kill()
    kill("redis-server")
    coordinator.kill()
    until(lambda: not shell.processes())
    assert len(read_rounds(experiment)[0].raw) == 6

    coordinator = shell.start("resume", "tiny")
    for _ in range(5):  # The second round's clips come from a new Rollout actor.
        one_vote_each()
    for voter in voters.values():  # As a page does, so that the run need not wait for it.
        assert not voter.tickets()
    assert "tiny: done" in shell.finish(coordinator) and not shell.processes()
    for stage, tickets in zip(
        stages(experiment, "label"), (acknowledged[:8], acknowledged[8:]), strict=True
    ):
        votes = table(experiment, stage.id, "votes")
        stored = zip(votes["annotator"], votes["pair"], strict=True)
        assert sorted(stored) == sorted((name, int(t.split("-")[1])) for name, t in tickets)
        assert votes["counted"].all()


def test_votes_come_in_while_no_training_is_up(shell):
    experiment = opened(shell.store, "votes_per_pair=1", "rounds.count=1")
    service = shell.start("label", "serve", "tiny")
    voter = Person(until(lambda: re.search(r"Label at: (http://127.0.0.1\S+)", service.out()))[1])
    offered(voter)
    assert len(voter.work()) == 4
    service.terminate()
    shell.finish(service)
    assert not shell.processes()
    assert shell.json("resume", "tiny", "--executor", "inline", "--no-wait")["state"] == "done"
    assert read_status(experiment).runs[0].labels == 4
