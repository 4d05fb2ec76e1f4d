"""The store's copy of `data`: its rows, a note on them, and any videos, each under its own key."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from orchestrator.store import tables
from orchestrator.store.layout import GIVEN_DATA, GIVEN_DATA_NOTE, given_video
from orchestrator.store.schemas import DataNote
from pbrl.data.dataset import Dataset, Videos
from pbrl.data.pictures import Pictures
from pbrl.data.transitions import Transitions

if TYPE_CHECKING:
    from orchestrator.datasets.episodes import Episodes

Read = Callable[[str], bytes]  # Gives one of a run's stored files, by its key.

_COLUMNS = ("observation", "action", "true_reward", "terminal", "truncated", "episode_seed", "pose")


def arrays_of(dataset: Dataset) -> dict[str, np.ndarray]:
    """What is stored under `GIVEN_DATA`.

    A next observation is kept only where it is not the observation of the following row.
    """
    rows = dataset.rows
    if dataset.pictures:  # Pieces are stored once anyway.
        return {name: getattr(rows, name) for name in (*_COLUMNS, "next_observation")}
    following = np.roll(rows.observation, -1, 0)
    jumps = np.flatnonzero((rows.next_observation != following).any(1))
    arrays = {name: getattr(rows, name) for name in _COLUMNS}
    arrays |= {"jumps": jumps, "next_observation": rows.next_observation[jumps]}
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def encode(arrays: dict[str, np.ndarray]) -> bytes:
    """Those as a file."""
    if "jumps" in arrays:
        return safetensors.numpy.save(arrays)
    return tables.encode({name: each for name, each in arrays.items() if each.size})


def note_of(episodes: "Episodes") -> bytes:
    """What is stored under `GIVEN_DATA_NOTE`."""
    dataset, videos = episodes.dataset, episodes.videos
    note = DataNote(
        bounds=dataset.bounds.tolist(),
        discrete=dataset.discrete,
        input_names=dataset.input_names,
        episode_names=dataset.episode_names,
        has_last_observations=dataset.has_last_observations,
        drawn_by=dataset.shown_by if isinstance(dataset.shown_by, str) else None,
        video_formats=videos.formats if videos else [],
        row_seconds=videos.row_seconds if videos else 0,
        camera=episodes.camera,
        parts=dataset.pictures.parts if dataset.pictures else None,
        frames=dataset.pictures.frames if dataset.pictures else None,
    )
    return json.dumps(note.to_json()).encode()


def load(read: Read) -> Dataset:
    """A run's data set. Its videos are read when a clip needs them."""
    note = read_note(read)
    if pictures := Pictures.of(note.parts, note.frames):
        arrays = tables.decode(read(GIVEN_DATA))
    else:
        arrays = safetensors.numpy.load(read(GIVEN_DATA))
        following = np.roll(arrays["observation"], -1, 0)
        following[arrays.pop("jumps")] = arrays["next_observation"]
        arrays["next_observation"] = following
    seeds = arrays.pop("episode_seed")
    pose = arrays.pop("pose", np.zeros((len(seeds), 0)))
    rows = Transitions.of_episodes(**arrays)
    return Dataset(
        replace(rows, pose=pose, episode_seed=seeds),
        np.array(note.bounds),
        note.discrete,
        note.input_names,
        note.episode_names,
        note.has_last_observations,
        shown_by(read),
        pictures,
    )


def read_note(read: Read) -> DataNote:
    """All of a data set but its rows and videos."""
    return DataNote.from_json(json.loads(read(GIVEN_DATA_NOTE)))


def shown_by(read: Read) -> str | Videos | Pictures | None:
    """`Dataset.shown_by`, without loading the rows."""
    note = read_note(read)
    if not note.video_formats:
        return note.drawn_by or Pictures.of(note.parts, note.frames)
    return Videos(lambda number: read(given_video(number)), note.video_formats, note.row_seconds)
