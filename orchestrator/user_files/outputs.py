"""Writing files where the user's `--out` says."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import BadInput


def write_out(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write files by their paths in `folder`. With none, it only checks that the folder works."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
    except OSError as error:
        where = error.filename or folder
        raise BadInput(f"--out: cannot write {where}: {error.strerror}") from None


def replace_out(
    folder: Path,
    files: Mapping[str, bytes],
    index: str,
    listed_in: Callable[[str], Iterable[str]],
    written: Collection[str] = (),
) -> None:
    """Write files, and remove those of an earlier output that are neither these nor `written`.

    The file `index` says which are ours, and `listed_in` reads them from its text.
    """
    earlier: set[str] = set()
    with suppress(OSError, ValueError):
        earlier = set(listed_in((folder / index).read_text("utf-8")))
    write_out(folder, {name: data for name, data in files.items() if name != index})
    for name in earlier - {*files, *written}:
        _remove(folder.resolve(), Path(name))
    write_out(folder, {index: files[index]})


def _remove(folder: Path, name: Path) -> None:
    """With the folders that it leaves empty. Nothing outside `folder` is touched."""
    if not (folder / name).resolve().is_relative_to(folder):
        return
    try:
        (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"--out: cannot remove {folder / name}: {error.strerror}") from None
    with suppress(OSError):
        for parent in name.parents[:-1]:
            (folder / parent).rmdir()
