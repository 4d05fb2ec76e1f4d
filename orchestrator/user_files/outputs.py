"""Writing files where the user's `--out` says."""

from collections.abc import Mapping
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
