"""What paid participants earn and are told, and what the service owes those still at work."""

import hashlib
import json
import time
from types import SimpleNamespace

import pytest

from orchestrator.experiments.sessions import begin_session
from orchestrator.labelling import annotators
from orchestrator.lifecycle.submission import submit
from orchestrator.store import records
from tests.commands import tiny_arguments, until
from tests.labelling import HUMAN, Person, cast, go_on, link, opened_copy, the_round
from tests.support import tiny_spec
from workers.service import access, assigning, leases, offers, sealing
from workers.service.leases import Presence

ONE_VOTE = "votes_per_pair=1"


@pytest.fixture
def leases_lapse(monkeypatch):
    class Later:
        time = staticmethod(lambda now=time.time: now() + 121)

    return lambda: monkeypatch.setattr(leases, "time", Later)


def crowd_of(experiment, **options):
    url = link(experiment, "crowd", "crowd", **({"code": "X", "pairs": 4} | options))
    return lambda name, study="S1": Person(url, name, study)


def overview(experiment):
    """It also makes the service catch up with the store."""
    return Person(link(experiment, "owner", "overview")).ask("overview")


def told(state):
    return state["answered"], state["ending"], state["code"]


@pytest.mark.parametrize("rounds", [1, 2])
def test_an_answer_after_the_seal_is_work_and_earns_the_code(serve, leases_lapse, rounds):
    crowd = crowd_of(experiment := serve(ONE_VOTE, f"rounds.count={rounds}"))
    ticket = crowd("slow").tickets()[0]
    leases_lapse()
    assert len(crowd("quick").work()) == 4
    sealing.close(experiment)
    late = crowd("slow").vote(ticket)
    assert told(late) == (1, "done", "X") and not late["in_time"] and late["open"] == []


def test_a_code_is_never_withdrawn_by_a_new_round_an_exclusion_a_new_code_or_a_restart(serve, pbrl):
    crowd = crowd_of(experiment := serve(ONE_VOTE))
    other = crowd("other").tickets()
    assert len(crowd("half").work()) == 2 and told(crowd("half").ask("next", {})) == (
        2,
        "done",
        "X",
    )
    for ticket in other:
        crowd("other").vote(ticket)
    sealing.close(experiment)
    go_on(experiment)
    annotators.invite(experiment, "crowd", ["crowd"], code="Y")
    serve.stop()
    serve(experiment=experiment)
    again = crowd("half").ask("next", {})
    assert told(again) == (2, "done", "X") and again["items"] == []

    crowd("new").vote(crowd("new").tickets()[0])
    for name in ("half", "new"):
        sealing.exclude(experiment, f"prolific:{name}", undo=False)
    people = overview(experiment)["people"]
    assert told(crowd("half").ask("next", {})) == (2, "excluded", "X")
    assert told(crowd("new").ask("next", {})) == (1, "excluded", None)
    assert [(each["answers"], each["seconds"], each["code"]) for each in people] == [
        (2, 3, "X"),
        (1, 1.5, None),
        (2, 3, "X"),
    ]
    listed = pbrl("label", "people", "tiny", "--json", "--store", experiment.store.uri)[1]
    assert json.loads(listed) == {"people": people}


def test_who_finds_no_pair_is_told_how_long_to_wait_or_to_return_the_study(serve):
    experiment = serve(ONE_VOTE, "rounds.count=1", "page.lease_seconds=40")
    crowd = crowd_of(experiment, return_code="BACK")
    held = {name: crowd(name).tickets() for name in "ab"}
    waits = crowd("late").ask("next", {})
    assert (waits["ending"], waits["wait_seconds"], waits["code"]) == (None, 40, None)
    for name, tickets in held.items():
        for ticket in tickets:
            crowd(name).vote(ticket)
    overview(experiment)
    full = crowd("late").ask("next", {})
    assert told(full) == (0, "full", None) and full["return_code"] == "BACK"


