"""The report on a bandit sweep, which sets its simulations beside the theorems that they test.

"The paper" here is the anonymous "On Provable Benefits of Policy Learning from Human Preferences in
Contextual Bandit Problems". This file lists the report's parts and writes its opening. `study`
makes the tables, and `figures` draws them.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from orchestrator.results.report.bandit import figures
from orchestrator.results.report.bandit.study import BanditStudy
from orchestrator.results.report.inference import FEWEST_FOR_MEAN
from orchestrator.results.report.views import Finding, Part, Report, metric_parts
from pbrl.bandit import theory
from pbrl.bandit.conditions import check_conditions
from pbrl.bandit.feedback import PowerRating
from pbrl.bandit.instances import LIMIT
from pbrl.settings.bandit import BanditSettings

_MOST_NAMED = 12
_THEOREMS = (
    "Heavy-tailed ratings defeat LCB",
    "Bias slows learning from ratings",
    "Comparisons converge as 1 / sqrt(n)",
    "Ratings against equally biased comparisons",
)
_ERROR_BARS = (
    "Every annotator is simulated. Error bars are 95% intervals over independent trials. "
    f"That of a suboptimality takes {FEWEST_FOR_MEAN} trials, which must not all end alike."
)


def parts(study: BanditStudy) -> Iterator[Part]:
    """Those that the study calls for, in order."""
    make = partial(figures.suboptimalities, instances=("random", "gap"))
    yield Part("suboptimality", "Suboptimality", make)
    for number, title in enumerate(_THEOREMS, 1):
        yield Part(f"theorem{number}", title, partial(figures.theorem, number=number))
    yield Part("mixture", "The open question: a mixture of annotators", figures.mixture)
    yield Part("answers-needed", "Answers needed", BanditStudy.matches_table)
    yield Part("assumptions", "The paper's assumptions", BanditStudy.assumptions)
    yield Part("outcomes", "All outcomes", BanditStudy.outcomes_table, decimals=4)
    yield from metric_parts(study)


def findings(study: BanditStudy) -> Iterator[Finding]:
    """A finding for each theorem that the sweep tests, then for its other matched conditions."""
    if lacking := [name for name in study.spec.conditions if name not in study.outcomes]:
        yield Finding(
            "", [" ".join(f"{name} has no result yet." for name in lacking[:_MOST_NAMED])]
        )
    for number, describe in {1: _theorem_1, 2: _theorem_2, 3: _theorem_3}.items():
        paragraphs = [
            f"{name}: {describe(settings.bandit, study.outcomes[name])}"
            + " Its runs have not finished." * study.is_unfinished(name)
            for name, settings in study.theorem_conditions(number).items()
        ]
        if paragraphs:
            yield Finding(f"Theorem {number}", paragraphs)

    matches, mixtures = study.matches, study.mixture_matches
    of_theorem_4 = matches.ratings.isin(study.theorem_conditions(4))
    others = matches[~of_theorem_4 & ~matches.index.isin(mixtures.index)]
    for heading, rows, tell in (
        ("Theorem 4", matches[of_theorem_4], _theorem_4),
        ("Mixtures of annotators", mixtures, lambda _, match: _needs(match)),
        ("Ratings and comparisons of the same bandits", others, _better),
    ):
        if len(rows):
            yield Finding(heading, [tell(study, match) for _, match in rows.iterrows()])


def _theorem_1(_: BanditSettings, curve: pd.DataFrame) -> str:
    """Does suboptimality stay clear of zero as the ratings grow in number?"""
    least_n, most_n = curve.index[0], curve.index[-1]
    first, last = curve.suboptimality.iloc[0], curve.suboptimality.iloc[-1]
    text = f"suboptimality is {first:.2f} at n = {least_n:,} and {last:.2f} at n = {most_n:,}."
    if last > 3 * curve.suboptimality_se.iloc[-1] and last >= first and most_n > least_n:
        return f"{text} More ratings do not help, as the theorem says of heavy tails."
    return f"{text} The theorem's failure does not show here."


def _theorem_2(settings: BanditSettings, curve: pd.DataFrame) -> str:
    """How does suboptimality compare with the lower bound, and do the theorem's conditions hold?"""
    share = np.mean(curve.suboptimality / [theory.theorem_2(settings, n) for n in curve.index])
    text = f"suboptimality is {share:.2f} times the bound{_rate(curve)}."
    rating_model = PowerRating(settings.bias, settings.noise, settings.noise_degree)
    if not check_conditions(rating_model, LIMIT).regular:
        text += " This bias breaks Condition 3, so it lies outside the paper's own assumptions."
    return text


