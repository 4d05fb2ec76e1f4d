"""Reading back the preference data of `pbrl export`. docs/exports.md gives the columns."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.datasets.recorded import reason
from orchestrator.errors import BadInput, quoted
from orchestrator.labelling.rounds import SIDES
from orchestrator.store.export_schemas import ABOUT, EXPORT_FORMAT, LABELS, SEGMENTS, About
from orchestrator.store.migrations import stored_settings
from pbrl.data.dataset import NO_SIMULATOR
from pbrl.data.pairs import LabelledPairs, Pairs
from pbrl.data.pictures import Pictures
from pbrl.envs.actions import ActionSpace, action_space
from pbrl.feedback import feedback_of
from pbrl.labellers import labeller_of
from pbrl.labellers.scale import Scale
from pbrl.queries.schedule import round_sizes
from pbrl.settings import Settings
from pbrl.settings.keys import flatten

# A label means something else under another value of these.
_MUST_AGREE = ("feedback", "action_repeat", "rounds.segment_steps")


@dataclass(frozen=True)
class Exported:
    """Exported preference data, read back."""

    settings: Settings
    actions: ActionSpace
    labelled: LabelledPairs
    scale: Scale | None  # That of all its labels, if they are a synthetic rater's.
    pictures: Pictures | None


def read(folder: Path, task: str | None = None) -> Exported:
    """Read the pairs that have a label. The labels may have been filtered, changed or reordered.

    Given a `task`, they must be of that one.
    """
    folder = _the_folder(folder, task)
    with _reading(folder / ABOUT) as path:
        stored = json.loads(path.read_bytes())
        if stored["format"] > EXPORT_FORMAT:
            raise BadInput(
                f"{path}: has format {stored['format']}, and this pbrl reads {EXPORT_FORMAT}"
            )
        about = About.from_json(stored)
        settings = stored_settings(about.settings)
        feedback = feedback_of(settings)
        actions = action_space(about.action_bounds, discrete=about.discrete)
    with _reading(folder / LABELS) as path:
        # Without pandas' metadata, a column that was saved as the index is a column again.
        labels = pq.read_table(path).to_pandas(ignore_metadata=True)
        labels = labels.dropna(subset=["pair_id", "label"])
        values = labels.label.to_numpy(float)
        least, most = feedback.label_range(settings)
        if not len(values) or values.min() < least or values.max() > most:
            raise BadInput(f"{path}: needs labels, each from {least} to {most}")
        values, scale = _on_one_scale(labels, settings)
        # Labels that have been added by hand may have no round.
        rounds = pd.to_numeric(labels.reindex(columns=["round"])["round"], errors="coerce")
    with _reading(folder / SEGMENTS) as path:
        segments = pq.read_table(path)
        if unknown := set(labels.pair_id) - set(segments["pair_id"].to_pylist()):
            raise BadInput(f"{folder / LABELS}: pair {quoted(min(unknown))} is not in {SEGMENTS}")
        pairs = _pairs(segments, labels.pair_id, feedback.sides, actions)
    labelled = LabelledPairs(pairs, values, rounds.fillna(1).to_numpy(int))
    return Exported(
        settings, actions, labelled, scale, Pictures.of(about.parts, settings.pixels.frames)
    )


def start_labels(
    folder: Path, task: str, settings: Settings, observation_size: int, actions: ActionSpace
) -> dict[str, np.ndarray]:
    """The columns of `GIVEN_LABELS`. Raises BadInput unless the labels suit this task."""
    found = read(folder, None if task == NO_SIMULATOR else task)
    theirs, ours = flatten(found.settings), flatten(settings)
    feedback = feedback_of(settings)
    for key in _MUST_AGREE if feedback.is_comparison else (*_MUST_AGREE, "rating.levels"):
        # With no rounds, no segments of another length will join these.
        if theirs[key] != ours[key] and (key != "rounds.segment_steps" or round_sizes(settings)):
            raise BadInput(
                f"{folder} was labelled with {key}: {theirs[key]}, and this spec has {ours[key]}"
            )
    pairs, label = found.labelled.pairs, found.labelled.label
    sizes = {
        "steps in a segment": (
            pairs.action.shape[2],
            found.settings.agent_steps(found.settings.rounds.segment_steps),
        ),
        "numbers in an observation": (pairs.observation.shape[3], observation_size),
        "numbers in an action": (pairs.action.shape[3], actions.size),
    }
    for what, (there, here) in sizes.items():
        if there != here:
            raise BadInput(f"{folder} has {there} {what}, and {task} has {here}")
    action, is_alike = pairs.action, found.actions.discrete == actions.discrete
    if not (is_alike and np.allclose(found.actions.bounds, actions.bounds)):
        # A data set's bounds may be no more than the range of the actions that it holds.
        if not is_alike or actions.discrete or not (found.settings.data or task == NO_SIMULATOR):
            raise BadInput(f"{folder} has other bounds on its actions than {task}")
        action = actions.from_task(found.actions.to_task(action))
    if not feedback.tells_apart(label):
        raise BadInput(f"{folder}: its labels tell no two segments apart")
    columns = {
        "observation": pairs.observation,
        "action": action.astype(np.float32),
        "label": label,
    }
    if found.scale:
        columns["scale"] = np.tile(found.scale, (len(label), 1))
    return columns


def _on_one_scale(labels: pd.DataFrame, settings: Settings) -> tuple[np.ndarray, Scale | None]:
    """Each seed's rater may have had its own scale. This one spans them all."""
    values, rating = labels.label.to_numpy(float), settings.rating
    if feedback_of(settings).is_comparison or not labeller_of(settings).needs_task_reward:
        return values, None
    ends = labels.reindex(columns=["scale_bottom", "scale_top"]).to_numpy(float)
    ends = np.where(np.isnan(ends), np.array([rating.bottom, rating.top], float), ends)
    known = ~np.isnan(ends.sum(1))
    if not known.any():
        return values, None
    if not (np.isfinite(ends[known]).all() and (np.diff(ends[known]) > 0).all()):
        raise ValueError("scale_top must be a number above scale_bottom")
    scale = Scale(float(ends[known].min()), float(ends[known].max()))
    # A rating that has been added by hand is taken as it stands.
    return scale.convert(values, np.where(known[:, None], ends, scale), rating.levels), scale


