"""Reading and writing the store's JSON records, whose schemas are in `orchestrator.formats`."""

from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

from orchestrator.errors import StoreError
from orchestrator.formats import envelope
from orchestrator.formats.envelope import checksum as checksum
from orchestrator.formats.record import Record
from orchestrator.storage.store import Store, overlapped

SomeRecord = TypeVar("SomeRecord", bound=Record)


def load(store: Store, key: str, schema: type[SomeRecord]) -> SomeRecord | None:
    """Return the record under a key, or None if there is none."""
    stored = read(store, key)
    return None if stored is None else schema.from_json(stored)


def load_all(store: Store, folder: str, schema: type[SomeRecord]) -> list[SomeRecord]:
    """Return all the records under a folder, in the order of their keys."""
    keys = [key for key in store.keys(folder) if key.endswith(".json")]
    found = overlapped(store, partial(read, store), keys)
    return [schema.from_json(stored) for stored in found if stored is not None]


def save(store: Store, key: str, record: Record) -> None:
    """Write a record, replacing what was there."""
    store.write(key, encode(record.to_json()))


def create(store: Store, key: str, record: Record) -> bool:
    """Write a record only if the key is free, and return whether it was."""
    return store.create(key, encode(record.to_json()))


def encode(record: Mapping[str, Any]) -> bytes:
    """Return the content of the file for a record that is given as plain JSON."""
    return envelope.wrap(record)


def read(store: Store, key: str) -> dict[str, Any] | None:
    """Return the record under a key as plain JSON, or None. Raises StoreError if it is damaged."""
    data = store.read(key)
    if data is None:
        return None
    record = envelope.unwrap(data, f"{store.uri}/{key}")
    if record is None:
        raise damaged(store, key, "is damaged")
    return record


def damaged(store: Store, key: str, how: str) -> StoreError:
    """Return the error for a file that is missing or is not as it was written."""
    return StoreError(f"{store.uri}/{key} {how}; restore it from a backup")
