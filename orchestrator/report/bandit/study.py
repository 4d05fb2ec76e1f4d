"""A sweep's results as the report reads them: mean outcomes, and how many answers are needed."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from orchestrator.formats import tables
from orchestrator.formats.files import TRIALS
from orchestrator.report.interface import Study
from pbrl.feedback import feedback_of
from pbrl.settings import Settings
from pbrl.settings.bandit import BanditSettings, MixtureSettings


@dataclass(frozen=True)
class MatchedConditions:
    """A rating condition and a comparing one with the same bandits and annotators.

    The answers that each needs for an error rate of delta are NaN if the sweep does not span them.
    """

    ratings: str
    comparisons: str
    ratings_needed: float
    comparisons_needed: float

    @property
    def ratio(self) -> float:
        """How many ratings are worth one comparison."""
        return self.ratings_needed / self.comparisons_needed

    @property
    def has_ratio(self) -> bool:
        """Whether the sweep spans the answers that both need."""
        return not np.isnan(self.ratio)


class BanditStudy(Study):
    """The results of a bandit sweep, by condition."""

    unit = "trial"

    @cached_property
    def curves(self) -> dict[str, pd.DataFrame]:
        """For each condition with results, a table with a row for each number of answers, n.

        Its columns are `trials`, the mean of each outcome over all the seeds' trials, and that
        mean's standard error, whose name ends in `_se`.
        """
        ledger = self.results.experiment.ledger
        stage_ids = defaultdict(list)
        for run, stages in self.results.done.items():
            for stage in stages:
                stage_ids[run.condition, stage.end].append(stage.id)
        rows = defaultdict(list)
        for (condition, n), ids in stage_ids.items():
            trials = pd.concat(pd.DataFrame(tables.decode(ledger.read(i, TRIALS))) for i in ids)
            errors = trials.sem().add_suffix("_se")
            rows[condition].append({"n": n, "trials": len(trials), **trials.mean(), **errors})
        return {name: pd.DataFrame(own).set_index("n").sort_index() for name, own in rows.items()}

    def theorem_conditions(self, number: int) -> dict[str, Settings]:
        """The conditions with results that test a theorem: its instance, and annotators alike."""
        with_results = {name: self.spec.conditions[name] for name in self.curves}
        return {
            name: settings
            for name, settings in with_results.items()
            if settings.bandit.instance == f"theorem-{number}" and settings.mixture.alike
        }

    @cached_property
    def matches(self) -> list[MatchedConditions]:
        """Each rating condition, with the first comparing one that faces the same problem."""
        conditions = self.spec.conditions
        comparing: dict[_Problem, str] = {}
        for name in self.curves:
            if feedback_of(conditions[name]).is_comparison:
                comparing.setdefault(_Problem.of(conditions[name]), name)

        matches = []
        for name in self.curves:
            settings = conditions[name]
            other = comparing.get(_Problem.of(settings))
            if not feedback_of(settings).is_comparison and other:
                ratings = answers_needed(self.curves[name], settings.bandit.delta)
                comparisons = answers_needed(self.curves[other], settings.bandit.delta)
                matches.append(MatchedConditions(name, other, ratings, comparisons))
        return matches

    @cached_property
    def mixture_matches(self) -> list[MatchedConditions]:
        """The matches whose annotators differ, after their baselines, in which they are alike."""

        def bandit_of(match: MatchedConditions) -> BanditSettings:
            return replace(self.spec.conditions[match.ratings].bandit, n=(), trials=1)

        mixed = [m for m in self.matches if not self.spec.conditions[m.ratings].mixture.alike]
        mixed_bandits = {bandit_of(match) for match in mixed}
        baselines = [m for m in self.matches if m not in mixed and bandit_of(m) in mixed_bandits]
        return baselines + mixed


def answers_needed(curve: pd.DataFrame, delta: float) -> float:
    """The n from which the error rate stays under `delta`, or NaN if the curve does not span it.

    Between two sizes, the rate's normal quantile is taken as linear in sqrt(n).
    """
    too_high = np.flatnonzero(curve.error_rate > delta)
    if len(too_high) == 0 or too_high[-1] == len(curve) - 1:
        return np.nan
    around = curve.iloc[too_high[-1] : too_high[-1] + 2]
    half_a_trial = 0.5 / around.trials  # A rate of 0 or 1 has no finite quantile.
    quantiles = -ndtri(around.error_rate.clip(half_a_trial, 1 - half_a_trial))
    return float(np.interp(-ndtri(delta), quantiles, np.sqrt(around.index)) ** 2)


@dataclass(frozen=True)
class _Problem:
    """A condition's bandits and annotators, without what only one kind of feedback has."""

    bandit: BanditSettings
    mixture: MixtureSettings

    @staticmethod
    def of(settings: Settings) -> "_Problem":
        bandit = replace(
            settings.bandit, n=(), trials=1, noise_degree=1, c_b=0, radius=0, stochastic=False
        )
        if bandit.instance != "theorem-2":  # There, the noise of a rating sets the rewards too.
            bandit = replace(bandit, noise=0)
        return _Problem(bandit, settings.mixture)