@contextmanager
def _reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        pa.ArrowException,
    ) as error:
        raise BadInput(f"{path}: is not as `pbrl export` writes it ({reason(error)})") from None


def _the_folder(folder: Path, task: str | None) -> Path:
    """Any folder above it will do, while there is only one."""
    found = [path.parent for depth in range(3) for path in folder.glob("*/" * depth + ABOUT)]
    if not found:
        raise BadInput(f"no preference data in {quoted(folder)}; `pbrl export` writes them")
    if task:
        tasks = {each: _task_of(each) for each in found}
        wanted = task if task in tasks.values() else NO_SIMULATOR
        found = [each for each in found if tasks[each] == wanted]
        if not found:
            raise BadInput(
                f"{folder} has labels of {quoted(min(tasks.values()))}, and none of {task}"
            )
    if len(found) > 1:
        raise BadInput(f"{folder} holds {len(found)} sets of data; name one, as in {min(found)}")
    return found[0]


def _task_of(folder: Path) -> str:
    with _reading(folder / ABOUT) as path:
        return str(json.loads(path.read_bytes())["task"])


def _pairs(segments: Any, ids: pd.Series, sides: int, actions: ActionSpace) -> Pairs:
    keys = zip(segments["pair_id"].to_pylist(), segments["side"].to_pylist(), strict=True)
    rows = {key: row for row, key in enumerate(keys)}
    places = np.array([[rows[name, side] for side in SIDES[:sides]] for name in ids])

    def column(name: str) -> np.ndarray:
        steps = segments[name].combine_chunks().flatten()
        if pa.types.is_fixed_size_binary(steps.type):  # Pictures alone.
            rows = np.frombuffer(b"".join(steps.to_pylist()), np.uint8)
            return np.asarray(rows.reshape(len(segments), -1, steps.type.byte_width)[places])
        numbers = steps.flatten() if pa.types.is_nested(steps.type) else steps
        flat = numbers.to_numpy(zero_copy_only=False).astype(np.float32)
        if not np.isfinite(flat).all():
            raise ValueError(f"{name} holds NaN or infinity")
        return np.asarray(flat.reshape(len(segments), len(steps) // len(segments), -1)[places])

    given = column("action")
    action = actions.from_task(given[..., 0] if actions.discrete else given)
    # It is missing from earlier exports, and perhaps from segments that have been added by hand.
    starts = np.full(len(segments), -1)
    if "row" in segments.column_names:
        starts = segments["row"].fill_null(-1).to_numpy().astype(int)
    return Pairs(starts[places], column("observation"), action, np.zeros(action.shape[:-1]))
