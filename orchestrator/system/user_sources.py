"""Finding the source files behind a user's module, without running any of them."""

import ast
import hashlib
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path

from orchestrator.errors import BadInput
from pbrl import plugins

# Of the code that is kept with an experiment, and of the archive that travels with a job.
MOST_BYTES = 50 * 2**20
MOST_FILES = 10_000

OUR_MODULES = ("cli", "pbrl_api", "pbrl", "orchestrator", "workers")

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class SourceFile:
    """One of the user's Python files, as it was when it was read."""

    module: str
    path: Path
    content: bytes

    @property
    def is_package(self) -> bool:
        """Whether it is a package's `__init__.py`."""
        return self.path.name == "__init__.py"

    @property
    def name(self) -> str:
        """Its path within a folder from which it can be imported."""
        return self.module.replace(".", "/") + ("/__init__.py" if self.is_package else ".py")

    @property
    def text(self) -> bytes:
        """Its content with Unix line endings."""
        return self.content.replace(b"\r\n", b"\n")

    @cached_property
    def sha256(self) -> str:
        """The checksum of its `text`."""
        return hashlib.sha256(self.text).hexdigest()


Sources = dict[str, list[SourceFile]]
"""For each module that a spec names, its own file and those of all that it imports."""


def read_sources(modules: Iterable[str]) -> Sources:
    """Read these modules and the user's modules that they import, each file once.

    A module that is absent, or is an installed library, is left out. Raises BadInput for a file
    that cannot be read, and past the limits.
    """
    reader = _Reader()
    return {module: reader.with_imports(module) for module in modules if reader.file(module)}


def locate(module: str) -> Path | None:
    """Return the file that importing the module would run, whether the user's or a library's."""
    spec = _find(module)
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def is_absent(module: str) -> bool:
    """Return whether the module is neither installed nor in the user's folder."""
    return _find(module) is None


class _Reader:
    """Reads and parses each file once, and holds them all to the limits."""

    def __init__(self) -> None:
        self._files: dict[str, SourceFile | None] = {}
        self._imports: dict[str, list[str]] = {}
        self._count = 0
        self._bytes = 0

    def file(self, module: str) -> SourceFile | None:
        """Return the module's file, if it is the user's."""
        if module not in self._files:
            path = users_file(module)
            self._files[module] = self._read(module, path) if path else None
        return self._files[module]

    def with_imports(self, module: str) -> list[SourceFile]:
        """Return the user's files that importing and calling the module can run."""
        files = []
        pending, seen = [module], {module}
        for name in pending:  # It grows as we go.
            reached = [name.rpartition(".")[0]]  # Its package is imported first.
            if file := self.file(name):
                files.append(file)
                if name not in self._imports:
                    self._imports[name] = list(_imported_by(file))
                reached += self._imports[name]
            pending += [each for each in dict.fromkeys(reached) if each and each not in seen]
            seen.update(reached)
        return files

    def _read(self, module: str, path: Path) -> SourceFile:
        try:
            with path.open("rb") as file:
                content = file.read(MOST_BYTES + 1)
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}") from None
        self._count += 1
        self._bytes += len(content)
        if self._count > MOST_FILES or self._bytes > MOST_BYTES:
            raise BadInput(
                f"with {path}, your modules and what they import pass the limit of "
                f"{MOST_FILES:,} files or {MOST_BYTES // 2**20} MB for code that is kept with an "
                "experiment; move data out of the source files, or install a part as a library"
            )
        return SourceFile(module, path, content)


def users_file(module: str) -> Path | None:
    """Return the module's source file, unless it is Python's, a library's or ours."""
    top = module.partition(".")[0]
    if top in OUR_MODULES or top in sys.stdlib_module_names:
        return None
    path = locate(module)
    if path is None or path.suffix != ".py" or _LIBRARY_FOLDERS.intersection(path.parts):
        return None
    return None if path.is_relative_to(sysconfig.get_path("stdlib")) else path.absolute()


def _find(module: str) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, which would run the packages that the module is in."""
    top, *rest = parts = module.split(".")
    if not all(parts) or top == "__main__":
        return None
    plugins.code_folder()
    specs = (finder.find_spec(top, None) for finder in sys.meta_path)
    spec = next(filter(None, specs), None)
    for part in rest:
        if spec is None or spec.submodule_search_locations is None:
            return None
        spec = _find_within(part, list(spec.submodule_search_locations))
    return spec


def _find_within(name: str, folders: list[str]) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, folders)
    if spec and not spec.has_location:
        # A namespace package's list of folders works itself out anew from `sys.path`.
        inner = (Path(folder, name) for folder in folders)
        spec.submodule_search_locations = [str(folder) for folder in inner if folder.is_dir()]
    return spec


def _imported_by(file: SourceFile) -> Iterator[str]:
    """The names that may be modules which the file imports, anywhere in it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.content)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return  # Whatever imports it will say what is wrong.
    package = file.module if file.is_package else file.module.rpartition(".")[0]
    for node in ast.walk(tree):
        for name in _names_in(node):
            try:
                yield resolve_name(name, package)
            except ImportError:  # It is relative, and leads out of the package.
                continue


def _names_in(node: ast.AST) -> list[str]:
    """The modules that one statement or call names. Relative ones begin with dots."""
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=module, names=aliases, level=level):
            source = "." * level + (module or "")
            prefix = f"{source}." if module else source
            return [source, *(prefix + alias.name for alias in aliases if alias.name != "*")]
        case ast.Assign(targets=[ast.Name(id="__all__")], value=ast.List() | ast.Tuple() as listed):
            return [f".{name}" for name in _texts(listed.elts)]  # What `import *` imports.
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called)):
            texts = _texts([*node.args, *(keyword.value for keyword in node.keywords)])
            if called in ("import_module", "__import__"):
                return texts[:1]
            if called in ("register", "make"):  # Gymnasium's, given "module:name".
                return [text.partition(":")[0] for text in texts if ":" in text]
    return []


def _texts(nodes: Iterable[ast.expr]) -> list[str]:
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    return [value for value in constants if isinstance(value, str)]
