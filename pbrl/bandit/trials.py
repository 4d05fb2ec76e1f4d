"""One trial of a sweep: draw a bandit and its annotators, ask n questions, and learn a policy."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pbrl.bandit import lcb, pmle
from pbrl.bandit.data import Arms, Comparisons
from pbrl.bandit.feedback import Annotators
from pbrl.bandit.instances import LIMIT, instance
from pbrl.settings.bandit import BanditSettings, MixtureSettings

_Policies = tuple[np.ndarray, np.ndarray]  # The shares of the pessimistic one, and of the greedy.


class Outcome(NamedTuple):
    value: float
    suboptimality: float
    error_rate: float  # How often the policy takes an action that is not the best.
    greedy_suboptimality: float


def trials(
    settings: BanditSettings,
    mixture: MixtureSettings,
    n: int,
    *,
    rates: bool,
    worlds: np.random.Generator,
    answers: np.random.Generator,
) -> Iterator[Outcome]:
    """Bandits have a stream of their own, so that conditions can meet the same ones."""
    solved: dict[bytes, _Policies] = {}  # With two arms, the same counts come again and again.
    for _ in range(settings.trials):
        bandit = instance(settings, n, worlds)
        arms, annotators = bandit.arms, Annotators(bandit, settings, mixture, answers)
        if rates:
            found = lcb.lcb(
                arms, annotators.rate(n), settings.c_b, settings.noise**2, settings.delta
            )
            ours, greedy = arms.shares(found.policy), arms.shares(found.greedy)
        elif len(arms) > 2:
            ours, greedy = _from_comparisons(arms, annotators.compare(n), settings)
        else:
            if (key := (data := annotators.compare(n)).wins.tobytes()) not in solved:
                solved[key] = _from_comparisons(arms, data, settings)
            ours, greedy = solved[key]
        wrong = bandit.rewards < bandit.rewards[bandit.optimal][arms.state]
        error_rate = float(arms.visits(ours) @ wrong)
        lost = bandit.suboptimality(ours)
        yield Outcome(bandit.value(ours), lost, error_rate, bandit.suboptimality(greedy))


def _from_comparisons(arms: Arms, data: Comparisons, settings: BanditSettings) -> _Policies:
    radius = settings.radius
    if radius is None:
        radius = pmle.usual_radius(data, len(arms), settings.delta)
    plausible = pmle.Plausible(arms, data, LIMIT, radius)
    if settings.stochastic:
        return plausible.best_stochastic()[0], arms.shares(plausible.greedy)
    return arms.shares(pmle.best_policy(plausible)), arms.shares(plausible.greedy)
