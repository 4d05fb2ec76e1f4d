"""`Sac` against torch's own distributions and optimiser, and `FastSac` against `Sac`."""

import copy
import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from pbrl.agents.base import AgentSetup
from pbrl.agents.fast_sac import Columns, FastSac
from pbrl.agents.part import AgentPart
from pbrl.agents.passes import Passes
from pbrl.agents.sac import Sac
from pbrl.compute.networks import Mlp
from pbrl.compute.optimizer import Optimizer
from pbrl.settings import SacSettings, Settings
from pbrl.settings.agent import PpoSettings
from tests.pbrl.support import CPU, replay_of
from tests.support import made_up_rows

each_sac = pytest.mark.parametrize(
    ("kind", "discrete"), [(FastSac, False), (Sac, False), (Sac, True)]
)


def make(kind=FastSac, discrete=False, precision="fp32", device=CPU, **changes):
    sac = SacSettings(**{"width": 16, "depth": 2, "batch": 8} | changes)
    torch.manual_seed(0)
    return kind(AgentSetup(3, 2, discrete, device, Settings(sac=sac, precision=precision)))


def some_replay(discrete=False):
    rows = made_up_rows(200)
    rows.terminal[::7] = True
    rows.observation[:] = 3 * rows.observation + 1
    if discrete:
        rows.action[:] = np.eye(2)[rows.action.argmax(1)]
    return replay_of(rows)


def state(sac):
    return copy.deepcopy(sac.state_dict())


@pytest.mark.parametrize("normalised", [0, 1, 2])
@pytest.mark.parametrize("sizes", [(5, 8, 1), (5, 8, 7, 1), (4, 6, 6, 6, 3)])
def test_the_written_out_backward_pass_equals_autograd(sizes, normalised):
    torch.manual_seed(0)
    network = Mlp(sizes, members=2, normalised=normalised)
    ours = Passes(network, 9, bf16=False)
    ours.flat.normal_()
    x, delta = torch.randn(sizes[0], 9, requires_grad=True), torch.randn(2, sizes[-1], 9)
    output = network(x.T).mT
    d_x, *gradients = torch.autograd.grad(output, [x, *network.parameters()], delta)

    close = {"rtol": 1e-4, "atol": 1e-4}
    torch.testing.assert_close(ours.forward(x.detach()), output, **close)
    torch.testing.assert_close(ours.backward_to_input(delta, 2), d_x[2:], **close)
    ours.flat.copy_(ours.backward(delta))  # So each parameter shows its own part of that.
    torch.testing.assert_close(list(network.parameters()), gradients, **close)


@pytest.mark.parametrize(
    "changes",
    [
        {"critic_value": "min", "layer_norm": False, "policy_every": 1, "target_every": 2},
        {"critic_value": "min", "layer_norm": True, "policy_every": 2, "target_every": 1},
        {"depth": 1},
        {"critics": 1, "n_step": 3, "entropy_decline": 2.0, "decline_steps": 16},
        {"critics": 3, "critic_value": "mean"},
        {"depth": 3, "standardise": True},
        {"critic_value": "mean", "layer_norm_all": True, "standardise": True, "weight_decay": 0.5},
    ],
    ids=str,
)
def test_the_fast_sac_makes_the_updates_of_the_plain_one(changes, monkeypatch):
    rates = {"batch": 32, "lr": 1e-2, "temperature_lr": 1e-2, "target_rate": 0.1}
    fast, plain = (make(kind, **rates, **changes) for kind in (FastSac, Sac))
    before, replay, noises = state(plain), some_replay(), []
    for sac in (fast, plain):
        sac.standardise_on(replay)

    # `Sac` draws for the critics' target, and then for the entropy and for the policy's loss.
    monkeypatch.setattr(torch, "randn_like", lambda like: noises.pop(0))
    for seed in range(12):
        replay.generator.manual_seed(seed)
        fast.update_on_batches(drawn := fast.sample_batches(replay, 1))
        columns = Columns.of(drawn[0].T, 3, 2)
        noises[:] = columns.next_noise.T, columns.noise.T, columns.noise.T
        replay.generator.manual_seed(seed)
        plain.update_on(plain.sample(replay))

    for name, expected in plain.named_parameters():
        assert (expected - before[name]).abs().max() > 1e-4, name
        torch.testing.assert_close(fast.get_parameter(name), expected, rtol=1e-3, atol=2e-5)
    found, expected = fast.latest_metrics(), plain.latest_metrics()
    assert found == pytest.approx(expected, rel=1e-3) and len(found) == 4


@each_sac
def test_the_entropy_aim_falls_in_a_line_and_then_stays(kind, discrete):
    sac = make(kind, discrete, target_entropy=-0.5, entropy_decline=1.5, decline_steps=40)
    replay, aims = some_replay(discrete), []
    for _ in range(4):
        aims.append(sac.entropy_aim())
        list(sac.update(replay, 10))  # That is 20 steps, as each action is held for two.
    assert aims == pytest.approx([math.log(2) / 2] * 4 if discrete else [-1, -2.5, -4, -4])


