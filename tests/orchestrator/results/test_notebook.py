"""What an experiment gives a notebook of each run."""

import pandas as pd
import pytest
import torch

import pbrl_api
from orchestrator.lifecycle import in_process
from tests.support import finished_copy, tiny, tiny_spec


def test_runs_has_a_column_for_each_setting_that_varies(tmp_path):
    sweep = "sweep={labeller: [oracle, mistake], teacher.mistake_rate: [0.2, 0.4]}"
    tiny(tmp_path, sweep, "tasks={fish-swim: {steps: 160, sac.lr: 0.1}, cheetah-run: {}}")
    experiment = pbrl_api.load("tiny", store=tmp_path)
    runs = experiment.runs
    assert set(runs.loc[:, "device":]) == {"device", "labeller", "sac.lr", "teacher.mistake_rate"}
    assert list(runs["sac.lr"]) == [0.1] * 3 + [0.0005] * 3
    assert runs["teacher.mistake_rate"].equals(pd.Series([None, 0.2, 0.4] * 2, dtype=float))
    for run in (runs.iloc[2], list(runs.itertuples())[2], f"fish-swim/{runs.condition[2]}"):
        settings = experiment.settings(run)
        assert (settings["steps"], settings["teacher.mistake_rate"]) == (160, 0.4)
    for vague in ("", "oracle", "absent", 3, runs):
        with pytest.raises(pbrl_api.Error, match=r"run: matches \d of the 6 runs"):
            experiment.settings(vague)
    with pytest.raises(pbrl_api.Error, match="no policy yet"):
        experiment.policy(runs.iloc[0])


@pytest.mark.slow
def test_the_policy_and_the_reward_model_are_those_that_were_trained(tmp_path):
    finished_copy(tmp_path)
    experiment = pbrl_api.load("tiny", store=tmp_path)
    trained, observation = in_process.train(tiny_spec(), 0, None, None), torch.randn(3, 5)
    action = experiment.policy()(observation)
    torch.testing.assert_close(action, trained.agent.policy(observation, False))
    rewards = trained.learner.predict(observation, action).mean(0)
    torch.testing.assert_close(experiment.reward_model()(observation, action), rewards)
    assert experiment.reward_model(round=0) is None
    with pytest.raises(pbrl_api.Error, match=r"rounds \[0, 1, 2\]"):
        experiment.policy(round=3)
