from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from orchestrator.experiments.status import read_status
from orchestrator.formats import tables
from pbrl.compute.logger import MetricsLogger
from pbrl.labellers import teachers
from pbrl.labellers.base import Answers
from pbrl.rewards.base import RewardSetup
from pbrl.rewards.ensemble import Ensemble
from pbrl.rewards.networks import MlpNetworks
from pbrl.training.trainer import PolicyTrainer
from tests.support import drive, finished, outcome, series, stages, tiny


def table(experiment, stage, name):
    return tables.decode(experiment.ledger.read(stage.id, name))


def replay(experiment, column):
    learning = stages(experiment, "explore") + stages(experiment, "policy")
    return np.concatenate([table(experiment, s, "replay.parquet")[column] for s in learning])


def final(experiment):
    return read_status(experiment).runs[0]


def test_a_policy_learns_from_preferences(tmp_path):
    """Random actions score about 320 on this task, and perfect ones 1,000."""
    experiment = finished(
        tmp_path,
        *("tasks=cartpole-balance", "steps=24000", "episode_steps=1000", "action_repeat=4"),
        *("chunk_steps=100", "checkpoint_steps=8000", "eval_episodes=3", "reed.objective=none"),
        "explore={random_steps: 3000, entropy_steps: 1000}",
        "sac={width: 64, batch: 128, lr: 2e-3, discount: 0.95, target_rate: 0.02}",
        "sac.layer_norm=true",
        "rounds={count: 5, every: 4000, pairs: 60, segment_steps: 40}",
        "reward={width: 64, depth: 2, batch: 30, epochs: 40, lr: 1e-3, standardise: true}",
    )
    assert np.mean([value for _, value in series(experiment, "return/true")[:3]]) < 400
    assert final(experiment).final_return > 600
    assert series(experiment, "reward/correlation")[1][1] > 0.7


@pytest.mark.parametrize(
    "change",
    [
        *(f"labeller={name}" for name in ("none", "noisy", "mistake")),
        *(f"reed.objective={name}" for name in ("none", "contrastive")),
        *(f"rounds.query={name}" for name in ("uniform", "entropy")),
        *("explore={random_steps: 40, entropy_steps: 0}", "chunk_steps=1", "precision=bf16"),
        *("rounds.labels=2", "reward.standardise=true", "sac.reset_updates=0", "seeds=[1]"),
    ],
)
def test_each_switch_of_the_method_runs_and_changes_the_result(tmp_path, change):
    more = "rounds.pairs=20"
    changed, plain = finished(tmp_path / "a", more, change), finished(tmp_path / "b", more)
    assert final(changed).digest != final(plain).digest


def test_a_run_does_not_depend_on_the_other_runs_of_its_experiment(tmp_path):
    alone = outcome(finished(tmp_path / "alone", "seeds=[1]"))["runs"]
    conditions = "conditions={first: {labeller: noisy}, oracle: {}}"
    assert (
        alone.items() < outcome(finished(tmp_path / "all", "seeds=0-1", conditions))["runs"].items()
    )


def test_every_reward_in_a_wrapped_replay_is_the_current_model_s(tmp_path, monkeypatch):
    held, train = {}, PolicyTrainer.train

    def noting(trainer):
        yield from train(trainer)
        held[trainer._end] = trainer.replay.reward.clone()

    monkeypatch.setattr(PolicyTrainer, "train", noting)
    experiment = finished(tmp_path, "sac.replay_steps=70")
    observation, action = replay(experiment, "observation"), replay(experiment, "action")
    for stage in stages(experiment, "policy"):
        saved = experiment.ledger.read(
            experiment.plan.parent(stage, "reward").id, "reward.safetensors"
        )
        settings = experiment.spec.conditions["oracle"]
        model = Ensemble(RewardSetup(5, 1, settings, torch.device("cpu"), MetricsLogger(0)))
        model.load(safetensors.torch.load(saved), to_train=False)
        rows = np.arange(stage.end - 70, stage.end)
        expected = model.predict(observation[rows], action[rows]).mean(0)
        torch.testing.assert_close(held[stage.end][rows % 70], expected)


def test_the_policy_never_sees_the_true_reward(tmp_path, monkeypatch):
    """Doubling it changes none of the oracle's labels, and so must change no tensor."""
    plain, add_to_replay = final(finished(tmp_path / "plain")).digest, PolicyTrainer.add_to_replay
    monkeypatch.setattr(
        PolicyTrainer,
        "add_to_replay",
        lambda self, r: add_to_replay(self, replace(r, true_reward=2 * r.true_reward)),
    )
    assert final(finished(tmp_path / "doubled")).digest == plain


