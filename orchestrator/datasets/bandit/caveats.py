"""The warnings that come with a policy: whatever in the user's data weakens it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from unicodedata import normalize

import numpy as np

from orchestrator.datasets.bandit.named_arms import NamedArms
from orchestrator.errors import listed, quoted
from pbrl.bandit.data import Arms, Comparisons
from pbrl.bandit.lcb import LcbResult


def about_names(named: NamedArms) -> Iterator[str]:
    """Warn of actions that only some states have, and of names that look like slips of the pen."""
    states_with = Counter(action for _, action in named.names)
    partial = [action for action, count in states_with.items() if count < len(named.states)]
    if partial and max(states_with.values()) > 1:
        yield (
            f"unseen in some states, and so taken not to exist there: "
            f"{listed(map(quoted, partial))}. --actions gives every state the same actions"
        )
    for names in (named.states, states_with):
        spellings = defaultdict(list)
        for name in names:
            spellings[normalize("NFKC", name).casefold().rstrip(".")].append(quoted(name))
        if twins := [" and ".join(each) for each in spellings.values() if len(each) > 1]:
            yield f"kept apart, though they look like one name: {listed(twins)}"


def about_lcb(named: NamedArms, result: LcbResult) -> Iterator[str]:
    """Warn of unrated arms, of negative means, and of states whose bounds are all the same."""
    unseen = result.count == 0
    if unseen.any():
        yield f"unseen, so their bound is 0: {named.list_arms(unseen)}"
    negative = result.mean < 0
    if negative.any():
        yield (
            f"mean ratings are below 0 for {named.list_arms(negative)}. Bounds and the value hold "
            "only for rewards of 0 or more; adding a constant to all ratings keeps the policy"
        )
    tied = _all_tied(named.arms, result.bound)
    if tied.any():
        yield (
            f"all bounds are tied in {named.list_states(tied)}. Bounds stop at 0, and those ties "
            "go by mean less penalty; more ratings or a lower --c-b may part them"
        )


def about_comparisons(named: NamedArms, data: Comparisons) -> Iterator[str]:
    """Warn of arms that were never compared, and of states whose comparisons fall into groups."""
    arms = named.arms
    unseen = data.count_by_arm(len(arms)) == 0
    if unseen.any():
        yield f"unseen in any comparison: {named.list_arms(unseen)}"
    components = np.where(unseen, np.nan, data.components(len(arms)))
    unconnected = _range_by_state(arms, components) > 0
    if unconnected.any():
        yield (
            f"the comparisons are not connected in {named.list_states(unconnected)}, so some of "
            "its actions cannot be ranked against the others"
        )


def about_pmle(
    named: NamedArms, estimate: np.ndarray, limit: float, *, uninformative: bool
) -> Iterator[str]:
    """Warn of ties, and of estimates, (arms,), that press against the `limit` on rewards."""
    arms = named.arms
    tied = _all_tied(arms, estimate.round(5))
    has_a_choice = len(arms) > len(named.states)
    if tied.any():
        yield f"all estimates are tied in {named.list_states(tied)}"
    elif has_a_choice and uninformative:
        yield (
            "the best-looking and the worst-looking policy are tied, since the radius lets the "
            "rewards be almost anything; more comparisons or a lower --radius may part them"
        )
    at_limit = _range_by_state(arms, estimate) > 2 * limit * (1 - 1e-6)
    if at_limit.any():
        yield f"--max-reward holds the estimates back in {named.list_states(at_limit)}"


def _range_by_state(arms: Arms, values: np.ndarray) -> np.ndarray:
    """(states,): the highest less the lowest of `values`, (arms,), leaving out NaN."""
    ranges: np.ndarray = np.fmax.reduceat(values, arms.first) - np.fmin.reduceat(values, arms.first)
    return ranges


def _all_tied(arms: Arms, values: np.ndarray) -> np.ndarray:
    """(states,): whether a state has several arms, all with the same value."""
    tied: np.ndarray = (_range_by_state(arms, values) < 1e-12) & (np.bincount(arms.state) > 1)
    return tied
