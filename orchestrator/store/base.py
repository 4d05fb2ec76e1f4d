"""What every store can do, and how one is opened."""

import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol, TypeVar

from orchestrator.errors import BadInput, quoted
from orchestrator.store.local import LocalStore as LocalStore

DEFAULT_STORE = "./pbrl-runs"
OUTAGE_SECONDS = 1800  # How long training waits for a store that does not answer.

_THREADS = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


class Store(Protocol):
    """Files under relative keys. `create` is the only operation that settles a race."""

    @property
    def uri(self) -> str:
        """The address that `open_store` takes."""

    @property
    def remote(self) -> bool:
        """Whether each operation is a request, slow enough to be worth saving or overlapping."""

    @property
    def local(self) -> Path:
        """A folder on this machine for what can be made again: locks, and MLflow's database."""

    def read(self, key: str) -> bytes | None:
        """Return the file's content, or None if there is no such file."""

    def read_expected(self, key: str) -> bytes | None:
        """As `read`, of a file that is known to have been written, perhaps on another machine."""

    def write(self, key: str, data: bytes) -> None:
        """Write durably, and whole or not at all, replacing what was there."""

    def create(self, key: str, data: bytes) -> bool:
        """Write only if the file is absent. Of several callers exactly one gets True."""

    def keys(self, prefix: str) -> list[str]:
        """Return the keys of the files anywhere under a folder, sorted."""

    def folders(self, prefix: str) -> list[str]:
        """Return the names of the folders directly in a folder, sorted. Some may be empty."""

    def delete(self, key: str) -> None:
        """Delete the file if it exists."""

    def delete_folder(self, prefix: str) -> None:
        """Delete all that is under a folder. Nobody may be writing there."""

    def size(self, prefix: str) -> int:
        """Return the bytes of all the files under a folder."""

    def hide_secrets(self, folder: str, *, whole: bool) -> None:
        """Keep an experiment's links and people's names, or the `whole`, from other accounts."""


def open_store(uri: str, *, outage_seconds: float = 0) -> Store:
    """Open a folder or `s3://BUCKET/FOLDER`.

    The store waits out an outage for `outage_seconds`, as training should and a command not.
    """
    if uri.lower().startswith("s3://"):
        if not find_spec("botocore"):
            raise BadInput("--store: S3 needs boto3; install pbrl with its extra, `.[s3]`")
        from orchestrator.store.s3 import S3Store

        return S3Store(uri, outage_seconds)
    path = uri.removeprefix("file://")
    if "://" in path or not path:
        scheme = path.partition("://")[0]  # The rest may hold a secret.
        shown = quoted(f"{scheme}://..." if path else "")
        raise BadInput(f"--store: {shown} is not a folder or s3://BUCKET/FOLDER")
    root = Path(os.path.abspath(os.path.expanduser(path)))
    if any(os.path.isfile(folder) for folder in (root, *root.parents)):
        raise BadInput(f"--store: {quoted(uri)} is a file, or lies in one; name a folder")
    return LocalStore(root, is_patient=outage_seconds > 0)


def overlapped(store: Store, call: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Call a function that waits for the store on each item, in threads if the store is remote."""
    if not store.remote:
        return list(map(call, items))
    threads = ThreadPoolExecutor(_THREADS)
    try:
        return list(threads.map(call, items))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def require_atomic(store: Store) -> None:
    """Raise BadInput unless exactly one of many racing `create`s wins, as commits need.

    Some servers ignore the condition, and some only under a race.
    """
    key = f".probe-{uuid.uuid4().hex}"
    store.read(key)  # A write would make a missing bucket on some servers.
    try:
        created = overlapped(store, lambda n: store.create(key, bytes([n])), range(_THREADS))
    finally:
        store.delete(key)
    winners = created.count(True)
    if winners != 1:
        raise BadInput(
            f"--store: {store.uri} let {winners} writers create one file, so it cannot hold "
            "commits; it must honour conditional writes (If-None-Match)"
        )


def put_back(store: Store, before: Mapping[str, bytes | None]) -> None:
    """Give each key the content that `read` gave earlier, and delete those that had none."""
    for key, data in before.items():
        if data is None:
            store.delete(key)
        else:
            store.write(key, data)
