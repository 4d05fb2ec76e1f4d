"""What is in a clip's frame, by the frustum that MuJoCo itself works out."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from orchestrator.errors import BadInput
from orchestrator.lifecycle import trials
from pbrl.compute import gl
from pbrl.compute.viewpoints import Viewpoint
from pbrl.envs.clips import cut_scene, stills
from pbrl.envs.suite import DmControlEnv
from pbrl.envs.suite_tasks import TASKS, view_of
from tests.commands import ROOT
from tests.pbrl.envs.test_suite import collect
from tests.support import tiny_spec


def moments(task, view, episodes):
    """Under random actions: the environment, and where in its frame, from -1 to 1, points lie."""
    env = DmControlEnv(task, 5)
    import mujoco  # After the suite, which keeps it from looking for a screen.

    viewpoint, scene = Viewpoint(env.model, view), mujoco.MjvScene(env.model, 1000)

    def project(points):
        left_eye, right_eye = scene.camera
        offsets = np.atleast_2d(points) - (left_eye.pos + right_eye.pos) / 2
        across = np.stack([np.cross(left_eye.forward, left_eye.up), left_eye.up], 1)
        depth = offsets @ left_eye.forward
        if depth.min() < left_eye.frustum_near or depth.max() > left_eye.frustum_far:
            return np.full((len(depth), 2), np.inf)
        return offsets @ across / depth[:, None] * left_eye.frustum_near / left_eye.frustum_top

    for seed in range(episodes):
        env.reset(seed)
        for action in env.actions.sample(8, np.random.default_rng(seed)):
            env.step(action)
            mujoco.mj_fwdPosition(env.model, env.data)
            camera, everything = viewpoint.aimed(env.data), mujoco.mjtCatBit.mjCAT_ALL
            mujoco.mjv_updateScene(
                env.model, env.data, mujoco.MjvOption(), None, camera, everything, scene
            )
            yield env, project


@pytest.mark.parametrize("task", TASKS)
def test_all_that_moves_is_in_the_frame(task):
    for env, project in moments(task, view_of(task), episodes=2):
        moving = env.model.body_weldid[env.model.geom_bodyid] != 0
        assert abs(project(env.data.geom_xpos[moving])).max() < 1


@pytest.mark.parametrize(
    ("task", "tracking"),
    [
        ("swimmer-swimmer6", "tracking1"),
        ("swimmer-swimmer15", "tracking1"),
        ("fish-swim", "tracking_top"),
    ],
)
def test_the_whole_target_is_in_the_frame_where_the_model_s_camera_loses_it(task, tracking):
    def furthest(view):
        ends = np.vstack([np.eye(3), -np.eye(3)])
        return max(
            abs(
                project(env.data.geom("target").xpos + env.model.geom("target").size[0] * ends)
            ).max()
            for env, project in moments(task, view, episodes=25)
        )

    assert furthest(view_of(task)) < 1 < furthest(tracking)


def test_the_place_to_fetch_to_is_in_the_frame():
    for env, project in moments("quadruped-fetch", view_of("quadruped-fetch"), episodes=8):
        assert abs(project(env.data.site("target").xpos)).max() < 1


@pytest.mark.parametrize(("task", "least"), [("quadruped-walk", 0.5), ("quadruped-escape", 0.3)])
def test_the_quadruped_fills_its_frame(task, least):
    def share(view):
        spans = [
            np.ptp(project(env.data.geom_xpos[env.model.geom_bodyid > 0]), axis=0).max() / 2
            for env, project in moments(task, view, episodes=4)
        ]
        return np.median(spans)

    assert share(view_of(task)) > least > 0.15 > share("global")


def picture(task, *changes):
    (settings,) = tiny_spec(f"tasks={task}", *changes).settings.values()
    rows = collect(task, 2, action_repeat=settings.action_repeat)
    return stills(task, settings, 64, cut_scene(task, rows, 0, 1), count=1, apart=1)[0].astype(int)


def test_pictures_are_drawn_from_the_task_s_view_or_the_spec_s_camera():
    def orange(*changes):
        red, _, blue = picture("quadruped-walk", *changes).T
        return (red > blue + 40).mean()

    assert orange() > 5 * orange("page.camera=global") > 0
    assert orange("page.camera=null") == orange()


def test_a_camera_s_name_may_hold_an_underscore():
    spec = tiny_spec("tasks=fish-swim", "page.camera=fixed_top")
    assert trials.check(spec) == []
    views = (picture("fish-swim", f"page.camera={name}") for name in ("fixed_top", "tracking_top"))
    assert not np.array_equal(*views)


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ("walker-walk", 'walker-walk: its model has no camera "top"; it has side, back'),
        ("gym:Hopper-v5", 'no camera "top"; it has track'),
        ("gym:Pendulum-v1", "only a MuJoCo task has cameras"),
    ],
)
def test_a_camera_that_a_task_lacks_is_refused_by_plan(pbrl, task, said):
    code, _, errors = pbrl("plan", "smoke", f"--set=tasks={task}", "--set=page.camera=top")
    assert code == 2 and "error: page.camera" in errors and said in errors


def test_drawing_is_off_for_just_as_long_as_the_variable_says(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    assert gl.back_end() is None
    monkeypatch.delenv("MUJOCO_GL")
    assert gl.back_end()
    monkeypatch.setenv("MUJOCO_GL", "disable")
    assert gl.back_end() is None


def test_the_camera_of_every_condition_is_tried():
    conditions = "conditions={a: {page.camera: back}, b: {page.camera: front}}"
    with pytest.raises(BadInput, match='no camera "front"'):
        trials.check(tiny_spec("tasks=walker-walk", conditions))


def test_gymnasium_s_mujoco_tasks_look_through_the_spec_s_camera():
    """In a process of its own, since MuJoCo chooses how to draw when it is first imported."""
    program = """
from pbrl.compute import gl
import os
os.environ["MUJOCO_GL"] = os.environ["PYOPENGL_PLATFORM"] = gl.back_end()
from tests.pbrl.envs.test_views import picture
task = "tests.pbrl.envs.test_views:overhead_pendulum"
print(picture(task).mean(), picture(task, "page.camera=Sky").mean())
"""
    usual, sky = map(
        float, subprocess.check_output([sys.executable, "-c", program], cwd=ROOT).split()
    )
    assert sky == 0 < usual


def overhead_pendulum(render_mode=None):
    """Gymnasium's inverted pendulum, with a camera that looks at nothing."""
    import gymnasium

    source = Path(gymnasium.__file__).parent / "envs/mujoco/assets/inverted_pendulum.xml"
    camera = '<worldbody><camera name="Sky" pos="0 0 5" xyaxes="1 0 0 0 -1 0"/>'
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.xml")
        path.write_text(source.read_text().replace("<worldbody>", camera))
        return gymnasium.make("InvertedPendulum-v5", xml_file=str(path), render_mode=render_mode)
