"""The user's own modules, as the archive that travels with a job."""

import io
import zipfile
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

from orchestrator.errors import BadInput, quoted

MOST_BYTES, MOST_FILES = 50 * 2**20, 10_000

_OURS = ("cli", "pbrl_api", "pbrl", "orchestrator", "workers")
_DATA = (".xml", ".stl", ".obj", ".png")  # MuJoCo's models. Other files might hold secrets.


def _taken(name: str, folder: Path) -> bool:
    """On a node, a user's `random.py` or `ray.py` would stand in for the installed one."""
    found = find_spec(name) if name.isidentifier() and name != "__main__" else None
    if not found or not found.origin:
        return name in _OURS
    return name in _OURS or folder.resolve() not in Path(found.origin).resolve().parents[:2]


def _files(folder: Path, say: Callable[[str], None]) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        package = (entry / "__init__.py").is_file()
        if (package or entry.suffix == ".py") and _taken(entry.stem, folder):
            say(f"{entry.name} stays behind, since an installed module has its name.")
            continue
        for path in sorted(entry.rglob("*")) if package else [entry]:
            hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
            if path.suffix in (".py", *_DATA * package) and not hidden and path.is_file():
                yield path


def pack(folder: Path, say: Callable[[str], None]) -> bytes | None:
    """The folder's modules and packages, or None. The same files give the same bytes."""
    archive, size = io.BytesIO(), 0
    try:
        with zipfile.ZipFile(archive, "w") as files:
            for count, path in enumerate(_files(folder, say), 1):
                if (size := size + path.stat().st_size) > MOST_BYTES or count > MOST_FILES:
                    raise BadInput(
                        f"--code: the modules in {folder.resolve()} pass the limit of "
                        f"{MOST_FILES:,} files or {MOST_BYTES // 2**20} MB; name a smaller folder"
                    )
                entry = zipfile.ZipInfo(path.relative_to(folder).as_posix())
                files.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
            names = sorted({name.partition("/")[0] for name in files.namelist()})
    except OSError as error:
        raise BadInput(f"--code: cannot read {quoted(error.filename)}: {error.strerror}") from None
    if names:
        say(f"Travelling with the job: {', '.join(names[:20])}{', ...' * (len(names) > 20)}")
    return archive.getvalue() if names else None
