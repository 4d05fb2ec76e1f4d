"""Reading and checking the options of `pbrl bandit`."""

import re
from collections.abc import Collection

from orchestrator.errors import BadInput, did_you_mean, listed, quoted

_WEIGHT = re.compile(
    r"\s*([^=]+?)\s*=\s*(\d*[.,]?\d+(?:e-?\d{1,2})?)\s*(?:[,;]|$)", re.I | re.ASCII
)


def check_range(flag: str, value: float, low: float, high: float, *, ends: bool = True) -> None:
    """Refuse a value outside the range. `ends` says whether `low` and `high` are allowed."""
    inside = low <= value <= high if ends else low < value < high
    if not inside:
        span = f"from {low:g} to {high:g}" if ends else f"above {low:g} and below {high:g}"
        raise BadInput(f"{flag}: expected a number {span}; got {value:g}")


def read_actions(text: str | None) -> list[str] | None:
    """The distinct names in `--actions`, or None if it is not given."""
    if text is None:
        return None
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise BadInput("--actions: expected names, as in a0,a1")
    return list(dict.fromkeys(names))


def read_radius(text: str | None) -> float | None:
    """The number in `--radius`, or None if it is `paper` or not given."""
    if text is None or text.strip().lower() == "paper":
        return None
    try:
        radius = float(text.replace(",", "."))
    except ValueError:
        raise BadInput(f"--radius: expected a number, or paper; got {quoted(text)}") from None
    check_range("--radius", radius, 0, 1e30)
    return radius


def read_state_weights(
    text: str, states: Collection[str], *, allow_other_states: bool
) -> dict[str, float]:
    """The weights in `--state-weights`, unscaled. Each of the file's `states` must have one."""
    weights = _parse_weights(text)
    others = weights.keys() - set(states)
    if others and not allow_other_states:
        state = min(others)
        hint = did_you_mean(state, states, "; for a state without data, name its --actions")
        raise BadInput(f"--state-weights: the file has no state {quoted(state)}{hint}")
    if missing := [quoted(state) for state in states if state not in weights]:
        raise BadInput(f"--state-weights: none is given for {listed(missing)}; 0 is allowed")
    if not 0 < sum(weights.values()) < 1e300:
        raise BadInput("--state-weights: at least one must be above 0, and none vast")
    return weights


def _parse_weights(text: str) -> dict[str, float]:
    weights: dict[str, float] = {}
    place = 0
    while text[place:].strip() or not weights:
        match = _WEIGHT.match(text, place)
        if not match:
            raise BadInput(
                f"--state-weights: cannot read {quoted(text[place:])}; write s0=0.7,s1=0.3"
            )
        state, weight = match.groups()
        if state in weights:
            raise BadInput(f"--state-weights: {quoted(state)} is given twice")
        weights[state] = float(weight.replace(",", "."))
        place = match.end()
    return weights
