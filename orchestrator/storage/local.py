"""A store in a folder, on a local disk or NFS."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from orchestrator.errors import StoreError


class LocalStore:
    """A `Store` on a file system with hard links. Nothing is made before the first write."""

    remote = False

    def __init__(self, root: Path) -> None:
        self.root = root
        self.local = root

    @property
    def uri(self) -> str:
        """The path of the folder."""
        return str(self.root)

    def read(self, key: str) -> bytes | None:
        """Return the file's content, or None if there is no such file."""
        with self._explained("read", key), suppress(FileNotFoundError):
            return (self.root / key).read_bytes()
        return None

    def write(self, key: str, data: bytes) -> None:
        """Write under a temporary name, and rename that over the key."""
        with self._explained("write", key), self._staged(key, data) as staged:
            staged.replace(self.root / key)

    def create(self, key: str, data: bytes) -> bool:
        """Write under a temporary name and link that to the key, which fails if the key exists."""
        with self._explained("write", key), self._staged(key, data) as staged:
            with suppress(FileExistsError):
                os.link(staged, self.root / key)
            # NFS can report a link that it made as one that existed.
            return staged.stat().st_nlink == 2

    def keys(self, prefix: str) -> list[str]:
        """Return the keys of the files anywhere under a folder, sorted."""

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
        """Return the names of the folders directly in a folder, sorted."""
        with self._explained("list", prefix), suppress(FileNotFoundError):
            return sorted(entry.name for entry in (self.root / prefix).iterdir() if entry.is_dir())
        return []

    def delete(self, key: str) -> None:
        """Delete the file if it exists, and its folder if that is then empty."""
        path = self.root / key
        with self._explained("delete", key):
            path.unlink(missing_ok=True)
        # Only this folder: a higher one may be empty just because a writer has only now made it.
        with suppress(OSError):
            path.parent.rmdir()

    def delete_folder(self, prefix: str) -> None:
        """Delete the folder with all that is in it, if it exists."""
        with self._explained("delete", prefix), suppress(FileNotFoundError):
            shutil.rmtree(self.root / prefix)

    def size(self, prefix: str) -> int:
        """Return the bytes of all the files under a folder."""
        total = 0
        for key in self.keys(prefix):
            with self._explained("read", key), suppress(FileNotFoundError):  # Pruned meanwhile.
                total += (self.root / key).stat().st_size
        return total

    @contextmanager
    def _staged(self, key: str, data: bytes) -> Iterator[Path]:
        """Yield a temporary file beside the key that has the data on disk."""
        path = self.root / key
        new_folders = list(takewhile(lambda folder: not folder.exists(), path.parents))
        if new_folders:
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
            _sync_folder(entry.parent)

    @contextmanager
    def _explained(self, verb: str, key: str) -> Iterator[None]:
        """Turn an OSError into a StoreError that names the file."""
        try:
            yield
        except OSError as error:
            message = f"cannot {verb} {self.root / key}: {error.strerror}"
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                message += (
                    "; the disk is full: free some space and resume, as every commit is intact"
                )
            raise StoreError(message) from error


def _sync_folder(folder: Path) -> None:
    """Make the folder's list of names survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
