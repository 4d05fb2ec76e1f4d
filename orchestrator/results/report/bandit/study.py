"""A bandit sweep's tables: mean outcomes, the answers needed, and the paper's assumptions."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from orchestrator.results.report import inference
from orchestrator.results.report.study import Coverage, NoData, Study
from orchestrator.store import tables
from orchestrator.store.layout import TRIALS
from orchestrator.system.terminal import counted
from pbrl.bandit import coverage, theory
from pbrl.bandit.conditions import check_conditions
from pbrl.bandit.feedback import PowerRating
from pbrl.bandit.instances import LIMIT
from pbrl.feedback import feedback_of
from pbrl.settings import Settings
from pbrl.settings.bandit import TASK

_DRAWS = 1000
_TINY = 1e-15
_TOO_FEW = "too few trials to bound the ratio; raise bandit.trials, or widen bandit.n"
_TOO_NARROW = (
    "as far as these trials show, bandit.n does not span the number of answers at which both error "
    "rates reach bandit.delta; widen it or, with too few trials, add some"
)


class BanditStudy(Study):
    """The results of a bandit sweep, by condition."""

    step_label = "Answers, n"

    @cached_property
    def conditions(self) -> dict[str, Settings]:
        """The settings of each, on the one task that a sweep has."""
        return self.spec.on(TASK)

    @cached_property
    def outcomes(self) -> dict[str, pd.DataFrame]:
        """For each condition with results, a table with a row for each number of answers, n.

        Its columns are `trials`, the mean of each outcome over all the seeds' trials, and that
        mean's standard error, whose name ends in `_se`. Suboptimality and the error rate also have
        an interval, from `_low` to `_high`.
        """
        ledger = self.results.experiment.ledger
        stage_ids = defaultdict(list)
        for run, stages in self.results.done.items():
            for stage in stages if run.condition in self.labels else ():
                stage_ids[self.labels[run.condition], stage.end].append(stage.id)
        rows = defaultdict(list)
        for (condition, n), ids in stage_ids.items():
            trials = pd.concat(pd.DataFrame(tables.decode(ledger.read(i, TRIALS))) for i in ids)
            errors = trials.sem().add_suffix("_se")
            row = {"n": n, "trials": len(trials), **trials.mean(), **errors}
            for name, estimate in {
                "suboptimality": inference.mean([trials.suboptimality.to_numpy()]),
                "error_rate": inference.share(row["error_rate"], len(trials)),
            }.items():
                row |= {f"{name}_low": estimate.low, f"{name}_high": estimate.high}
            rows[condition].append(row)
        return {name: pd.DataFrame(own).set_index("n").sort_index() for name, own in rows.items()}

    def is_unfinished(self, condition: str) -> bool:
        """Whether it has trials still to come."""
        return any((task, condition) in self.unfinished for task in self.spec.tasks)

    def trials_covered(self, condition: str, trials: int) -> Coverage:
        """What a mean of that many trials rests on."""
        runs = sum(self.labels[run.condition] == condition for run in self.runs)
        planned = runs * self.conditions[condition].bandit.trials
        return Coverage(trials, planned, "trial")

    def trials_in(self, conditions: Iterable[str]) -> str:
        """What these conditions' points rest on."""
        names = set(conditions)
        counts = pd.concat(self.outcomes[name].trials for name in names)
        fewest = f"{counts.min():,} to " if counts.nunique() > 1 else ""
        unfinished = "; some runs unfinished" * any(map(self.is_unfinished, names))
        return f"{fewest}{counted(counts.max(), 'trial')} a point{unfinished}"

    def theorem_conditions(self, number: int) -> dict[str, Settings]:
        """The conditions with results that test a theorem: its instance, and annotators alike."""
        with_results = {name: self.conditions[name] for name in self.outcomes}
        return {
            name: settings
            for name, settings in with_results.items()
            if settings.bandit.instance == f"theorem-{number}" and settings.mixture.alike
        }

    @cached_property
    def pairings(self) -> dict[str, str]:
        """For each rating condition, the first comparing one that faces the same problem."""
        problems = {name: _problem(each) for name, each in self.conditions.items()}
        rating = {k for k, v in self.conditions.items() if not feedback_of(v).is_comparison}
        comparing = {problems[name]: name for name in reversed(problems) if name not in rating}
        return {k: comparing[v] for k, v in problems.items() if k in rating and v in comparing}

    @cached_property
    def matches(self) -> pd.DataFrame:
        """A row for each pairing with results: the answers that bring its error rates to delta.

        Those are NaN if the sweep does not span them. `note` says why a ratio has no interval.
        """
        rows = []
        for two in (each for each in self.pairings.items() if set(each) <= set(self.outcomes)):
            ratings, comparisons = (self.outcomes[name] for name in two)
            delta = self.conditions[two[0]].bandit.delta
            needed = answers_needed(ratings, delta), answers_needed(comparisons, delta)
            ratio, ends = needed[0] / needed[1], ratio_interval(ratings, comparisons, delta)
            note = None
            if np.isnan(ratio + sum(ends)):
                note, ends = _TOO_NARROW if np.isnan(ratio) else _TOO_FEW, (np.nan, np.nan)
                if going := " and ".join(filter(self.is_unfinished, two)):
                    note = f"{going} must finish before the answers needed can be told"
            rows.append((*two, *needed, ratio, *ends, self.trials_in(two), note))
        columns = ["ratings", "comparisons", "ratings_needed", "comparisons_needed", "ratio"]
        return pd.DataFrame(rows, columns=[*columns, "ratio_low", "ratio_high", "covers", "note"])

    @cached_property
    def mixture_matches(self) -> pd.DataFrame:
        """The matches whose annotators differ, after their baselines, in which they are alike."""
        settings = [self.conditions[name] for name in self.matches.ratings]
        bandits = pd.Series([replace(each.bandit, n=(), trials=1) for each in settings])
        alike = np.array([each.mixture.alike for each in settings], bool)
        return pd.concat(
            [self.matches[alike & bandits.isin(bandits[~alike])], self.matches[~alike]]
        )

    def outcomes_table(self) -> pd.DataFrame:
        """The mean outcomes of each condition, at each number of answers."""
        if not self.outcomes:
            raise NoData("no stage has finished")
        columns = ["trials", "suboptimality", "suboptimality_se", "error_rate"]
        table = pd.concat(self.outcomes, names=["condition"])[[*columns, "greedy_suboptimality"]]
        table = table.reset_index()
        return table.assign(covers=list(map(self.trials_covered, table.condition, table.trials)))

    def matches_table(self) -> pd.DataFrame:
        """How many ratings, and how many comparisons, bring the error rate down to delta."""
        if not self.pairings:
            raise NoData("no two conditions differ in their feedback alone")
        if self.matches.empty:
            lacking = (k for two in self.pairings.items() for k in two if k not in self.outcomes)
            raise NoData(f"{next(lacking)} has no result yet")
        counts = self.matches[["ratings_needed", "comparisons_needed"]].round().astype("Int64")
        return self.matches.assign(**counts)

    def assumptions(self) -> pd.DataFrame:
        """Each condition's concentrability (Eq. 5 or 8), and whether Conditions 1 to 3 hold."""
        rows = []
        for name, settings in self.conditions.items():
            own, bandit = settings.bandit, theory.example(settings.bandit, settings.bandit.n[0])
            if feedback_of(settings).is_comparison:
                concentrability = coverage.pairwise_concentrability(bandit, bandit.pairs())
            else:
                concentrability = coverage.concentrability(bandit)
            checked = check_conditions(PowerRating(own.bias, own.noise, own.noise_degree), LIMIT)
            verdicts = ("holds" if holds else "fails" for holds in checked)
            rows.append((name, settings.feedback, concentrability, *verdicts))
        numbered = (f"condition_{number}" for number in (1, 2, 3))
        return pd.DataFrame(rows, columns=["condition", "feedback", "concentrability", *numbered])


