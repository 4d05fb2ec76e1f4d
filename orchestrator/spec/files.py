"""Where a spec's text comes from: a preset, a file, and the files that it builds on."""

import glob
import os
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.spec import values, yaml_text
from orchestrator.spec.yaml_text import Value

DEFAULT_PRESET = "laptop"
MOST_BASES = 10

_PRESETS = files("orchestrator.spec") / "presets"
_DATA_KEYS = ("data", "start.labels", "start.replay", "page.example")

Layer = dict[str, Value]


def presets() -> list[str]:
    """The names of the presets."""
    return sorted(entry.name.removesuffix(".yaml") for entry in _PRESETS.iterdir())


def preset_purpose(name: str) -> str:
    """What a preset is for, as the first line of its file says."""
    return (_PRESETS / f"{name}.yaml").read_text().partition("\n")[0].removeprefix("# ")


@cache
def preset_layer(name: str) -> Layer:
    """The keys of one of `presets`, without those of the preset that it starts from."""
    return _layer((_PRESETS / f"{name}.yaml").read_bytes(), name)


@dataclass(frozen=True)
class SpecFile:
    """One of the user's files."""

    shown: str  # What a message calls it.
    folder: Path
    layer: Layer

    def locate(self, key: str, path: object) -> object:
        """Data is looked for in the working folder, or else beside the file that names it."""
        if key not in _DATA_KEYS or not isinstance(path, str):
            return path
        pattern = glob.escape(path).replace("{task}", "*")
        if glob.glob(pattern) or not glob.glob(pattern, root_dir=self.folder):
            return path
        return os.path.relpath(self.folder / path)


def chain(source: str | bytes) -> tuple[str, list[SpecFile]]:
    """The preset that a spec starts from, and the files on top of it, with `source` the last.

    `source` is a preset's name, a file's path, or the text of a spec that has no file.
    """
    if isinstance(source, bytes):
        found = [SpecFile("spec", Path.cwd(), _layer(source, "spec"))]
    elif source.lower() in presets():
        return source.lower(), []
    else:
        found = [_read(source, "spec: no preset or file")]
    while True:
        above = found[0]
        base = above.layer.get("preset", DEFAULT_PRESET)
        if isinstance(base, str) and base.lower() in presets():
            return base.lower(), found
        if not (isinstance(base, str) and base.isprintable() and {*"./"} & {*base}):
            raise BadInput(f"preset: no preset {quoted(base or '')}{_hint(str(base))}")
        path = os.path.relpath(os.path.realpath(above.folder / os.path.expanduser(base)))
        names = [each.shown for each in reversed(found)]
        if os.path.realpath(path) in map(os.path.realpath, names):
            raise BadInput(f"preset: a file builds on itself: {' -> '.join([*names, path])}")
        if len(found) > MOST_BASES:
            raise BadInput(f"preset: {names[0]} builds on more than {MOST_BASES} files, the limit")
        found.insert(0, _read(path, f"preset: {above.shown} builds on the missing file"))


def default_name(source: str | bytes) -> str:
    """For an experiment whose spec gives none: that of its file."""
    stem = Path(source).stem if isinstance(source, str) else ""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", stem).strip("-._")[:80] or "experiment"


def _read(path: str, missing: str) -> SpecFile:
    try:
        with open(path, "rb") as file:
            layer = _layer(file.read(yaml_text.MOST_BYTES + 1), path)
    except FileNotFoundError:
        raise BadInput(f"{missing} {quoted(path)}{_hint(path)}") from None
    except OSError as error:
        raise BadInput(f"spec: cannot read {quoted(path)}: {error.strerror}") from None
    real = Path(path).resolve()
    return SpecFile(path, real.parent if real.is_file() else Path.cwd(), layer)  # A pipe has none.


def _layer(text: bytes, origin: str) -> Layer:
    value = yaml_text.parse(text, origin)
    if not isinstance(value, dict):
        raise BadInput(f"{origin}: a spec is lines of `key: value`, such as `preset: quickstart`")
    return values.once(((values.spelled(key), inner) for key, inner in value.items()), "")


def _hint(name: str) -> str:
    if name.lower() == "few-labels":
        return "; use fast-100-labels, which has replaced it and learns more from as many labels"
    return did_you_mean(name, presets(), f"; the presets are {', '.join(presets())}")
