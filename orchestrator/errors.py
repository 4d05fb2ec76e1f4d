"""The errors whose message says it all, so that the user sees no traceback."""

import difflib
from collections.abc import Iterable

from pbrl.errors import PbrlError as PbrlError

_LONGEST_QUOTE = 60


class BadInput(PbrlError):
    """Something that the user gave, such as a spec, an option or a file, cannot be used."""

    exit_code = 2


class StoreError(PbrlError):
    """The store cannot be read or written."""


class Denied(StoreError):
    """This account may not use a file or a folder in the store."""


class Damaged(StoreError):
    """A file in the store is missing, or is not as it was written."""


class Pruned(Damaged):
    """A stage's scratch file is gone. It can be computed again."""

    def __init__(self, message: str, stage: str = "") -> None:
        super().__init__(message)
        self.stage = stage


class StoreDown(StoreError):
    """The store does not answer, which may pass."""


class WorkerLost(PbrlError):
    """A process that a stage depends on has died, so another attempt may succeed."""


def quoted(value: object) -> str:
    """Return a user's value in quotes, short and on one line, for a message."""
    text = repr(str(value))[1:-1]
    if len(text) > _LONGEST_QUOTE:
        return f'"{text[:_LONGEST_QUOTE]}..."'
    return f'"{text}"'


def first_few(items: Iterable[str], most: int) -> list[str]:
    """Return up to `most` of these names or lines, and then how many more there are."""
    every = list(items)
    more = len(every) - most
    return [*every[:most], f"and {more:,} more"] if more > 0 else every


def listed(names: Iterable[str], most: int = 5) -> str:
    """Return the same in one line, as in `a, b and 3 more`."""
    shown = first_few(names, most)
    return " ".join([", ".join(shown[:most]), *shown[most:]])


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """Return the end of a message that suggests the closest known word, if any is close."""
    close = difflib.get_close_matches(word[:100], list(known), n=1)
    return f'; did you mean "{close[0]}"?' if close else otherwise
