"""Making a coordinator and the processes that it starts all import the same text of users' code.

Workers come and go, and each imports a module when it first needs it. Were they to read the files,
an edit made meanwhile would reach some of them, and nobody could tell which version had run.
"""

import os
import pickle
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from orchestrator.system import processes
from orchestrator.system.user_sources import SourceFile, Sources, read_sources

_VARIABLE = "PBRL_PINNED_SOURCES"  # Names the file through which they reach other processes.


class _Loader(SourceFileLoader):
    """Runs the pinned text under the file's real path, so that files beside it are still found."""

    def __init__(self, file: SourceFile) -> None:
        super().__init__(file.module, str(file.path))
        self._content = file.content

    def get_code(self, fullname: str) -> CodeType:
        """Compile the pinned text. Cached bytecode could be of another."""
        return compile(self._content, self.path, "exec", dont_inherit=True)


class _Finder:
    """Stands first on `sys.meta_path`, and answers for the pinned files alone."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._files = {file.module: file for files in sources.values() for file in files}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return how to import the module, if it is pinned."""
        file = self._files.get(name)
        return spec_from_file_location(name, file.path, loader=_Loader(file)) if file else None


def current() -> Sources:
    """Return what is pinned in this process."""
    return next((each.sources for each in sys.meta_path if isinstance(each, _Finder)), {})


@contextmanager
def pinned(modules: Iterable[str]) -> Iterator[Sources]:
    """Read these modules now, and have that text imported here and in new processes meanwhile.

    A file that is pinned already stays as it is.
    """
    held = {file.module: file for files in current().values() for file in files}
    read = read_sources(module for module in modules if module not in current())
    sources = current() | {
        module: [held.get(file.module, file) for file in files] for module, files in read.items()
    }
    if not read:
        yield sources
        return
    finder = _Finder(sources)
    before = os.environ.get(_VARIABLE)
    with processes.private_folder() as folder:
        Path(folder, "sources").write_bytes(pickle.dumps(sources))
        os.environ[_VARIABLE] = os.path.join(folder, "sources")
        sys.meta_path.insert(0, finder)
        try:
            yield sources
        finally:
            sys.meta_path.remove(finder)
            del os.environ[_VARIABLE]
            if before:
                os.environ[_VARIABLE] = before


def inherit() -> None:
    """Pin what the process that started this one has pinned, if anything."""
    if (path := os.environ.get(_VARIABLE)) and not current():
        with suppress(FileNotFoundError):  # That process has ended.
            sys.meta_path.insert(0, _Finder(pickle.loads(Path(path).read_bytes())))
