"""The switches that get more from few labels."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from orchestrator.errors import BadInput
from pbrl.agents.replay import Replay
from pbrl.data.pairs import Pairs
from pbrl.rewards.ensemble import Ensemble
from pbrl.rewards.losses import bradley_terry, cropped, pseudo_label_loss
from pbrl.training.relabelling import Relabeller
from tests.pbrl.rewards.test_ensemble import ROWS, batch_of, fitted_gaps, make_model
from tests.pbrl.support import CPU, fit, policy_digest, trained
from tests.support import tiny_spec


def cropped_gaps(rewards, crops):
    torch.manual_seed(0)
    return cropped(batch_of(rewards, 1, crops=crops)).gap


def unlabelled_segments(rows, length, monkeypatch):
    """The observations, (segments, length, size), that a fit to one pair draws besides."""
    seen, rewards = [], Ensemble.member_rewards
    monkeypatch.setattr(Ensemble, "member_rewards", lambda *a: seen.append(a[1]) or rewards(*a))
    pairs = Pairs.cut(rows, np.array([[0, 1]]), length)
    fit(make_model(epochs=1, unlabelled=50), pairs, np.ones(1), rows)
    return seen[1].view(3 * 50 * 2, length, -1)


def test_crops_are_unbroken_equally_long_and_placed_anywhere():
    """Step t earns 2^t on the left and nothing on the right, so a gap spells its steps out."""
    left = torch.zeros(1, 1, 2, 10)
    left[0, 0, 0] = 2.0 ** torch.arange(10)
    found = {f"{int(gap):010b}" for gap in cropped_gaps(left, 500).flatten()}
    assert found == {
        ("0" * start + "1" * length).ljust(10, "0")
        for length in (7, 8, 9)
        for start in range(11 - length)
    }
    assert not cropped_gaps(torch.ones(3, 4, 2, 10), 20).any()
    assert cropped_gaps(left.flip(2), 0).tolist() == [[-1023]]


def test_an_unlabelled_pair_teaches_as_if_it_had_the_member_s_own_label_or_not_at_all():
    gaps = torch.tensor([math.log(99) + 0.01, math.log(99) - 0.01, -9, 0])
    rewards = torch.stack([gaps, 0 * gaps], 1)[None, ..., None].requires_grad_()
    guessed = pseudo_label_loss(batch_of(torch.zeros(1, 2, 2, 1), 1, confidence=0.99), rewards)
    told = bradley_terry(batch_of(rewards, [1, 1, 0, 0]))
    found, expected = (torch.autograd.grad(each, rewards)[0][0] for each in (guessed, told))
    assert expected.all() and not found[[1, 3]].any()
    assert torch.equal(found[[0, 2]], expected[[0, 2]])


def test_unlabelled_segments_lie_within_an_episode(monkeypatch):
    rows = replace(ROWS, observation=np.stack([ROWS.episode, ROWS.row, ROWS.row], 1))
    episode, row, _ = unlabelled_segments(rows, 5, monkeypatch).unbind(-1)
    assert (row.diff() == 1).all() and not episode.diff().any()


def test_an_unlabelled_segment_rests_after_a_true_end(monkeypatch):
    steps = np.arange(3, dtype=np.float32)[:, None].repeat(3, 1)
    ending = {"observation": steps, "next_observation": steps + 1, "terminal": steps[:, 0] == 2}
    drawn = unlabelled_segments(replace(ROWS[:3], **ending), 4, monkeypatch)[..., 0]
    assert set(map(tuple, drawn.tolist())) == {(0, 1, 2, 3), (1, 2, 3, 3), (2, 3, 3, 3)}


def test_smoothing_fits_a_sure_label_to_the_odds_that_it_leaves():
    assert fitted_gaps(1.0, smoothing=0.2) == pytest.approx([math.log(4)] * 3, abs=1e-3)


def test_the_bonus_is_the_members_spread_decayed_and_stays_out_of_the_learned_return():
    (settings,) = tiny_spec("reward={bonus: 2, bonus_decay: 0.5}").settings.values()
    model, rows, replay = make_model(), ROWS[:40], Replay(3, 2, 40, CPU)
    members = model.of_rows(rows).numpy()
    learned = Relabeller(replay, model, settings, step=3, discount=0.99).add(rows)
    np.testing.assert_allclose(learned, members.mean(0), atol=1e-6)
    np.testing.assert_allclose(replay.rewards, members.mean(0) + members.std(0) / 4, atol=1e-6)


@pytest.mark.slow
def test_each_switch_changes_a_run_and_all_of_them_go_together_with_reed():
    switches = [
        "rounds={recent_replay: 0.5, recent_episodes: 1}",
        "reward.crops=3",
        "reward={unlabelled: 2, confidence: 0.5}",
        "reward.smoothing=0.1",
        "reward.bonus=0.5",
    ]
    cases = [[], ["rounds.recent_episodes=1"], *([each] for each in switches), switches, switches]
    found = [policy_digest(trained(*case)) for case in cases]
    assert len(set(found)) == len(cases) - 1
    assert found[-1] == found[-2]


@pytest.mark.parametrize(
    "changes",
    [("reward.bonus=1", "reward.members=1"), ("reward.crops=2", "feedback=rating")],
)
def test_a_switch_that_could_do_nothing_is_refused(changes):
    with pytest.raises(BadInput, match=f"^{changes[0].partition('=')[0]}: "):
        tiny_spec(*changes)
