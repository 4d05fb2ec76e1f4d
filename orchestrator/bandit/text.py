"""What `pbrl bandit` prints for people."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from orchestrator.console.display import table
from orchestrator.errors import quoted

_MOST_ROWS = 200


def _name(text: str) -> str:
    """A file's control characters must not reach the terminal."""
    return text if text.isprintable() else quoted(text)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:,.3f}"


def solution(found: Mapping[str, Any]) -> RenderableType:
    """Of `lcb` or `pmle`."""
    estimates, shares = found["estimates"], found.get("stochastic_policy")
    numbers = [key for key in estimates[0] if key not in ("state", "action")]
    if too_many := len(estimates) > _MOST_ROWS:
        estimates = [each for each in estimates if found["policy"][each["state"]] == each["action"]]
    rows = []
    for each in estimates[:_MOST_ROWS]:
        state, action = each["state"], each["action"]
        marks = (name for name in ("policy", "greedy_policy") if found[name][state] == action)
        chosen = ", ".join(mark.removesuffix("_policy") for mark in marks)
        share = [f"{shares[state][action]:.0%}"] if shares else []
        rows.append(
            [_name(state), _name(action), chosen, *(_number(each[k]) for k in numbers), *share]
        )
    lines = [f"Only the policy's actions are shown, up to {_MOST_ROWS}; --json has all."] * too_many
    if shares:
        lines += [
            f"From {found['comparisons']:,} comparisons, at a radius of {found['radius']:.4g}: the "
            f"policy's value is at least {found['value']:,.4f}, where rewards sum to 0.",
            "No deterministic policy does better (exact)."
            if found["exact"]
            else "This is the best deterministic policy found, not proven the best (not exact).",
            f"The best stochastic policy has {found['stochastic_value']:,.4f}.",
        ]
    else:
        lines.append(
            f"From {found['ratings']:,} ratings, at a variance of {found['variance']:.4g}: the "
            f"policy's value is at least {found['value']:,.4f}, if no reward is below 0."
        )
    lines += [f"warning: {warning}" for warning in found["warnings"]]
    columns = table(["state", "action", "chosen by"], numbers + ["stochastic"] * bool(shares), rows)
    return Group(columns, Text(), *map(Text, lines))


def budget(found: Mapping[str, Any], confidence: float) -> RenderableType:
    rows = [
        [
            kind,
            f"{each['biased_gap']:.4g}",
            *(
                ["out of reach", "-"]
                if each["needed"] is None
                else [f"{each['needed']:,}", f"{each['cost']:,.2f}"]
            ),
        ]
        for kind, each in found.items()
        if kind != "cheaper"
    ]
    verdict = f"{found['cheaper']} are cheaper" if found["cheaper"] else "neither is cheaper"
    return Group(
        table([""], ["gap as they feel it", "needed", "cost"], rows),
        Text(f"To pick the better of two actions {100 * confidence:.10g}% of the time, {verdict}."),
    )
