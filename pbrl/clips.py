"""Segments as video, drawn again from their stored joint positions."""

import io
import math
from collections.abc import Iterable, Iterator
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
    if not (back_end := gl.back_end()):
        raise RuntimeError(f"no OpenGL back end works; {gl.REMEDY}")
    environment = Environment(task, action_repeat)
    model, data = environment.simulation()
    seconds = Fraction(environment.decision_seconds).limit_denominator(10_000)
    stride = math.ceil(1 / (seconds * _MOST_FRAMES_A_SECOND))
    with gl.canvas(back_end, model, size) as canvas:
        for segment, seed in zip(poses, episode_seeds, strict=True):
            environment.reset(int(seed))  # Some tasks place their target, or shape the ground.
            canvas.renew_terrain()
            frames = []
            for pose in segment[::stride]:
                data.qpos[:] = pose
                frames.append(canvas.draw(data))
                yield None
            yield _encode(frames, 1 / (seconds * stride), size)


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
