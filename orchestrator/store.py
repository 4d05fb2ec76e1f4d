"""The store: files under relative keys, of which `create` is the one atomic decision."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Protocol

from orchestrator.errors import BadInput, StoreError, quoted

DEFAULT_STORE = "./pbrl-runs"


class Store(Protocol):
    @property
    def uri(self) -> str: ...

    def read(self, key: str) -> bytes | None:
        """None if there is no such file."""

    def write(self, key: str, data: bytes) -> None:
        """Durably, and whole or not at all, replacing what was there."""

    def create(self, key: str, data: bytes) -> bool:
        """As `write`, but only if absent. Of several callers exactly one gets True."""

    def keys(self, prefix: str) -> list[str]:
        """The files anywhere under a folder, sorted."""

    def folders(self, prefix: str) -> list[str]:
        """The names of the folders directly in a folder, sorted."""

    def delete(self, key: str) -> None: ...


def open_store(uri: str) -> Store:
    path = uri.removeprefix("file://")
    if "://" in path or not path:
        raise BadInput(f"--store: {quoted(uri)} is not a folder; stores are local or on NFS")
    root = Path(os.path.abspath(os.path.expanduser(path)))
    if any(os.path.isfile(folder) for folder in (root, *root.parents)):
        raise BadInput(f"--store: {quoted(uri)} is a file, or lies in one; name a folder")
    return LocalStore(root)


class LocalStore:
    """A folder on a file system with hard links. Nothing is made before the first write."""

    def __init__(self, root: Path) -> None:
        self.root = root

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