def test_the_losses_are_those_of_the_paper():
    sac, batch = make(Sac, critic_value="min", temperature=0.3), some_replay().sample(64)
    torch.nn.init.normal_(sac.targets.network.layers[-1].bias)

    def soft_value(observation, critics):
        mean, spread = sac.policy.network(observation)[0].double().chunk(2, -1)
        gaussian = Normal(mean, (-5 + 7 * (spread.tanh() + 1) / 2).exp())
        squash = TanhTransform(cache_size=1)
        torch.manual_seed(1)
        action = squash(gaussian.mean + gaussian.stddev * torch.randn(64, 2))
        log_prob = TransformedDistribution(gaussian, squash).log_prob(action).sum(-1)
        return torch.minimum(*critics(observation, action.float())) - 0.3 * log_prob.float()

    following = soft_value(batch.next_observation, sac.targets)
    target = batch.reward + torch.where(batch.terminal == 1, 0, sac.discount * following)
    first, second = sac.critics(batch.observation, batch.action)
    error = torch.nn.functional.mse_loss
    for loss, expected in (
        (sac.critic_loss, error(first, target) + error(second, target)),
        (sac.policy_loss, -soft_value(batch.observation, sac.critics).mean()),
    ):
        torch.manual_seed(1)
        torch.testing.assert_close(loss(batch), expected, rtol=1e-4, atol=0)


def test_with_discrete_actions_the_soft_value_is_an_exact_expectation():
    sac, observation = make(Sac, True, critic_value="min"), torch.randn(9, 3)
    torch.nn.init.normal_(sac.policy.network.layers[-1].weight)
    expected = 0
    for action in torch.eye(2)[:, None].expand(2, 9, 2):
        log_prob = sac.policy.log_prob(observation, action)
        least = torch.minimum(*sac.critics(observation, action))
        expected += log_prob.exp() * (least - sac.temperature * log_prob)
    torch.testing.assert_close(sac.soft_value(observation, sac.critics), expected)


def test_bf16_changes_the_gradient_by_rounding_only():
    means = []
    for precision in ("fp32", "bf16"):
        sac = make(precision=precision, width=32, batch=64, updates=1)
        sac.update(some_replay(), 1)
        means.append(sac.critic_optimizer.get_buffer("mean/flat"))
    assert 0 < (means[0] - means[1]).norm() / means[0].norm() < 0.05


@pytest.mark.slow  # torch.optim takes seconds to import.
@pytest.mark.parametrize(("decay", "max_norm"), [(0, None), (0.3, 1.5)])
def test_the_optimizer_equals_torch_s(decay, max_norm):
    ours, theirs = (torch.ones(5, requires_grad=True) for _ in range(2))
    optimizer = Optimizer([("x", ours)], 0.1, decay, max_norm)
    reference = torch.optim.AdamW([theirs], 0.1, weight_decay=decay)
    for gradient in torch.randn(20, 5, generator=torch.Generator().manual_seed(0)):
        optimizer.minimise(ours @ gradient)
        theirs.grad = gradient
        torch.nn.utils.clip_grad_norm_(theirs, max_norm or math.inf)
        reference.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("values", [torch.zeros(3, 2).T, torch.zeros(2, 5)[:, 1:4]])
def test_the_optimizer_moves_each_entry_of_a_transpose_or_a_slice_its_own_way(values):
    weight, slope = torch.nn.Parameter(values), torch.tensor([[1.0, 1, 1], [-1, -1, -1]])
    Optimizer([weight], 0.1).minimise((weight * slope).sum())
    torch.testing.assert_close(weight.detach(), -0.1 * slope)


def test_networks_start_orthogonal_with_zero_biases_and_equal_targets():
    sac = make()
    weights = sac.critics.network.layers[1].weight
    torch.testing.assert_close(weights @ weights.mT, torch.eye(16).expand(2, -1, -1))
    assert not torch.equal(*weights)
    assert not any(each.any() for name, each in sac.named_parameters() if name.endswith("bias"))
    torch.testing.assert_close(sac.targets.state_dict(), sac.critics.state_dict(), rtol=0, atol=0)


@each_sac
@pytest.mark.parametrize("seed", range(3))
def test_each_new_row_brings_as_many_updates_as_is_set(kind, discrete, seed):
    updates, every, resets, *chunks = np.random.default_rng(seed).integers(1, 4, 5).tolist()
    sac = make(kind, discrete, updates=updates, policy_every=every, reset_updates=resets)
    replay = some_replay(discrete)
    for rows in chunks:
        sac.update(replay, rows)
    assert sac.critic_optimizer.steps == (count := updates * sum(chunks))
    assert sac.policy_optimizer.steps == len(range(0, count, every))
    sac.end_exploration(replay)
    assert sac.updates == count + resets


