"""A sweep as axes. A stored spec has only its conditions, whose names say what was swept."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from orchestrator.spec import usage
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.resolved import Spec, in_common
from orchestrator.spec.sweeps import Values, name_word
from orchestrator.store.redaction import redacted
from pbrl.labellers import labeller_of
from pbrl.settings.keys import flatten


@dataclass(frozen=True)
class Position:
    """Where a condition lies in a sweep."""

    method: str  # What it has in common with the conditions that differ only along the axes.
    values: Values  # Along each axis, except those that it ignores.


def positions(spec: Spec) -> dict[str, Position]:
    """The written conditions are the methods, and the swept settings are the axes.

    If none were written, the swept settings that are no numbers tell the methods apart.
    """
    cells = {name: list(spec.across_tasks(name).values()) for name in spec.conditions}
    common = {name: in_common(map(flatten, cells[name])) for name in cells}  # No task's is an axis.
    parsed = {name: _parsed(name, common[name]) for name in cells}
    seen: dict[tuple[str, str], set[str]] = defaultdict(set)
    for written, swept in parsed.values():
        for key, value in swept.items():
            if written or type(value) in (int, float):
                seen[written, key].add(str(value))
    axes = dict.fromkeys(key for (_, key), values in seen.items() if len(values) > 1)

    found: dict[str, Position] = {}
    for name, (first, *others) in cells.items():
        written, swept = parsed[name]
        words = [written, *(name_word(key, each) for key, each in swept.items() if key not in axes)]
        method = "_".join(filter(None, words)) or kind_of(spec).condition_name(first)
        # One that sets an axis itself lies at its own value, unless it learns from the task reward.
        own = common[name] if labeller_of(first).gives_labels else {}
        used = (k for k in axes if k in own and any(usage.uses(s, k) for s in (first, *others)))
        values = {key: own[key] for key in used} | swept
        position = Position(method, {k: redacted(k, values[k]) for k in axes if k in values})
        found[name] = Position(name, position.values) if position in found.values() else position
    return found


def levels(placed: Mapping[str, Position]) -> Iterator[tuple[Values, list[str]]]:
    """Each combination of the axes' values, with the conditions that stand side by side there.

    A condition that ignores an axis is at each of its values. Without a sweep there is one level.
    """
    places = [each.values for each in placed.values()]
    keys = dict.fromkeys(key for each in places for key in each)
    for values in product(*(in_order(each[k] for each in places if k in each) for k in keys)):
        level = dict(zip(keys, values, strict=True))
        members = [name for name, each in placed.items() if level | each.values == level]
        if not level or any(placed[name].values for name in members):
            yield level, members


def in_order(values: Iterable[Any]) -> list[Any]:
    """The distinct ones: numbers from the least, and anything else as it came."""
    distinct = list({shown(each): each for each in values}.values())
    return sorted(distinct) if all(type(each) in (int, float) for each in distinct) else distinct


def shown(value: object) -> str:
    """A swept value as text."""
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _parsed(name: str, settings: Values) -> tuple[str, Values]:
    """The start of a name, and the settings whose words follow it."""
    words = {name_word(key, value): (key, value) for key, value in settings.items()}
    swept: Values = {}
    while ends := [word for word in words if f"_{name}".endswith(f"_{word}")]:
        word = max(ends, key=len)
        name, swept = name[: -len(word) - 1], dict([words.pop(word)]) | swept
    return name, swept
