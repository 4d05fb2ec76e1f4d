"""Our wrapper of Meta-World, judged by its own scripted experts."""

import importlib.util
import re
import sys

import numpy as np
import pytest

from orchestrator.errors import BadInput
from pbrl.compute.streams import Streams
from pbrl.envs import FAMILIES, make_env
from pbrl.envs.clips import cut_scene, stills
from pbrl.envs.meta_world import GOALS, INSTALL, NAMES
from pbrl.labellers.people import instructions
from pbrl.settings import Settings
from pbrl.training.rollout import Rollout
from tests.commands import ROOT
from tests.support import finished, series, tiny, tiny_spec

pytestmark = pytest.mark.filterwarnings("ignore:Constant:UserWarning")  # The experts' own.


class Expert:
    def __init__(self, name):
        from metaworld.policies import ENV_POLICY_MAP

        self._script = ENV_POLICY_MAP[f"{name}-v3"]()

    def act(self, observation, noise=None):
        return self._script.get_action(observation[0].astype(np.float64))[None]


class Idle:
    def act(self, observation, noise=None):
        return np.zeros((1, 4), np.float32)


def begun(name, **settings):
    rollout = Rollout()
    rollout.begin(
        f"metaworld-{name}", Settings(**{"action_repeat": 1} | settings), Streams(0, "test"), 0
    )
    return rollout


@pytest.mark.parametrize(
    "name", ["button-press", "door-open", "window-open", "drawer-open", "sweep-into"]
)
def test_its_expert_succeeds_and_doing_nothing_does_not(name):
    rollout = begun(name, episode_steps=200)
    outcomes = [rollout.evaluate(Expert(name), episode) for episode in range(4)]
    idle = rollout.evaluate(Idle(), 0)
    assert sum(each.success for each in outcomes) >= 3 and idle.success is False
    assert outcomes[0].true_return > idle.true_return


def test_an_episode_has_500_steps_even_in_the_middle_of_a_decision():
    rows = begun("reach", action_repeat=3).play(Idle(), 0)
    assert len(rows) == 167 and rows.truncated[-1] and not rows.terminal.any()


@pytest.mark.slow
def test_in_every_task_the_seed_alone_decides_an_episode():
    def episode(env, seed):
        first = env.reset(seed)
        steps = [env.step(action) for action in env.actions.sample(9, np.random.default_rng(seed))]
        return [first.tolist(), *([*step.observation, step.reward] for step in steps)]

    for task in FAMILIES["meta-world"].names:
        env = make_env(task, Settings(action_repeat=1))
        fresh, other, used = (episode(env, seed) for seed in (1, 2, 1))
        assert fresh == used and fresh[0] != other[0], task

    from metaworld.env_dict import ALL_V3_ENVIRONMENTS

    assert {f"{name}-v3" for name in NAMES} == set(ALL_V3_ENVIRONMENTS)


def test_each_episode_of_each_stage_has_a_new_goal():
    goals = set()
    for step in (0, 100):
        rollout = Rollout()
        rollout.begin(
            "metaworld-window-open",
            Settings(episode_steps=1, action_repeat=1),
            Streams(0, "x"),
            step,
        )
        goals |= {tuple(row[-3:]) for row in rollout.collect(None, 10).observation}
    assert len(goals) == 20


@pytest.mark.parametrize("camera", ["null", "corner2"])
def test_a_clip_is_upright_and_shows_the_episode_s_own_furniture(camera):
    task = "metaworld-drawer-open"
    (settings,) = tiny_spec(f"page.camera={camera}", "labeller=human").settings.values()
    rollout, places = begun("drawer-open", episode_steps=2), []
    for episode in (0, 1):
        scene = cut_scene(task, rollout.play(Idle(), episode), 0, 1)
        (frame,) = stills(task, settings, 128, scene, count=1, apart=1)
        red, green, blue = frame.astype(int).transpose(2, 0, 1)
        arm = np.argwhere((red > 2 * green) & (red > 2 * blue) & (red > 60)).mean(0)
        drawer = np.argwhere((green > 1.3 * red) & (green > 1.3 * blue)).mean(0)
        assert arm[0] < drawer[0]  # The red arm is above the green drawer.
        places.append(drawer)
    assert np.abs(places[0] - places[1]).max() > 0.5


def test_a_run_logs_its_success(tmp_path):
    experiment = finished(tmp_path, "tasks=Metaworld_button-press", "reed.objective=none")
    assert series(experiment, "success/train") == [(step, 0) for step in range(20, 141, 20)]
    assert series(experiment, "success/final") == [(140, 0)]


def test_annotators_are_told_the_goal():
    assert set(GOALS) <= set(NAMES)
    assert "push the red button" in instructions("metaworld-button-press", Settings())


def test_without_it_the_task_s_name_gives_the_command_of_the_manual_and_the_set_up(
    tmp_path, monkeypatch, pbrl
):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "metaworld" else find(name)
    )
    with pytest.raises(BadInput, match=re.escape(f"Run: {sys.executable} {INSTALL}")):
        tiny(tmp_path, "tasks=metaworld-hammer")
    code, _, errors = pbrl("plan", "laptop-metaworld")
    assert code == 2 and "--no-deps metaworld" in errors
    assert f"python {INSTALL}" in (ROOT / "docs/meta-world.md").read_text()
    assert INSTALL.partition("--no-deps")[2] in (ROOT / "deploy/setup.sh").read_text()
