"""The store's copy of `data`: its rows, a note on them, and any videos, each under its own key."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from orchestrator.store.layout import GIVEN_DATA, GIVEN_DATA_NOTE, given_video
from orchestrator.store.schemas import DataNote
from pbrl.data.dataset import Dataset, Videos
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
    following = np.roll(rows.observation, -1, 0)
    jumps = np.flatnonzero((rows.next_observation != following).any(1))
    arrays = {name: getattr(rows, name) for name in _COLUMNS}
    arrays |= {"jumps": jumps, "next_observation": rows.next_observation[jumps]}
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}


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
    )
    return json.dumps(note.to_json()).encode()


def load(read: Read) -> Dataset:
    """A run's data set. Its videos are read when a clip needs them."""
    note, arrays = read_note(read), safetensors.numpy.load(read(GIVEN_DATA))
    following = np.roll(arrays["observation"], -1, 0)
    following[arrays.pop("jumps")] = arrays.pop("next_observation")
    pose, seeds = arrays.pop("pose"), arrays.pop("episode_seed")
    rows = Transitions.of_episodes(next_observation=following, **arrays)
    return Dataset(
        replace(rows, pose=pose, episode_seed=seeds),
        np.array(note.bounds),
        note.discrete,
        note.input_names,
        note.episode_names,
        note.has_last_observations,
        shown_by(read),
    )


def read_note(read: Read) -> DataNote:
    """All of a data set but its rows and videos."""
    return DataNote.from_json(json.loads(read(GIVEN_DATA_NOTE)))


def shown_by(read: Read) -> str | Videos | None:
    """`Dataset.shown_by`, without loading the rows."""
    note = read_note(read)
    if not note.video_formats:
        return note.drawn_by
    return Videos(lambda number: read(given_video(number)), note.video_formats, note.row_seconds)
