"""Pictures in a data set: reading them from Parquet, and stacking them into observations."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from orchestrator.datasets.recorded import Recorded, Simulator, require_small
from orchestrator.datasets.video_files import VideoFiles
from orchestrator.errors import BadInput
from pbrl.data.dataset import Videos
from pbrl.data.pictures import Pictures, as_pieces
from pbrl.data.transitions import Transitions
from pbrl.envs import videos
from pbrl.envs.gym_env import MOST_PIXEL_BYTES
from pbrl.envs.scenes import Scene


def holds_pictures(kind: Any) -> bool:
    """Whether a column of this Arrow type has image files, or bytes with two or three axes."""
    axes = len(getattr(kind, "shape", [0])) - 1  # Of a tensor, whose storage is one flat list.
    kind = getattr(kind, "storage_type", kind)
    while pa.types.is_nested(kind) and not pa.types.is_map(kind):
        kind, axes = kind.value_type, axes + 1
    return kind in (pa.binary(), pa.large_binary()) or (kind == pa.uint8() and axes in (2, 3))


def decoded(where: str, column: Any, rows: np.ndarray) -> list[np.ndarray]:
    """The picture in each cell of such a column."""
    pictures = []
    for row, place in zip(rows, range(len(column)), strict=True):
        try:
            pictures.append(_picture(column.slice(place, 1)))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            raise BadInput(
                f"{where} has no whole picture of up to {MOST_PIXEL_BYTES:,} bytes in row {row:,}; "
                "give PNG or JPEG files of 8 bits a channel, or nested lists of uint8"
            ) from None
    return pictures


def _picture(cell: Any) -> np.ndarray:
    if cell.null_count:
        raise ValueError
    if isinstance(cell, pa.FixedShapeTensorArray):
        return np.array(cell.to_numpy_ndarray()[0])
    cell, shape = getattr(cell, "storage", cell), list[int]()
    while pa.types.is_nested(cell.type):
        (length,) = pc.list_value_length(cell).unique().to_pylist()
        cell, shape = pc.list_flatten(cell), [*shape, length]
    if shape:
        return np.array(cell.to_numpy()).reshape(shape)
    with Image.open(io.BytesIO(cell[0].as_py()), formats=["PNG", "JPEG"]) as image:
        is_deep = image.mode.startswith("I")  # Pillow would clip its 16 bits to white.
        if is_deep or 3 * image.width * image.height > MOST_PIXEL_BYTES:
            raise ValueError
        return np.asarray(image.convert("RGB"))


def from_videos(path: Path, found: Recorded, files: VideoFiles, size: int) -> Recorded:
    """`observation: pixels`: with each row's frame in the place of its observation."""
    rows = len(found.row)
    require_small(path, pixel_bytes=rows * 3 * size**2)
    source = Videos(lambda number: files.paths[number].read_bytes(), files.formats, 0)
    every, nothing = np.ones(rows, bool), np.empty((rows, 0), np.float32)
    frames = videos.camera(source, size).frames(
        Scene(every, every, every, files.pose, *[nothing] * 2)
    )
    return replace(
        found,
        observation=nothing,
        next_observation=None,
        pictures=[list(frames)],
        input_names=found.input_names[found.observation.shape[1] :],
    )


def stacked(
    path: Path, found: Recorded, rows: Transitions, simulator: Simulator | None, frames: int
) -> tuple[Transitions, Pictures]:
    """The rows, which have only the numbers so far, with the pieces of whole observations."""
    for column in (*found.pictures, *found.next_pictures):
        if odd := next((n for n, each in enumerate(column) if each.shape != column[0].shape), 0):
            raise BadInput(
                f"{path}: the picture in row {found.row[odd]:,} has the shape "
                f"{column[odd].shape}, and those before have {column[0].shape}"
            )
    shapes = [column[0].shape for column in found.pictures]
    if found.next_observation is not None and [c[0].shape for c in found.next_pictures] != shapes:
        raise BadInput(f"{path}: next_observation must have the same pictures as observation")
    size = rows.observation.shape[1]
    parts = simulator.parts if simulator else (*shapes, *[(size,)] * bool(size))
    if shapes != (wanted := [each for each in parts if len(each) > 1]):
        raise BadInput(f"{path}: has pictures of the shapes {shapes}, and the task has {wanted}")
    if sum(map(np.prod, shapes)) > MOST_PIXEL_BYTES:
        raise BadInput(f"{path}: a row's pictures have over {MOST_PIXEL_BYTES:,} bytes, the limit")
    layout, edges = (
        Pictures(parts, frames),
        np.cumsum([p[0] for p in parts if len(p) == 1], dtype=int),
    )

    def moment(pictures: Sequence[Sequence[np.ndarray]], numbers: np.ndarray, row: int) -> Any:
        seen, others = (each[row] for each in pictures), iter(np.split(numbers[row], edges))
        return as_pieces(*(next(seen if len(part) > 1 else others) for part in parts))

    observation, following = np.empty((2, len(rows), frames * len(parts)), object)
    is_last = np.diff(rows.episode, append=-1) != 0
    for row in range(len(rows)):
        if rows.episode[row] == row:
            observation[row] = layout.stacked(moment(found.pictures, rows.observation, row), None)
        else:
            observation[row] = following[row - 1]
        if not is_last[row]:
            newest = moment(found.pictures, rows.observation, row + 1)
        else:
            newest = moment(found.next_pictures or found.pictures, rows.next_observation, row)
        following[row] = layout.stacked(newest, observation[row])
    return replace(rows, observation=observation, next_observation=following), layout