def answers_needed(curve: pd.DataFrame, delta: float) -> float:
    """The n from which the error rate stays under `delta`, or NaN if the curve does not span it.

    Between two sizes, the rate's normal quantile is taken as linear in sqrt(n).
    """
    half_a_trial = 0.5 / curve.trials  # A rate of 0 or 1 has no finite quantile.
    rates = curve.error_rate.clip(np.minimum(half_a_trial, delta), 1 - half_a_trial)
    (needed,) = _needed(curve, rates.to_numpy()[None], delta)
    return float(needed) if 0 < needed < np.inf else np.nan


def ratio_interval(
    ratings: pd.DataFrame, comparisons: pd.DataFrame, delta: float
) -> tuple[float, float]:
    """The 95% interval of the ratio of the answers needed, or NaN at an end that it lacks.

    Each error rate is drawn from a beta distribution that, like Clopper and Pearson's, imagines one
    more trial, which goes against the end that is sought.
    """
    generator = np.random.default_rng(0)

    def drawn(curve: pd.DataFrame, more_errors: int) -> np.ndarray:
        errors = (curve.error_rate * curve.trials).to_numpy() + more_errors
        others = curve.trials.to_numpy() + 1 - errors
        rates = generator.beta(errors + _TINY, others + _TINY, (_DRAWS, len(curve)))
        return _needed(curve, rates.clip(_TINY, 1 - _TINY), delta)

    with np.errstate(divide="ignore", invalid="ignore"):
        lows = drawn(ratings, 0) / drawn(comparisons, 1)
        highs = drawn(ratings, 1) / drawn(comparisons, 0)
    # A draw in which either lies outside the simulated sizes counts against its end.
    low = np.percentile(np.where(lows < np.inf, lows, 0), 2.5, method="lower")
    high = np.percentile(np.where(highs > 0, highs, np.inf), 97.5, method="higher")
    return float(low or np.nan), float(high if high < np.inf else np.nan)


def _needed(curve: pd.DataFrame, rates: np.ndarray, delta: float) -> np.ndarray:
    """(draws,), from rates of (draws, sizes). It is 0 below the curve's sizes, and inf above."""
    quantiles = -ndtri(rates)
    roots = np.sqrt(curve.index.to_numpy())
    above = rates > delta
    last = len(roots) - 1 - above[:, ::-1].argmax(1)  # The last size at which it is above.
    after, draws = (last + 1).clip(max=len(roots) - 1), np.arange(len(rates))
    rise = quantiles[draws, after] - quantiles[draws, last]
    way = np.divide(
        -ndtri(delta) - quantiles[draws, last], rise, np.ones(len(rates)), where=rise > 0
    )
    root = roots[last] + way.clip(0, 1) * (roots[after] - roots[last])
    return np.select([~above.any(1), above[:, -1]], [0, np.inf], root**2)


def _problem(settings: Settings) -> object:
    """A condition's bandits and annotators, without what only one kind of feedback has."""
    own = replace(
        settings.bandit, n=(), trials=1, noise_degree=1, c_b=0, radius=0, stochastic=False
    )
    # In Theorem 2, the noise of a rating sets the rewards too.
    return own if own.instance == "theorem-2" else replace(own, noise=0), settings.mixture