def _theorem_3(settings: BanditSettings, curve: pd.DataFrame) -> str:
    """Does suboptimality fall as 1 / sqrt(n), and how far is it below the upper bound?"""
    text = f"suboptimality is {np.mean(curve.suboptimality * curve.index**0.5):.2f} / sqrt(n)"
    bounds = np.array([theory.theorem_3(settings, n) for n in curve.index])
    share = (curve.suboptimality / bounds).max()
    if share == 0:
        return f"{text}, since no trial erred."
    if share < 1:
        return f"{text}{_rate(curve)}. The bound is at least {1 / share:,.0f} times higher."
    return f"{text}{_rate(curve)}. The bound is lower, so its constant is not 1."


def _theorem_4(study: BanditStudy, match: pd.Series) -> str:
    """Is the ratio of ratings to comparisons under the sigma^2 / 4 of Eq. 10?"""
    if pd.notna(match.note):
        return _needs(match)
    claimed = study.conditions[match.ratings].bandit.noise ** 2 / 4
    verdict = "neither confirms nor refutes"
    if not match.ratio_low <= claimed <= match.ratio_high:
        verdict = "agrees with" if match.ratio < claimed else "contradicts"
    return f"{_needs(match)} That {verdict} Eq. 10, which puts the ratio under {claimed:.3g}."


def _better(study: BanditStudy, match: pd.Series) -> str:
    """Both suboptimalities at the largest n that both have reached, and the answers needed."""
    curves = {name: study.outcomes[name] for name in (match.ratings, match.comparisons)}
    n = max(set.intersection(*(set(curve.index) for curve in curves.values())), default=None)
    if n is None:
        return _needs(match)
    results = []
    for name in sorted(curves, key=lambda name: curves[name].suboptimality[n]):
        point = curves[name].loc[n]
        error = f", standard error {point.suboptimality_se:.4f}" if point.trials > 1 else ""
        covers = study.trials_covered(name, int(point.trials))
        results.append(f"{point.suboptimality:.4f} for {name} ({covers}{error})")
    return f"After {n:,} answers, suboptimality is {' and '.join(results)}. {_needs(match)}"


def _needs(match: pd.Series) -> str:
    if pd.notna(match.note):
        return f"No ratio is given for {match.ratings} and {match.comparisons}: {match.note}."
    return (
        f"{match.ratings} needs about {match.ratings_needed:,.0f} ratings where "
        f"{match.comparisons} needs {match.comparisons_needed:,.0f} comparisons, a ratio of "
        f"{match.ratio:.2f} (95% interval: {match.ratio_low:.2f} to {match.ratio_high:.2f}; "
        f"{match.covers})."
    )


def _rate(curve: pd.DataFrame) -> str:
    """A clause on the power law that fits the curve. It is empty with under two points to fit."""
    positive = curve.suboptimality[curve.suboptimality > 0]
    if len(positive) < 2:
        return ""
    slope, _ = np.polyfit(np.log(positive.index), np.log(positive), 1)
    return f", and goes as n to the power {slope:.2f}"


REPORT = Report(
    "bandit/page.html", BanditStudy, parts, findings, lambda _: _ERROR_BARS, figures.suboptimalities
)
