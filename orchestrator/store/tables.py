"""Named arrays as Parquet. Every axis after the first becomes a list of fixed size."""

import hashlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.store import columns as schemas


def encode(columns: Mapping[str, np.ndarray]) -> bytes:
    """Return a Parquet file of arrays that are each (rows, ...)."""
    arrays = {}
    for name, column in columns.items():
        array = pa.array(column.reshape(-1))
        for size in reversed(column.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
        arrays[name] = array
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(arrays), sink, use_dictionary=False)
    return bytes(sink.getvalue())


def encode_file(file: str, columns: Mapping[str, np.ndarray]) -> bytes:
    """Encode one of the store's tables, after checking its columns against its schema."""
    schemas.check(file, columns)
    return encode(columns)


def decode(data: bytes, task: str | None = None) -> dict[str, np.ndarray]:
    """Return the arrays of a Parquet file, in the shapes that they were encoded with.

    A column named `NAME/TASK` is about one task. Given `task`, its columns come as `NAME` and those
    of other tasks are left out.
    """
    table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    columns = {}
    for name in table.column_names:
        key = name.removesuffix(f"/{task}")
        if task and "/" in key:
            continue
        array = table[name].combine_chunks()
        shape = [table.num_rows]
        while pa.types.is_fixed_size_list(array.type):
            shape.append(array.type.list_size)
            array = array.flatten()
        columns[key] = array.to_numpy(zero_copy_only=False).reshape(shape)
    return columns


def fingerprint(*arrays: np.ndarray) -> str:
    """Return a name for what the arrays hold. Unlike a file's checksum, no library changes it."""
    found = hashlib.sha256()
    for array in arrays:
        found.update(repr((array.dtype.str, array.shape)).encode())
        found.update(array.tobytes())
    return found.hexdigest()[:16]
