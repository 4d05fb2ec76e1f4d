import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from orchestrator.spec.reader import read_spec
from pbrl.data.pairs import LabelledPairs, Pairs, random_starts
from pbrl.rewards import reed
from pbrl.rewards.losses import LossBatch, bradley_terry
from pbrl.settings import ReedSettings, RewardSettings, Settings
from tests.pbrl.support import fit, new_model, pretrain
from tests.support import conditions_of, made_up_rows, teacher_labels

ROWS = made_up_rows(2000)
REWARD = RewardSettings(width=32, depth=2, lr=2e-3, batch=50, epochs=60, standardise=False)
NO_REED = ReedSettings(objective="none")


def make_model(reed=NO_REED, **changes):
    return new_model(Settings(reward=replace(REWARD, **changes), reed=reed))


def batch_of(rewards, label, **changes):
    """With these rewards, (members, pairs, sides, length)."""
    label = torch.as_tensor(label, dtype=torch.float32).expand(rewards.shape[:2])
    return LossBatch(rewards, label, torch.zeros_like(label), None, {}, replace(REWARD, **changes))


def fitted_gaps(label, **changes):
    """Each member's, once it has learned one pair."""
    model, (pairs, _) = make_model(epochs=400, stop_accuracy=1, **changes), oracle_pairs(1)
    fit(model, pairs, np.array([label]))
    returns = model.of_segments(pairs.observation, pairs.action).sum(-1)[:, 0]
    return (returns[:, 0] - returns[:, 1]).tolist()


def oracle_pairs(count, seed=0):
    pairs = Pairs.cut(ROWS, random_starts(ROWS, count, 5, np.random.default_rng(seed)), 5)
    return pairs, (np.diff(pairs.true_reward.sum(-1))[:, 0] < 0).astype(float)


@pytest.mark.parametrize(
    ("gap", "label", "expected"),
    [
        (0, 1, math.log(2)),
        (math.log(3), 1, -math.log(0.75)),
        (math.log(3), 0, -math.log(0.25)),
        (math.log(3), 0.5, -(math.log(0.75) + math.log(0.25)) / 2),
        (-1000, 1, 1000),
    ],
)
def test_the_preference_loss_has_its_worked_values(gap, label, expected):
    loss = bradley_terry(batch_of(torch.tensor([[[[gap], [0.0]]]]), label))
    assert float(loss) == pytest.approx(expected)


def test_a_soft_label_of_70_to_30_fits_a_gap_of_ln_7_over_3():
    assert fitted_gaps(0.7) == pytest.approx([math.log(7 / 3)] * 3, abs=1e-3)


@pytest.mark.parametrize("objective", ["none", "simsiam"])
def test_a_member_s_gradient_is_the_same_in_an_ensemble_of_1_and_of_5(objective):
    found = []
    for members in (1, 5):
        model = make_model(ReedSettings(objective=objective), members=members, epochs=1)
        fit(model, *oracle_pairs(10))
        # After one step, Adam's mean is a tenth of the gradient.
        state = model.learner.optimizer.state_dict()
        found.append([10 * each[0] for name, each in state.items() if name.startswith("mean/")])
    assert found[0][0].any()
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_inverted_teacher_shows_in_the_correlation_and_not_in_the_accuracy(sign):
    model = make_model(epochs=15)
    (pairs, labels), (fresh, answers) = oracle_pairs(600), oracle_pairs(200, seed=1)
    fit(model, pairs, 0.5 + sign * (labels - 0.5))
    learned = model.of_rows(ROWS).mean(0)
    assert model.accuracy(LabelledPairs(fresh, 0.5 + sign * (answers - 0.5), np.ones(200))) > 0.9
    assert sign * np.corrcoef(learned, ROWS.true_reward)[0, 1] > 0.9


def test_fitting_stops_at_the_first_epoch_above_the_accuracy_asked_for():
    stopped = fit(make_model(stop_accuracy=0.9), *oracle_pairs(100))
    sooner = fit(make_model(epochs=int(stopped["reward/epochs"]) - 1), *oracle_pairs(100))
    assert sooner["reward/train_accuracy"] <= 0.9 < stopped["reward/train_accuracy"]
    assert stopped["reward/epochs"] < REWARD.epochs


