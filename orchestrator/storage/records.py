"""The store's small files: JSON that carries its format version and its own checksum."""

import hashlib
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from orchestrator.errors import BadInput, StoreError
from orchestrator.storage.store import Store, overlapped

FORMAT = 1


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def encode(record: Mapping[str, Any]) -> bytes:
    digest = checksum(json.dumps(record).encode())
    return json.dumps({"format": FORMAT, "sha256": digest, "record": record}).encode()


def read(store: Store, key: str) -> dict[str, Any] | None:
    if (data := store.read(key)) is None:
        return None
    try:
        outer = json.loads(data)
        if outer["format"] > FORMAT:
            raise BadInput(
                f"{store.uri}/{key} is in store format {outer['format']}, and this pbrl reads "
                f"formats up to {FORMAT}; upgrade pbrl"
            )
        record: dict[str, Any] = outer["record"]
        if checksum(json.dumps(record).encode()) == outer["sha256"]:
            return record
    except (ValueError, KeyError, TypeError):
        pass
    raise damaged(store, key, "is damaged")


def read_all(store: Store, folder: str) -> list[dict[str, Any]]:
    keys = (key for key in store.keys(folder) if key.endswith(".json"))
    return [record for record in overlapped(store, partial(read, store), keys) if record]


def damaged(store: Store, key: str, how: str) -> StoreError:
    return StoreError(f"{store.uri}/{key} {how}; restore it from a backup")