@each_sac
@pytest.mark.parametrize("resets", [True, False])
def test_the_end_of_exploration_resets_the_critics_alone_and_only_if_it_is_set_to(
    kind, discrete, resets
):
    sac = make(kind, discrete, reset_critics=resets, reset_updates=0, standardise=True)
    sac.update(replay := some_replay(discrete), 3)
    before = state(sac)
    sac.end_exploration(replay)
    for name, tensor in state(sac).items():
        is_reset = name.startswith(("critics.network", "targets.network", "critic_optimizer"))
        assert torch.equal(tensor, before[name]) != (resets and is_reset), name
    assert any(each.any() for each in sac.critic_optimizer.buffers()) != resets
    assert all(map(torch.equal, sac.targets.parameters(), sac.critics.parameters())) == resets


@each_sac
def test_a_loaded_state_goes_on_bit_for_bit(kind, discrete):
    changes = {"policy_every": 2, "target_every": 3, "standardise": True}
    unbroken, loaded = (make(kind, discrete, **changes) for _ in range(2))
    unbroken.update(some_replay(discrete), 5)
    loaded.load_state_dict(state(unbroken))
    for sac in (unbroken, loaded):
        torch.manual_seed(0)
        sac.update(some_replay(discrete), 4)
    torch.testing.assert_close(state(loaded), state(unbroken), rtol=0, atol=0)


def test_standardised_observations_make_their_units_no_matter():
    """The replay loses rows between the updates, and the agent is reloaded in between."""
    found, changes = [], {"layer_norm_all": True, "standardise": True}
    for scale, shift in ((1, 0), (np.float32([50, 0.5, 1e-5]), np.float32([-100, 3, 0]))):
        rows = made_up_rows(90)
        for column in (rows.observation, rows.next_observation):
            column[:] = column * scale + shift
        first, second, replay = make(**changes), make(**changes), replay_of(rows[:40], 50)
        first.update(replay, 10)
        second.load_state_dict(state(first))
        replay.add(rows[40:], torch.tensor(rows.true_reward[40:]))
        second.update(replay, 10)
        standardise = second.policy.standardise
        np.testing.assert_allclose(standardise.centre, rows.observation.mean(0), rtol=1e-4)
        np.testing.assert_allclose(standardise.scale, rows.observation.std(0), rtol=1e-4)
        found.append(second.policy(torch.tensor(rows.observation)).detach())
    assert found[0].std() > 0.1
    np.testing.assert_allclose(*found, atol=1e-3)


def test_the_acting_policy_squashes_its_deviation_into_the_published_range():
    part = AgentPart(make().setup, seed=0)
    head = part.agent.policy.network.layers[-1].requires_grad_(False)
    head.weight.zero_()
    head.bias[0, 0] = torch.tensor([0.5, -0.25, -100, 100])
    policy, observation = part.acting_policy(), np.ones(3, np.float32)
    assert policy.act(observation) == pytest.approx(np.tanh([0.5, -0.25]))
    expected = np.tanh([0.5 + math.exp(-5), -0.25 + 0.1 * math.exp(2)])
    assert policy.act(observation, np.array([1, 0.1])) == pytest.approx(expected)


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize(
    ("agent", "is_normalised"), [("sac", False), ("sac", True), ("ppo", False)]
)
def test_a_numpy_policy_acts_and_explores_as_its_module_does(agent, is_normalised, discrete):
    sac = SacSettings(width=8, batch=8, layer_norm_all=is_normalised, standardise=is_normalised)
    settings = Settings(agent=agent, sac=sac, ppo=PpoSettings(width=8))
    part, replay = AgentPart(AgentSetup(3, 2, discrete, CPU, settings), 0), some_replay(discrete)
    module, observations = part.agent.policy, replay.sample(20).observation
    part.acting_policy()  # One that is asked for later must not be stale.
    list(part.update(replay, 2))
    torch.manual_seed(0)
    for parameter in module.requires_grad_(False).parameters():
        parameter.normal_(0, 0.3)
    policy, rows = part.acting_policy(), observations.numpy()
    np.testing.assert_allclose([policy.act(each) for each in rows], module(observations), atol=1e-5)

    noises = policy.sample_noise((3000, 2), np.random.default_rng(0))
    ours = np.array([policy.act(rows[0], noise) for noise in noises])
    theirs = module(observations[0].expand(3000, -1), True).numpy()
    for share in (0.1, 0.5, 0.9):
        assert (ours < np.quantile(theirs, share, 0)).mean(0) == pytest.approx(share, abs=0.04)


def test_a_policy_that_has_diverged_is_not_played():
    part = AgentPart(make().setup, seed=0)
    part.agent.policy.network.layers[0].weight.data[0, 0, 0] = math.inf
    with pytest.raises(FloatingPointError, match=r"lower sac\.lr"):
        part.acting_policy()
