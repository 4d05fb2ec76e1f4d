"""The trials of a sweep. Each draws a bandit and annotators, asks n times, and learns a policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pbrl.bandit import lcb, pmle
from pbrl.bandit.confidence_set import ConfidenceSet
from pbrl.bandit.data import Arms, Comparisons, Ratings
from pbrl.bandit.feedback import Annotators
from pbrl.bandit.instances import LIMIT, draw_bandit
from pbrl.bandit.radius import default_radius
from pbrl.settings.bandit import BanditSettings, MixtureSettings


class Outcome(NamedTuple):
    """How good one trial's policy is under the true rewards. The fields are stored columns."""

    value: float
    suboptimality: float
    error_rate: float  # How often the policy takes an action that is not the best.
    greedy_suboptimality: float  # Of the policy that takes the best estimates, without pessimism.


@dataclass(frozen=True)
class _Policies:
    """What is learned from one dataset, as shares of shape (arms,)."""

    pessimistic: np.ndarray
    greedy: np.ndarray


def trials(
    settings: BanditSettings,
    mixture: MixtureSettings,
    n: int,
    *,
    rates: bool,
    worlds: np.random.Generator,
    answers: np.random.Generator,
) -> Iterator[Outcome]:
    """The outcomes of `settings.trials` trials, each with n ratings or else n comparisons.

    Bandits are drawn from `worlds` and all else from `answers`, so that conditions which ask
    different questions still face the same bandits.
    """
    solved: dict[bytes, _Policies] = {}
    for _ in range(settings.trials):
        bandit = draw_bandit(settings, n, worlds)
        annotators = Annotators(bandit, settings, mixture, answers)
        if rates:
            policies = _from_ratings(bandit.arms, annotators.rate(n), settings)
        elif len(bandit.arms) > 2:
            policies = _from_comparisons(bandit.arms, annotators.compare(n), settings)
        else:  # With two arms the same counts come again and again, so each is solved once.
            data = annotators.compare(n)
            key = data.wins.tobytes()
            if key not in solved:
                solved[key] = _from_comparisons(bandit.arms, data, settings)
            policies = solved[key]
        yield Outcome(
            value=bandit.value(policies.pessimistic),
            suboptimality=bandit.suboptimality(policies.pessimistic),
            error_rate=bandit.error_rate(policies.pessimistic),
            greedy_suboptimality=bandit.suboptimality(policies.greedy),
        )


def _from_ratings(arms: Arms, data: Ratings, settings: BanditSettings) -> _Policies:
    result = lcb.lcb(arms, data, settings.c_b, settings.noise**2, settings.delta)
    return _Policies(arms.shares(result.policy), arms.shares(result.greedy))


def _from_comparisons(arms: Arms, data: Comparisons, settings: BanditSettings) -> _Policies:
    radius = settings.radius
    if radius is None:
        radius = default_radius(data, len(arms), settings.delta)
    confidence = ConfidenceSet(arms, data, LIMIT, radius)
    if settings.stochastic:
        pessimistic = confidence.best_stochastic().shares
    else:
        pessimistic = arms.shares(pmle.best_policy(confidence))
    return _Policies(pessimistic, arms.shares(confidence.greedy))
