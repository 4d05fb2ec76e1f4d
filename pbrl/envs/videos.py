"""Clips that are cut from the videos of a data set.

There, a row's `pose` is the number of its video, and the seconds into it.
"""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from typing import IO, Any

import numpy as np

from pbrl.data.dataset import Videos
from pbrl.envs.base import Camera
from pbrl.envs.scenes import Scene
from pbrl.plugins import Unusable

# FFmpeg's names, by a file's ending. Left to guess, it would also take playlists, which name other
# files and URLs.
FORMATS = {
    **dict.fromkeys([".mp4", ".mov", ".m4v"], "mp4"),
    **dict.fromkeys([".mkv", ".webm"], "matroska"),
    ".avi": "avi",
}

_WORTH_SEEKING = 2.0  # Seconds ahead. Up to there it is quicker to decode on.
_MOST_BYTES_HELD = 2**29


def camera(videos: Videos, size: int) -> Camera:
    """It shows each row by the frame that is nearest in time, padded to a square."""
    held: dict[int, bytes] = {}

    def read(number: int) -> bytes:
        if number not in held:
            if sum(map(len, held.values())) > _MOST_BYTES_HELD:
                held.clear()
            held[number] = videos.read(number)
        return held[number]

    def frames(scene: Scene) -> Iterator[np.ndarray]:
        for number, poses in groupby(scene.pose[scene.shown], lambda pose: int(pose[0])):
            with _opened(io.BytesIO(read(number)), videos.formats[number]) as video:
                reader = _Reader(video)
                yield from (_picture(reader.nearest(seconds), size) for _, seconds in poses)

    return Camera(frames, videos.row_seconds)


def duration(file: IO[bytes], kind: str) -> float:
    """In seconds, or infinity if it does not say. Raises Unusable unless a frame can be decoded."""
    with _opened(file, kind) as video:
        stream = video.streams.video[0]
        _Reader(video).nearest(0)
        if stream.duration:
            return float(stream.duration * stream.time_base)
        return float(video.duration / 1e6) if video.duration else math.inf


@contextmanager
def _opened(file: IO[bytes], kind: str) -> Iterator[Any]:
    import av

    try:
        with av.open(file, "r", format=kind, options={"protocol_whitelist": "none"}) as video:
            if not video.streams.video:
                raise Unusable("it has no pictures")
            yield video
    except av.FFmpegError as error:
        raise Unusable(f"it is no {kind} video, or a damaged one: {error.strerror}") from None


class _Reader:
    """Decodes forwards from the last key frame before the moment that is wanted."""

    def __init__(self, video: Any) -> None:
        self._video, self._stream = video, video.streams.video[0]
        self._first = self._stream.start_time or 0
        self._frames: Iterator[Any] = iter(())
        self._frame: Any = None
        self._next: Any = None
        self._asked = math.inf

    def nearest(self, seconds: float) -> Any:
        if not self._asked <= seconds <= self._asked + _WORTH_SEEKING:
            self._seek(seconds)
        self._asked = seconds
        while self._next and self._time(self._frame) + self._time(self._next) <= 2 * seconds:
            self._frame, self._next = self._next, next(self._frames, None)
        return self._frame

    def _seek(self, seconds: float) -> None:
        """An index goes by the order of decoding, so the key frame that it gives may be late."""
        for earlier in chain([0], (2.0**power for power in range(32))):
            target = max(seconds - earlier, 0)
            ticks = self._first + int(target / self._stream.time_base)
            self._video.seek(ticks, stream=self._stream)
            self._frames = (f for f in self._video.decode(self._stream) if f.pts is not None)
            self._frame = next(self._frames, None)
            if not target or (self._frame and self._time(self._frame) <= seconds):
                break
        if not self._frame:
            raise Unusable("it has no frame that can be decoded")
        self._next = next(self._frames, None)

    def _time(self, frame: Any) -> float:
        return float((frame.pts - self._first) * self._stream.time_base)


def _picture(frame: Any, size: int) -> np.ndarray:
    """(size, size, 3) bytes, and upright, as a phone's video need not be."""
    scale = size / max(frame.width, frame.height)
    width, height = (max(1, round(each * scale)) for each in (frame.width, frame.height))
    scaled = frame.reformat(width, height, "rgb24", interpolation="AREA").to_ndarray()
    picture = np.zeros((size, size, 3), np.uint8)
    top, left = (size - height) // 2, (size - width) // 2
    picture[top : top + height, left : left + width] = scaled
    return np.ascontiguousarray(np.rot90(picture, round(getattr(frame, "rotation", 0) / 90)))
