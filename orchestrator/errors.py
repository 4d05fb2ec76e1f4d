"""The errors whose message says it all, so that the user sees no traceback."""

import difflib
from collections.abc import Iterable


class PbrlError(Exception):
    exit_code = 1


class BadInput(PbrlError):
    exit_code = 2


class StoreError(PbrlError):
    """The store cannot be read or written, or a file in it is damaged."""


class StoreDown(StoreError):
    """The store does not answer, which may pass."""


class WorkerLost(Exception):
    """Another worker that this attempt relies on has died."""


def quoted(value: object) -> str:
    """A user's value, short and on one line, for a message."""
    text = repr(str(value))[1:-1]
    return f'"{text[:60]}..."' if len(text) > 60 else f'"{text}"'


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    close = difflib.get_close_matches(word[:100], list(known), n=1)
    return f'; did you mean "{close[0]}"?' if close else otherwise
