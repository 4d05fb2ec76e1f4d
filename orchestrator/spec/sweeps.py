"""`sweep`: conditions for each combination of some settings' values."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.plan.spec import checked_name, unflatten
from pbrl.settings import Settings

MOST_CONDITIONS = 1000

_FEEDBACK = ("rounds.", "reward.", "reed.", "teacher.", "feedback", "rating.")
_VOTING = ("votes_per_pair", "aggregation", "crowd.", "page.")
_RATING = ("rating.levels", "teacher.noise", "bandit.c_b", "bandit.noise_degree")
_COMPARING = (
    *(f"teacher.{key}" for key in ("rationality", "mistake_rate", "discount", "threshold")),
    *(f"reward.{key}" for key in ("crops", "unlabelled", "confidence", "smoothing")),
    *("aggregation", "crowd.ties", "reward.stop_accuracy", "bandit.radius", "bandit.stochastic"),
)

Own = dict[str, Any]  # The settings in which a condition differs.


def condition_name(labeller: str) -> str:
    return "true-reward" if labeller == "none" else labeller.replace(":", ".")


def crossed(
    conditions: Mapping[str, Own], sweep: Mapping[str, Sequence[Any]], shared: Own
) -> dict[str, Own]:
    """A condition is not swept over what it sets itself, or what it has no use for."""
    if math.prod(map(len, sweep.values())) * max(1, len(conditions)) > MOST_CONDITIONS:
        raise BadInput(f"sweep: comes to more than {MOST_CONDITIONS:,} conditions, the limit")
    found: dict[str, Own] = {}
    used: set[str] = set()
    for (name, own), values in product((conditions or {"": {}}).items(), product(*sweep.values())):
        swept = {k: v for k, v in zip(sweep, values, strict=True) if k not in own}
        unused = _unused(settings := unflatten(shared | swept | own))
        swept = {k: v for k, v in swept.items() if not k.startswith(unused)}
        words = [name, *(_word(key, value) for key, value in swept.items())]
        title = "_".join(filter(None, words)) or condition_name(settings.labeller)
        found[checked_name(title, "sweep: a condition's name")] = swept | own
        used |= swept.keys()
    for key in sweep.keys() - used:
        raise BadInput(f"sweep.{key}: would change nothing; each condition sets it, or ignores it")
    return found


def _unused(settings: Settings) -> tuple[str, ...]:
    """The starts of keys that can change nothing, given who is asked and for what."""
    unused = _FEEDBACK * (settings.labeller == "none") + _VOTING * (not settings.has_votes)
    if settings.rates:
        return unused + _COMPARING
    unused += ("rating.top", "rating.bottom") * (settings.labeller != "biased")
    return unused + _RATING + ("bandit.noise",) * (settings.bandit.instance != "theorem-2")


def _word(key: str, value: Any) -> str:
    if key == "labeller":
        return condition_name(value)
    if key in ("feedback", "bandit.instance"):
        return str(value)
    return f"{key}-{re.sub(r'[^a-z0-9._-]', '', str(value).lower().replace(':', '.'))}"
