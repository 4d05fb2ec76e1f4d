"""`sweep`: a condition for each combination of some settings' values."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.kinds.base import ExperimentKind
from orchestrator.plan import effects
from orchestrator.plan.spec import checked_name
from pbrl.labellers import condition_name
from pbrl.settings.keys import is_argument, unflatten

MOST_CONDITIONS = 1000

Values = dict[str, Any]  # Some settings, by their dotted keys.


@dataclass
class Crossed:
    """What a sweep comes to."""

    conditions: dict[str, Values] = field(default_factory=dict)  # What each has of its own.
    unswept: set[str] = field(default_factory=set)  # Those that ignore a swept setting.
    warnings: list[str] = field(default_factory=list)


def cross(
    kind: ExperimentKind,
    conditions: Mapping[str, Values],
    sweep: Mapping[str, Sequence[Any]],
    shared: Values,
) -> Crossed:
    """A condition is not swept over what it sets itself, or over what it ignores."""
    if math.prod(map(len, sweep.values())) * max(1, len(conditions)) > MOST_CONDITIONS:
        raise BadInput(f"sweep: comes to more than {MOST_CONDITIONS:,} conditions, the limit")
    crossed = Crossed()
    used_somewhere: set[str] = set()
    suited_somewhere: set[str] = set()
    for (name, own), values in product((conditions or {"": {}}).items(), product(*sweep.values())):
        swept = {key: value for key, value in zip(sweep, values, strict=True) if key not in own}
        settings = unflatten(shared | swept | own)
        used = {key: value for key, value in swept.items() if effects.uses(settings, key)}
        words = [name, *(_word(key, value) for key, value in used.items())]
        title = "_".join(filter(None, words)) or kind.condition_name(settings)
        checked_name(title, "sweep: a condition's name")
        if crossed.conditions.setdefault(title, used | own) != used | own:
            raise BadInput(f"sweep: two conditions would be called {title}; write them out")
        if len(used) < len(swept):
            crossed.unswept.add(title)
        used_somewhere.update(used)
        suited_somewhere.update(key for key in swept if effects.suits_feedback(settings, key))
    for key in sweep:
        if key not in (used_somewhere if is_argument(key) else suited_somewhere):
            raise BadInput(
                f"sweep.{key}: would change nothing; each condition sets it, or ignores it"
            )
        if key not in used_somewhere:
            crossed.warnings.append(
                f"warning: sweep.{key}: changes nothing in these conditions, so each is run once"
            )
    return crossed


def _word(key: str, value: Any) -> str:
    """What a swept value adds to the name of its condition."""
    if key == "labeller":
        return condition_name(value)
    if key in ("feedback", "bandit.instance"):
        return str(value)
    if isinstance(value, list | tuple):
        value = "-".join(map(str, value))
    return f"{key}-{re.sub(r'[^a-z0-9._-]', '', str(value).lower().replace(':', '.'))}"
