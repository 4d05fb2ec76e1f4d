"""`rounds.lag`: training while people label."""

from itertools import pairwise

import pytest

from orchestrator.labelling.rounds import read_rounds
from orchestrator.spec.kinds import kind_of
from orchestrator.store.schemas import Vote
from tests.labelling import HUMAN
from tests.support import series, stages, tiny

ROUNDS = ("rounds={count: 4, every: 20}", "steps=180")


@pytest.mark.parametrize(("lag", "fitted_at"), [(1, [40, 80, 100, 120]), (3, [40, 120, 140, 160])])
@pytest.mark.slow
def test_labels_take_effect_so_many_intervals_later_and_a_fork_ends_the_same(user, lag, fitted_at):
    user.run(*ROUNDS, f"rounds.lag={lag}", "seeds=0-1", "rounds.pairs_from=all")
    experiment = user.open()
    assert series(experiment, "labels/total") == list(zip(fitted_at, [4, 8, 12, 16], strict=True))
    assert [step for step, _ in series(experiment, "labels/asked")] == [40, 60, 80, 100]
    user("fork", "tiny", "new", "--round=3")  # It recomputes each learner from the one before.
    assert "differ" not in user.resume("new")
    assert user.runs("new") == user.runs()


@pytest.mark.slow
def test_a_run_waits_only_for_votes_that_are_due_and_their_timing_changes_nothing(user):
    def vote(name, rounds):
        for asked in read_rounds(user.open(name))[rounds]:
            asked.record(
                [Vote(pair, "ann", ("left", "right")[pair % 2], 1.0, "page") for pair in range(4)]
            )
        user.resume(name)

    def standing(name):
        return user.runs(name, "step"), [each.stage.round for each in read_rounds(user.open(name))]

    for name in ("prompt", "late"):
        user.run(*HUMAN, "votes_per_pair=1", "rounds={count: 3, every: 20, lag: 1}", name=name)
        assert standing(name) == ([40], [1])
        vote(name, slice(None))
        assert standing(name) == ([80], [2, 3]) and user.runs(name, "state") == ["waiting"]
    vote("prompt", slice(None))
    vote("late", slice(1, 2))  # The third round before the second.
    assert standing("late") == ([80], [2])
    vote("late", slice(None))
    assert user.runs("late") == user.runs("prompt") and user.runs("late", "state") == ["done"]


def test_each_proposal_and_fit_goes_on_from_the_latest_learner(tmp_path):
    experiment = tiny(tmp_path, *ROUNDS, "rounds.lag=2")
    chain = [s for s in experiment.plan.stages.values() if s.kind in ("propose", "reward")]
    assert "".join(f"{s.kind[0]}{s.round}" for s in chain) == "p1r1p2p3p4r2r3r4"
    assert all(before.id in after.parents for before, after in pairwise(chain))
    (settings,) = experiment.spec.settings.values()
    assert kind_of(experiment.spec).count_stages(settings) == len(experiment.plan.stages)
    assert len(stages(experiment, "label")) == 4


def test_labels_that_would_come_too_late_are_refused(user):
    assert "take effect at step 180" in user.run(*ROUNDS, "rounds.lag=4", code=2)
