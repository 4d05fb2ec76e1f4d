"""The user's own modules, as the archive that travels with a job."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path

from orchestrator.errors import BadInput, quoted

MOST_BYTES, MOST_FILES = 50 * 2**20, 10_000

_OURS = ("cli", "pbrl", "orchestrator", "workers")  # On a node they would stand in for pbrl's own.
_DATA = (".xml", ".stl", ".obj", ".png")  # MuJoCo's models. Other files might hold secrets.


def _files(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if entry.name.removesuffix(".py") in _OURS:
            continue
        package = (entry / "__init__.py").is_file()
        for path in sorted(entry.rglob("*")) if package else [entry]:
            hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
            if path.suffix in (".py", *_DATA * package) and not hidden and path.is_file():
                yield path


def pack(folder: Path) -> bytes | None:
    """The folder's modules and packages, or None. The same files give the same bytes."""
    archive, size = io.BytesIO(), 0
    try:
        with zipfile.ZipFile(archive, "w") as files:
            for count, path in enumerate(_files(folder), 1):
                if (size := size + path.stat().st_size) > MOST_BYTES or count > MOST_FILES:
                    raise BadInput(
                        f"--code: the modules in {folder.resolve()} pass the limit of "
                        f"{MOST_FILES:,} files or {MOST_BYTES // 2**20} MB; name a smaller folder"
                    )
                entry = zipfile.ZipInfo(path.relative_to(folder).as_posix())
                files.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
            empty = not files.namelist()
    except OSError as error:
        raise BadInput(f"--code: cannot read {quoted(error.filename)}: {error.strerror}") from None
    return None if empty else archive.getvalue()
