"""Gymnasium environments."""

import io
import json

import av
import gymnasium
import numpy as np
import pytest

import pbrl_api
from orchestrator.errors import BadInput
from orchestrator.experiments.status import read_status
from orchestrator.labelling import sealed
from orchestrator.lifecycle import trials
from orchestrator.results.frames import Results
from orchestrator.results.report.control import behaviours, labels_and_votes
from orchestrator.results.report.control.study import ControlStudy
from orchestrator.results.report.study import NoData
from pbrl.data.pairs import segment_starts
from pbrl.envs import make_env
from pbrl.settings import Settings
from tests.commands import ROOT, tiny_arguments
from tests.labelling import cast, go_on, opened, table, the_round
from tests.pbrl.envs.test_suite import collect
from tests.plugins import parts
from tests.support import drive, finished, made_up_rows, series, stages, tiny, tiny_spec

PARTS = "tests.plugins.parts"
COUNTER = f"{PARTS}:Counter"


def test_stepping_equals_gymnasium_s_own_within_its_bounds():
    theirs, ours = (
        gymnasium.make("Pendulum-v1"),
        make_env("gym:Pendulum-v1", Settings(action_repeat=2)),
    )
    np.testing.assert_array_equal(theirs.reset(seed=3)[0], ours.reset(3))
    for step, action in enumerate(np.random.default_rng(0).uniform(-1, 1, (100, 1)), 1):
        first, second = (theirs.step(np.float32(2 * action)) for _ in "12")
        observation, reward, terminal, truncated, _ = ours.step(action)
        np.testing.assert_array_equal(observation, second[0])
        assert (reward, terminal, truncated) == (first[1] + second[1], False, step == 100)
    assert ours.agent_step_seconds == 0.1


def test_a_dictionary_is_flattened_and_actions_reach_uneven_bounds():
    environment = make_env(COUNTER, Settings(action_repeat=1))
    side = environment.reset(0)[1:][-2:].tolist()
    assert environment.step(np.array([-1, 1]))[0].tolist() == [1, 0, -2, *side]
    assert environment.step(np.array([0.5, -1]))[0].tolist() == [2, 3, -8, *side]
    assert make_env(f"{PARTS}:Open", Settings()).actions.bounds.tolist() == [[-1, 3], [1, 5]]


@pytest.mark.parametrize(
    ("task", "limit", "longest"), [(COUNTER, 6, 6), (f"gym:{PARTS}:lab/Counter-v3", 99, 4)]
)
def test_termination_is_told_apart_from_either_time_limit(task, limit, longest):
    rows = collect(task, 300, episode_steps=limit)
    ends = np.flatnonzero(np.diff(rows.episode))
    assert np.array_equal(np.flatnonzero((rows.terminal | rows.truncated)[:-1]), ends)
    last = rows[ends]
    length, falls = last.next_observation[:, 0], last.next_observation[:, -1] == 1
    assert length.max() == longest and not last.terminal[~falls].any()
    assert np.array_equal(last.terminal[length < longest], falls[length < longest])


def test_segments_run_across_resets_only_where_episodes_are_too_short():
    assert segment_starts(made_up_rows(12, 4), 3).tolist() == [0, 1, 4, 5, 8, 9]
    assert segment_starts(made_up_rows(12, 4), 5).tolist() == list(range(8))
    assert made_up_rows(40, 4).last_episodes(2, 10).row[0] == 28


@pytest.mark.slow
def test_varying_episodes_are_logged_whole(tmp_path):
    changes = (f"tasks=gym:{PARTS}:lab/Counter-v3", "sweep.labeller=[none, oracle]")
    experiment = finished(tmp_path, *changes, "share_start=true")
    reference, taught = read_status(experiment).runs
    assert not reference.warnings and not taught.warnings
    rows = table(experiment, stages(experiment, "explore")[0].id, "replay")
    ends = np.flatnonzero(rows["terminal"] | rows["truncated"]) + 1
    earned = np.split(rows[f"true_reward/{reference.task}"], ends)
    expected = [(end, pytest.approx(each.sum())) for end, each in zip(ends, earned, strict=False)]
    assert series(experiment, "return/true")[: len(ends)] == expected
    assert [step for step, _ in series(experiment, "return/per_stage")] == [80, 120, 140]
    assert not trials.check(experiment.spec)
    assert len(behaviours.film_strips(ControlStudy(Results(experiment))).figure().axes) == 2


@pytest.mark.slow
@pytest.mark.parametrize("sharing", ["sac.replay_steps=43", "rounds.pairs_from=all"])
def test_people_label_a_task_with_no_reward_and_see_the_very_segments(tmp_path, sharing):
    changes = (f"tasks={PARTS}:Rewardless", "votes_per_pair=1", "rounds.segment_steps=7", sharing)
    experiment, shown = (
        opened(tmp_path, *changes, "seeds=0-1" if "all" in sharing else "seeds=[0]"),
        [],
    )
    for _ in "12":
        asked = the_round(experiment)
        for clip in (asked.clip(pair, side) for pair in range(4) for side in ("left", "right")):
            with av.open(io.BytesIO(clip)) as video:
                assert video.streams.video[0].average_rate == 10
                greys = [frame.to_ndarray(format="rgb24").mean() for frame in video.decode()]
            shown.append([round(grey / 25) for grey in greys])
        cast(experiment, ["left", "right", "left", "equal"], "a")
        go_on(experiment)
    assert read_status(experiment).state == "done"
    task = experiment.spec.tasks[0]
    pairs = [sealed.pairs(experiment, stage, task)[:4] for stage in stages(experiment, "label")]
    assert shown == np.concatenate([p.observation[..., 0].reshape(8, 7) for p in pairs]).tolist()
    assert any(row[-1] == row[-2] for row in shown), "no clip holds a last frame"
    for key in ("votes/oracle_matching", "return/true", "return/per_stage", "return/final"):
        assert not series(experiment, key)
    assert series(experiment, "return/learned")
    assert all(run.final_return is None for run in read_status(experiment).runs)
    assert pbrl_api.load("tiny", store=tmp_path).pairs.matches_oracle.isna().all()
    with pytest.raises(NoData, match="no oracle"):
        labels_and_votes.matching(ControlStudy(Results(experiment)))


