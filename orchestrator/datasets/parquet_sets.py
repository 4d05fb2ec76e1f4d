"""Episodes in Parquet files, which are read in pieces. docs/offline.md gives the layout."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from orchestrator.datasets.picture_sets import decoded, holds_pictures
from orchestrator.datasets.recorded import Names, Recorded, numbered, reason, require_small
from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.store.export_schemas import REPLAY_METADATA
from orchestrator.system.user_tables import word

# Each column's names in D4RL, Minari, Stable-Baselines3, TorchRL, LeRobot and our own replay,
# without their separators.
_LISTS = {
    "observation": "obs|observations?",
    "action": "actions?",
    "next_observation": "next(obs|observations?)",
}
_SPELLINGS = _LISTS | {
    "reward": "(next)?rewards?",
    "terminated": "(next)?(terminated|terminals?|terminations?)",
    "truncated": "(next)?(truncated|truncations?|timeouts?)",
    "episode": "(episode|ep|trajectory|traj)(s|ids?|index|idx|number|name)?",
    "video": "video(path|file)?",
    "video_seconds": "videoseconds",
    "task": "task",
}
_DONE = "(next|is)?dones?"
_STEP = "(time)?step(id|index|idx|count)?|frame(index|idx)"
# To pass over such a column would lose every true end.
_MAY_MARK_ENDS = re.compile("done|termina|^(next)?(masks?|discounts?|islast|(episode)?end(s|ed)?)$")
# A column that has a part of a list: `obs_3` or `obs[3]`, and else `observation.state`.
_NUMBERED_PART = re.compile(r"([\D]+?)[\W_]*(\d+)\W*")
_NAMED_PART = re.compile(r"((?:next[./])?[^./]+)[./](.+)", re.I)

_TEXT = ("episode", "video")
_FLAGS = ("terminated", "truncated", "done")
_NUMBERS_IN_A_PIECE = 2**21


def read(
    path: Path, task: str | None, files: Sequence[Path] = (), only: Mapping[str, str] | None = None
) -> Recorded:
    """The rows of the file at `path`, or those of this task if it names tasks.

    A set of several `files` has them one after another. If `only` is given, no other columns are
    read than its keys, each as if it were named by its value.
    """
    files = files or [path]
    try:
        schema = pq.read_schema(files[0])
        written = _flat_schema(schema)
        columns = _find_columns(path, written, only or {name: name for name in written.names})
        declared = _declared(path, schema.metadata or {})
        found = _read_columns(path, files, columns, task, exact_actions=bool(declared))
    except (OSError, pa.ArrowException) as error:
        raise BadInput(f"{path}: cannot be read as Parquet ({reason(error)})") from None

    pictures: dict[str, Any] = {}
    for role, field in (("observation", "pictures"), ("next_observation", "next_pictures")):
        cameras = [name for name in columns.get(role, ()) if isinstance(found[name], list)]
        pictures[field] = [found[name] for name in cameras]
        found |= dict.fromkeys(cameras, np.empty((len(found[""]), 0), np.float32))

    names = [
        name
        for role in ("observation", "action")
        for part in columns[role]
        for name in numbered(part if columns[role][1:] else role, found[part].shape[1])
    ]

    def joined(role: str) -> Any:
        parts = [found.pop(name) for name in columns.get(role, ())]
        return np.hstack(parts) if parts[1:] else next(iter(parts), None)

    def single(role: str) -> Any:
        column = joined(role)
        if column is not None and column.shape[1] != 1:
            raise BadInput(f"{path}: {role} must be one value in each row")
        return None if column is None else column[:, 0]

    terminated, truncated, done = map(single, _FLAGS)
    if done is not None:
        terminated = done & ~truncated
    if len(declared.get("input_names", ())) != len(names):  # The user has changed the columns.
        declared |= {"input_names": names, "bounds": None, "discrete": None}
    return Recorded(
        row=found[""],
        terminated=terminated,
        truncated=truncated,
        files=files,
        **{role: joined(role) for role in (*_LISTS, *_TEXT, "pose")},
        **{role: single(role) for role in ("reward", "step", "video_seconds", "episode_seed")},
        **declared,
        **pictures,
    )


def _declared(path: Path, metadata: Mapping[bytes, bytes]) -> dict[str, Any]:
    """What an export of ours says of itself, by the fields of `Recorded`."""
    given = {field: metadata.get(key.encode()) for field, key in REPLAY_METADATA.items()}
    readers: dict[str, Any] = {
        "task": bytes.decode,
        "action_repeat": int,
        "bounds": lambda text: np.array(json.loads(text), float).reshape(2, -1),
        "discrete": lambda text: bool(json.loads(text)),
        "input_names": lambda text: [*map(str, json.loads(text))],
    }
    try:
        return {field: readers[field](text) for field, text in given.items() if text}
    except (ValueError, TypeError) as error:
        raise BadInput(
            f"{path}: its metadata are not as `pbrl export` writes them ({reason(error)})"
        ) from None


def _find_columns(path: Path, schema: Any, names: Mapping[str, str]) -> dict[str, list[str]]:
    """The file's columns for each of ours. Letter case and separators do not matter."""
    # Hugging Face writes an image as its bytes and the name of its file.
    files = {name.removesuffix("bytes") + "path" for name in names if name.endswith(".bytes")}
    plain = {name: word(names[name]) for name in schema.names if name in names.keys() - files}
    columns: dict[str, list[str]] = {}

    def matching(spelling: str) -> list[str]:
        return [name for name in schema.names if re.fullmatch(spelling, plain.get(name, ""))]

    def find(ours: str, spelling: str) -> None:
        matches = matching(spelling)
        if len(matches) > 1:
            both = " and ".join(map(quoted, matches[:2]))
            raise BadInput(f"{path}: {both} are the same column; keep one")
        if matches:
            columns[ours] = matches

    for ours, spelling in _SPELLINGS.items():
        find(ours, spelling)
    if "truncated" in columns and "terminated" not in columns:
        find("done", _DONE)  # Beside the time limits, it tells the true ends.
    if matching("episodeseed") and matching("pose"):  # A robot's file may have a pose of its own.
        find("episode_seed", "episodeseed")
        find("pose", "pose")
    if counts := [each for each in matching(_STEP) if pa.types.is_integer(schema.field(each).type)]:
        columns["step"] = counts[:1]

    parts = {ours: _parts(plain, _LISTS[ours]) for ours in _LISTS if ours not in columns}
    seen, following = parts.get("observation"), parts.get("next_observation")
    if seen and following and seen.keys() == following.keys():
        parts["next_observation"] = {key: following[key] for key in seen}
    columns |= {ours: list(found.values()) for ours, found in parts.items() if found}
    for ours in ("observation", "action"):
        if ours not in columns:
            others = plain.keys() - {name for found in columns.values() for name in found}
            ways = f"; give it as lists, or as {ours}_0, {ours}_1 or {ours}.x, {ours}.y and so on"
            raise BadInput(f"{path}: has no column {ours}{did_you_mean(ours, others, ways)}")
    ends = [name for name in plain if _MAY_MARK_ENDS.search(plain[name])]
    if ends and not columns.keys() & {"terminated", "done"}:
        raise BadInput(
            f"{path}: cannot tell from {quoted(ends[0])} where the task ended, and where a time "
            "limit did; name it terminated or truncated, or add a column terminated"
        )
    return columns