def test_between_rounds_the_wait_follows_the_run_s_own_pace(serve, monkeypatch):
    experiment = serve(ONE_VOTE)
    cast(experiment, ["left"] * 4, "a")
    sealing.close(experiment)
    committed = experiment.ledger.committed()
    assert offers.seconds_to_next_round(experiment, committed) is None  # Nothing is training.
    session = begin_session(experiment, [])
    commits = {name[-7:]: experiment.ledger.commit(name) for name in committed}
    monkeypatch.setattr(offers.time, "time", lambda: commits["3-label"].finished)
    # As many steps as exploration had, and the same proposal and clips again.
    again = (commits[name] for name in ("explore", "propose", "-render"))
    expected = sum(commit.finished - commit.started for commit in again)
    assert offers.seconds_to_next_round(experiment, committed) == pytest.approx(expected)
    monkeypatch.undo()

    for seconds, ending in ((90, None), (900, "full"), (None, "full")):
        monkeypatch.setattr(assigning, "seconds_to_next_round", lambda *_, found=seconds: found)
        overview(experiment)
        assert crowd_of(experiment)("late").ask("next", {})["ending"] == ending
        assert Person(link(experiment, "invited")).ask("next", {}).get("wait_seconds") == seconds
    session.renew(ended=True)


def test_no_participant_waits_over_ten_minutes_on_an_estimate_that_stays_wrong(serve, monkeypatch):
    monkeypatch.setattr(assigning, "seconds_to_next_round", lambda *_: 5)
    late = crowd_of(experiment := serve(ONE_VOTE))("late")
    cast(experiment, ["left"] * 4, "a")
    overview(experiment)
    for waited, state in ((0, "training"), (500, "training"), (601, "full")):
        clock = SimpleNamespace(time=time.time, monotonic=lambda waited=waited: waited)
        monkeypatch.setattr(assigning, "time", clock)
        assert late.ask("next", {})["state"] == state


@pytest.mark.parametrize(
    ("changes", "choice", "state"),
    [
        ([ONE_VOTE], "left", "training"),
        ([], "left", "others"),
        (["rounds.count=1", ONE_VOTE], "left", "finished"),
        ([ONE_VOTE], "cannot_tell", "stuck"),
    ],
)
def test_the_reply_to_a_last_answer_says_what_comes_next(serve, changes, choice, state):
    alone = Person(link(serve(*changes), "owner"))
    offer = alone.ask("next", {})
    while offer["items"]:
        offer = alone.vote(offer["items"][0]["ticket"], choice)
    assert offer["state"] == state


def test_the_counter_moves_by_one_at_every_answer_so_that_it_gives_no_check_away(serve):
    crowd = crowd_of(experiment := serve("page.check_every=3"))
    for person in map(crowd, "abc"):
        offers = [person.ask("next", {})]
        while offers[-1]["items"]:
            offers.append(person.vote(offers[-1]["items"][0]["ticket"]))
        total = len(offers) - 1
        assert total in (5, 6)  # Four pairs, and a check in each three.
        assert [(each["answered"], each["left"]) for each in offers] == [
            (count, total - count) for count in range(total + 1)
        ]
    assert the_round(experiment).tally(()).complete


@pytest.mark.parametrize(("first", "second", "code"), [("S1", "S2", "X"), ("{{}}", "{{}}", "Y")])
def test_a_new_study_has_new_work_and_its_own_code(serve, monkeypatch, first, second, code):
    monkeypatch.setattr(access, "TRUSTED_SECONDS", 0)
    crowd = crowd_of(experiment := serve(), pairs=2)
    assert len(crowd("p", first).work()) == 2
    again = crowd_of(experiment, code=code, pairs=2)("p", second)
    offer = again.ask("next", {})
    assert told(offer) == (0, None, None)
    assert offer.get("earlier_code") == ("X" if first == second else None)
    assert len(again.work()) == 2 and told(again.ask("next", {})) == (2, "done", code)
    assert overview(experiment)["people"][0]["codes"] == ["X", code]


