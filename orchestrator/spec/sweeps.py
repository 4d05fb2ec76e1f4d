"""`sweep`: a condition for each combination of some settings' values."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.spec import usage
from orchestrator.spec.kinds.base import ExperimentKind
from orchestrator.spec.resolved import checked_name
from orchestrator.store.redaction import redacted
from pbrl.labellers import condition_name
from pbrl.settings import Settings

MOST_CONDITIONS = 1000

Values = dict[str, Any]  # Some settings, by their dotted keys.


@dataclass
class Crossed:
    """What a sweep comes to."""

    # For each, the written condition that it comes from, and its swept values.
    conditions: dict[str, tuple[str, Values]] = field(default_factory=dict)
    unswept: set[str] = field(default_factory=set)  # Those that ignore a swept setting.


def cross(
    kind: ExperimentKind,
    conditions: Mapping[str, Values],
    sweep: Mapping[str, Sequence[Any]],
    on_tasks: Callable[[str, Values], Sequence[Settings]],
) -> Crossed:
    """A condition is not swept over what it sets itself, or over what it ignores on all tasks.

    `on_tasks` gives the settings that a written condition has with some swept values.
    """
    if math.prod(map(len, sweep.values())) * max(1, len(conditions)) > MOST_CONDITIONS:
        raise BadInput(f"sweep: comes to more than {MOST_CONDITIONS:,} conditions, the limit")
    crossed = Crossed()

    def matters(key: str, settings: Settings) -> bool:
        return key not in kind.fixed(settings) and usage.run_uses(settings, key)

    # Names are shown everywhere, so secrets and absolute paths go by their place in the list.
    private = {key for key in sweep if any(redacted(key, each) != each for each in sweep[key])}
    for (name, own), values in product((conditions or {"": {}}).items(), product(*sweep.values())):
        swept = {key: value for key, value in zip(sweep, values, strict=True) if key not in own}
        cells = on_tasks(name, swept)
        used = {k: v for k, v in swept.items() if any(matters(k, each) for each in cells)}
        shown = {k: sweep[k].index(v) + 1 if k in private else v for k, v in used.items()}
        words = [name, *(name_word(key, value) for key, value in shown.items())]
        title = "_".join(filter(None, words)) or kind.condition_name(cells[0])
        checked_name(title, "sweep: a condition's name")
        if crossed.conditions.setdefault(title, (name, used)) != (name, used):
            raise BadInput(f"sweep: two conditions would be called {title}; write them out")
        if len(used) < len(swept):
            crossed.unswept.add(title)
    for key in sweep:
        if conditions and all(key in own for own in conditions.values()):
            raise BadInput(f"sweep.{key}: would change nothing, since each condition sets its own")
    return crossed


def name_word(key: str, value: Any) -> str:
    """What a swept value adds to the name of its condition."""
    if key == "labeller":
        return condition_name(value)
    if key in ("feedback", "bandit.instance"):
        return str(value)
    if isinstance(value, list | tuple):
        value = "-".join(map(str, value))
    return f"{key}-{re.sub(r'[^a-z0-9._-]', '', str(value).lower().replace(':', '.'))}"
