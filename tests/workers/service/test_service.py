"""The labelling service over HTTP, with a real Redis."""

import shutil
from collections import Counter

import numpy as np

from benchmarks.annotators import crowd
from orchestrator.experiments.experiment import open_experiment
from orchestrator.labelling import annotators
from orchestrator.store.base import LocalStore
from orchestrator.store.schemas import Vote
from orchestrator.system import live
from tests.commands import until
from tests.labelling import (
    Person,
    go_on,
    link,
    request,
    returns_by_clip,
    table,
    the_round,
    true_returns,
)
from workers.service import access, address, app, leases, sealing


def person(experiment, name):
    return Person(link(experiment, name))


def pairs(tickets):
    return [int(ticket.split("-")[1]) for ticket in tickets]


def test_with_a_quota_of_three_three_people_see_each_pair_once_and_a_fourth_none(serve):
    experiment = serve()
    for name in "abc":
        assert sorted(pairs(person(experiment, name).work())) == [0, 1, 2, 3]
    assert person(experiment, "d").tickets() == []
    assert the_round(experiment).tally(()).complete


def test_sixty_people_at_once_retrying_give_exactly_the_quota(serve):
    experiment = serve("rounds.pairs=12", "votes_per_pair=25")
    record = crowd(link(experiment, "crowd", "crowd"), 60, think_seconds=0, drop_share=0.3)
    stored = the_round(experiment).raw
    assert record.retries > 30 and len(record.acknowledged) == len(stored) == 300
    assert len({(vote.pair, vote.annotator) for vote in stored}) == 300
    assert Counter(vote.pair for vote in stored) == dict.fromkeys(range(12), 25)


def test_an_abandoned_pair_returns_and_a_late_vote_on_it_does_not_bend_the_quota(
    serve, monkeypatch
):
    experiment = serve("votes_per_pair=1")
    slow, quick = person(experiment, "slow"), person(experiment, "quick")
    held = slow.tickets()
    assert not set(pairs(quick.work())) & set(pairs(held))

    class Later:
        time = staticmethod(lambda now=leases.time.time: now() + 121)

    monkeypatch.setattr(leases, "time", Later)
    assert sorted(pairs(quick.work())) == sorted(pairs(held))
    slow.vote(held[0])
    asked = the_round(experiment)
    assert len(asked.raw) == 5
    assert [vote.annotator for vote in asked.tally(()).counted] == ["quick"] * 4


def test_sides_are_shuffled_and_recorded_and_the_better_clip_gives_the_oracle_s_labels(serve):
    experiment = serve("tasks=walker-walk", "rounds.pairs=10")
    values, asked = returns_by_clip(experiment), the_round(experiment)
    for voter in (person(experiment, name) for name in "abc"):
        voter.work(lambda t, v=voter: ("left", "right")[np.argmax([values[c] for c in v.clips(t)])])
    sealing.close(experiment)
    oracle = np.sign(-np.diff(true_returns(asked)[:10, :]))[:, 0] / 2 + 0.5
    assert table(experiment, asked.stage.id, "labels")["label"][:10].tolist() == oracle.tolist()
    votes = table(experiment, asked.stage.id, "votes")
    assert 0 < votes["swapped"].sum() < 30 and votes["seconds"].tolist() == [1.5] * 30


def test_a_changed_answer_replaces_the_first_and_both_are_kept(serve):
    voter = person(experiment := serve(), "a")
    ticket = voter.tickets()[0]
    for revision, choice in [(0, "equal"), (1, "cannot_tell"), (0, "equal")]:  # The last: a retry.
        assert voter.vote(ticket, choice, revision=revision)["answered"] == 1
    asked = the_round(experiment)
    assert len(asked.raw) == 2 and [v.choice for v in asked.tally(()).counted] == ["cannot_tell"]


def test_a_vote_that_loses_to_the_seal_is_kept_and_unused(serve, pbrl):
    experiment = serve()
    asked, first, late = the_round(experiment), person(experiment, "a"), person(experiment, "b")
    ticket = late.tickets()[0]
    first.work()
    sealing.close(experiment)
    assert late.vote(ticket)["in_time"] is False
    assert set(table(experiment, asked.stage.id, "votes")["annotator"]) == {"a"}
    pbrl("label", "export", "tiny", "--out", "out", "--store", experiment.store.uri)
    rows = [line.split(",") for line in open("out/private/votes.csv")]  # noqa: SIM115
    assert [row[3] for row in rows if row[1] == "b"] == ["False"]


def test_without_a_working_link_no_clip_pair_or_vote_is_reachable(serve):
    experiment = serve()
    voter, other = person(experiment, "a"), person(experiment, "b")
    ticket = voter.tickets()[0]
    vote = {"ticket": ticket, "choice": "left", "seconds": 1}
    calls = [("next", {}), ("vote", vote), (f"clip/{ticket}/0", None)]
    owners = [("overview", None), ("close", {"run": "seed-0"}), ("exclude", {"annotator": "b"})]
    assert [other.raw(*call)[0] for call in calls[1:] + owners] == [403] * 2 + [404] * 3
    annotators.revoke(experiment, "a")
    for nobody in (voter, Person(other.url + "x")):
        assert {nobody.raw(*call)[0] for call in calls + owners} == {404}
        assert request(nobody.url)[0] == 404
    base = address.recorded(experiment).url
    assert {request(base + path)[0] for path in ("/", "/docs", "/openapi.json")} == {404}
    assert not the_round(experiment).raw


