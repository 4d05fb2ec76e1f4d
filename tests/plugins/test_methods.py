"""Users' own losses, reward learners and agents."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from orchestrator.errors import BadInput
from orchestrator.experiments.status import read_status
from orchestrator.results.export.folder import export
from orchestrator.results.tracking.projection import Projection
from pbrl.plugins import Unusable, state
from tests.commands import mlflow_runs
from tests.labelling import table
from tests.support import (
    conditions_of,
    drive,
    finished,
    finished_copy,
    series,
    stages,
    tiny,
    tiny_spec,
)

METHODS = "tests.plugins.methods"
SOURCE = Path(__file__).with_name("methods.py")
CPU = torch.device("cpu")
QUICK = ("tasks=gym:Pendulum-v1", "reed.objective=none")


def line_of(name):
    lines = SOURCE.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"  # {name}"))
    return f"{SOURCE}, line {number})"


@pytest.mark.slow
def test_the_usual_loss_written_by_a_user_fits_what_ours_does(tmp_path):
    ours = finished_copy(tmp_path / "a", *QUICK)
    theirs = finished(tmp_path / "b", *QUICK, f"reward.loss={METHODS}:usual_loss")
    for key in ("reward/loss", "reward/train_accuracy", "return/learned"):
        np.testing.assert_allclose(series(theirs, key), series(ours, key), rtol=1e-4)


def test_a_loss_s_state_outlasts_its_stage_and_a_pair_keeps_its_index(tmp_path):
    changes = (f"reward.loss={METHODS}:counting_loss", "reward={batch: 8, stop_accuracy: 1}")
    experiment = finished(tmp_path, *QUICK, *changes)
    # Two epochs of one batch in each round: the means of (1, 2) and of (3, 4).
    assert series(experiment, "custom/first_pair_seen") == [(40, 1.5), (80, 3.5)]
    assert series(experiment, "custom/round_as_by_index") == [(40, 1), (80, 1)]


def test_an_agent_s_state_outlasts_its_stages(tmp_path):
    experiment = finished(tmp_path, *QUICK, f"agent={METHODS}:Drifter")
    # An update follows each chunk of 10 steps, after 20 random ones; a point is an episode's mean.
    assert series(experiment, "custom/updates") == [(n, n / 10 - 2.5) for n in range(40, 141, 20)]


def test_own_parts_are_played_exported_and_logged_as_ours_are(shell, tmp_path, pbrl):
    changes = (f"agent={METHODS}:Drifter", f"reward.learner={METHODS}:Linear")
    experiment = finished(shell.store, *QUICK, *changes, "rounds.query=uniform")
    played = json.loads(pbrl("play", "--no-video", "--json")[1])
    assert played["mean_return"] == pytest.approx(read_status(experiment).runs[0].final_return)

    (run,) = export(experiment, out := tmp_path / "out")["runs"]
    rows = table(experiment, stages(experiment, "policy")[-1].id, "replay")
    observation = torch.tensor(rows["observation"])
    reward = torch.export.load(out / run["reward"]).module()
    learned = reward(observation, 2 * torch.tensor(rows["action"])).sum()
    assert float(learned) == pytest.approx(series(experiment, "return/learned")[-1][1], rel=1e-4)

    import mlflow

    Projection(experiment).update(most_videos=0)
    client, runs = mlflow_runs(experiment)
    logged = runs[next(iter(experiment.plan.runs))]
    folder = client.download_artifacts(logged.info.run_id, "policy", tmp_path)
    actions = torch.export.load(out / run["policy"]).module()(observation)
    assert 0 < actions.abs().min() <= actions.abs().max() <= 2
    np.testing.assert_allclose(mlflow.pyfunc.load_model(folder).predict(observation), actions)
    assert "custom/updates" in logged.data.metrics


@pytest.mark.slow
def test_fit_takes_a_loss_or_a_learner_with_their_arguments(tmp_path, pbrl):
    export(finished_copy(tmp_path, *QUICK), tmp_path / "out")

    def fit(*changes):
        code, _, errors = pbrl("fit", "out", *(f"--set={change}" for change in changes))
        if code:
            return errors
        return torch.export.load("reward.pt2").module()(torch.ones(2, 3), torch.ones(2, 1)).tolist()

    loss, learner = f"reward.loss={METHODS}:counting_loss", f"reward.learner={METHODS}:Linear"
    assert fit(loss, "args.loss.scale=-1") != pytest.approx(fit(loss), rel=1e-4)
    assert fit(learner) != fit(learner, "args.learner.steps=9")
    assert 'did you mean "steps"?' in fit(learner, "args.learner.step=9")
    assert "args.loss.scale: would change nothing" in fit("args.loss.scale=2")
    assert line_of("nan_loss") in fit(f"reward.loss={METHODS}:nan_loss")


@pytest.mark.parametrize(
    ("key", "name", "said"),
    [
        ("reward.loss", "loss_for_each_member", "one number, the sum over the members; got (3,)"),
        ("reward.loss", "nan_loss", "gave the loss nan"),
        ("reward.loss", "nan_gradient_loss", "gradient holds NaN"),
        ("reward.loss", "detached_loss", "without a gradient"),
        ("reward.loss", "raising_loss", "IndexError"),
        ("reward.loss", "loss_that_logs_a_vector", "takes one number; got the shape"),
        ("reward.loss", "ForgetfulLoss", "Keep what it must remember in batch.state"),
        ("reward.learner", "LosesItsOptimiser", "loses self.optimiser"),
        ("reward.learner", "PredictsColumns", "must predict a tensor of"),
        ("reward.learner", "PredictsNan", "predicted a reward of NaN"),
        ("reward.learner", "RaisesInFit", "no attribute 'preferences'"),
        ("reward.learner", "StoresAnObject", "holds a Linear at layer"),
        ("reward.learner", "NoFit", "needs the method fit"),
        ("agent", "LosesItsCount", "loses self.updates"),
        ("agent", "Diverges", "holds NaN at updates"),
        ("agent", "RaisesInUpdate", "no attribute 'rewards'"),
        ("agent", "ActsFlatly", "a tensor of (1, 1), a row for each; got (1,)"),
        ("agent", "NoPolicy", "needs an attribute `policy`"),
    ],
)
def test_a_fault_is_found_before_anything_is_stored_and_names_its_line(tmp_path, key, name, said):
    with pytest.raises(BadInput) as refused:
        tiny(tmp_path / "store", *QUICK, f"{key}={METHODS}:{name}")
    message = str(refused.value)
    assert message.startswith(f"{key}: {METHODS}:{name}")
    assert said in message and line_of(name) in message
    assert not list(tmp_path.glob("store/**/*.json"))


def test_a_fault_that_no_trial_meets_fails_its_run_and_names_its_line(tmp_path):
    name = "loss_that_breaks_in_round_three"
    experiment = tiny(tmp_path, *QUICK, f"reward.loss={METHODS}:{name}", "rounds.count=3")
    said = "\n".join(drive(experiment))
    assert read_status(experiment).state == "failed"
    assert f"reward.loss: {METHODS}:{name}: KeyError: 'late' ({line_of(name)}" in said
    assert "trying again" not in said


@pytest.mark.parametrize("key", ["reward.network", "reward.learner"])
def test_reed_gives_way_to_an_own_model_unless_the_spec_asks_for_both(key):
    spec = tiny_spec(f"{key}={METHODS}:Linear")
    assert conditions_of(spec)["oracle"].reed.objective == "none"
    assert [note for note in spec.warnings if "REED" in note and key in note]
    with pytest.raises(BadInput, match=r"reed\.objective"):
        tiny_spec(f"{key}={METHODS}:Linear", "reed.objective=simsiam")


def test_reed_stays_on_in_the_conditions_that_have_our_model():
    spec = tiny_spec("conditions={ours: {}, mine: {reward.learner: '" + METHODS + ":Linear'}}")
    assert {name: each.reed.objective != "none" for name, each in conditions_of(spec).items()} == {
        "ours": True,
        "mine": False,
    }


def random_state(generator, depth):
    leaves = [None, True, 3, 2**70, -0.1, float("inf"), "a.b", np.arange(3.0), torch.ones(2, 0)]
    kind = generator.integers(4) if depth else 0
    if kind == 0:
        return leaves[generator.integers(len(leaves))]
    entries = [random_state(generator, depth - 1) for _ in range(generator.integers(4))]
    keys = [0, "0", (1, "x")]
    return [list(entries), tuple(entries), dict(zip(keys, entries, strict=False))][kind - 1]


@pytest.mark.parametrize("seed", range(20))
def test_any_state_comes_back_as_it_was(seed):
    given = {"top": random_state(np.random.default_rng(seed), depth=4)}
    assert repr(state.unpack(state.pack(given, "x", CPU), "x", CPU)) == repr(given)


def test_a_state_that_would_need_pickle_is_refused():
    with pytest.raises(Unusable, match=r"holds a set at a\.1"):
        state.pack({"a": [0, {1}]}, "x", CPU)
