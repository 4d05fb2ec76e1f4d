"""Networks of store format 1 act, predict and go on learning as their own release had them do.

`7a4a645/record_checkpoints.py` has recorded the files and the expected values.
"""

import json
from collections import deque
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from orchestrator.store import migrations
from pbrl.agents.base import AgentSetup
from pbrl.agents.part import AgentPart
from pbrl.agents.replay import Replay
from pbrl.data.pairs import LabelledPairs, Pairs
from pbrl.data.transitions import Transitions
from pbrl.rewards.base import Labels, LearnerSetup
from pbrl.rewards.model import RewardModel
from pbrl.settings.keys import DECLARATIONS

FOLDER, CPU = Path(__file__).with_name("7a4a645"), torch.device("cpu")
RECORDED = np.load(FOLDER / "checkpoints.npz")
CASES = [name.removesuffix("/settings") for name in RECORDED if name.endswith("/settings")]
AGENTS = [case for case in CASES if case.startswith(("sac", "ppo"))]
# Where a pruned file has been computed again, it is new and the other may be old.
each_mix = pytest.mark.parametrize("new_file", [None, "kept", "training"])


def recorded(group):
    prefix = f"{group}/"
    return {
        name.removeprefix(prefix): RECORDED[name] for name in RECORDED if name.startswith(prefix)
    }


INPUTS = recorded("inputs")
ROWS = Transitions(**{k: v for k, v in INPUTS.items() if k not in ("starts", "label")})


def stored(case):
    """Gives its settings, and the tensors of its two files."""
    files = {
        file: {name: torch.tensor(array) for name, array in recorded(f"{case}/{file}").items()}
        for file in ("kept", "training")
    }
    return migrations.stored_settings(json.loads(str(RECORDED[f"{case}/settings"]))), files


def assert_as_released(found, case, output):
    np.testing.assert_allclose(found, RECORDED[f"{case}/outputs/{output}"], atol=1e-4)


@each_mix
@pytest.mark.parametrize("case", AGENTS)
def test_an_agent_acts_and_learns_on(case, new_file):
    settings, files = stored(case)
    setup = AgentSetup(3, 3, case.endswith("discrete"), CPU, settings)

    def load(*names):
        saved = {key: tensor for name in names for key, tensor in files[name].items()}
        return AgentPart.load(setup, migrations.agent_tensors(saved, settings))

    def actions(agent):
        return [agent.acting_policy().act(row) for row in ROWS.observation[:8]]

    assert_as_released(actions(load("kept")), case, "before")
    if new_file:
        agent = load(*files)
        files[new_file] = agent.policy_state() if new_file == "kept" else agent.training_state()
    agent, rows = load(*files), ROWS
    if setup.discrete:
        rows = replace(ROWS, action=np.eye(3, dtype=np.float32)[ROWS.action.argmax(1)])
    replay = Replay(3, 3, 64, CPU, torch.Generator().manual_seed(1))
    for start, end in ((0, 25), (25, 32), (32, 48), (48, 64)):
        replay.add(rows[start:end], torch.tensor(rows.true_reward[start:end]))
        if start:
            deque(agent.update(replay, end - start))
    assert_as_released(actions(agent), case, "after")


def test_a_standardised_input_that_has_hardly_moved_keeps_its_scale():
    settings, files = stored("sac-normalised")
    saved = files["kept"] | files["training"]
    saved["centre"][0], saved["scale"][0] = 0, 0.01  # The floor, for a deviation of 0.0001.
    saved["scaling.sums"][:, 0] = torch.tensor([0, 25e-8])
    setup = AgentSetup(3, 3, False, CPU, settings)
    agent = AgentPart.load(setup, migrations.agent_tensors(saved, settings))
    rows = replace(ROWS, observation=ROWS.observation * np.float32([0, 1, 1]))[:26]
    replay = Replay(3, 3, 64, CPU)
    replay.add(rows, torch.zeros(26))
    deque(agent.update(replay, 1))
    assert float(agent.agent.policy.standardise.scale[0]) == pytest.approx(0.01, rel=0.05)


@each_mix
@pytest.mark.parametrize("case", [case for case in CASES if case not in AGENTS])
def test_a_reward_learner_predicts_and_learns_on(case, new_file, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    settings, files = stored(case)
    setup = LearnerSetup(3, 3, "preference", CPU, settings)

    def load(*names):
        saved = {key: tensor for name in names for key, tensor in files[name].items()}
        return RewardModel.load(setup, migrations.learner_tensors(saved, settings))

    def rewards(model):
        return model.of_segments(ROWS.observation[:8], ROWS.action[:8])

    assert_as_released(rewards(load("kept")), case, "before")
    if new_file:
        model = load(*files)
        files[new_file] = model.model_state() if new_file == "kept" else model.training_state()
    model = load(*files)
    pairs = LabelledPairs(Pairs.cut(ROWS, INPUTS["starts"], 4), INPUTS["label"], np.ones(12, int))

    def fitted(model):
        torch.manual_seed(1)
        deque(model.learn("fit", Labels.of(pairs, CPU, lambda: ROWS)))
        return rewards(model)

    if case == "bayesian":  # Today's fit is another, and takes over only the stored segments.
        fresh = RewardModel(setup, seed=0)
        fresh.learner.replay_segments = torch.as_tensor(
            stored(case)[1]["training"]["replay_segments"]
        )
        assert len(fresh.learner.replay_segments) and torch.equal(fitted(model), fitted(fresh))
        return
    assert_as_released(fitted(model), case, "fitted")
    deque(model.learn("before_round", lambda: ROWS))
    assert_as_released(rewards(model), case, "pretrained")


def test_no_stored_experiment_is_read_with_a_default_of_today():
    """A new setting needs a line in `STORED_DEFAULTS`, with the value that does as before."""
    assert DECLARATIONS.keys() == migrations.STORED_DEFAULTS.keys()