def test_ties_alone_train_every_epoch_and_claim_no_accuracy():
    logged = fit(make_model(epochs=3), oracle_pairs(4)[0], np.full(4, 0.5))
    assert logged["reward/epochs"] == 3 and "reward/train_accuracy" not in logged


def test_the_simsiam_loss_is_minus_the_cosine():
    predicted, target = torch.tensor([[[[3.0, 4], [1, 0]]], [[[4, 3], [-2, 0]]]])
    assert float(reed.simsiam_loss(predicted, target)) == pytest.approx(-(24 / 25 - 1) / 2)


def test_the_contrastive_loss_of_two_orthogonal_rows_has_its_worked_value():
    rows = torch.tensor([[[2.0, 0], [0, 5]]])
    expected = -math.log(math.e**2 / (math.e**2 + 1))
    assert float(reed.contrastive_loss(rows, rows, 0.5)) == pytest.approx(expected)


@pytest.mark.parametrize("objective", ["simsiam", "contrastive"])
def test_reed_lowers_its_loss_through_the_trunk_and_leaves_the_reward_head(objective):
    losses = []
    for epochs in (1, 6):
        model = make_model(ReedSettings(objective=objective, lr=0.1, batch=64, epochs=epochs))
        before = copy.deepcopy(model.learner.networks.state_dict())
        losses.append(pretrain(model, ROWS)["reed/loss"])
    assert losses[1] < losses[0] - 0.02
    for name, tensor in model.learner.networks.state_dict().items():
        assert torch.equal(tensor, before[name]) == name.startswith("mlp.layers.2"), name


@pytest.mark.parametrize("objective", ["simsiam", "contrastive"])
def test_reed_s_target_takes_no_gradient_and_its_members_do_not_mix(objective):
    losses = []
    for members in (1, 4):
        inputs = [
            torch.tensor(part[:12]).expand(members, -1, -1).clone().requires_grad_()
            for part in (ROWS.observation, ROWS.action, ROWS.next_observation)
        ]
        learner = make_model(ReedSettings(objective=objective), members=members).learner
        losses.append(learner.reed.loss(learner.networks, *inputs)[0])
        losses[-1].backward()
        assert inputs[0].grad[0].any() and not inputs[0].grad[1:].any() and inputs[2].grad is None
    torch.testing.assert_close(*losses)


def test_reed_s_reward_network_has_the_published_shape():
    settings = conditions_of(read_spec("paper"))["oracle"]
    weights = dict(new_model(settings, 24, 6).learner.named_parameters())
    shapes = {k[:-7]: tuple(t.shape[1:]) for k, t in weights.items() if k.endswith(".weight")}
    assert {len(tensor) for tensor in weights.values()} == {3}
    assert shapes == {
        "networks.state": (24, 20),
        "networks.action": (6, 10),
        "networks.mlp.layers.0": (30, 256),
        "networks.mlp.layers.1": (256, 256),
        "networks.mlp.layers.2": (256, 256),
        "networks.mlp.layers.3": (256, 1),
        "reed.dynamics": (256, 20),
        "reed.projector": (20, 256),
        "reed.predictor_in": (256, 32),
        "reed.predictor_out": (32, 256),
    }


def test_the_reward_is_learned_from_ratings():
    reward = replace(REWARD, lr=3e-3, epochs=40)
    settings = Settings(feedback="rating", reward=reward, reed=NO_REED)
    generator, fresh = np.random.default_rng(0), made_up_rows(500, seed=1)
    segments = Pairs.cut(ROWS, random_starts(ROWS, 200, 4, generator, 1), 4)
    labels = teacher_labels("noisy", segments.true_reward, settings, generator)
    fit(model := new_model(settings), segments, labels)
    assert np.corrcoef(model.of_rows(fresh).mean(0), fresh.true_reward)[0, 1] > 0.95
    assert model.accuracy(LabelledPairs(segments, labels, np.ones(200))) > 0.9


def test_a_copy_goes_on_bit_for_bit():
    first = make_model(ReedSettings(objective="simsiam", epochs=1), epochs=2, standardise=True)
    fit(first, *oracle_pairs(20))
    second = first.copy(to_train=True)
    for model in (first, second):
        pretrain(model, ROWS[:200])
        fit(model, *oracle_pairs(40))
    assert torch.equal(first.of_rows(ROWS), second.of_rows(ROWS))
