"""The store: files under relative keys, of which `create` is the one atomic decision."""

import errno
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Protocol, TypeVar

from orchestrator.errors import BadInput, StoreError, quoted

DEFAULT_STORE = "./pbrl-runs"
OUTAGE_SECONDS = 1800

_THREADS = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


class Store(Protocol):
    @property
    def uri(self) -> str: ...

    @property
    def remote(self) -> bool:
        """Each operation is a request, which is slow enough to be worth saving or overlapping."""

    @property
    def local(self) -> Path:
        """A folder on this machine for what can be made again: locks, and MLflow's database."""

    def read(self, key: str) -> bytes | None:
        """None if there is no such file."""

    def write(self, key: str, data: bytes) -> None:
        """Durably, and whole or not at all, replacing what was there."""

    def create(self, key: str, data: bytes) -> bool:
        """As `write`, but only if absent. Of several callers exactly one gets True."""

    def keys(self, prefix: str) -> list[str]:
        """The files anywhere under a folder, sorted."""

    def folders(self, prefix: str) -> list[str]:
        """The names of the folders directly in a folder, sorted. Some may be empty."""

    def delete(self, key: str) -> None: ...


def open_store(uri: str, *, patience: float = 0) -> Store:
    """It waits out an outage for `patience` seconds, as training should and a command not."""
    if uri.lower().startswith("s3://"):
        if not find_spec("botocore"):
            raise BadInput("--store: S3 needs boto3; install pbrl with its extra, `.[s3]`")
        from orchestrator.storage.s3 import S3Store

        return S3Store(uri, patience)
    path = uri.removeprefix("file://")
    if "://" in path or not path:
        shown = quoted(f"{path.partition('://')[0]}://..." * bool(path))
        raise BadInput(f"--store: {shown} is not a folder or s3://BUCKET/FOLDER")
    root = Path(os.path.abspath(os.path.expanduser(path)))
    if any(os.path.isfile(folder) for folder in (root, *root.parents)):
        raise BadInput(f"--store: {quoted(uri)} is a file, or lies in one; name a folder")
    return LocalStore(root)


def overlapped(store: Store, call: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map`, for a call that waits for the store."""
    if not store.remote:
        return list(map(call, items))
    threads = ThreadPoolExecutor(_THREADS)
    try:
        return list(threads.map(call, items))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def require_atomic(store: Store) -> None:
    """Commits rest on `create`. Some servers ignore its condition, and some only under a race."""
    key = f".probe-{uuid.uuid4().hex}"
    store.read(key)  # A write would make a missing bucket on some servers.
    try:
        won = overlapped(store, lambda n: store.create(key, bytes([n])), range(_THREADS))
    finally:
        store.delete(key)
    if sum(won) != 1:
        raise BadInput(
            f"--store: {store.uri} let {sum(won)} writers create one file, so it cannot hold "
            "commits; it must honour conditional writes (If-None-Match)"
        )


class LocalStore:
    """A folder on a file system with hard links. Nothing is made before the first write."""

    remote = False

    def __init__(self, root: Path) -> None:
        self.root = self.local = root

    @property
    def uri(self) -> str:
        return str(self.root)

    def read(self, key: str) -> bytes | None:
        with self._explained("read", key), suppress(FileNotFoundError):
            return (self.root / key).read_bytes()
        return None

    def write(self, key: str, data: bytes) -> None:
        with self._explained("write", key), self._staged(key, data) as staged:
            staged.replace(self.root / key)

    def create(self, key: str, data: bytes) -> bool:
        with self._explained("write", key), self._staged(key, data) as staged:
            with suppress(FileExistsError):
                os.link(staged, self.root / key)
            # NFS can report a link that it made as one that existed.
            return staged.stat().st_nlink == 2

    def keys(self, prefix: str) -> list[str]:
        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        keys = []
        with self._explained("list", prefix):
            for folder, _, names in os.walk(self.root / prefix, onerror=refuse):
                relative = os.path.relpath(folder, self.root)
                keys += [f"{relative}/{name}" for name in names]
        return sorted(keys)

    def folders(self, prefix: str) -> list[str]:
        with self._explained("list", prefix), suppress(FileNotFoundError):
            return sorted(entry.name for entry in (self.root / prefix).iterdir() if entry.is_dir())
        return []

    def delete(self, key: str) -> None:
        path = self.root / key
        with self._explained("delete", key):
            path.unlink(missing_ok=True)
        # Only this folder: a higher one may be empty just because a writer has only now made it.
        with suppress(OSError):
            path.parent.rmdir()

    @contextmanager
    def _staged(self, key: str, data: bytes) -> Iterator[Path]:
        """The data, on disk under a name beside the key's."""
        path = self.root / key
        if new_folders := list(takewhile(lambda folder: not folder.exists(), path.parents)):
            path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with staged.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            yield staged
        finally:
            staged.unlink(missing_ok=True)
        for entry in (path, *new_folders):
            descriptor = os.open(entry.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    @contextmanager
    def _explained(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            remedy = "; the disk is full: free some space and resume, as every commit is intact"
            raise StoreError(
                f"cannot {verb} {self.root / key}: {error.strerror}{remedy if full else ''}"
            ) from error