def test_a_clip_that_would_show_another_episode_fails(tmp_path, monkeypatch):
    black = np.zeros((4, 4, 3), np.uint8)
    experiment = tiny(tmp_path, f"tasks={COUNTER}", "labeller=human", "page.clip_size=32")
    monkeypatch.setattr(parts.Counter, "render", lambda self: vars(self).update(steps=0) or black)
    assert "went otherwise" in "".join(drive(experiment))


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ("gym:Pendulim-v1", "Did you mean: `Pendulum`"),
        ("Pendulum-v1", 'did you mean "gym:Pendulum-v1"'),
        ("gym:../up", "no task"),
        ("nowhere:Env", "no module nowhere is installed, or in"),
        ("__main__:Env", "a module of its own"),
        ("my_parts:Slidr", "my_parts.py has no function or class Slidr"),
        ("collections:Counter", "must give a gymnasium.Env"),
        (f"{PARTS}:Whole", "a Box of floats"),
        (f"{PARTS}:Pixels", "set pixels.frames in the place of a wrapper"),
        (f"{PARTS}:Wordy", "hold a Text"),
        (f"{PARTS}:Vast", "10,001 numbers"),
        (f"{PARTS}:Longer", "observation['step'] has 1 numbers, and its space has 3"),
        ("my_parts.py:Slider", "leave out .py"),
        ("walker.wlk", 'did you mean "walker-walk"'),
        (f"{PARTS}:Old", "five values"),
        (f"{PARTS}:Rewardless", "gave no finite reward"),
        (f"{PARTS}:noisy_and_broken", "ZeroDivisionError"),
    ],
)
def test_what_cannot_be_trained_on_is_refused_before_anything_is_stored(pbrl, tmp_path, task, said):
    code, printed, errors = pbrl("run", "smoke", f"--set=tasks={task}", "--json")
    assert (code, printed) == (2, "") and "error: tasks" in errors and said in errors
    assert not (tmp_path / "pbrl-runs").exists()


@pytest.mark.parametrize(
    ("name", "said"), [("Blind", "no picture"), ("Dim", "0 to 255"), ("Unseeded", "np_random")]
)
def test_what_cannot_be_filmed_is_refused_for_people_only(name, said):
    assert len(trials.check(tiny_spec(f"tasks={PARTS}:{name}"))) == (name == "Unseeded")
    with pytest.raises(BadInput, match=said):
        trials.check(tiny_spec(f"tasks={PARTS}:{name}", "labeller=human"))


def test_what_it_draws_while_it_is_made_is_the_same_each_time():
    first, second = (collect(f"{PARTS}:Goal", 9, seed=seed, action_repeat=1) for seed in (1, 2))
    goals = [rows.true_reward / rows.next_observation[:, 1] for rows in (first, second)]
    np.testing.assert_allclose(*goals, rtol=1e-6)


def test_what_it_prints_stays_out_of_the_json(untracked_shell):
    changes = tiny_arguments(f"tasks={PARTS}:Goal", "labeller=none")
    done = untracked_shell.json(
        "run", *changes, "--executor=inline", PBRL_CODE=str(ROOT), MUJOCO_GL="off"
    )
    assert done["state"] == "done"


@pytest.mark.parametrize("name", ["Slow", "Quick"])
def test_a_pace_that_nobody_could_watch_gives_way_to_the_frame_rate(name):
    assert make_env(f"{PARTS}:{name}", Settings(action_repeat=1)).agent_step_seconds == 0.1


def test_gymnasium_s_mujoco_tasks_are_drawn_without_a_screen(new_shell):
    changes = ("tasks=gym:InvertedPendulum-v5", "labeller=human")
    assert "a clip lasts 0.2 s" in new_shell.run("plan", *tiny_arguments(*changes))


def test_a_trial_leaves_a_notebook_s_random_numbers_alone():
    np.random.seed(5)
    pbrl_api.plan({"preset": "smoke", "tasks": [COUNTER]})
    assert np.random.rand() == np.random.RandomState(5).rand()


def test_plan_counts_an_own_task_and_warns_of_its_faults(pbrl):
    tasks = f"tasks=[{PARTS}.Open, GYM:{PARTS}:Unseeded]"
    planned = json.loads(pbrl("plan", "smoke", "--set", tasks, "--set=labeller=none", "--json")[1])
    assert planned["spec"]["tasks"] == [f"{PARTS}:Open", f"gym:{PARTS}:Unseeded"]
    bounds, seeds = planned["warnings"]
    assert "no bound" in bounds and "a resumed run will differ" in seeds
