"""What a Bayesian reward depends on, from the labels to the report and MLflow."""

import json
import shutil

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from orchestrator.errors import BadInput
from orchestrator.lifecycle import trials
from orchestrator.results.effects import Curve, in_words
from orchestrator.results.export.models import actions_of, read_policy
from orchestrator.results.tracking.client import pyfunc
from orchestrator.results.tracking.projection import Projection
from pbrl.envs import make_env
from pbrl.settings import Settings
from tests.commands import mlflow_runs
from tests.support import finished, series, stages, tiny_spec

WARMTH = "$warmth_<b>^$"  # Neither mathematics nor HTML.
FAST = (
    "reward.learner=bayesian",
    "rounds={query: information, pairs: 25, segment_steps: 1}",
    "sac={layer_norm_all: true, standardise: true, critic_value: mean, weight_decay: 0.01}",
)


class Room(gymnasium.Env):
    """It pays for warmth, and the three dials are no matter."""

    def __init__(self, discrete: bool = False, dials: int = 3):
        self.observation_space = Dict(dials=Box(0, 1, (dials,)), **{WARMTH: Box(15, 25, ())})
        self.action_space = Discrete(3) if discrete else Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.seen = self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        reward, self.seen = (float(self.seen[WARMTH]) - 15) / 10, self.observation_space.sample()
        return self.seen, reward, False, False, {}


ROOM = f"tasks={__name__}:Room"


@pytest.mark.parametrize("changes", [(), ("feedback=rating", "args.task.discrete=true")], ids=str)
def test_the_report_and_mlflow_name_the_input_that_the_teacher_goes_by(
    tmp_path, empty_mlflow, monkeypatch, pbrl, drawn, changes
):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    experiment = finished(tmp_path / "pbrl-runs", ROOM, *FAST, "videos=false", *changes)
    assert series(experiment, "reward/correlation")[-1][1] > 0.9

    drawn.add("reward-curves")
    assert pbrl("report", "--out", "out")[0] == 0
    assert (tmp_path / "out/reward-curves.png").read_bytes().startswith(b"\x89PNG")
    first = pd.read_csv("out/reward-inputs.csv").iloc[0]
    assert (first.input, first["shape"]) == (f"observation.{WARMTH}", "higher is better")
    assert first.share > 0.9 and first.covers == "1 run"
    assert "<b>^" not in (tmp_path / "out/report.html").read_text()

    shutil.copy(empty_mlflow, tmp_path / "pbrl-runs")
    Projection(experiment).update()
    client, runs = mlflow_runs(experiment)
    run = runs[next(iter(experiment.plan.runs))]
    assert run.data.tags["pbrl.reward"].startswith(f"The reward depends on: observation.{WARMTH} (")
    assert "reward.png" in {each.path for each in client.list_artifacts(run.info.run_id)}

    observations = np.random.default_rng(0).uniform(0, 25, (20, 4)).astype(np.float32)
    last = stages(experiment, "policy")[-1]
    policy, actions = read_policy(experiment, last), actions_of(experiment, last)
    expected = actions.to_task(np.stack([policy.act(each) for each in observations]))
    model = pyfunc.load_model(f"{run.info.artifact_uri}/policy")
    np.testing.assert_allclose(model.predict(observations), expected, atol=1e-4)
    (files,) = json.loads(pbrl("export", "--out", "models", "--json")[1])["runs"]
    exported = torch.export.load(f"models/{files['policy']}").module()
    np.testing.assert_allclose(exported(torch.tensor(observations)), expected, atol=1e-4)

    code, out, _ = pbrl("fit", "models", "--set", "bayesian.distances=2", "--json")
    assert code == 0 and json.loads(out)["held_out_accuracy"] >= 0.8


@pytest.mark.parametrize(
    ("effect", "shape"),
    [
        ([0, 1, 2, 2, 1.9], "higher is better"),
        ([3, 1, 0, 0, 0], "lower is better"),
        ([0, 2, 3, 2, 1], "best near 20"),
        ([1, -1, 0, 1, 2], "worst near 10"),
    ],
)
def test_a_curve_is_put_into_words(effect, shape):
    main, other = (
        Curve(name, share, np.arange(5) * 10, np.array(effect), np.zeros(5))
        for name, share in (("height", 0.98), ("dust", 0.02))
    )
    assert in_words([main, other]) == (
        f"The reward depends on: height (98%, {shape}). All other inputs make up 2%."
    )


def test_names_lie_where_their_numbers_do():
    env = make_env("walker-walk", Settings(action_repeat=1))
    env.reset(0)
    seen = dict(zip(env.input_names(), env.step(np.ones(6)).observation, strict=False))
    assert seen["torso height"] == pytest.approx(env.data.body("torso").xpos[2])
    assert seen["left foot uprightness"] == pytest.approx(env.data.body("left_foot").xmat[0])
    assert seen["forward speed"] == pytest.approx(env.data.joint("rootx").qvel[0])
    assert env.input_names()[len(seen)] == "right hip action"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("reward.loss=tests.plugins.methods:usual_loss", "is of our ensemble"),
        ("rounds={pairs: 300, candidates: 1000}", "limit of reward.learner: bayesian is 200,000"),
        ("args.task.dials=1000", "takes at most 1,000 numbers"),
    ],
)
def test_what_the_learner_cannot_do_is_refused_before_the_start(change, message):
    with pytest.raises(BadInput, match=message):
        trials.check(tiny_spec(ROOM, *FAST, change))
