"""Segments as video, drawn again from their stored joint positions."""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from fractions import Fraction

import av
import numpy as np

from pbrl import gl
from pbrl.environment import Environment

_MOST_FRAMES_A_SECOND = 50


def film(
    task: str, action_repeat: int, size: int, poses: np.ndarray, episode_seeds: np.ndarray
) -> Iterator[bytes | None]:
    """An MP4 at true speed for each of `poses`, (segments, decisions, joints).

    Between them it yields None for each frame, as a sign of progress.
    """
    environment = Environment(task, action_repeat)
    seconds = Fraction(environment.decision_seconds).limit_denominator(10_000)
    stride = math.ceil(1 / (seconds * _MOST_FRAMES_A_SECOND))
    with _canvas(environment, size) as canvas:
        for segment, seed in zip(poses, episode_seeds, strict=True):
            frames = []
            for frame in _draw(canvas, environment, segment[::stride], int(seed)):
                frames.append(frame)
                yield None
            yield _encode(frames, 1 / (seconds * stride), size)


def stills(
    task: str, action_repeat: int, size: int, poses: np.ndarray, seed: int, count: int, apart: float
) -> list[np.ndarray]:
    """Up to `count` pictures, about `apart` seconds apart, that end with the last of `poses`."""
    environment = Environment(task, action_repeat)
    stride = max(1, round(apart / environment.decision_seconds))
    with _canvas(environment, size) as canvas:
        return list(_draw(canvas, environment, poses[::-stride][:count][::-1], seed))


def _canvas(environment: Environment, size: int) -> AbstractContextManager[gl.Canvas]:
    if not (back_end := gl.back_end()):
        raise RuntimeError(f"no OpenGL back end works; {gl.REMEDY}")
    return gl.canvas(back_end, environment.simulation()[0], size)


def _draw(
    canvas: gl.Canvas, environment: Environment, poses: np.ndarray, episode_seed: int
) -> Iterator[np.ndarray]:
    environment.reset(episode_seed)  # Some tasks place their target, or shape the ground.
    canvas.renew_terrain()
    data = environment.simulation()[1]
    for pose in poses:
        data.qpos[:] = pose
        yield canvas.draw(data)


def _encode(frames: Iterable[np.ndarray], rate: Fraction, size: int) -> bytes:
    """H.264 in 4:2:0 is what every browser and phone plays."""
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as video:
        stream = video.add_stream("libx264", rate, {"preset": "veryfast", "threads": "1"})
        stream.width, stream.height, stream.pix_fmt = size, size, "yuv420p"
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        video.mux(stream.encode())
    return file.getvalue()
