"""The examples do what they say, run as they are written but smaller, and resume exactly."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
import yaml

import pbrl_api
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle import in_process
from orchestrator.lifecycle.forks import fork
from orchestrator.lifecycle.submission import submit
from orchestrator.results.export import offline_fit
from orchestrator.results.export.folder import export
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from pbrl.data.pairs import LabelledPairs, Pairs, random_starts
from pbrl.plugins import load
from pbrl.rewards.model import RewardModel
from tests.commands import ROOT, tiny_arguments, until
from tests.methods.parts import Stairs
from tests.pbrl.support import CPU, replay_of
from tests.support import TINY, drive, finished, made_up_rows, outcome, series, tiny_spec

EXAMPLES = ROOT / "examples"
PENDULUM = "tasks=gym:Pendulum-v1"
SMALL = (*(each for each in TINY if not each.startswith("reed")), PENDULUM, "action_repeat=1")
PPO = "ppo={width: 8, rollout_steps: 30, batch: 10}"
ATTENTION = "reward.learner=attention_reward:AttentionReward"


# For each example: a metric that shows it at work, and what makes it smaller.
SIGNS = {
    "robust_loss": ("custom/suspect_share", []),
    "bootstrap_learner": ("custom/loss", ["args.learner.steps=3"]),
    "td3": ("custom/critic_loss", ["args.agent={width: 8, batch: 8}"]),
    "rime": ("custom/warm_start_loss", ["args.learner.warm_updates=1"]),
    "on_policy_query": ("custom/likelihood_gain", []),
    "n_step_sac": ("custom/n_step_target", ["sac.policy_every=10"]),
    "attention_reward": ("reward/loss", ["args.learner.width=8", "reward.members=2"]),
}
PUBLISHED = ["rime", "on_policy_query", "n_step_sac", "attention_reward"]


def small_spec(name, rounds=2):
    length = f"steps={40 + 20 * rounds}", f"rounds={{count: {rounds}, every: 20}}"
    return read_spec(str(EXAMPLES / f"{name}.yaml"), changes=[*SMALL, *SIGNS[name][1], *length])


def digests(experiment):
    said = drive(experiment)
    status = read_status(experiment)
    assert status.state == "done" and "differ" not in "".join(said), said
    return [run.digest for run in status.runs]


@pytest.mark.slow
@pytest.mark.parametrize("name", SIGNS)
def test_an_example_s_spec_runs_and_each_condition_differs(tmp_path, name):
    experiment = submit(LocalStore(tmp_path), spec := small_spec(name))
    assert len(set(digests(experiment))) == len(spec.conditions) > 1
    assert series(experiment, SIGNS[name][0], list(experiment.plan.runs)[-1])


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_forked_or_extended_it_goes_on_as_if_it_had_never_been_saved(tmp_path, name):
    def alone(rounds):
        spec = small_spec(name, rounds)
        return spec.only(spec.tasks, spec.conditions[-1:])

    first = digests(experiment := submit(LocalStore(tmp_path), alone(2)))
    assert digests(fork(experiment, "fork", 2)) == first
    longer = submit(experiment.store, alone(3), extend=True)
    assert digests(longer) == [in_process.train(alone(3), 0, None, None).digest]


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_method_takes_under_a_hundred_lines_of_the_public_interface(name):
    text = (EXAMPLES / f"{name}.py").read_text()
    assert len(text.splitlines()) < 100 and "from pbrl" not in text and "self._" not in text


def test_a_mixture_of_examples_and_our_variants_is_killed_and_resumed_to_the_same_digest(
    untracked_shell, tmp_path
):
    shell = untracked_shell
    conditions = {
        "rime": {"reward.learner": "rime:Rime", "agent": "ppo", "args.learner.warm_updates": 1},
        "bayesian": {"reward.learner": "bayesian", "agent": "n_step_sac:NStepSac"},
        "attention": {
            "reward": {"learner": "attention_reward:AttentionReward", "members": 2},
            "rounds.query": "on_policy_query:on_policy_query",
            "sac.standardise": True,
        },
    }
    changes = (
        "tasks=gym:Pendulum-v1",
        f"conditions={yaml.safe_dump(conditions, default_flow_style=True)}",
        "sac.policy_every=10",
        PPO,
    )
    shell.environment |= {"PBRL_CODE": str(EXAMPLES)}
    process = shell.start("run", *tiny_arguments(*changes), "--executor=inline")
    experiment = shell.experiment()
    # The least advanced run goes first, so by now each has a fitted reward and a trained policy.
    until(lambda: min(run.step for run in read_status(experiment).runs) >= 80)
    process.kill()
    until(lambda: not shell.processes())
    assert {run.state for run in read_status(experiment).runs} - {"done"}
    shell.run("resume", "tiny", "--executor=inline")
    assert outcome(experiment) == outcome(finished(tmp_path / "unbroken", *changes))


def settings_with(*changes):
    (settings,) = tiny_spec(PENDULUM, "reed.objective=none", *changes).settings.values()
    return settings


def new_learner(rows, *changes):
    sizes = rows.observation.shape[1], rows.action.shape[1]
    setup = pbrl_api.LearnerSetup(*sizes, "preference", CPU, settings_with(*changes))
    torch.manual_seed(0)
    return RewardModel(setup, seed=0)


def labelled(rows, count, length):
    """By the oracle."""
    pairs = Pairs.cut(rows, random_starts(rows, count, length, np.random.default_rng(0)), length)
    label = 0.5 + 0.5 * np.sign(pairs.true_returns[:, 0] - pairs.true_returns[:, 1])
    return LabelledPairs(pairs, label, np.ones(count, int))


def fit(model, rows, data):
    labels = pbrl_api.Labels.of(data, CPU, lambda: rows, model.history)
    list(model.learn("fit", labels))
    return labels


def correlation(model, rows):
    return np.corrcoef(model.of_rows(rows).mean(0), rows.true_reward)[0, 1]


@pytest.mark.slow
def test_rime_drops_or_flips_wrong_labels_and_so_learns_a_better_reward():
    rows, unseen = made_up_rows(4000, episode_rows=100), made_up_rows(1000, seed=1)
    data = labelled(rows, 300, 20)
    wrong = np.arange(300) % 5 == 0
    noisy = replace(data, label=np.where(wrong, 1 - data.label, data.label))
    sizes = "reward={width: 32, depth: 2, batch: 100, epochs: 100, lr: 0.003, stop_accuracy: 1}"
    rime, usual = new_learner(rows, sizes, "reward.learner=rime:Rime"), new_learner(rows, sizes)
    fit(usual, rows, noisy)
    kept, label = rime.learner.denoise(fit(rime, rows, noisy))

    is_kept, is_flipped = np.isin(np.arange(300), kept), label.numpy() != noisy.label
    is_believed = is_kept & ~is_flipped
    assert is_believed[wrong].mean() < 0.5 and is_believed[~wrong].mean() > 0.9
    assert is_flipped.sum() >= 10 and wrong[is_flipped].mean() > 0.9
    assert correlation(rime, unseen) > correlation(usual, unseen) + 0.05


def test_rime_s_warm_start_learns_the_reward_that_it_observes():
    rows = made_up_rows(60)
    changes = "reward={learner: 'rime:Rime', width: 32, lr: 0.01}", "sac.batch=32"
    rime = new_learner(rows, *changes)
    list(rime.learn("observe", replay_of(rows)))
    scaled = (rows.true_reward - rows.true_reward.mean()) / (3 * rows.true_reward.std())
    np.testing.assert_allclose(rime.of_rows(rows).mean(0), scaled, atol=0.05)


def test_without_the_reset_the_critics_keep_what_the_exploration_has_taught_them():
    def keeps_critics(*changes):
        setup = pbrl_api.AgentSetup(
            3, 2, False, CPU, settings_with("sac.reset_updates=0", *changes)
        )
        agent, inputs = pbrl_api.Sac(setup), (torch.ones(1, 3), torch.ones(1, 2))
        before = agent.critics(*inputs)
        agent.end_exploration(replay_of(made_up_rows(20)))
        return torch.equal(agent.critics(*inputs), before)

    assert keeps_critics("sac.reset_critics=false") and not keeps_critics()


def test_the_on_policy_query_asks_about_what_the_policy_would_do_and_the_members_dispute():
    settings, generator = settings_with(), np.random.default_rng(0)
    agent = pbrl_api.Sac(pbrl_api.AgentSetup(3, 2, False, CPU, settings))
    rows = made_up_rows(400)
    own = agent.policy(torch.tensor(rows.observation), True).detach().numpy()
    is_own = rows.row >= 100
    rows = replace(rows, action=np.where(is_own[:, None], own, np.float32(-0.999)))
    starts = random_starts(rows, 200, 5, generator)
    is_disputed = np.arange(200) % 2 == 0
    predicted = generator.normal(size=(1, 200, 2, 5))
    predicted = predicted + generator.normal(size=(3, 200, 2, 5)) * is_disputed[:, None, None]
    candidates = pbrl_api.Candidates(rows, starts, settings, 10, read_agent=lambda: agent)

    query = load("on_policy_query:on_policy_query")
    scores = query(candidates, predicted, generator, likely_share=0.4, uncertain_share=0.3)
    chosen = np.argsort(-scores)[:10]
    assert is_own[starts[chosen]].all() and is_disputed[chosen].all()
    clusters = np.repeat([[0.0], [5], [9]], 4, 0) + generator.normal(0, 0.1, (12, 1))
    assert sorted(load("on_policy_query:spread_out")(clusters, 3) // 4) == [0, 1, 2]


def test_n_step_sac_sums_rewards_up_to_n_steps_or_an_end_and_learns_of_the_last_steps_too():
    rows = made_up_rows(10, episode_rows=5, observations=1)
    count = np.float32(rows.row[:, None])
    ends = {"terminal": rows.row == 4, "truncated": rows.row == 9}
    rows = replace(rows, observation=count, next_observation=count + 1, **ends)
    rows = replace(rows, true_reward=np.full(10, 4.0))
    settings = settings_with("sac={discount: 0.5, temperature: 1e-9, batch: 300}")
    torch.manual_seed(0)
    agent = load("n_step_sac:NStepSac")(pbrl_api.AgentSetup(1, 2, False, CPU, settings), n=3)
    batch = agent.sample(replay_of(rows))
    columns = batch.observation[:, 0], batch.earned, batch.reached[:, 0], batch.discount
    assert set(map(tuple, torch.stack(columns, 1).round(decimals=3).tolist())) == {
        *((first, 7, first + 3, 0.125) for first in (0, 1, 5, 6, 7)),
        (2, 7, 5, 0),
        (3, 6, 5, 0),
        (4, 4, 5, 0),
    }


def smooth_rows(count, seed):
    """Each step earns 1 if its action repeats the last one, and -1 if it does not."""
    rows = made_up_rows(count, seed=seed, observations=1, actions=1)
    action = np.sign(rows.action)
    reward = action[:, 0] * np.roll(action[:, 0], 1) * (rows.row != rows.episode)
    return replace(rows, action=action, true_reward=reward.astype(float))


@pytest.mark.slow
def test_the_attention_reward_learns_a_reward_that_no_single_step_shows():
    rows, unseen = smooth_rows(2000, seed=0), smooth_rows(400, seed=1)
    data = labelled(rows, 300, 6)
    sizes = (
        "reward={members: 1, batch: 50, epochs: 25, lr: 0.01, stop_accuracy: 1}",
        "rounds.query=uniform",
    )
    attention = new_learner(rows, *sizes, ATTENTION, "args.learner={history: 2, width: 16}")
    usual = new_learner(rows, *sizes)
    for model in (attention, usual):
        fit(model, rows, data)
    assert correlation(attention, unseen) > 0.85 and abs(correlation(usual, unseen)) < 0.2


@pytest.mark.slow
def test_the_attention_reward_is_exported_and_pays_as_it_did_in_training(tmp_path):
    changes = ATTENTION, "reed.objective=none", "reward={members: 2, standardise: true}"
    experiment = finished(tmp_path, "tasks=tests.methods.parts:Stairs", *changes)
    (run,) = export(experiment, out := tmp_path / "out")["runs"]
    trained = in_process.train(experiment.spec, 0, None, None).learner
    env = pbrl_api.LearnedReward(Stairs(), out / run["reward"], discount=0.5)

    def predict(steps):
        """From the last four steps, each a height and a one-hot action."""
        window = torch.tensor([[[0, 0, 0]] * 3 + steps])[:, -4:].float()
        mask = torch.arange(4)[None] >= 4 - len(steps)
        return trained.predict(window[..., :1], window[..., 1:], mask).mean().item()

    for actions in ([1, 0, 1, 1, 0, 1], [0, 1, 1, 1, 0, 0, 0]):
        (height,), steps = env.reset()[0], []
        for action in actions:
            steps.append([height, 1 - action, action])
            (height,), paid, ended, *_ = env.step(action)
            # At this discount, the rest after the end counts as one more step.
            rest = predict([*steps, [height, 1 - action, action]]) if ended else 0
            assert paid == pytest.approx(predict(steps) + rest, abs=1e-5)
        assert ended


@pytest.mark.slow
def test_the_attention_reward_is_fitted_offline_to_another_learner_s_labels(tmp_path):
    (run,) = export(finished(tmp_path, PENDULUM, "rounds.pairs=12"), tmp_path / "out")["runs"]
    changes = [ATTENTION, "reward={members: 1, epochs: 30, batch: 24, lr: 0.01, standardise: true}"]
    folder = (tmp_path / "out" / run["reward"]).parent.parent
    assert offline_fit.fit(folder, tmp_path / "r.pt2", changes)["train_accuracy"] > 0.85
    env = pbrl_api.LearnedReward(gymnasium.make("Pendulum-v1"), tmp_path / "r.pt2")
    env.reset(seed=0)
    assert len({env.step(np.ones(1, np.float32))[1] for _ in range(6)}) == 6