def _parts(names: Mapping[str, str], spelling: str) -> dict[Any, str]:
    """The columns that make up one list, in order, by their numbers or by their own names."""

    def by(pattern: re.Pattern[str]) -> list[tuple[str, str]]:
        matches = filter(None, map(pattern.fullmatch, names))
        return [(each[2], each[0]) for each in matches if re.fullmatch(spelling, word(each[1]))]

    counted = sorted((int(key), name) for key, name in by(_NUMBERED_PART))
    named = [(key.lower(), name) for key, name in by(_NAMED_PART) if not key.isdecimal()]
    return dict([*counted, *named])


def _read_columns(
    path: Path,
    files: Sequence[Path],
    columns: Mapping[str, Sequence[str]],
    task: str | None,
    *,
    exact_actions: bool,
) -> dict[str, Any]:
    """Each column whole, by its name in the file. Under "" are the numbers of the rows."""
    roles = {name: role for role, names in columns.items() for name in names if role != "task"}
    tasks = columns.get("task", ()) if task else ()
    types = {"video_seconds": "float64", "pose": "float64", "episode_seed": "int64"}
    # A Gymnasium task is drawn by playing its actions again, to the last bit.
    types |= {"step": "float64", "action": "float64" if exact_actions else "float32"}
    pieces: dict[str, list[Any]] = defaultdict(list)
    count, other_task, pixel_bytes = 0, None, 0
    for piece in _pieces(path, files, [*roles, *tasks]):
        rows = np.arange(count, count := count + len(piece))
        if task and tasks:
            named = pc.utf8_lower(pc.utf8_trim_whitespace(piece[tasks[0]].cast(pa.string())))
            ours = pc.is_in(named, pa.array([task.lower(), task.lower().removeprefix("gym:")]))
            piece, rows, other_task = piece.filter(ours), rows[ours.to_numpy()], named[0].as_py()
        if not len(rows):
            continue
        pieces[""].append(rows)
        for name, role in roles.items():
            column, where = _plain(piece[name].combine_chunks()), f"{path}: {name}"
            if role.endswith("observation") and holds_pictures(piece[name].type):
                column = decoded(where, piece[name].combine_chunks(), rows)
                require_small(
                    path, pixel_bytes=(pixel_bytes := pixel_bytes + column[0].size * len(rows))
                )
            elif role in _FLAGS:
                column = _flags(where, column, rows)
            elif role not in _TEXT:
                size = pieces[name][0].shape[1] if pieces[name] else None
                column = _numbers(where, column, rows, types.get(role, "float32"), size)
            pieces[name].append(column)
    if not pieces:
        has = f"its rows are of {quoted(other_task)}, and none of {task}"
        raise BadInput(f"{path}: {has if count else 'has no rows'}")

    def whole(name: str) -> Any:
        parts = pieces.pop(name)
        if isinstance(parts[0], list):  # Of pictures.
            return [*chain(*parts)]
        return (_names if roles.get(name) in _TEXT else np.concatenate)(parts)

    return {name: whole(name) for name in list(pieces)}


