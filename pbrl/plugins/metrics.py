"""The scalars that parts and environments log, summed until the stage takes their means."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from pbrl.plugins.errors import Unusable, where_raised

MOST_NAMES = 1000  # Between two points.

_NAME = re.compile(r"\w[\w .-]*(/\w[\w .-]*)*", re.ASCII)  # What MLflow takes as a key.
_LONGEST_NAME = 200
_MOST_WITH_INFO = 200  # Names between two points. A further one in `info` is left out.
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


@dataclass
class Total:
    """The sum of the values that were logged under one name, and their number."""

    sum: float = 0.0
    count: int = 0


_totals: dict[str, Total] | None = None  # None where nobody would take them, as in an export.


def log(name: str, value: Any) -> None:
    """Log a number, or a tensor that holds one, as the metric `custom/NAME`.

    A point is the mean of the values since the last one. NaN and infinity are left out.
    """
    if _totals is None:
        return
    if f"custom/{name}" not in _totals:
        _check_name(name)
    try:
        number = float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        given = f"the shape {tuple(value.shape)}" if hasattr(value, "shape") else repr(value)[:60]
        raise BadLog(f"log({name!r}, ...) takes one number; got {given}") from None
    add(f"custom/{name}", number)


def log_info(info: Any) -> None:
    """Log the single numbers in a step's `info` as `info/NAME`, and pass over all else."""
    if _totals is None or not isinstance(info, Mapping):
        return
    for name, value in info.items():
        is_number = isinstance(value, _NUMBERS) or (
            isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf"
        )
        if is_number and ((key := _info_key(name)) in _totals or len(_totals) < _MOST_WITH_INFO):
            add(key, value.item() if isinstance(value, np.ndarray) else float(value))


def add(key: str, value: float, count: int = 1) -> None:
    """Add the sum of so many values to a metric, unless it is NaN or infinity."""
    if _totals is not None and math.isfinite(value):
        total = _totals.setdefault(key, Total())
        total.sum += value
        total.count += count


@lru_cache(maxsize=MOST_NAMES)
def _info_key(name: object) -> str:
    words = re.findall(r"\w[\w.-]*", str(name)[:_LONGEST_NAME], re.ASCII)
    return "info/" + ("_".join(words) or "_")


class BadLog(Unusable):
    """A part has called `log` wrongly. Its message gains the line of that call."""

    def __str__(self) -> str:
        return super().__str__() + where_raised(self)


def start_collecting() -> None:
    """Keep what is logged from now on, and forget what was before."""
    global _totals
    _totals = {}


def stop_collecting() -> None:
    """Let `log` do nothing."""
    global _totals
    _totals = None


@contextmanager
def paused() -> Iterator[None]:
    """Let `log` do nothing for a while, and keep what it has."""
    global _totals
    kept, _totals = _totals, None
    try:
        yield
    finally:
        _totals = kept


def take_totals() -> dict[str, Total]:
    """What has been logged since the last call, by full keys."""
    taken = dict(sorted((_totals or {}).items()))
    if _totals:
        _totals.clear()
    return taken


def take_means() -> dict[str, float]:
    """The same, as means."""
    return {key: total.sum / total.count for key, total in take_totals().items()}


def _check_name(name: object) -> None:
    if not isinstance(name, str) or len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise BadLog(
            f"log() takes a name of up to {_LONGEST_NAME} letters, digits, spaces, '_', '-', '.' "
            f"and '/'; got {repr(name)[:60]}"
        )
    if sum(key.startswith("custom/") for key in _totals or ()) >= MOST_NAMES:
        raise BadLog(f"log() has been given over {MOST_NAMES:,} names, which is the limit")
