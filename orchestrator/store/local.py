"""A store in a folder, on a local disk or a network file system."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path

import psutil

from orchestrator.errors import Denied, StoreError
from orchestrator.store import layout
from orchestrator.store.layout import VOTES

_DISKS = {"apfs", "btrfs", "ext2", "ext3", "ext4", "hfs", "overlay", "tmpfs", "xfs", "zfs"}
# How long a file that seems absent is looked for. NFS trusts what it knows of a folder for up to a
# minute. A disk may be a virtual machine's view of something slower.
_NETWORK_SECONDS = 65
_DISK_SECONDS = 1.5
_LOOK_SECONDS = 0.1  # Between the first two looks. It doubles.
_IN_VAIN_SECONDS = 300  # After one wait in vain the files are taken to be really gone, for so long.
_OWNER_ONLY = 0o600
_OF_OTHERS = 0o077  # The permissions of the group, and of everyone else.
_NO_LINKS = (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP)


class LocalStore:
    """A `Store` on a file system with hard links. Nothing is made before the first write."""

    remote = False

    def __init__(self, root: Path, *, is_patient: bool = False) -> None:
        """One that `is_patient` waits for a file that should be there, as training must."""
        self.root = root
        self.local = root
        self._is_patient = is_patient
        self._impatient_until = 0.0

    @property
    def uri(self) -> str:
        """The path of the folder."""
        return str(self.root)

    def read(self, key: str) -> bytes | None:
        """Return the file's content, or None if there is no such file."""
        with self._explained("read", key), suppress(FileNotFoundError):
            return (self.root / key).read_bytes()
        return None

    def read_expected(self, key: str) -> bytes | None:
        """As `read`, but it looks again: a network file system can remember a file as absent."""
        began, pause = time.monotonic(), _LOOK_SECONDS
        data = self.read(key)
        while data is None:
            self._refresh(key)
            data = self.read(key)
            now = time.monotonic()
            if data is not None or not self._is_patient or now < self._impatient_until:
                break
            if now - began >= self._stale_seconds:
                self._impatient_until = now + _IN_VAIN_SECONDS
                break
            time.sleep(min(pause, began + self._stale_seconds - now))
            pause = min(2 * pause, 5)
        return data

    def write(self, key: str, data: bytes) -> None:
        """Write under a temporary name, and rename that over the key."""
        with self._explained("write", key), self._staged(key, data) as staged:
            staged.replace(self.root / key)

    def create(self, key: str, data: bytes) -> bool:
        """Write under a temporary name and link that to the key, which fails if the key exists."""
        with self._explained("write", key), self._staged(key, data) as staged:
            path = self.root / key
            try:
                os.link(staged, path)
            except OSError as error:
                # sshfs can say that a link is not permitted, where it means that the name is taken.
                found = self.read_expected(key)
                if found is None and error.errno in _NO_LINKS:
                    raise StoreError(
                        f"cannot write {path}: a store needs a file system with hard links"
                    ) from None
                if found is None and error.errno != errno.EEXIST:
                    raise
                # NFS can report a link that it made as one that existed. Some file systems count
                # links wrongly and others number files wrongly, so either sign will do.
                return found == data and (staged.stat().st_nlink > 1 or staged.samefile(path))
            return True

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

    def hide_secrets(self, folder: str, *, whole: bool) -> None:
        """Make an experiment's private files their owner's alone, which a copy's may not be."""
        private = [folder] if whole else []
        if any((self.root / at(folder)).exists() for at in (layout.people, layout.votes)):
            private += filter(self._is_private, self.keys(folder))
        for path in (self.root / key for key in private):
            with suppress(OSError):  # It may be another user's, or on a read-only disk.
                if (mode := path.stat().st_mode) & _OF_OTHERS:
                    path.chmod(mode & ~_OF_OTHERS)

    def _is_private(self, key: str) -> bool:
        """A sealed round's table is a copy of its stored votes. A simulated crowd stores none."""
        if key.endswith(f"/{VOTES}"):
            return self.root.joinpath(layout.votes("/".join(key.split("/")[:2]))).exists()
        return layout.is_private(key)

    @cached_property
    def _stale_seconds(self) -> float:
        root = self.root.resolve()
        kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
        kind = next((kinds[folder] for folder in (root, *root.parents) if folder in kinds), "")
        return _DISK_SECONDS if kind in _DISKS else _NETWORK_SECONDS

    def _refresh(self, key: str) -> None:
        """Open each folder on the way to a file, which makes NFS ask whether it has changed."""
        for folder in reversed(Path(key).parents):
            with suppress(OSError), os.scandir(self.root / folder) as entries:
                next(entries, None)

    @contextmanager
    def _staged(self, key: str, data: bytes) -> Iterator[Path]:
        """Yield a temporary file beside the key that has the data on disk."""
        path = self.root / key
        new_folders = list(takewhile(lambda folder: not folder.exists(), path.parents))
        if new_folders:
            path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(f".{uuid.uuid4().hex}.tmp")
        mode = _OWNER_ONLY if self._is_private(key) else 0o666  # Less the umask.
        try:
            with open(staged, "wb", opener=partial(os.open, mode=mode)) as file:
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
            kind = Denied if isinstance(error, PermissionError) else StoreError
            raise kind(message) from error


def _sync_folder(folder: Path) -> None:
    """Make the folder's list of names survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):  # Some network file systems cannot.
            raise
    finally:
        os.close(descriptor)