def test_no_reward_seed_or_condition_reaches_the_browser(serve):
    experiment = serve("conditions={secret: {}}", "seeds=[4242]")
    voter = person(experiment, "a")
    state = voter.ask("next", {})
    assert state.keys() == {
        "items",
        "answered",
        "left",
        "state",
        "rounds",
        "open",
        "paid",
        "ending",
        "code",
    }
    assert state["items"][0].keys() == {"ticket", "instructions"}
    sent = repr([state, request(voter.url), voter.clips(state["items"][0]["ticket"])])
    assert "secret" not in sent and "seed-4242" not in sent


def test_a_participant_gets_their_share_of_pairs_and_then_the_code(serve):
    url = link(experiment := serve(), "crowd", "crowd", code="C0DE", pairs=3)
    assert [Person(url, given).raw("next", {})[0] for given in ("", "{{PID}}")] == [422, 422]
    voter = Person(url, "007")
    assert voter.ask("next", {})["code"] is None
    assert len(voter.work()) == 3 and voter.ask("next", {})["code"] == "C0DE"
    assert {vote.annotator for vote in the_round(experiment).raw} == {"prolific:007"}


def test_the_overview_tells_annotators_apart_and_an_exclusion_frees_their_pairs(serve):
    experiment = serve("page.check_every=1", "votes_per_pair=2")
    owner = Person(link(experiment, "owner", "overview"))
    careful, careless, third = (person(experiment, name) for name in ("careful", "careless", "z"))
    careful.work(lambda ticket: "equal")
    careless.work(lambda ticket: "left")
    seen = owner.ask("overview")
    assert seen["rounds"][0]["votes_by_pair"] == [2] * 4 and seen["rounds"][0]["complete"]
    keys = ("votes", "median_seconds", "left_share", "checks_passed", "checks", "agreement")
    assert [[each[key] for key in keys] for each in seen["annotators"]] == [
        [4, 1.5, None, 4, 4, 0],
        [4, 1.5, 1, 0, 4, 0],
    ]
    assert third.tickets() == []
    seen = owner.ask("exclude", {"annotator": "careless", "excluded": True})
    assert seen["rounds"][0]["missing"] == 4 and careless.tickets() == []
    assert len(set(pairs(third.work(lambda ticket: "equal")))) == 4
    stage = the_round(experiment).stage
    assert owner.raw("close", {"run": stage.runs[0], "round": 2})[0] == 422
    assert owner.ask("close", {"run": stage.runs[0], "round": 1})["sealed"] == 1
    votes = table(experiment, stage.id, "votes")
    assert "careless" in votes["annotator"]
    assert set(votes["annotator"][votes["counted"]]) == {"careful", "z"}


def test_a_first_round_without_a_usable_label_asks_more_pairs_and_then_more_people(serve):
    experiment = serve("votes_per_pair=1")
    unsure, other = person(experiment, "a"), person(experiment, "b")
    for more in (4, 5):
        until(unsure.tickets)
        assert len([unsure.vote(unsure.tickets()[0], "cannot_tell") for _ in range(more)]) == more
    assert not unsure.tickets() and not the_round(experiment).tally(()).complete
    other.vote(until(other.tickets)[0])
    assert the_round(experiment).tally(()).complete
    sealing.close(experiment)
    assert the_round(go_on(experiment)).stage.round == 2


def test_an_import_fills_places_and_leaves_the_pairs_in_hand_alone(serve):
    experiment = serve("votes_per_pair=1")
    holder, other = person(experiment, "a"), person(experiment, "b")
    assert pairs(holder.tickets()) == [0, 1]
    the_round(experiment).record([Vote(2, "sheet", "left", 1.0, "import")])
    Person(link(experiment, "owner", "overview")).ask("overview")  # It catches up with the store.
    assert pairs(other.tickets()) == [3]


def test_a_damaged_clip_is_named_to_the_owner_alone(serve, tmp_path):
    voter = person(experiment := serve(), "a")
    for path in tmp_path.rglob("0000-*.mp4"):
        path.write_bytes(b"")
    assert voter.raw(f"clip/{voter.tickets()[0]}/0") == (
        503,
        b"The service cannot answer just now.",
    )
    fault = Person(link(experiment, "owner", "overview")).ask("overview")["fault"]
    assert "/0000-" in fault and ".mp4 is damaged" in fault


def test_requests_are_bounded_in_size_and_rate(serve, monkeypatch):
    experiment = serve()
    voter, other = person(experiment, "a"), person(experiment, "b")
    vote = {"ticket": voter.tickets()[0], "choice": "left", "seconds": 1}
    assert voter.raw("vote", vote | {"more": "x" * app.MOST_BODY_BYTES})[0] == 413
    for bad in (b"[" * 2000, b"\xff", vote | {"choice": "up"}, vote | {"seconds": float("nan")}):
        assert voter.raw("vote", bad)[0] == 400
    monkeypatch.setattr(access, "WINDOW_SECONDS", 10**12)
    codes = Counter(voter.raw("next", {})[0] for _ in range(access.MOST_PER_ANNOTATOR + 5))
    assert codes == {200: access.MOST_PER_ANNOTATOR, 429: 5} and other.tickets()


def test_a_wiped_redis_asks_nobody_twice(serve, redis):
    voter = person(experiment := serve(), "a")
    done = []
    while tickets := voter.tickets():
        live.connect(redis).flushall()
        voter.vote(tickets[0])
        done += pairs(tickets[:1])
    assert sorted(done) == [0, 1, 2, 3] and len(the_round(experiment).raw) == 4


def test_a_moved_store_serves_its_clips_and_links(serve, tmp_path_factory):
    voter = person(experiment := serve(), "a")
    clips = voter.clips(ticket := voter.tickets()[0])
    serve.stop()
    shutil.move(experiment.store.uri, moved := tmp_path_factory.mktemp("new") / "store")
    serve(experiment=open_experiment(LocalStore(moved), "tiny"))
    assert voter.clips(ticket) == clips and voter.vote(ticket)["answered"] == 1