def test_a_completion_of_an_earlier_release_keeps_its_code(serve, tmp_path):
    experiment = opened_copy(tmp_path)
    cast(experiment, ["left"], "prolific:p")
    stored = {"annotator": "prolific:p", "code": "X", "answers": 1, "time": 2.0}
    name = hashlib.sha256(b"prolific:p").hexdigest()
    experiment.store.write(f"experiments/tiny/people/completed/{name}.json", records.encode(stored))
    crowd = crowd_of(serve(experiment=experiment))
    assert {told(crowd("p", study).ask("next", {})) for study in ("", "S1")} == {(1, "done", "X")}


def test_one_who_is_excluded_by_the_platform_s_id_earns_no_code_with_their_last_pair(serve, pbrl):
    person = crowd_of(experiment := serve())("5f3a")
    for _ in range(3):
        on_screen = person.vote(person.tickets()[0])["items"][0]["ticket"]
    said = pbrl("label", "exclude", "tiny", "5F3A", "--store", experiment.store.uri)[1]
    assert "prolific:5f3a" in said and told(person.vote(on_screen)) == (4, "excluded", None)


def test_a_new_service_expects_those_who_have_worked_and_have_no_code(serve, redis):
    crowd = crowd_of(experiment := serve(), pairs=2)
    crowd("done").work()
    crowd("gone").vote(crowd("gone").tickets()[0])
    serve.stop()
    Presence(redis, experiment.id).expect({"prolific:gone": 0})
    serve(experiment=experiment)
    people, seconds = Presence(redis, experiment.id).expected()
    assert people == 1 and 1700 < seconds <= 1800


def test_a_run_that_has_ended_serves_until_the_last_participant_has_their_code(untracked_shell):
    shell = untracked_shell
    spec = tiny_arguments(*HUMAN, ONE_VOTE, "rounds.count=1", "page.lease_seconds=1")
    run = shell.start("run", *spec, "--executor=inline")
    until(lambda: "Label at" in run.out())
    crowd = crowd_of(experiment := shell.experiment())
    ticket = until(crowd("slow").tickets)[0]
    cast(experiment, ["left"] * 4, "sheet")
    until(lambda: "stays up for 1 annotator" in run.out())
    for _ in range(2):  # The first reply is lost.
        assert told(crowd("slow").vote(ticket)) == (1, "done", "X")
    crowd("slow").ask("next", {"shown": "completed"})
    assert "tiny: done" in shell.finish(run)


def test_the_rounds_that_are_added_during_a_service_are_served(serve):
    experiment = serve(ONE_VOTE, "rounds.count=1")
    voter = Person(link(experiment, "a"))
    assert len(voter.work()) == 4
    spec = tiny_spec(*HUMAN, ONE_VOTE, "rounds.count=1", "seeds=0-1")
    go_on(submit(experiment.store, spec, extend=True))
    assert overview(experiment)["total"] == 2 and len(voter.work()) == 4


def test_a_fault_of_ours_is_logged_and_is_no_refusal(serve, monkeypatch, capsys):
    voter = Person(link(experiment := serve(), "a"))
    monkeypatch.setattr(assigning, "items_for", lambda *_: {}["a bug"])
    assert voter.raw("next", {})[0] == 503 and overview(experiment)["fault"] == "KeyError"
    assert "KeyError: 'a bug'" in capsys.readouterr().err
    assert voter.raw("clip/p0-0-0/0")[0] == 403 and not the_round(experiment).raw


def test_a_pair_that_was_answered_during_an_exclusion_is_not_asked_again_after_its_undo(serve):
    voter = Person(link(experiment := serve(), "a"))
    ticket = voter.tickets()[0]
    for undo in (False, True):
        sealing.exclude(experiment, "a", undo=undo)
        overview(experiment)
        offer = voter.vote(ticket) if not undo else voter.ask("next", {})
    assert offer["state"] == "working" and ticket not in voter.tickets()
