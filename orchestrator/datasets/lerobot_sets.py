"""Episodes in a LeRobot folder on this machine, of version 2 or 3.

Both have `meta/info.json`, and their rows in `data/*/*.parquet`. Version 2 has a video for each
episode and camera. Version 3 joins episodes into longer videos, and `meta/episodes/` says where in
which of them each begins. A row's `timestamp` counts from the beginning of its episode.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.datasets import parquet_sets
from orchestrator.datasets.recorded import Names, Recorded, numbered, reason
from orchestrator.errors import BadInput, listed, quoted

_INFO = "meta/info.json"
_NUMBERS = re.compile(r"(float|u?int)\d+|bool")  # The types of the features that are no pictures.
_FIELD = re.compile(r"\{(\w+)(?::0(\d)d)?\}")  # In the template of a path.
# `next.done` is not among these: it marks where a recording stops, whatever the reason.
_COLUMNS = ("episode_index", "frame_index", "next.reward", "next.terminated", "next.truncated")


def is_one(path: Path) -> bool:
    """Whether this is the folder of such a set."""
    return (path / _INFO).is_file()


def read(folder: Path, camera: str | None) -> Recorded:
    """All of its episodes, with the videos of this camera, or else of its first."""
    try:
        info = json.loads((folder / _INFO).read_bytes())
        version = str(info["codebase_version"])
        if not version.startswith(("v2.", "v3.")):
            raise BadInput(f"{folder}: is LeRobot's {quoted(version)}, and pbrl reads v2 and v3")
        found = _rows(folder, info)
        cameras = [key for key, feature in info["features"].items() if feature["dtype"] == "video"]
        if not cameras:
            return found
        chosen = [key for key in cameras if camera in (None, key, key.rpartition(".")[2])]
        if not chosen:
            raise BadInput(f"page.camera: {folder} has no {quoted(camera)}, but {listed(cameras)}")
        return replace(_with_videos(folder, info, found, chosen[0]), camera=chosen[0])
    except (ValueError, LookupError, TypeError, AttributeError, pa.ArrowException) as error:
        raise BadInput(
            f"{folder}: its meta/ is not as LeRobot writes it ({reason(error)})"
        ) from None


def _rows(folder: Path, info: Mapping[str, Any]) -> Recorded:
    files = sorted(folder.glob("data/*/*.parquet"))
    if not files:
        raise BadInput(f"{folder}: has no data/*/*.parquet; has all of the set been downloaded?")
    features = {k: v for k, v in info["features"].items() if _NUMBERS.fullmatch(v["dtype"])}
    written = pq.read_schema(files[0]).names
    observed = [key for key in written if key in features and key.startswith("observation.")]
    acted = ["action"] if "action" in features else [k for k in written if k.startswith("action.")]
    if not observed:
        raise BadInput(f"{folder}: has no observation.state, and pbrl cannot learn from its videos")
    only = {key: key for key in (*observed, *acted, *_COLUMNS)} | {"timestamp": "video_seconds"}
    found = parquet_sets.read(folder, None, files, only)
    if len(found.row) < info.get("total_frames", 0):
        raise BadInput(
            f"{folder}: has {len(found.row):,} rows, and {_INFO} counts {info['total_frames']:,}; "
            "has all of the set been downloaded?"
        )
    names = [name for key in (*observed, *acted) for name in _input_names(key, features[key])]
    return replace(found, input_names=names) if len(names) == len(found.input_names) else found


def _input_names(key: str, feature: Mapping[str, Any]) -> Sequence[str]:
    names, size = feature.get("names"), int(np.prod(feature["shape"]))
    if isinstance(names, dict):  # As in {"motors": ["waist", "shoulder"]}.
        names = next(iter(names.values()), None)
    if isinstance(names, list) and len(names) == size:
        return [f"{key}.{name}" for name in names]
    return numbered(key, size)


def _with_videos(folder: Path, info: Mapping[str, Any], found: Recorded, key: str) -> Recorded:
    if found.episode is None or found.video_seconds is None:
        raise BadInput(f"{folder}: its data lack episode_index or timestamp")
    episodes = [int(each) for each in found.episode.text]
    if info["codebase_version"].startswith("v2."):
        places = [{"episode_index": n, "episode_chunk": n // info["chunks_size"]} for n in episodes]
    else:
        columns = {f"videos/{key}/{k}": k for k in ("chunk_index", "file_index", "from_timestamp")}
        listing = {
            row["episode_index"]: {short: row[name] for name, short in columns.items()}
            for file in folder.glob("meta/episodes/*/*.parquet")
            for row in pq.ParquetFile(file).read(["episode_index", *columns]).to_pylist()
        }
        if missing := set(episodes) - listing.keys():
            raise BadInput(f"{folder}: meta/episodes/ lacks episode {min(missing)}")
        places = [listing[each] for each in episodes]

    paths: dict[str, int] = {}
    filled = (_filled(info["video_path"], place | {"video_key": key}) for place in places)
    numbers = np.array([paths.setdefault(path, len(paths)) for path in filled])
    begins = np.array([place.get("from_timestamp", 0) for place in places], float)
    return replace(
        found,
        video=Names(numbers[found.episode.number], list(paths)),
        video_seconds=found.video_seconds + begins[found.episode.number],
    )


def _filled(template: str, values: Mapping[str, Any]) -> str:
    """As `str.format`, which would let a template do much more."""
    return _FIELD.sub(lambda field: str(values[field[1]]).zfill(int(field[2] or 0)), template)
