"""Observations that hold pictures.

A network gets such an observation as one flat row, as it gets any other. That row is what
Gymnasium's `FlattenObservation(FrameStackObservation(env, frames))` gives: part after part, each
with its latest moments, the oldest first.

Until then it is a row of *pieces*: references to flat arrays, one for each part and moment.
Neighbouring observations share their pieces, so each frame is held once, as bytes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

WHAT_A_PICTURE_IS = (
    "A picture is a Box of uint8 with three axes: leave it unscaled, and set pixels.frames in the "
    "place of a wrapper that stacks frames"
)


@dataclass(frozen=True)
class Pictures:
    """Where the pictures and the numbers lie in a flat observation."""

    # The shape of each part at one moment. Numbers have one axis, and a picture two or three.
    parts: tuple[tuple[int, ...], ...]
    frames: int  # The moments that are stacked.

    @staticmethod
    def of(parts: Sequence[Sequence[int]] | None, frames: int | None) -> "Pictures | None":
        """None for observations that have no such parts, and so no pictures."""
        return Pictures(tuple(map(tuple, parts)), frames) if parts and frames else None

    @property
    def size(self) -> int:
        """Of a flat observation."""
        return self.frames * sum(map(math.prod, self.parts))

    @property
    def shortest_side(self) -> int:
        """Of any of its pictures, in pixels."""
        return min(sorted(shape)[-2] for shape in self.parts if len(shape) > 1)

    @staticmethod
    def flat(observation: np.ndarray) -> np.ndarray:
        """From some rows of a column of `Transitions`, which are pieces, to (..., size)."""
        return flat(observation)

    def split(self, observation: Any) -> tuple[list[Any], Any]:
        """From a tensor, (rows, size), to its pictures and its other numbers, (rows, count).

        Each picture is (rows, frames * channels, height, width), from 0 to 255.
        """
        pictures, places, start = [], list[int](), 0
        for shape in self.parts:
            stop = start + self.frames * math.prod(shape)
            stack = observation[:, start:stop].unflatten(1, (self.frames, *shape))
            if len(shape) == 1:
                places += range(start, stop)
            elif len(shape) == 2:
                pictures.append(stack)
            else:
                stack = stack.movedim(4, 2) if _has_channels_last(shape) else stack
                pictures.append(stack.flatten(1, 2))
            start = stop
        return pictures, observation[:, places]

    def stacked(self, moment: np.ndarray, before: np.ndarray | None) -> np.ndarray:
        """The pieces of an observation, from those of its newest moment and of the one `before`.

        At the start of an episode there is none before, and its first moment is repeated.
        """
        found = np.empty((len(moment), self.frames), object)
        newest = as_pieces(*map(np.array, moment))[:, None]  # An environment may reuse its arrays.
        found[:] = newest
        if before is not None:
            found[:, :-1] = before.reshape(found.shape)[:, 1:]
        return found.ravel()


def as_pieces(*arrays: np.ndarray) -> np.ndarray:
    """A row that refers to these."""
    return np.fromiter((array.ravel() for array in arrays), object, len(arrays))


def flat(observation: np.ndarray) -> np.ndarray:
    """From (..., pieces) to (..., size): bytes if it is all pictures. Others stay as they are."""
    if observation.dtype != object:
        return observation
    if not observation.size:
        return np.empty(observation.shape, np.uint8)
    return np.concatenate(observation.ravel()).reshape(*observation.shape[:-1], -1)


def newest(observation: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Of a stored observation, flat, the moment that the environment's own, `like`, stands for."""
    frames = len(observation) // len(like) if observation.dtype == object else 1
    return flat(observation[frames - 1 :: frames])


def first_picture(parts: Sequence[tuple[int, ...]], moment: np.ndarray) -> np.ndarray:
    """(height, width, 3), for people to look at. One that has no colours is grey."""
    shape, piece = next(each for each in zip(parts, moment, strict=True) if len(each[0]) > 1)
    picture = np.atleast_3d(piece.reshape(shape))
    if not _has_channels_last(picture.shape):
        picture = picture.transpose(1, 2, 0)  # Four channels in front are a stack of grey frames.
    elif picture.shape[2] == 4:  # At the back, the fourth is opacity or depth.
        picture = picture[..., :3]
    return picture[..., -1:].repeat(3, 2) if picture.shape[2] % 3 else picture[..., -3:]


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    return shape[2] <= shape[0]
