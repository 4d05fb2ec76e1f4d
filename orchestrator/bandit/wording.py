"""Keeping a message short when it has many names to give."""

from collections.abc import Iterable

_MOST_NAMED = 5


def first_few(names: Iterable[str]) -> str:
    """The first few names, and how many more there are."""
    every = list(names)
    shown = ", ".join(every[:_MOST_NAMED])
    more = len(every) - _MOST_NAMED
    return f"{shown} and {more:,} more" if more > 0 else shown
