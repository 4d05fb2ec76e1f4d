"""`pbrl fork`."""

import shutil

import pytest

from orchestrator.experiments.ledger import Ledger
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.usage import uses
from pbrl.settings.declaring import Role
from pbrl.settings.keys import DECLARATIONS, flatten
from pbrl.training.rollout import Rollout
from tests.labelling import HUMAN, cast, the_round
from tests.orchestrator.spec.test_declarations import keys_of, other_value
from tests.support import STUDY, conditions_of, series, stages
from workers.stages import training
from workers.stages.attempts import attempt_stage


@pytest.mark.parametrize("number", [0, 2])
def test_with_nothing_changed_it_ends_as_its_parent_and_outlives_it(two_seeds, number):
    user, expected = two_seeds, two_seeds.runs()
    assert "recomputed from the stored labels" in user("fork", "tiny", "new", "--round", number)
    assert len(user.commits("new")) == 2 * [1, 3, 7][number]
    shutil.rmtree(user.store.root / "experiments/tiny")
    assert "differ" not in user.resume("new")
    assert user.runs("new") == expected and not user.files("recomputed/**/*.*", "new")


@pytest.mark.slow
def test_a_study_with_shared_stages_and_a_task_reward_condition_is_forked_whole(user):
    user.run(*STUDY, "tasks=[walker-stand]")
    user("fork", "tiny", "new", "--round=2")
    user.resume("new")
    assert user.runs("new") == user.runs()


@pytest.mark.slow
def test_a_change_holds_from_the_fork_on_and_the_past_keeps_its_settings(two_seeds):
    user = two_seeds
    changes = [
        "sac.lr=0.05",
        "reward.epochs=5",
        "labeller=noisy",
        "steps=180",
        "rounds={count: 3, pairs: 6}",
    ]
    user("fork", "tiny", "new", "--round=2", *(f"--set={each}" for each in changes))
    assert "differ" not in user.resume("new")  # Its critics were recomputed at the old rate.
    parent, fork = user.open(), user.open("new")
    assert list(fork.spec.conditions) == ["oracle-then-noisy"]
    assert series(fork, "labels/total") == [(40, 4), (80, 8), (120, 14)]
    assert series(fork, "return/true")[:4] == series(parent, "return/true")[:4]
    assert series(fork, "return/true")[4] != series(parent, "return/true")[4]
    assert [fork.settings_of(each).labeller for each in stages(fork, "label")[:3]] == [
        "oracle",
        "oracle",
        "noisy",
    ]

    user("fork", "new", "again", "--round=3")  # It has two pasts.
    assert "differ" not in user.resume("again")
    assert user.runs("again") == user.runs("new")


@pytest.mark.slow
def test_each_setting_is_refused_by_name_or_can_be_changed(two_seeds):
    user, spec = two_seeds, two_seeds.open().spec
    settings = conditions_of(spec)["oracle"]
    flat, free = flatten(settings), []
    for key in keys_of(kind_of(spec)):
        declared = DECLARATIONS[key]
        if not uses(settings, key) or declared.role is not Role.RESULT or key == "agent":
            continue
        change = f"--set={key}={other_value(key, flat[key])}"
        if declared.frozen_on_fork:
            said = user("fork", "tiny", "no", "--round=2", change, code=2)
            assert "would alter the past" in said and key in said
        elif key not in (
            "rounds.schedule",
            "rounds.count",
            "rounds.pick",
            "reward.loss",
            "page.camera",
            "judging.pairs",
        ):
            free.append(change)
    assert len(free) > 30 and not user.files("*", "no")
    user("fork", "tiny", "new", "--round=2", *free, "--set=rounds.count=3")
    user.resume("new")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["new", "--round=3"], "its last is 2"),
        (["tiny", "--round=1"], "exists"),
        (["../up", "--round=1"], "not a usable name"),
        (["new", "--round=2", "--set=steps=80"], "steps: 80 would alter the past"),
        (["new", "--round=2", "--set=rounds.count=1"], "rounds.count: under 2"),
        (["new", "--round=2", "--set=rounds.schedule=[4, 5]"], "must begin with [4, 4]"),
        (["new", "--round=1", "--set=labeller=none"], "labeller: none would alter"),
        (["new", "--round=1", "--set=seeds=[7]"], "seeds: would alter"),
        (["new", "--round=1", "--set=sac.lrr=1"], "did you mean"),
    ],
)
def test_what_cannot_be_forked_is_refused(two_seeds, arguments, message):
    assert message in two_seeds("fork", "tiny", *arguments, code=2)
    assert two_seeds.store.folders("experiments") == ["tiny"]


@pytest.mark.slow
def test_it_has_the_votes_up_to_its_round_and_asks_the_next_anew(user):
    user.run(*HUMAN, "votes_per_pair=1")
    assert "through round 1 yet" in user("fork", "tiny", "new", "--round=1", code=2)
    answers = [["left", "right", "equal", "left"], ["right", "right", "left", "left"]]
    for choices in answers:
        cast(user.open(), choices, "ann")
        user.resume()
    user("label", "invite", "tiny", "ann")
    user("fork", "tiny", "new", "--round=1")
    assert len(user.files("votes/**/*.json", "new")) == 1 and not user.files(
        "people/links/*", "new"
    )
    user.resume("new")
    assert the_round(user.open("new")).stage.round == 2
    cast(user.open("new"), answers[1], "ann")
    user.resume("new")
    assert user.runs("new") == user.runs()


def test_an_interrupted_fork_leaves_nothing_for_a_namesake_to_inherit(two_seeds, monkeypatch):
    user, take_over = two_seeds, Ledger.take_over

    def dying(ledger, stage, *rest):
        take_over(ledger, stage, *rest)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "take_over", dying)
        user("fork", "tiny", "new", "--round=2", code=130)
    user.run("sac.width=4", name="new")
    user.run("sac.width=4", name="fresh")
    assert user.runs("new") == user.runs("fresh")


def test_an_interrupted_recomputation_goes_on_where_it_was(two_seeds, monkeypatch):
    user, explored = two_seeds, []
    user("fork", "tiny", "new", "--round=2")
    fork, explore, policy = user.open("new"), training.explore, training.policy
    reward, first_new = list(fork.plan.stages)[7:9]
    list(attempt_stage(fork, reward, "attempt-a", Rollout()))

    def failing_second(context):
        if context.stage.id != first_new:
            raise RuntimeError("interrupted")
        return policy(context)

    monkeypatch.setattr(
        training, "explore", lambda context: explored.append(context.stage.id) or explore(context)
    )
    with monkeypatch.context() as patch:
        patch.setattr(training, "policy", failing_second)
        *_, ended = attempt_stage(fork, first_new, "attempt-a", Rollout())
    assert "interrupted" in ended.reason
    user.resume("new")
    assert user.runs("new") == user.runs() and len(explored) == 2  # Once for each seed.


def test_critics_that_come_out_otherwise_are_used_with_a_warning(two_seeds, monkeypatch):
    two_seeds("fork", "tiny", "new", "--round=2")
    monkeypatch.setattr("pbrl.agents.fast_sac._LOG_DENSITY_OFFSET", 2.0)  # As another CPU would.
    assert "may differ from an unbroken one" in two_seeds.resume("new")
    assert two_seeds.runs("new", "state") == ["done", "done"]
