"""One task and condition's preference data, as Parquet. docs/exports.md gives the columns."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.errors import BadInput, quoted
from orchestrator.formats import tables
from orchestrator.labelling import sealed
from orchestrator.labelling.rounds import SIDES, pair_id, round_key
from orchestrator.plan.graph import Run
from orchestrator.plan.spec import flatten, unflatten
from orchestrator.results.frames import Results
from pbrl.data.pairs import Pairs
from pbrl.portable.programs import centre_and_radius, in_task_units
from pbrl.settings import Settings

FORMAT = 1
ABOUT, SEGMENTS, LABELS, VOTES = "about.json", "segments.parquet", "labels.parquet", "votes.parquet"


@dataclass(frozen=True)
class Dataset:
    settings: Settings
    bounds: np.ndarray
    pairs: Pairs  # Those with a label.
    labels: np.ndarray


def anonymous_votes(results: Results) -> pd.DataFrame:
    """People are numbered by their first vote, which tells nothing of their names."""
    votes = results.votes.drop(columns=["task", "step"])
    numbers = pd.factorize(votes.annotator)[0] + 1
    return votes.assign(annotator=pd.array([f"annotator-{n}" for n in numbers], str))


def files(results: Results, run: Run, bounds: np.ndarray, votes: pd.DataFrame) -> dict[str, bytes]:
    """Of all the runs of this one's task and condition. None before their first sealed round."""
    experiment = results.experiment
    settings = experiment.spec.conditions[run.condition]
    table = results.ratings if settings.rates else results.pairs
    labels = table[(table.task == run.task) & (table.condition == run.condition)]
    if labels.empty:
        return {}
    ours = (
        v for k, v in results.done.items() if (k.task, k.condition) == (run.task, run.condition)
    )
    parts, names = [], []
    for stage in dict.fromkeys(s for stages in ours for s in stages if s.kind == "label"):
        parts.append(sealed.pairs(experiment, stage, run.task))
        names += [pair_id(round_key(experiment, stage), pair) for pair in range(len(parts[-1]))]
    pairs = Pairs.join(parts)[pd.Index(names).get_indexer(labels.pair_id)]
    columns = {
        "observation": pairs.observation,
        "action": in_task_units(pairs.action, bounds),
        "true_reward": pairs.true_reward,
    }
    segments = {
        "pair_id": labels.pair_id.to_numpy(str).repeat(settings.sides),
        "side": np.tile(SIDES[: settings.sides], len(pairs)),
        **{name: column.reshape(-1, *column.shape[2:]) for name, column in columns.items()},
    }
    about = {"format": FORMAT, "experiment": experiment.name, "task": run.task}
    about |= {"condition": run.condition, "labeller": settings.labeller}
    about |= {"action_bounds": bounds.tolist(), "settings": flatten(settings)}
    kept = ["pair_id", "replicate", "seed", "round", "step", "label"]
    return {
        ABOUT: json.dumps(about, indent=1).encode(),
        SEGMENTS: tables.encode(segments),
        LABELS: labels[kept].to_parquet(index=False),
        VOTES: votes[votes.pair_id.isin(labels.pair_id)].to_parquet(index=False),
    }


def read(folder: Path) -> Dataset:
    """The labels may have been filtered, changed or reordered since."""
    folder = _the_folder(folder)
    try:
        about = json.loads((path := folder / ABOUT).read_bytes())
        if about["format"] > FORMAT:
            raise BadInput(f"{path}: has format {about['format']}, and this pbrl reads {FORMAT}")
        settings = unflatten(about["settings"])
        bounds = np.asarray_chkfinite(about["action_bounds"], np.float32)
        table = pq.read_table(path := folder / LABELS, columns=["pair_id", "label"])
        labels = table.to_pandas(ignore_metadata=True).dropna()  # Either may be pandas' index.
        values, (least, most) = labels.label.to_numpy(float), settings.label_range
        if not len(values) or values.min() < least or values.max() > most:
            raise BadInput(f"{path}: needs labels, each from {least} to {most}")
        segments = pq.read_table(path := folder / SEGMENTS)
        if unknown := set(labels.pair_id) - set(segments["pair_id"].to_pylist()):
            raise BadInput(f"{folder / LABELS}: pair {quoted(min(unknown))} is not in {SEGMENTS}")
        pairs = _pairs(segments, labels.pair_id, settings.sides, bounds)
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
    return Dataset(settings, bounds, pairs, values)


def _the_folder(folder: Path) -> Path:
    """Any folder above it will do, while there is only one."""
    found = [path.parent for depth in range(3) for path in folder.glob("*/" * depth + ABOUT)]
    if not found:
        raise BadInput(f"no preference data in {quoted(folder)}; `pbrl export` writes them")
    if len(found) > 1:
        raise BadInput(f"{folder} holds {len(found)} sets of data; name one, as in {min(found)}")
    return found[0]


def _pairs(segments: Any, names: pd.Series, sides: int, bounds: np.ndarray) -> Pairs:
    keys = zip(segments["pair_id"].to_pylist(), segments["side"].to_pylist(), strict=True)
    rows: Mapping[tuple[str, str], int] = {key: row for row, key in enumerate(keys)}
    places = np.array([[rows[name, side] for side in SIDES[:sides]] for name in names])

    def column(name: str) -> np.ndarray:
        steps = segments[name].combine_chunks().flatten()
        flat = steps.flatten().to_numpy(zero_copy_only=False).astype(np.float32)
        if not np.isfinite(flat).all():
            raise ValueError(f"{name} holds NaN or infinity")
        return np.asarray(flat.reshape(len(segments), len(steps) // len(segments), -1)[places])

    centre, radius = centre_and_radius(bounds)
    action = (column("action") - centre) / radius
    return Pairs(places, column("observation"), action, np.zeros(action.shape[:-1]))
