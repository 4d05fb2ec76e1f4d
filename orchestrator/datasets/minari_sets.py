"""Transitions in a Minari data set on this machine. Nothing is ever downloaded."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from orchestrator.datasets.recorded import (
    Names,
    Recorded,
    Simulator,
    numbered,
    reason,
    require_small,
)
from orchestrator.errors import BadInput
from pbrl.envs.actions import UNBOUNDED, ActionSpace
from pbrl.envs.gym_env import flat_names, flat_observation, picture_parts
from pbrl.envs.gym_family import GYM

_METADATA = "metadata.json"
_CHANGES_UNITS = re.compile(r"(Normalize|Rescale|Transform)Observation")  # Gymnasium's wrappers.
# Minari has no error of its own for a damaged set.
_UNREADABLE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    AssertionError,
    ImportError,
    RuntimeError,
)


def locate(path: Path) -> Path | None:
    """The `data` folder of the set that has this path, or this id among Minari's local sets."""
    home = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    folders = (path / "data", path, path.parent if path.is_file() else home / path / "data")
    return next((each for each in folders if (each / _METADATA).is_file()), None)


def read(folder: Path, simulator: Simulator | None) -> Recorded:
    """All of its episodes, with observations and actions flattened in any task's own order."""
    if not find_spec("minari"):
        raise BadInput(f"{folder} is a Minari data set; to read it: pip install 'minari[hdf5]'")
    import minari

    try:
        # For a missing space, Minari would import and make the environment that the set names.
        if {"observation_space", "action_space"} - {*json.loads((folder / _METADATA).read_bytes())}:
            raise BadInput(f"{folder}: {_METADATA} lacks observation_space or action_space")
        dataset = minari.MinariDataset(folder)
        seen, done = dataset.observation_space, dataset.action_space
        if simulator:
            _require_suited(folder, dataset, simulator.task, simulator.wrappers)
        parts = picture_parts(seen, grey=bool(simulator and simulator.parts))
        pixels = sum(math.prod(each) for each in parts if len(each) > 1)
        width = 2 * (spaces.flatdim(seen) - pixels) + spaces.flatdim(done)
        require_small(folder, dataset.total_steps * width, dataset.total_steps * pixels)
        episodes = {
            str(each.id): _episode(folder, dataset, each, parts)
            for each in dataset.iterate_episodes()
            if len(each)
        }
    except _UNREADABLE as error:
        raise BadInput(f"{folder}: Minari cannot read it ({reason(error)})") from None
    if not episodes:
        raise BadInput(f"{folder}: has no episodes")
    lengths = [len(each["action"]) for each in episodes.values()]
    pictures: dict[str, Any] = {
        name: [
            [*chain(*camera)]
            for camera in zip(*(e.pop(name) for e in episodes.values()), strict=True)
        ]
        for name in ("pictures", "next_pictures")
    }
    columns: dict[str, Any] = {
        name: np.concatenate([each.pop(name) for each in episodes.values()])
        for name in list(next(iter(episodes.values())))
    }
    discrete, bounds = isinstance(done, spaces.Discrete), _bounds(done)
    size = columns["observation"].shape[1]
    names = numbered("observation", size) if parts else flat_names(seen, "observation")
    names += flat_names(done, "action")
    if simulator and parts:
        _require_same_bounds(folder, bounds, simulator.actions)
    elif simulator:
        names, count = list(simulator.input_names), simulator.actions.size
        observed = _order(folder, seen, "observation", names[:-count])
        acted = _order(folder, done, "action", names[-count:])
        _require_same_bounds(folder, bounds := bounds[:, acted], simulator.actions)
        for name in ("observation", "next_observation", "action"):
            columns[name] = columns[name][:, acted if name == "action" else observed]
    return Recorded(
        row=np.arange(sum(lengths)),
        episode=Names(np.arange(len(lengths)).repeat(lengths), list(episodes)),
        input_names=[*names[:size], "action"] if discrete else names,
        bounds=bounds,
        discrete=discrete,
        **columns,
        **pictures,
    )


def _require_suited(folder: Path, dataset: Any, task: str, wrappers: Sequence[str]) -> None:
    recorded_in = dataset.env_spec and dataset.env_spec.id
    # A task of the user's own has no id to go by, so there only the spaces are compared.
    if (
        recorded_in
        and (task.startswith(GYM) or ":" not in task)
        and not task.endswith(f":{recorded_in}")
    ):
        raise BadInput(f"{folder} was recorded in {GYM}{recorded_in}, and not in {task}")
    for wrapper in dataset.env_spec.additional_wrappers if dataset.env_spec else ():
        if _CHANGES_UNITS.fullmatch(wrapper.name) and wrapper.name not in wrappers:
            raise BadInput(
                f"{folder} was recorded through {wrapper.name}, and {task} is not; "
                "give the task the same wrapper"
            )


