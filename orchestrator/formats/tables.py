"""Named arrays as Parquet. Every axis after the first becomes a list of fixed size."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pbrl.compute.logger import Point


def encode(columns: Mapping[str, np.ndarray]) -> bytes:
    arrays = {}
    for name, column in columns.items():
        array = pa.array(column.reshape(-1))
        for size in reversed(column.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
        arrays[name] = array
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(arrays), sink, use_dictionary=False)
    return bytes(sink.getvalue())


def decode(data: bytes, task: str | None = None) -> dict[str, np.ndarray]:
    """A column named `NAME/TASK` is about one task. Given `task`, only its own come, as `NAME`."""
    table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    columns = {}
    for name in table.column_names:
        key = name.removesuffix(f"/{task}")
        if task and "/" in key:
            continue
        array, shape = table[name].combine_chunks(), [table.num_rows]
        while pa.types.is_fixed_size_list(array.type):
            shape.append(array.type.list_size)
            array = array.flatten()
        columns[key] = array.to_numpy(zero_copy_only=False).reshape(shape)
    return columns


def encode_points(points: Sequence[Point]) -> bytes:
    columns = zip(Point._fields, zip(*points, strict=True), strict=True)
    return encode({name: np.array(column) for name, column in columns})


def decode_points(data: bytes) -> list[Point]:
    columns = decode(data)
    rows = zip(*(columns[name].tolist() for name in Point._fields), strict=True)
    return [Point(*row) for row in rows]
