"""The user's own modules, as the archive that travels with a job."""

import io
import zipfile
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

from orchestrator.errors import BadInput, quoted
from orchestrator.system.user_sources import MOST_BYTES, MOST_FILES, OUR_MODULES

_MOST_NAMES_SHOWN = 20
# A package's code and its MuJoCo models. Other files might hold secrets.
_PACKAGE_SUFFIXES = (".py", ".xml", ".stl", ".obj", ".png")


def pack(folder: Path, say: Callable[[str], None]) -> bytes | None:
    """Zip the folder's modules and packages, if it has any. The same files give the same bytes."""
    archive = io.BytesIO()
    size = 0
    try:
        with zipfile.ZipFile(archive, "w") as files:
            for count, path in enumerate(_travelling_files(folder, say), 1):
                size += path.stat().st_size
                if size > MOST_BYTES or count > MOST_FILES:
                    raise BadInput(
                        f"--code: the modules in {folder.resolve()} pass the limit of "
                        f"{MOST_FILES:,} files or {MOST_BYTES // 2**20} MB; name a smaller folder"
                    )
                entry = zipfile.ZipInfo(path.relative_to(folder).as_posix())
                files.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
            names = sorted({name.partition("/")[0] for name in files.namelist()})
    except OSError as error:
        raise BadInput(f"--code: cannot read {quoted(error.filename)}: {error.strerror}") from None
    if not names:
        return None
    more = ", ..." if len(names) > _MOST_NAMES_SHOWN else ""
    say(f"Travelling with the job: {', '.join(names[:_MOST_NAMES_SHOWN])}{more}")
    return archive.getvalue()


def _travelling_files(folder: Path, say: Callable[[str], None]) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if (entry / "__init__.py").is_file():
            paths = [path for path in sorted(entry.rglob("*")) if path.suffix in _PACKAGE_SUFFIXES]
        elif entry.suffix == ".py":
            paths = [entry]
        else:
            continue
        if _shadows_installed(entry.stem, folder):
            say(f"{entry.name} stays behind, since an installed module has its name.")
            continue
        for path in paths:
            hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
            if path.is_file() and not hidden:
                yield path


def _shadows_installed(name: str, folder: Path) -> bool:
    """Whether a module of the user's, such as `random.py`, would stand in for another on a node."""
    if name in OUR_MODULES:
        return True
    if not name.isidentifier() or name == "__main__":
        return False
    found = find_spec(name)
    if not found or not found.origin:
        return False
    # What Python finds may be the user's own: `folder/name.py` or `folder/name/__init__.py`.
    return folder.resolve() not in Path(found.origin).resolve().parents[:2]
