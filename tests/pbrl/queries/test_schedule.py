"""Rounds of different sizes, from the spec to the labels."""

import json

import pytest

import pbrl_api
from orchestrator.errors import BadInput
from orchestrator.lifecycle.submission import submit
from orchestrator.spec.kinds import KINDS, make_plan
from orchestrator.spec.reader import read_spec
from orchestrator.spec.resolved import Spec
from orchestrator.store.local import LocalStore
from pbrl.queries.schedule import round_sizes, round_steps
from tests.commands import tiny_arguments
from tests.labelling import HUMAN, cast, go_on, opened, the_round
from tests.support import conditions_of, finished, series, tiny_spec

# Rounds can open at steps 40, 60, 80, 100 and 120 of 140.
ROOMY = "rounds.every=20"


@pytest.mark.parametrize(
    ("rounds", "sizes"),
    [
        ("{count: 3, pairs: 14}", (14, 14, 14)),
        # 14 x 100/140, 80/140 and 60/140, and then the rest of 28.
        ("{count: 2, pairs: 14, schedule: decay}", (10, 8, 6, 4)),
        ("{count: 1, pairs: 14, schedule: decay}", (10, 4)),
        ("{count: 3, pairs: 1, schedule: decay}", (1, 1, 1)),  # Not the 0 of rounding down.
        # 10 x 140/101, 140/81 and 140/61, and then the rest of 60.
        ("{count: 6, pairs: 10, schedule: increase}", (13, 17, 22, 8)),
        ("{schedule: [5, 2, 5]}", (5, 2, 5)),
    ],
)
def test_a_schedule_spends_its_budget(rounds, sizes):
    spec = tiny_spec(ROOMY, f"rounds={rounds}")
    assert round_sizes(conditions_of(spec)["oracle"]) == sizes
    assert list(round_steps(conditions_of(spec)["oracle"])) == [40, 60, 80, 100, 120][: len(sizes)]
    assert Spec.from_record(json.loads(json.dumps(spec.to_record()))) == spec


@pytest.mark.parametrize(
    ("rounds", "message"),
    [
        ("{count: 3, pairs: 14, schedule: decay}", "decay asks only 30 of the 42 pairs"),
        ("{count: 2, pairs: 10000, schedule: increase}", "13,861 pairs in one round"),
        ("{schedule: [1, 1, 1, 1, 1, 1]}", "round 6 would open at step 140"),
        ("{schedule: [4, 0]}", "greater than or equal to 1"),
        ("{schedule: [4, many]}", "valid integer"),
        ("{schedule: []}", "give at least one"),
        ("{schedule: {a: 1}}", "expected a plain list"),
        ("{schedule: 5}", "'decay' or 'increase', or a list"),
        ("{schedule: [4, 6], labels: 7}", "more than the 6 of the largest round"),
    ],
)
def test_a_schedule_that_cannot_be_kept_is_refused(rounds, message):
    with pytest.raises(BadInput, match=message):
        tiny_spec(ROOMY, f"rounds={rounds}")


def test_schedules_can_be_swept():
    spec = tiny_spec(ROOMY, "rounds.count=1", "sweep={rounds.schedule: [decay, [4, 2]]}")
    assert list(spec.conditions) == ["rounds.schedule-decay", "rounds.schedule-4-2"]


@pytest.mark.parametrize(
    "sharing", [(), ("share_start=true", "seeds=0-1", "rounds.pairs_from=all")], ids=["own", "all"]
)
def test_a_run_asks_what_its_schedule_says(tmp_path, sharing):
    experiment = finished(tmp_path, "rounds.schedule=[6, 1, 5]", *sharing)
    assert series(experiment, "labels/asked") == [(40, 6), (80, 1), (120, 5)]
    assert series(experiment, "labels/total")[-1] == (120, 12)


@pytest.mark.slow
def test_people_are_asked_what_the_schedule_says(tmp_path):
    experiment = opened(tmp_path, "votes_per_pair=1", "rounds.schedule=[2, 6]")
    for pairs in (2, 6):
        assert the_round(experiment).tally(()).missing == pairs
        cast(experiment, ["left"] * pairs, "ann")
        go_on(experiment)
    assert len(pbrl_api.load("tiny", store=tmp_path).labels) == 8


def test_plan_counts_the_pairs_votes_and_stages_of_a_schedule(pbrl):
    changes = (*HUMAN, "rounds.schedule=[10, 50, 3]")
    plan = json.loads(pbrl("plan", *tiny_arguments(*changes), "--json")[1])
    # Exploration; 1, 3 and 1 render stages; and four more stages in each round.
    assert (plan["pairs"], plan["human_votes"], plan["stages"]) == (63, 189, 18)
    assert KINDS["control"].count_stages(conditions_of(tiny_spec(*changes))["human"]) == 18


def test_conditions_share_a_first_round_just_if_it_has_the_same_size():
    conditions = (
        "conditions={a: {rounds.pairs: 10}, b: {rounds.schedule: [10, 3]}, "
        "c: {rounds: {pairs: 14, schedule: decay}}, "
        "d: {rounds: {count: 1, pairs: 10, schedule: decay}}}"
    )
    plan = make_plan(tiny_spec(ROOMY, "share_start=true", conditions))
    first = (each for each in plan.stages.values() if each.kind == "label" and each.round == 1)
    assert ["".join(plan.runs[run].condition for run in each.runs) for each in first] == [
        "abc",
        "d",
    ]


def laptop(*changes):
    """It explores for 10,000 steps, and has 20 rounds."""
    return read_spec("laptop", changes=["seeds=[0]", *changes])


@pytest.mark.parametrize(
    ("changes", "every"),
    [
        (["steps=100000"], 3000),  # 19 intervals fit into 60,000 steps.
        (["steps=1000000"], 34_000),
        (["steps=100000", "rounds.count=4"], 20_000),
        (["steps=100000", "rounds.count=4", "rounds.lag=1"], 15_000),
        (["steps=100000", "rounds.schedule=[5, 5, 5]"], 30_000),
        (["steps=100000", "episode_steps=700"], 2800),
        (["steps=16000"], 210),  # No room for whole episodes.
        (["steps=100000", "labeller=none"], 3000),
        (["steps=100000", "rounds.every=1000"], 1000),
    ],
    ids=str,
)
def test_rounds_spread_over_two_thirds_of_the_training_unless_told_otherwise(changes, every):
    (settings,) = laptop(*changes).settings.values()
    assert settings.rounds.every == every


@pytest.mark.parametrize("schedule", ["decay", "increase"])
def test_spread_rounds_spend_the_whole_budget_under_any_schedule(schedule):
    (settings,) = laptop("steps=400000", f"rounds.schedule={schedule}").settings.values()
    assert sum(round_sizes(settings)) == 1000
    assert 230_000 < round_steps(settings)[-1] <= 270_000


def test_a_stored_experiment_keeps_its_interval_when_it_grows(tmp_path):
    store, both = LocalStore(tmp_path), "conditions={oracle: {}, noisy: {labeller: noisy}}"
    submit(store, laptop("steps=100000", "rounds.every=2000"))
    assert conditions_of(submit(store, laptop("steps=100000")).spec)["oracle"].rounds.every == 2000
    with pytest.raises(BadInput, match="round 60 would open at step 128,000"):
        submit(store, laptop("steps=120000", "rounds.count=60"), extend=True)
    grown = conditions_of(submit(store, laptop("steps=200000", both), extend=True).spec)
    assert [(each.steps, each.rounds.every) for each in grown.values()] == [(200_000, 2000)] * 2
