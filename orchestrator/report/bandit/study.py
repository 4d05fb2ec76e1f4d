"""A bandit sweep's results as its report reads them, and the tables that it shows."""

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from orchestrator.formats import tables
from orchestrator.formats.files import TRIALS
from orchestrator.report.study import NoData, Study
from pbrl.bandit import instances, theory
from pbrl.bandit.conditions import conditions
from pbrl.bandit.feedback import PowerRating
from pbrl.bandit.trials import Outcome
from pbrl.settings import Settings


class Meeting(NamedTuple):
    """Two conditions with the same bandits and annotators, and how many answers each needs."""

    ratings: str
    comparisons: str
    ratings_needed: float
    comparisons_needed: float

    @property
    def ratio(self) -> float:
        return self.ratings_needed / self.comparisons_needed


@lru_cache(1)
def curves(study: Study) -> dict[str, pd.DataFrame]:
    """By condition and n: each outcome's mean and standard error, over all its seeds' trials."""
    stages = defaultdict(list)
    for run, done in study.results.done.items():
        for stage in done:
            stages[run.condition, stage.end].append(stage.id)
    rows, read = defaultdict(list), study.results.experiment.ledger.read
    for (condition, n), names in stages.items():
        trials = pd.concat(pd.DataFrame(tables.decode(read(s, TRIALS))) for s in names)
        figures = {**trials.mean(), **trials.sem().add_suffix("_se")}
        rows[condition].append({"n": n, "trials": len(trials), **figures})
    return {name: pd.DataFrame(each).set_index("n").sort_index() for name, each in rows.items()}


def of_instance(study: Study, instance: str) -> dict[str, Settings]:
    """The conditions that show a theorem, and have results."""
    every = ((name, study.spec.conditions[name]) for name in curves(study))
    return {k: v for k, v in every if v.bandit.instance == instance and v.mixture.alike}


def needed(curve: pd.DataFrame, delta: float) -> float:
    """The n from which the error rate stays under `delta`; NaN if the sweep does not span that.

    Between two sizes, the rate's normal quantile is taken as linear in sqrt(n).
    """
    above = np.flatnonzero(curve.error_rate > delta)
    if not len(above) or above[-1] == len(curve) - 1:
        return np.nan
    around = curve.iloc[above[-1] : above[-1] + 2]
    quantiles = -ndtri(around.error_rate.clip(0.5 / around.trials, 1 - 0.5 / around.trials))
    return float(np.interp(-ndtri(delta), quantiles, np.sqrt(around.index)) ** 2)


def meetings(study: Study) -> list[Meeting]:
    def world(settings: Settings) -> object:
        asking = {"n": (), "trials": 1, "noise_degree": 1, "c_b": 0, "radius": 0, "stochastic": 0}
        asking |= {} if settings.bandit.instance == "theorem-2" else {"noise": 0}
        return tuple((vars(settings.bandit) | asking).values()), settings.mixture

    found, every = curves(study), study.spec.conditions
    comparing = {world(every[name]): name for name in reversed(found) if not every[name].rates}
    return [
        Meeting(name, other, *(needed(found[k], every[name].bandit.delta) for k in (name, other)))
        for name in found
        if every[name].rates and (other := comparing.get(world(every[name])))
    ]


def mixtures(study: Study) -> list[Meeting]:
    """The meetings among annotators who differ, after those that are the same but for that."""
    every, met = study.spec.conditions, meetings(study)
    mixed = [each for each in met if not every[each.ratings].mixture.alike]
    plain = {replace(every[each.ratings].bandit, n=(), trials=1) for each in mixed}
    alike = (each for each in met if each not in mixed)
    return [m for m in alike if replace(every[m.ratings].bandit, n=(), trials=1) in plain] + mixed


def outcomes(study: Study) -> pd.DataFrame:
    if not (found := curves(study)):
        raise NoData("no stage has finished")
    columns = ["trials", "suboptimality", "suboptimality_se", *Outcome._fields[2:]]
    return pd.concat(found, names=["condition"])[columns].reset_index()


def answers_needed(study: Study) -> pd.DataFrame:
    if not (met := meetings(study)):
        raise NoData("no two conditions differ in their feedback alone")
    table = pd.DataFrame([{**each._asdict(), "ratio": each.ratio} for each in met])
    return table.round(dict.fromkeys(Meeting._fields[2:], 0)).astype(
        dict.fromkeys(Meeting._fields[2:], "Int64")
    )


def assumptions(study: Study) -> pd.DataFrame:
    rows = []
    for name, settings in study.spec.conditions.items():
        own = settings.bandit
        bandit, h = (
            theory.example(own, own.n[0]),
            PowerRating(own.bias, own.noise, own.noise_degree),
        )
        coverage = (
            instances.concentrability(bandit)
            if settings.rates
            else instances.pairwise_concentrability(bandit, bandit.pairs())
        )
        held = enumerate(conditions(h, instances.LIMIT), 1)
        rows.append(
            {"condition": name, "feedback": settings.feedback, "concentrability": coverage}
            | {f"condition_{n}": "holds" if holds else "fails" for n, holds in held}
        )
    return pd.DataFrame(rows)
