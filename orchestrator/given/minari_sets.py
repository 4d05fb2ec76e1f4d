"""Transitions in a Minari data set on this machine. Nothing is ever downloaded."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from orchestrator.errors import BadInput
from orchestrator.given.recorded import MOST_NUMBERS, Recorded
from pbrl.envs.gym_family import GYM

_METADATA = "metadata.json"


def locate(path: Path) -> Path | None:
    """The `data` folder of the set that has this path, or this id among Minari's local sets."""
    home = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    folders = (path / "data", path, path.parent if path.is_file() else home / path / "data")
    return next((each for each in folders if (each / _METADATA).is_file()), None)


def read(folder: Path, task: str) -> Recorded:
    """All of its episodes, with observations flattened as a Gymnasium task's are."""
    if not find_spec("minari"):
        raise BadInput(f"{folder} is a Minari data set; to read it: pip install 'minari[hdf5]'")
    import minari

    try:
        dataset = minari.MinariDataset(folder)
        _require_suited(folder, dataset, task)
        episodes = [_episode(dataset, each) for each in dataset.iterate_episodes() if len(each)]
    except (OSError, ValueError, LookupError, TypeError, AssertionError, ImportError) as error:
        reason = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
        raise BadInput(f"{folder}: Minari cannot read it ({reason})") from None
    if not episodes:
        raise BadInput(f"{folder}: has no episodes")
    return Recorded(
        *(
            np.concatenate(parts)
            for parts in zip(*(vars(e).values() for e in episodes), strict=True)
        )
    )


def _require_suited(folder: Path, dataset: Any, task: str) -> None:
    recorded_in = dataset.env_spec and dataset.env_spec.id
    # A task of the user's own has no id to go by, so there only the sizes are compared.
    if (
        recorded_in
        and (task.startswith(GYM) or ":" not in task)
        and not task.endswith(f":{recorded_in}")
    ):
        raise BadInput(f"{folder} was recorded in {GYM}{recorded_in}, and not in {task}")
    width = 2 * spaces.flatdim(dataset.observation_space) + spaces.flatdim(dataset.action_space)
    if (numbers := dataset.total_steps * width) > MOST_NUMBERS:
        raise BadInput(f"{folder}: holds {numbers:,} numbers, and the limit is {MOST_NUMBERS:,}")


def _episode(dataset: Any, episode: Any) -> Recorded:
    observations = _flattened(dataset.observation_space, episode.observations)
    terminated = np.asarray(episode.terminations, bool)
    is_last = np.arange(len(episode)) == len(episode) - 1
    return Recorded(
        observation=observations[:-1],
        action=np.asarray(episode.actions, np.float32).reshape(len(episode), -1),
        next_observation=observations[1:],
        reward=np.asarray(episode.rewards, np.float32),
        terminated=terminated,
        truncated=is_last & ~terminated,
    )


def _flattened(space: Any, values: Any) -> np.ndarray:
    """(steps, size). Minari keeps a Dict or a Tuple as one array for each of its parts."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space.spaces, Mapping) else enumerate(space)
        return np.hstack([_flattened(inner, values[key]) for key, inner in parts])
    return np.array([spaces.flatten(space, value) for value in values], np.float32)