def _pieces(path: Path, files: Sequence[Path], names: Sequence[str]) -> Iterator[Any]:
    """Tables of these columns, with a few million numbers each."""
    numbers, beginnings = 0, tuple(f"{name}." for name in names)
    for each in files:
        with pq.ParquetFile(each, buffer_size=2**20, pre_buffer=False) as file:
            flat = _flat_schema(file.schema_arrow)
            if missing := set(names) - set(flat.names):
                raise BadInput(f"{each}: has no column {min(missing)}, and {files[0].name} has")
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            chunks = (group.column(n) for group in groups for n in range(group.num_columns))
            read = [c for c in chunks if f"{c.path_in_schema}.".startswith(beginnings)]
            # A picture's bytes are counted as it is decoded.
            cameras = tuple(f"{name}." for name in names if holds_pictures(flat.field(name).type))
            counted = (c for c in read if not f"{c.path_in_schema}.".startswith(cameras))
            require_small(path, numbers := numbers + sum(c.num_values for c in counted))
            own = sum(max(c.num_values, c.total_uncompressed_size // 8) for c in read)
            rows = 1 + file.metadata.num_rows * _NUMBERS_IN_A_PIECE // max(own, _NUMBERS_IN_A_PIECE)
            for batch in file.iter_batches(rows, columns=names, use_threads=False):
                yield _flat(pa.Table.from_batches([batch]))


def _flat(table: Any) -> Any:
    """With a column such as `observation.goal` for each field of a dictionary."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _flat_schema(schema: Any) -> Any:
    return _flat(pa.Table.from_batches([], schema)).schema


def _plain(column: Any) -> Any:
    """Without the wrapping of a category or of a tensor."""
    if isinstance(column, pa.ExtensionArray):
        return column.storage
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _names(pieces: Sequence[Any]) -> Names:
    encoded = pa.concat_arrays(pieces).dictionary_encode()
    values = encoded.dictionary.to_pylist()
    text = [f"{each:.15g}" if isinstance(each, float) else str(each) for each in values]
    return Names(encoded.indices.fill_null(-1).to_numpy(), text)


def _flags(where: str, column: Any, rows: np.ndarray) -> np.ndarray:
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.bool_())
    numbers = _numbers(where, column, rows, "float32", size=1)
    if np.isnan(numbers).any():
        raise BadInput(f"{where} is empty in row {rows[np.isnan(numbers).argmax()]:,}")
    return np.asarray(numbers != 0)


def _numbers(where: str, column: Any, rows: np.ndarray, dtype: str, size: int | None) -> np.ndarray:
    """(rows, size), from numbers or from lists of them. An empty number becomes NaN."""

    def row_of(place: Any) -> str:
        return f"row {rows[int(place) * len(rows) // len(column)]:,}"

    try:
        while pa.types.is_nested(column.type) and len(column):
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
            if not lengths.all():
                raise BadInput(f"{where} is empty in {row_of(lengths.argmin())}")
            if (odd := lengths != np.sort(lengths)[len(lengths) // 2]).any():
                raise BadInput(
                    f"{where}: its rows differ in length; {row_of(odd.argmax())} has "
                    f"{lengths[odd.argmax()]} numbers, and others have {lengths[~odd][0]}"
                )
            column = pc.list_flatten(column)
        values = column.cast(dtype, safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        place = next(n for n in range(len(column)) if not _is_number(column[n : n + 1], dtype))
        raise BadInput(
            f"{where} must hold numbers, or lists of them; {row_of(place)} has "
            f"{quoted(column[place].as_py())}"
        ) from None
    numbers = np.array(values.reshape(len(rows), -1))  # Arrow keeps the memory that it has had.
    if size and numbers.shape[1] != size:
        raise BadInput(f"{where} has {numbers.shape[1]} numbers in {row_of(0)}, and needs {size}")
    return numbers


def _is_number(cell: Any, dtype: str) -> bool:
    with suppress(pa.ArrowException):
        return bool(cell.cast(dtype, safe=False))
    return False
