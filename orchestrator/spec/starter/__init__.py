"""`pbrl init`: a new project, with copies of the `spec.yaml` and `my_parts.py` that lie here."""

import os
import shlex
from importlib.resources import files
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.spec.schema import schema_text

_COPIED = ("spec.yaml", "my_parts.py")


def start_project(folder: Path) -> str:
    """Write the files into `folder`, and return what to tell the user."""
    contents = {name: (files(__package__) / name).read_text() for name in _COPIED}
    contents["spec.schema.json"] = schema_text()
    if taken := [name for name in contents if os.path.lexists(folder / name)]:
        raise BadInput(f"{folder} already has {', '.join(taken)}; name another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in contents.items():
            (folder / name).write_text(text)
    except OSError as error:
        raise BadInput(f"cannot write {error.filename or folder}: {error.strerror}") from None
    return (
        f"Wrote {', '.join(contents)} in {folder}. To run them:\n"
        f"  cd {shlex.quote(str(folder))}\n"
        "  pbrl run spec.yaml"
    )
