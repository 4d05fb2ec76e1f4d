"""What `pbrl bandit` prints for people, made from the JSON that `commands` returns."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from orchestrator.errors import quoted
from orchestrator.system.terminal import table

_MOST_ROWS = 200

Json = Mapping[str, Any]


def solution(result: Json) -> RenderableType:
    """The result of `lcb` or `pmle`: a table of estimates, the policy's value, and any warnings."""
    estimates = result["estimates"]
    lines = []
    if len(estimates) > _MOST_ROWS:
        policy = result["policy"]
        estimates = [arm for arm in estimates if policy[arm["state"]] == arm["action"]]
        lines.append(f"Only the policy's actions are shown, up to {_MOST_ROWS}; --json has all.")
    lines += _pmle_summary(result) if "comparisons" in result else _lcb_summary(result)
    lines += [f"warning: {warning}" for warning in result["warnings"]]
    return Group(_estimates_table(result, estimates[:_MOST_ROWS]), Text(), *map(Text, lines))


def budget(result: Json, confidence: float) -> RenderableType:
    """The result of `budget`: what each kind of answer would cost, and which is cheaper."""
    rows = []
    for kind in ("ratings", "comparisons"):
        quote = result[kind]
        gap = f"{quote['biased_gap']:.4g}"
        if quote["needed"] is None:
            rows.append([kind, gap, "out of reach", "-"])
        else:
            rows.append([kind, gap, f"{quote['needed']:,}", f"{quote['cost']:,.2f}"])
    verdict = f"{result['cheaper']} are cheaper" if result["cheaper"] else "neither is cheaper"
    return Group(
        table([""], ["gap as they feel it", "needed", "cost"], rows),
        Text(f"To pick the better of two actions {100 * confidence:.10g}% of the time, {verdict}."),
    )


def _estimates_table(result: Json, estimates: Sequence[Json]) -> RenderableType:
    shares = result.get("stochastic_policy")
    numeric = [key for key in estimates[0] if key not in ("state", "action")]
    policies = {"policy": result["policy"], "greedy": result["greedy_policy"]}
    rows = []
    for arm in estimates:
        state, action = arm["state"], arm["action"]
        chosen_by = [name for name, policy in policies.items() if policy[state] == action]
        row = [_printable(state), _printable(action), ", ".join(chosen_by)]
        row += [_number(arm[key]) for key in numeric]
        if shares:
            row.append(f"{shares[state][action]:.0%}")
        rows.append(row)
    headings = [*numeric, "stochastic"] if shares else numeric
    return table(["state", "action", "chosen by"], headings, rows)


def _lcb_summary(result: Json) -> list[str]:
    return [
        f"From {result['ratings']:,} ratings, at a variance of {result['variance']:.4g}: the "
        f"policy's pessimistic value is {result['value']:,.4f}, if no reward is below 0."
    ]


def _pmle_summary(result: Json) -> list[str]:
    if result["exact"]:
        proof = "No deterministic policy does better (exact)."
    else:
        proof = "This is the best deterministic policy found, not proven the best (not exact)."
    return [
        f"From {result['comparisons']:,} comparisons, at a radius of {result['radius']:.4g}: the "
        f"policy's pessimistic value is {result['value']:,.4f}, where rewards sum to 0.",
        proof,
        f"The best stochastic policy has {result['stochastic_value']:,.4f}.",
    ]


def _printable(name: str) -> str:
    """A file's control characters must not reach the terminal."""
    return name if name.isprintable() else quoted(name)


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.3f}"
