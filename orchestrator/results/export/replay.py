"""A run's transitions as a data set, in the layout that `data` and `start.replay` read."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.experiments import checkpoints
from orchestrator.experiments.experiment import Experiment
from orchestrator.spec.plan import Run, Stage
from orchestrator.store import tables
from orchestrator.store.export_schemas import REPLAY_METADATA
from orchestrator.store.layout import INPUTS, REPLAY
from orchestrator.store.schemas import LearningSummary
from pbrl.data.pictures import Pictures
from pbrl.data.transitions import Transitions
from pbrl.envs.actions import ActionSpace, action_space
from pbrl.settings.declaring import LEARNING

_PICTURE_ROWS = 256  # That are written at a time. Each part of an observation has its own column.


def write(experiment: Experiment, run: Run, done: Sequence[Stage], path: Path) -> None:
    """All that the run has collected in these stages, which are read one at a time."""
    stages, ledger = [stage for stage in done if stage.kind in LEARNING], experiment.ledger
    summary = ledger.summary(stages[0].id, LearningSummary)
    declared: dict[str, Any] = {
        "action_repeat": experiment.spec.of(run).action_repeat,
        "bounds": summary.bounds,
        "discrete": bool(summary.discrete),
    }
    if INPUTS in ledger.commit(stages[0].id).files:
        names = tables.decode(ledger.read(stages[0].id, INPUTS))["name"].tolist()
        size = summary.sizes[0]
        declared["input_names"] = [*names[:size], "action"] if summary.discrete else names
    texts = {field: json.dumps(value) for field, value in declared.items()} | {"task": run.task}
    metadata = {REPLAY_METADATA[field]: text for field, text in texts.items()}
    # In float64, so that the actions come back to the last bit, and an episode can be played again.
    exact = ActionSpace(*np.array(summary.bounds))
    actions = action_space(summary.bounds, discrete=True) if summary.discrete else exact

    pictures = checkpoints.shape_of(experiment, stages[0]).pictures
    if pictures:  # Its numbers have no names.
        others = sum(each[0] for each in pictures.parts if len(each) == 1)
        acted = ["action"] if summary.discrete else names[1:]
        metadata[REPLAY_METADATA["input_names"]] = json.dumps([*["observation"] * others, *acted])

    parts = (Transitions(**tables.decode(ledger.read(s.id, REPLAY), run.task)) for s in stages)
    with ExitStack() as stack:
        writer = None
        for table in _tables(parts, actions, pictures):
            writer = writer or stack.enter_context(
                pq.ParquetWriter(path, table.schema.with_metadata(metadata), use_dictionary=False)
            )
            writer.write_table(table)


def _tables(
    parts: Iterator[Transitions], actions: ActionSpace, pictures: Pictures | None
) -> Iterator[Any]:
    episodes = 0
    for rows in parts:
        # A checkpoint ends an episode too, though no flag of the replay says so.
        is_last = np.diff(rows.episode, append=-1) != 0
        columns = {
            "episode": episodes + is_last.cumsum() - is_last,
            "observation": rows.observation,
            "action": actions.to_task(rows.action),
            "next_observation": rows.next_observation,
            "reward": rows.true_reward,
            "terminated": rows.terminal,
            "truncated": rows.truncated | (is_last & ~rows.terminal),
            "episode_seed": rows.episode_seed,
            "pose": rows.pose,
        }
        episodes += is_last.sum()
        if not pictures:
            yield pq.ParquetFile(pa.BufferReader(tables.encode(columns))).read()
            continue
        stacks = {name: columns.pop(name) for name in ("observation", "next_observation")}
        table = pq.ParquetFile(pa.BufferReader(tables.encode(columns))).read()
        for start in range(0, len(table), _PICTURE_ROWS):
            piece = table.slice(start, _PICTURE_ROWS)
            for (name, stack), (place, shape) in product(stacks.items(), enumerate(pictures.parts)):
                newest = np.stack(
                    stack[start : start + _PICTURE_ROWS, (place + 1) * pictures.frames - 1]
                )
                tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(newest.reshape(-1, *shape))
                piece = piece.append_column(f"{name}_{place}", tensors)
            yield piece
