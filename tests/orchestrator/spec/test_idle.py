"""A setting that the user has changed is used by some run, or refused."""

import pytest

from orchestrator.errors import BadInput
from orchestrator.spec.history import continuing
from orchestrator.spec.idle import refuse_unasked
from orchestrator.spec.reader import changed_settings, read_spec
from orchestrator.spec.resolved import Spec
from pbrl.settings import Earlier
from tests.support import conditions_of


@pytest.fixture
def read(tmp_path):
    def read(text, *changes):
        (tmp_path / "spec.yaml").write_text(text)
        return read_spec(str(tmp_path / "spec.yaml"), changes=changes)

    return read


@pytest.mark.parametrize(
    ("text", "changes", "key", "switch"),
    [
        (
            "conditions: {a: {labeller: mistake}, b: {teacher.mistake_rate: 0.4}}",
            [],
            "conditions.b.teacher.mistake_rate",
            "labeller to mistake",
        ),
        ("teacher.mistake_rate: 0.4", ["steps=400_000"], "teacher.mistake_rate", "labeller to"),
        ("preset: fast", ["reward.crops=20"], "reward.crops", "reward.learner to ensemble"),
        (
            "preset: fast",
            ["conditions.oracle.ppo.lr=1"],
            "conditions.oracle.ppo.lr",
            "agent to ppo",
        ),
        ("sweep: {reed.lr: [0.1, 0.3]}", [], "sweep.reed.lr", "reed.objective to simsiam or"),
        ("seeds: [0]", ["sweep.ppo.lr=[0.1, 0.3]"], "sweep.ppo.lr", "agent to ppo"),
        ("preset: smoke", ["eval_every=5000"], "eval_every", "steps to at least as many"),
        ("rounds: {count: 1, lag: 1}", [], "rounds.lag", "rounds.count to 2 or more"),
        ("start.labels: x\nrounds: {count: 0, pairs: 9}", [], "rounds.pairs", "rounds.count to 1"),
        ("labeller: none", ["reward.lr=0.1"], "reward.lr", "labeller to anything but none"),
        ("labeller: simulated-crowd\naggregation: share", [], "aggregation", "votes_per_pair to"),
        ("args.loss.beta: 1", [], "args.loss.beta", "reward.loss to your own"),
        ("preset: bandit", ["bandit.noise_degree=3", "feedback=preference"], None, None),
        (
            "preset: fast\nreward.confidence: 0.9",
            [],
            "reward.confidence",
            "reward.learner to ensemble and reward.unlabelled to more than 0",
        ),
        ("teacher.mistake_rate: 0.4", ["labeller=mistake"], None, None),
        ("labeller: mistake\nteacher.mistake_rate: 0.4", ["labeller=oracle"], None, None),
        ("teacher.mistake_rate: 0.4\nsweep: {labeller: [oracle, mistake]}", [], None, None),
        ("preset: smoke\nreward.learner: bayesian", [], None, None),
        ("preset: smoke\nreward.learner: bayesian\nreed.objective: none", [], None, None),
        ("preset: pebble\nppo.width: 256", [], None, None),
    ],
)
def test_a_change_that_no_run_uses_is_refused_with_its_switch(read, text, changes, key, switch):
    if key is None:
        assert read(text, *changes).warnings == ()
    else:
        with pytest.raises(BadInput, match=f"^{key}: would change nothing.*; set {switch}"):
            read(text, *changes)


def test_a_fork_s_change_must_be_used_too():
    parent = read_spec("fast")
    with pytest.raises(BadInput, match=r"^teacher\.mistake_rate: .* set labeller to mistake"):
        changed_settings(parent, ["teacher.mistake_rate=0.4"])
    changed = changed_settings(parent, ["teacher.mistake_rate=0.4", "labeller=mistake"])
    assert changed["walker-walk", "oracle"].teacher.mistake_rate == 0.4


@pytest.mark.parametrize("query", ["disagreement", "k-centre-disagreement", "information"])
def test_one_member_cannot_disagree(read, query):
    with pytest.raises(BadInput, match=f"^rounds.query: {query} .* set reward.members to 2"):
        read(f"reward.members: 1\nrounds.query: {query}")
    read(f"reward.members: 1\nrounds.query: {query}", "rounds.count=1")  # That round is uniform.
    read("reward.members: 1\nrounds.query: entropy")


def test_a_stored_record_keeps_reed_where_it_ran_and_wakes_it_nowhere_else():
    record = read_spec("fast").to_record()
    record["conditions"]["oracle"]["reed.objective"] = "simsiam"  # As release 0.1.0 stored it.
    stored = Spec.from_record(record)
    assert stored.differences(read_spec("fast")) == []
    forked = changed_settings(stored, ["reward.learner=ensemble"])
    assert forked["walker-walk", "oracle"].reed.objective == "none"

    record["conditions"]["oracle"]["reward.learner"] = "ensemble"
    stored = Spec.from_record(record)
    assert (
        changed_settings(stored, ["sac.lr=0.1"])["walker-walk", "oracle"].reed.objective
        == "simsiam"
    )
    asked = read_spec("fast", changes=["reward.learner=ensemble"])
    assert stored.differences(asked) == ["reed.objective: simsiam -> none"]


@pytest.mark.parametrize("change", ["labeller=noisy", "rounds.pairs=3", "reed.lr=0.1"])
def test_a_fork_changes_how_rounds_are_asked_only_if_one_follows(change):
    parent = read_spec("smoke")  # It has rounds at steps 400 and 600.

    def fork(step, number, *changes):
        (asked,) = changed_settings(parent, changes).values()
        refuse_unasked([continuing(Earlier(conditions_of(parent)["oracle"], step, number), asked)])

    with pytest.raises(BadInput, match=f"^{change.partition('=')[0]}: .* no round follows"):
        fork(600, 2, change)
    fork(400, 1, change)
    fork(600, 2, change, "rounds.count=3")
    fork(600, 2, "reward.epochs=9")
