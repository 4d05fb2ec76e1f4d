"""Reading and writing the store's JSON records, whose schemas are in `schemas`."""

from collections.abc import Mapping
from typing import Any, TypeVar

from orchestrator.errors import Damaged
from orchestrator.store import envelope, layout
from orchestrator.store.base import Store, overlapped
from orchestrator.store.schemas import Record

SomeRecord = TypeVar("SomeRecord", bound=Record)


def load(store: Store, key: str, schema: type[SomeRecord]) -> SomeRecord | None:
    """Return the record under a key, or None if there is none."""
    stored = read(store, key)
    return None if stored is None else schema.from_json(stored)


def load_if_sound(store: Store, key: str, schema: type[SomeRecord]) -> SomeRecord | None:
    """As `load`, for a record that one can do without: a damaged one is taken to be absent."""
    try:
        return load(store, key, schema)
    except Damaged:
        return None


def load_all(
    store: Store, folder: str, schema: type[SomeRecord], *, skip_damaged: bool = False
) -> list[SomeRecord]:
    """Return all the records under a folder, in the order of their keys."""
    keys = [key for key in store.keys(folder) if key.endswith(".json")]
    loader = load_if_sound if skip_damaged else load
    found = overlapped(store, lambda key: loader(store, key, schema), keys)
    return [record for record in found if record is not None]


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
    """Return the record under a key as plain JSON, or None. Raises Damaged if it is damaged."""
    data = store.read(key)
    if data is None:
        return None
    record = envelope.unwrap(data, f"{store.uri}/{key}")
    if record is None:
        raise damaged(store, key, "is damaged")
    return record


def damaged(store: Store, key: str, how: str) -> Damaged:
    """Return the error for an experiment's file that is missing or is not as it was written."""
    name = key.removeprefix(f"{layout.EXPERIMENTS}/").partition("/")[0]
    return Damaged(f"{store.uri}/{key} {how}; `pbrl repair {name}` shows the way back")