def _order(folder: Path, space: Any, kind: str, wanted: list[str]) -> list[int] | slice:
    """Where each of the task's numbers, `wanted`, is in the set's flattened `space`.

    Two equal Dict spaces may have their keys in different orders, so numbers are matched by name.
    """
    if not _has_keys(space):
        return slice(None)
    places = {name: place for place, name in enumerate(flat_names(space, kind))}
    if extra := places.keys() - wanted:
        raise BadInput(f"{folder} has {min(extra)}, and the task does not; it needs the same Dict")
    if missing := wanted - places.keys():
        raise BadInput(f"{folder} lacks {min(missing)}, which the task has")
    return [places[name] for name in wanted]


def _has_keys(space: Any) -> bool:
    if isinstance(space, spaces.Tuple):
        return any(map(_has_keys, space))
    return isinstance(space, spaces.Dict)


def _bounds(space: Any) -> np.ndarray:
    """(2, size): the lowest action, and the highest."""
    if isinstance(space, spaces.Discrete):
        return np.array([[space.start], [space.start + space.n - 1]], float)
    flat = spaces.flatten_space(space)
    return np.array([flat.low, flat.high], float)


def _require_same_bounds(folder: Path, bounds: np.ndarray, actions: ActionSpace) -> None:
    """Other bounds may mean other units or only a narrower range, and nothing says which."""
    if bounds.shape != actions.bounds.shape:
        return  # The caller compares sizes.
    differs = (abs(bounds) < UNBOUNDED) & ~np.isclose(bounds, actions.bounds)
    if differs.any():
        place = differs.any(0).argmax()
        theirs, ours = ("{:g} to {:g}".format(*each[:, place]) for each in (bounds, actions.bounds))
        raise BadInput(
            f"{folder} has actions from {theirs}, and the task from {ours}; if it was recorded "
            "through a wrapper such as RescaleAction, give the task the same one"
        )


def _episode(
    folder: Path, dataset: Any, episode: Any, parts: Sequence[tuple[int, ...]]
) -> dict[str, Any]:
    where, steps = f"{folder}: episode {episode.id}", len(episode)
    try:
        leaves = list(_leaves(dataset.observation_space, episode.observations))
        is_picture = [len(each) > 1 for each in parts] or [False] * len(leaves)
        cameras = [np.asarray(values, np.uint8) for _, values in compress(leaves, is_picture)]
        others = [
            _flattened(*leaf) for leaf, seen in zip(leaves, is_picture, strict=True) if not seen
        ]
        observations = np.hstack(others or [np.empty((len(cameras[0]), 0), np.float32)])
        if isinstance(dataset.action_space, spaces.Discrete):
            actions = np.asarray(episode.actions, np.float32).reshape(-1, 1)
        else:
            actions = _flattened(dataset.action_space, episode.actions)
    except (ValueError, LookupError) as error:
        raise BadInput(f"{where} does not fit the set's spaces ({error})") from None
    terminated = np.asarray(episode.terminations, bool).ravel()
    for name, column, needed in (
        ("observations", observations, steps + 1),
        ("actions", actions, steps),
        ("terminations", terminated, steps),
    ):
        if len(column) != needed:
            raise BadInput(f"{where} has {len(column)} {name}, and its {steps} steps need {needed}")
    return {
        "pictures": [each[:-1] for each in cameras],
        "next_pictures": [each[1:] for each in cameras],
        "observation": observations[:-1],
        "action": actions,
        "next_observation": observations[1:],
        "reward": np.asarray(episode.rewards, np.float32).reshape(steps),
        "terminated": terminated,
        "truncated": (np.arange(steps) == steps - 1) & ~terminated,
    }


def _leaves(space: Any, values: Any) -> Iterator[tuple[Any, Any]]:
    """Each part's space and values. Minari keeps one array for each part of a Dict or a Tuple."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space.spaces, Mapping) else enumerate(space)
        for key, inner in parts:
            yield from _leaves(inner, values[key])
    else:
        yield space, values


def _flattened(space: Any, values: Any) -> np.ndarray:
    """(steps, size)"""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return np.hstack([_flattened(*leaf) for leaf in _leaves(space, values)])
    if isinstance(space, spaces.Box):
        return np.asarray(values, np.float32).reshape(len(values), spaces.flatdim(space))
    return np.array([flat_observation(space, value) for value in values])
