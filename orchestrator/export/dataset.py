"""One task and condition's preference data, as Parquet. docs/exports.md gives the columns."""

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

from orchestrator.errors import BadInput, quoted
from orchestrator.formats import tables
from orchestrator.formats.exports import (
    ABOUT,
    EXPORT_FORMAT,
    LABEL_COLUMNS,
    LABELS,
    SEGMENTS,
    VOTES,
    About,
)
from orchestrator.labelling import sealed
from orchestrator.labelling.rounds import SIDES, pair_id, round_key
from orchestrator.plan.graph import Run
from orchestrator.results.frames import Results
from pbrl.data.pairs import LabelledPairs, Pairs
from pbrl.envs.actions import ActionSpace, action_space
from pbrl.feedback import feedback_of
from pbrl.settings import Settings
from pbrl.settings.keys import flatten, unflatten


@dataclass(frozen=True)
class Dataset:
    """Exported preference data, read back."""

    settings: Settings
    actions: ActionSpace
    labelled: LabelledPairs


def anonymous_votes(results: Results) -> pd.DataFrame:
    """People are numbered by their first vote, which tells nothing of their names."""
    votes = results.votes.drop(columns=["task", "step"])
    numbers = pd.factorize(votes.annotator)[0] + 1
    return votes.assign(annotator=pd.array([f"annotator-{n}" for n in numbers], str))


def files(
    results: Results, run: Run, actions: ActionSpace, votes: pd.DataFrame
) -> dict[str, bytes]:
    """Of all the runs of this one's task and condition. None before their first closed round."""
    experiment = results.experiment
    settings = experiment.spec.conditions[run.condition]
    feedback = feedback_of(settings)
    table = getattr(results, feedback.table)
    labels = table[(table.task == run.task) & (table.condition == run.condition)]
    if labels.empty:
        return {}
    pairs = _stored_pairs(results, run, labels.pair_id)
    columns = {
        "observation": pairs.observation,
        "action": actions.to_task(pairs.action),
        "true_reward": pairs.true_reward,
    }
    segments = {
        "pair_id": labels.pair_id.to_numpy(str).repeat(feedback.sides),
        "side": np.tile(SIDES[: feedback.sides], len(pairs)),
        **{name: column.reshape(-1, *column.shape[2:]) for name, column in columns.items()},
    }
    about = About(
        experiment=experiment.name,
        task=run.task,
        condition=run.condition,
        labeller=settings.labeller,
        action_bounds=actions.bounds.tolist(),
        discrete=actions.discrete,
        settings=flatten(settings),
    )
    return {
        ABOUT: json.dumps(about.to_json(), indent=1).encode(),
        SEGMENTS: tables.encode(segments),
        LABELS: labels[list(LABEL_COLUMNS)].to_parquet(index=False),
        VOTES: votes[votes.pair_id.isin(labels.pair_id)].to_parquet(index=False),
    }


def read(folder: Path) -> Dataset:
    """Read the pairs that have a label. The labels may have been filtered, changed or reordered."""
    folder = _the_folder(folder)
    with _reading(folder / ABOUT) as path:
        stored = json.loads(path.read_bytes())
        if stored["format"] > EXPORT_FORMAT:
            raise BadInput(
                f"{path}: has format {stored['format']}, and this pbrl reads {EXPORT_FORMAT}"
            )
        about = About.from_json(stored)
        settings = unflatten(about.settings)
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
        # Labels that have been added by hand may have no round.
        rounds = pd.to_numeric(labels.reindex(columns=["round"])["round"], errors="coerce")
    with _reading(folder / SEGMENTS) as path:
        segments = pq.read_table(path)
        if unknown := set(labels.pair_id) - set(segments["pair_id"].to_pylist()):
            raise BadInput(f"{folder / LABELS}: pair {quoted(min(unknown))} is not in {SEGMENTS}")
        pairs = _pairs(segments, labels.pair_id, feedback.sides, actions)
    return Dataset(settings, actions, LabelledPairs(pairs, values, rounds.fillna(1).to_numpy(int)))


def _stored_pairs(results: Results, run: Run, ids: pd.Series) -> Pairs:
    """The pairs with these ids, from the rounds of the run's task and condition."""
    stages = [
        stage
        for other, done in results.done.items()
        if (other.task, other.condition) == (run.task, run.condition)
        for stage in done
        if stage.kind == "label"
    ]
    parts, known = [], []
    for stage in dict.fromkeys(stages):
        parts.append(sealed.pairs(results.experiment, stage, run.task))
        key = round_key(results.experiment, stage)
        known += [pair_id(key, pair) for pair in range(len(parts[-1]))]
    return Pairs.join(parts)[pd.Index(known).get_indexer(ids)]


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
        reason = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
        raise BadInput(f"{path}: is not as `pbrl export` writes it ({reason})") from None


def _the_folder(folder: Path) -> Path:
    """Any folder above it will do, while there is only one."""
    found = [path.parent for depth in range(3) for path in folder.glob("*/" * depth + ABOUT)]
    if not found:
        raise BadInput(f"no preference data in {quoted(folder)}; `pbrl export` writes them")
    if len(found) > 1:
        raise BadInput(f"{folder} holds {len(found)} sets of data; name one, as in {min(found)}")
    return found[0]


def _pairs(segments: Any, ids: pd.Series, sides: int, actions: ActionSpace) -> Pairs:
    keys = zip(segments["pair_id"].to_pylist(), segments["side"].to_pylist(), strict=True)
    rows = {key: row for row, key in enumerate(keys)}
    places = np.array([[rows[name, side] for side in SIDES[:sides]] for name in ids])

    def column(name: str) -> np.ndarray:
        steps = segments[name].combine_chunks().flatten()
        numbers = steps.flatten() if pa.types.is_nested(steps.type) else steps
        flat = numbers.to_numpy(zero_copy_only=False).astype(np.float32)
        if not np.isfinite(flat).all():
            raise ValueError(f"{name} holds NaN or infinity")
        return np.asarray(flat.reshape(len(segments), len(steps) // len(segments), -1)[places])

    given = column("action")
    action = actions.from_task(given[..., 0] if actions.discrete else given)
    return Pairs(places, column("observation"), action, np.zeros(action.shape[:-1]))
