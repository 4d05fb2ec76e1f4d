"""`pbrl bandit lcb`, `pmle` and `budget`. Each gives what `--json` prints."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from orchestrator.bandit import files
from orchestrator.bandit.naming import Naming, listed
from orchestrator.errors import BadInput, quoted
from pbrl.bandit import lcb as algorithm_1
from pbrl.bandit.data import Arms, Comparisons, Ratings

MOST_ARMS, MOST_ACTIONS, MOST_PAIRS = 10_000, 300, 50_000  # Of pmle.


def lcb(
    path: str,
    c_b: float,
    variance: float | None,
    delta: float,
    weights: str | None,
    actions: str | None,
) -> dict[str, Any]:
    _within("--c-b", c_b, 0, 1e6)
    _within("--variance", variance or 0, 0, 1e30)
    _within("--delta", delta, 0, 1, ends=False)
    seen, data = files.read_ratings(path, allowed := listed(actions))
    naming = Naming(seen, np.bincount(data.arm), allowed, weights)
    data = Ratings(naming.renumbered[data.arm], data.rating)
    variance = algorithm_1.pooled_variance(data) if variance is None else variance
    found = algorithm_1.lcb(naming.arms, data, c_b, variance, delta)
    return {
        "policy": naming.policy(found.policy),
        "value": found.value,
        "greedy_policy": naming.policy(found.greedy),
        "ratings": len(data.arm),
        "variance": variance,
        **_weights(naming),
        "estimates": naming.each_arm(
            count=found.count, mean=found.mean, penalty=found.penalty, lower=found.bound
        ),
        "warnings": [*naming.warnings(), *_lcb_warnings(naming, found)],
    }


def _lcb_warnings(naming: Naming, found: algorithm_1.Lcb) -> Iterator[str]:
    if not found.count.all():
        yield f"unseen, so their bound is 0: {naming.some_arms(found.count == 0)}"
    if (below := found.mean < 0).any():
        yield (
            f"mean ratings are below 0 for {naming.some_arms(below)}. Bounds and the value hold "
            "only for rewards of 0 or more; adding a constant to all ratings keeps the policy"
        )
    if (tied := _all_tied(naming.arms, found.bound)).any():
        yield (
            f"all bounds are tied in {naming.some_states(tied)}. Bounds stop at 0, and those ties "
            "go by mean less penalty; more ratings or a lower --c-b may part them"
        )


def pmle(
    path: str,
    limit: float,
    radius: str | None,
    delta: float,
    weights: str | None,
    actions: str | None,
) -> dict[str, Any]:
    _within("--max-reward", limit, 0.001, 100)
    _within("--delta", delta, 0, 1, ends=False)
    asked = _radius(radius)
    seen, raw, warnings = files.read_comparisons(path, allowed := listed(actions))
    naming = Naming(seen, np.bincount(raw.left, raw.count, len(seen)), allowed, weights)
    arms, renumbered = naming.arms, naming.renumbered
    data = Comparisons.of(renumbered[raw.left], renumbered[raw.right], raw.wins, raw.count)
    _refuse_vast(path, arms, data)

    from pbrl.bandit import pmle as algorithm_2  # cvxpy takes a second to import.

    n = int(data.count.sum())
    if asked is None:
        paper = algorithm_2.paper_radius(n, len(arms), limit, delta)
        asked = paper if radius else algorithm_2.usual_radius(data, len(arms), delta)
    plausible = algorithm_2.Plausible(arms, data, limit, asked)
    found, estimate = algorithm_2.pmle(plausible), plausible.estimate
    count = sum(np.bincount(side, data.count, len(arms)) for side in (data.left, data.right))
    count, margin = np.asarray(count, int), algorithm_2.margins(plausible, asked)
    shown = np.where(count, estimate, np.nan)

    if not count.all():
        warnings.append(f"unseen in any comparison: {naming.some_arms(count == 0)}")
    groups = np.where(count, data.groups(len(arms)), np.nan)
    if (apart := _spread(arms, groups) > 0).any():
        warnings.append(
            f"the comparisons are not connected in {naming.some_states(apart)}, so some of its "
            "actions cannot be ranked against the others"
        )
    if (tied := _all_tied(arms, estimate.round(5))).any():
        warnings.append(f"all estimates are tied in {naming.some_states(tied)}")
    elif len(arms) > len(arms.weights) and algorithm_2.ties(plausible, found):
        warnings.append(
            "the best-looking and the worst-looking policy are tied, since the radius lets the "
            "rewards be almost anything; more comparisons or a lower --radius may part them"
        )
    if (held := _spread(arms, estimate) > 2 * limit * (1 - 1e-6)).any():
        warnings.append(f"--max-reward holds the estimates back in {naming.some_states(held)}")
    shares: dict[str, dict[str, float]] = {state: {} for state in naming.states}
    for (state, action), share in zip(naming.names, found.shares.tolist(), strict=True):
        shares[state][action] = share
    return {
        "policy": naming.policy(found.policy),
        "value": found.value,
        "exact": found.exact,
        "stochastic_policy": shares,
        "stochastic_value": found.stochastic_value,
        "greedy_policy": naming.policy(plausible.greedy),
        "comparisons": n,
        "radius": asked,
        **_weights(naming),
        "estimates": naming.each_arm(
            count=count, estimate=shown, lower=shown - margin, upper=shown + margin
        ),
        "warnings": [*naming.warnings(), *warnings],
    }


def _radius(text: str | None) -> float | None:
    if text is None or text.strip().lower() == "paper":
        return None
    try:
        return _within("--radius", float(text.replace(",", ".")), 0, 1e30)
    except ValueError:
        raise BadInput(f"--radius: expected a number, or paper; got {quoted(text)}") from None


def _refuse_vast(path: str, arms: Arms, data: Comparisons) -> None:
    for size, most, what in (
        (len(arms), MOST_ARMS, "pairs of state and action"),
        (np.bincount(arms.state).max(), MOST_ACTIONS, "actions in one state"),
        (len(data.count), MOST_PAIRS, "different pairs of actions"),
    ):
        if size > most:
            raise BadInput(f"{path}: has {size:,} {what}, and the limit of pmle is {most:,}")


def budget(
    gap: float,
    worse: float,
    noise: float,
    biases: tuple[float, float],  # Of ratings and of comparisons, as are the prices.
    rationality: float,
    confidence: float,
    prices: tuple[float, float],
) -> dict[str, Any]:
    from pbrl.bandit.budget import comparisons_needed, ratings_needed

    _within("--gap", gap, 1e-9, 1)
    _within("--worse", worse, 0, round(1 - gap, 12))
    _within("--noise", noise, 0, 1e6)
    _within("--rationality", rationality, 0, 1e6)
    _within("--confidence", confidence, 0.5, 1, ends=False)
    for flag, bias in zip(("--bias", "--comparison-bias"), biases, strict=True):
        _within(flag, bias, 0.1, 10)
    for flag, price in zip(("--rating-price", "--comparison-price"), prices, strict=True):
        _within(flag, price, 0, 1e9)
    felt, delta = [(worse + gap) ** bias - worse**bias for bias in biases], 1 - confidence
    needed = ratings_needed(felt[0], noise, delta), comparisons_needed(rationality * felt[1], delta)
    kinds = {
        kind: {"biased_gap": seen, "needed": n, "cost": None if n is None else round(n * price, 6)}
        for kind, seen, n, price in zip(
            ("ratings", "comparisons"), felt, needed, prices, strict=True
        )
    }
    costs = {kind: each["cost"] for kind, each in kinds.items() if each["cost"] is not None}
    least = [kind for kind, cost in costs.items() if cost == min(costs.values())]
    return {**kinds, "cheaper": least[0] if len(least) == 1 else None}


def _within(flag: str, value: float, low: float, high: float, *, ends: bool = True) -> float:
    if not low <= value <= high or (not ends and value in (low, high)):
        span = f"from {low:g} to {high:g}" if ends else f"above {low:g} and below {high:g}"
        raise BadInput(f"{flag}: expected a number {span}; got {value:g}")
    return value


def _weights(naming: Naming) -> dict[str, Any]:
    return {"state_weights": dict(zip(naming.states, naming.arms.weights.tolist(), strict=True))}


def _spread(arms: Arms, values: np.ndarray) -> np.ndarray:
    """In each state, leaving out NaN."""
    spread: np.ndarray = np.fmax.reduceat(values, arms.first) - np.fmin.reduceat(values, arms.first)
    return spread


def _all_tied(arms: Arms, values: np.ndarray) -> np.ndarray:
    tied: np.ndarray = (_spread(arms, values) < 1e-12) & (np.bincount(arms.state) > 1)
    return tied