def test_negating_the_reward_model_changes_no_label(tmp_path, monkeypatch):
    plain, call = finished(tmp_path / "plain", "rounds.pairs=30"), MlpNetworks.__call__
    monkeypatch.setattr(MlpNetworks, "__call__", lambda *arguments: -call(*arguments))
    negated = finished(tmp_path / "negated", "rounds.pairs=30")
    assert final(negated).digest != final(plain).digest
    for experiment in (plain, negated):
        true = replay(experiment, "true_reward/cartpole-swingup")
        for propose, label in zip(
            *(stages(experiment, k) for k in ("propose", "label")), strict=True
        ):
            starts = table(experiment, propose, "pairs.parquet")["row"]
            expected = [true[a : a + 5].sum() > true[b : b + 5].sum() for a, b in starts]
            assert table(experiment, label, "labels.parquet")["label"].tolist() == expected


def test_the_equal_teacher_ties_by_one_rule_in_every_round(tmp_path):
    changes = ("labeller=equal", "tasks=walker-stand", "episode_steps=10", "rounds.pairs=100")
    experiment = finished(tmp_path, *changes, "rounds.count=3")
    true = replay(experiment, "true_reward/walker-stand")
    for propose, label in zip(*(stages(experiment, k) for k in ("propose", "label")), strict=True):
        threshold = 0.1 * (5 / 10) * true[: propose.end].reshape(-1, 10).sum(1)[-10:].mean()
        starts = table(experiment, propose, "pairs.parquet")["row"]
        ties = [abs(true[a : a + 5].sum() - true[b : b + 5].sum()) < threshold for a, b in starts]
        assert 0 < sum(ties) < 100
        assert (table(experiment, label, "labels.parquet")["label"] == 0.5).tolist() == ties


def silent_at(monkeypatch, calls):
    def sometimes(*arguments):
        return Answers(answer(*arguments).labels * (np.nan if next(count) in calls else 1))

    answer, count = teachers.ORACLE.answer, iter(range(1000))
    monkeypatch.setattr(teachers.ORACLE, "answer", sometimes)


def test_a_later_round_without_labels_keeps_the_model_and_warns(tmp_path, monkeypatch):
    silent_at(monkeypatch, {1})
    said = drive(experiment := tiny(tmp_path))
    first, second = (experiment.ledger.commit(s.id).summary for s in stages(experiment, "reward"))
    assert first["digest"] == second["digest"] and final(experiment).state == "done"
    assert len(said) == 1 and "no usable label in round 2" in said[0]


def test_a_first_round_without_labels_asks_for_more_pairs(tmp_path, monkeypatch):
    silent_at(monkeypatch, {0, 1})
    experiment = finished(tmp_path)
    assert series(experiment, "labels/asked") == [(40, 12), (80, 4)]
    assert series(experiment, "labels/total") == [(40, 4), (80, 8)]


def test_a_teacher_that_never_answers_fails_with_the_remedy(tmp_path):
    drive(experiment := tiny(tmp_path, "labeller=skip", "teacher.threshold=1e6"))
    assert "lower teacher.threshold" in final(experiment).error


def test_each_row_is_stored_once_and_only_the_rounds_models_outlive_their_use(tmp_path):
    experiment = finished(tmp_path)
    assert replay(experiment, "row").tolist() == list(range(140))
    kept = sorted(
        (path.relative_to(tmp_path).parts[6], path.stem) for path in tmp_path.rglob("*.safetensors")
    )
    assert kept == [
        ("0000-explore", "policy"),
        ("0003-reward", "reward"),
        ("0004-policy", "policy"),
        ("0007-reward", "reward"),
        ("0009-policy", "policy"),
        ("0009-policy", "training"),
    ]


def test_logged_returns_are_the_stored_episodes_sums(tmp_path):
    experiment = finished(tmp_path, "action_repeat=2", "rounds.segment_steps=4", "chunk_steps=14")
    sums = replay(experiment, "true_reward/cartpole-swingup").reshape(7, 10).sum(1)
    steps, values = zip(*series(experiment, "return/true"), strict=True)
    assert steps == tuple(range(20, 141, 20)) and values == pytest.approx(sums)
