"""Scenes as videos and as pictures.

Their *source* is a task of any family, which draws them, or else the videos or the pictures of a
data set.
"""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from fractions import Fraction

import numpy as np
from PIL import Image, ImageOps

from pbrl.data.dataset import Videos
from pbrl.data.pictures import Pictures, first_picture
from pbrl.data.transitions import Transitions
from pbrl.envs import family_of, videos
from pbrl.envs.base import Camera
from pbrl.envs.scenes import Scene
from pbrl.settings import Settings

Source = str | Videos | Pictures

_ROW_SECONDS = 0.1  # Of pictures that come with no times.


def cut_scene(source: Source, rows: Transitions, start: int, length: int) -> Scene:
    """What the source needs to draw `length` of `rows`, from the index `start`."""
    from_poses = not isinstance(source, str) or family_of(source).draws_from_poses
    return Scene.cut(rows, start, length, from_poses=from_poses)


def episode_scene(source: Source, rows: Transitions) -> Scene:
    """All the rows of one episode, and after a true end the moment in which it has ended."""
    return cut_scene(source, rows, 0, len(rows) + int(rows.terminal[-1]))


def film(
    source: Source, settings: Settings, size: int, scenes: Iterable[Scene], most_a_second: int = 50
) -> Iterator[bytes | None]:
    """An MP4 at true speed for each scene. It yields None for each frame, as a sign of progress."""
    with _camera(source, settings, size) as camera:
        seconds = Fraction(camera.agent_step_seconds).limit_denominator(10_000)
        stride = math.ceil(1 / (seconds * most_a_second))
        for scene in scenes:
            first = (int(scene.shown.sum()) - 1) % stride  # So that its last moment is shown.
            frames = camera.frames(scene.showing(slice(first, None, stride)))
            yield from _encode(frames, 1 / (seconds * stride), size)


def stills(
    source: Source, settings: Settings, size: int, scene: Scene, count: int, apart: float
) -> list[np.ndarray]:
    """Up to `count` pictures, about `apart` seconds apart, that end with the scene."""
    with _camera(source, settings, size) as camera:
        stride = max(1, round(apart / camera.agent_step_seconds))
        return list(camera.frames(scene.showing(slice(-1, -1 - count * stride, -stride))))


def _camera(source: Source, settings: Settings, size: int) -> AbstractContextManager[Camera]:
    if isinstance(source, Videos):
        return nullcontext(videos.camera(source, size))
    if isinstance(source, str):
        return family_of(source).camera(source, settings, size)

    def frames(scene: Scene) -> Iterator[np.ndarray]:
        for pieces in scene.observation[scene.shown, source.frames - 1 :: source.frames]:
            picture = Image.fromarray(first_picture(source.parts, pieces))
            yield np.asarray(ImageOps.pad(picture, (size, size)))

    return nullcontext(Camera(frames, _ROW_SECONDS))


def _encode(frames: Iterable[np.ndarray], rate: Fraction, size: int) -> Iterator[bytes | None]:
    """H.264 in 4:2:0 is what every browser and phone plays."""
    import av  # Only here, since most who cut scenes never film them.

    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as video:
        stream = video.add_stream("libx264", rate, {"preset": "veryfast", "threads": "1"})
        stream.width, stream.height, stream.pix_fmt = size, size, "yuv420p"
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            yield None
        video.mux(stream.encode())
    yield file.getvalue()


def frames_of(clip: bytes, count: int) -> np.ndarray:
    """(count, size, size, 3): evenly spaced frames of an MP4, of which the last is its last."""
    import av

    with av.open(io.BytesIO(clip), "r") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    return np.stack([frames[round(at)] for at in np.linspace(len(frames) - 1, 0, count)[::-1]])
