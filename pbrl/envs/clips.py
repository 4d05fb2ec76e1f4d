"""Scenes as video."""

import io
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING

import av
import numpy as np
from PIL import Image, ImageOps

from pbrl.compute import gl
from pbrl.envs.scenes import Scene
from pbrl.envs.suite import DmControlEnv
from pbrl.envs.suite_tasks import TASKS
from pbrl.plugins import Unusable

if TYPE_CHECKING:
    from pbrl.envs.gym_env import GymEnv

_Camera = Callable[[Scene], Iterator[np.ndarray]]


def film(
    task: str, action_repeat: int, size: int, scenes: Iterable[Scene], most_a_second: int = 50
) -> Iterator[bytes | None]:
    """An MP4 at true speed for each scene. It yields None for each frame, as a sign of progress."""
    with _camera(task, action_repeat, size) as (camera, decision_seconds):
        seconds = Fraction(decision_seconds).limit_denominator(10_000)
        stride = math.ceil(1 / (seconds * most_a_second))
        for scene in scenes:
            frames = camera(scene.showing(slice(None, None, stride)))
            yield from _encode(frames, 1 / (seconds * stride), size)


def stills(
    task: str, action_repeat: int, size: int, scene: Scene, count: int, apart: float
) -> list[np.ndarray]:
    """Up to `count` pictures, about `apart` seconds apart, that end with the scene."""
    with _camera(task, action_repeat, size) as (camera, decision_seconds):
        stride = max(1, round(apart / decision_seconds))
        return list(camera(scene.showing(slice(-1, -1 - count * stride, -stride))))


@contextmanager
def _camera(task: str, action_repeat: int, size: int) -> Iterator[tuple[_Camera, float]]:
    """Also gives the seconds that a decision takes."""
    if task not in TASKS:
        from pbrl.envs.gym_env import GymEnv

        if back_end := gl.back_end():  # Gymnasium's MuJoCo tasks would look for a screen.
            os.environ["MUJOCO_GL"] = os.environ["PYOPENGL_PLATFORM"] = back_end
        with closing(GymEnv(task, action_repeat, pixels=size)) as played:
            yield partial(_play_again, played, size), played.decision_seconds
        return
    if not (back_end := gl.back_end()):
        raise Unusable(f"no OpenGL back end works; {gl.REMEDY}")
    posed = DmControlEnv(task, action_repeat)
    with gl.canvas(back_end, posed.simulation()[0], size) as canvas:
        yield partial(_pose_again, posed, canvas), posed.decision_seconds


def _pose_again(environment: DmControlEnv, canvas: gl.Canvas, scene: Scene) -> Iterator[np.ndarray]:
    for row, pose in enumerate(scene.pose):
        if scene.begins[row]:  # Some tasks place their target, or shape the ground.
            environment.reset(int(scene.episode_seed[row]))
            canvas.renew_terrain()
        if scene.shown[row]:
            (data := environment.simulation()[1]).qpos[:] = pose
            yield canvas.draw(data)


def _play_again(environment: "GymEnv", size: int, scene: Scene) -> Iterator[np.ndarray]:
    for row, action in enumerate(scene.action):
        if scene.begins[row]:
            observation = environment.reset(int(scene.episode_seed[row]))
        # Else people would judge one thing, and the reward model learn it of another.
        if not np.allclose(observation, scene.observation[row], rtol=1e-3, atol=1e-3):
            raise Unusable(
                "an episode went otherwise when it was played again for its clip; "
                "the seed of reset() and the actions must decide all that happens"
            )
        if scene.shown[row]:
            yield np.asarray(ImageOps.pad(Image.fromarray(environment.picture()), (size, size)))
        observation = environment.step(action)[0]


def _encode(frames: Iterable[np.ndarray], rate: Fraction, size: int) -> Iterator[bytes | None]:
    """H.264 in 4:2:0 is what every browser and phone plays."""
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as video:
        stream = video.add_stream("libx264", rate, {"preset": "veryfast", "threads": "1"})
        stream.width, stream.height, stream.pix_fmt = size, size, "yuv420p"
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            yield None
        video.mux(stream.encode())
    yield file.getvalue()
