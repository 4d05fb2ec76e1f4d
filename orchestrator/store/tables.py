"""Named arrays as Parquet. Every axis after the first becomes a list of fixed size."""

import hashlib
import io
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.store import columns as schemas

_PIECES = "pieces"  # Both a column and, in the metadata, the names of those that refer to it.
_GROUP_BYTES = 2**21  # Of pictures, in one row group. Writing takes eight times that.


def encode(columns: Mapping[str, np.ndarray]) -> bytes:
    """Return a Parquet file of arrays that are each (rows, ...).

    A row of bytes is one binary value. The pieces of `pbrl.data.pictures` are written once each,
    in the row that first refers to them, and their columns hold their numbers.
    """
    stacks = [name for name, each in columns.items() if each.dtype == object and each.ndim > 1]
    numbered, new_pieces = _numbered({name: columns[name] for name in stacks})
    table = pa.table({name: _nested(column) for name, column in {**columns, **numbered}.items()})
    sink = io.BytesIO()
    if not stacks:
        pq.write_table(table, sink, use_dictionary=False)
        return sink.getvalue()

    field = pa.field(_PIECES, pa.list_(pa.binary()))
    schema = table.schema.append(field).with_metadata({_PIECES: " ".join(stacks)})
    size = max(1, _GROUP_BYTES * len(table) // sum(p.nbytes for r in new_pieces for p in r))
    with pq.ParquetWriter(sink, schema, use_dictionary=False, write_statistics=False) as writer:
        for start in range(0, len(table), size):
            rows = new_pieces[start : start + size]
            typed = [[each.dtype.char.encode() + each.tobytes() for each in row] for row in rows]
            writer.write_table(table.slice(start, size).append_column(field, [typed]))
    return sink.getvalue()


def _numbered(
    stacks: Mapping[str, np.ndarray],
) -> tuple[dict[str, np.ndarray], list[list[np.ndarray]]]:
    """These columns with a number for each piece, and each row's new pieces."""
    numbers: dict[int, int] = {}
    new_pieces = []
    for row in zip(*stacks.values(), strict=True):
        new = {id(piece): piece for stack in row for piece in stack if id(piece) not in numbers}
        numbers.update(zip(new, count(len(numbers))))
        new_pieces.append([*new.values()])
    number_of = np.vectorize(lambda piece: numbers[id(piece)], [np.int32])
    return {name: number_of(column) for name, column in stacks.items()}, new_pieces


def _nested(column: np.ndarray) -> Any:
    if column.dtype == np.uint8 and column.ndim > 1:
        *outer, size = column.shape
        buffers = [None, pa.py_buffer(np.ascontiguousarray(column))]
        array = pa.Array.from_buffers(pa.binary(size), column.size // size, buffers)
    else:
        outer, array = list(column.shape), pa.array(column.reshape(-1))
    for size in reversed(outer[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def encode_file(file: str, columns: Mapping[str, np.ndarray]) -> bytes:
    """Encode one of the store's tables, after checking its columns against its schema."""
    schemas.check(file, columns)
    return encode(columns)


def decode(data: bytes, task: str | None = None) -> dict[str, np.ndarray]:
    """Return the arrays of a Parquet file, in the shapes that they were encoded with.

    A column named `NAME/TASK` is about one task. Given `task`, its columns come as `NAME` and those
    of other tasks are left out.
    """
    file = pq.ParquetFile(pa.BufferReader(data))
    stacks = (file.schema_arrow.metadata or {}).get(_PIECES.encode(), b"").decode().split()
    table = file.read([name for name in file.schema_arrow.names if name != _PIECES], False)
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
        if pa.types.is_fixed_size_binary(array.type):
            size = array.type.byte_width
            values = np.frombuffer(
                array.buffers()[1], np.uint8, len(array) * size, array.offset * size
            )
            columns[key] = values.reshape(*shape, size)
        else:
            columns[key] = array.to_numpy(zero_copy_only=False).reshape(shape)
    pieces = np.fromiter(_pieces_in(file) if stacks else (), object)
    return columns | {name: pieces[columns[name]] for name in stacks}


def _pieces_in(file: Any) -> Iterator[np.ndarray]:
    for group in range(file.num_row_groups):
        for typed in file.read_row_group(group, [_PIECES], False)[0].combine_chunks().flatten():
            data = typed.as_py()
            yield np.frombuffer(data, chr(data[0]), offset=1)


def fingerprint(*arrays: np.ndarray) -> str:
    """Return a name for what the arrays hold. Unlike a file's checksum, no library changes it."""
    found = hashlib.sha256()
    for array in arrays:
        found.update(repr((array.dtype.str, array.shape)).encode())
        for each in array.flat if array.dtype == object else [array]:  # Pieces, with pictures.
            found.update(each.tobytes())
    return found.hexdigest()[:16]
