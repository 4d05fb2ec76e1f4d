"""A bandit sweep's report: its parts, and what the simulations say of each theorem."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from orchestrator.report import bandit_figures, bandit_study
from orchestrator.report.bandit_study import Meeting, curves, meetings, mixtures, of_instance
from orchestrator.report.contents import Part
from orchestrator.report.study import Study
from pbrl.bandit import theory
from pbrl.bandit.conditions import conditions
from pbrl.bandit.feedback import PowerRating
from pbrl.bandit.instances import LIMIT
from pbrl.settings.bandit import BanditSettings

SPREAD = "Every annotator is simulated. Error bars are standard errors over independent trials."

PARTS: tuple[Part, ...] = (
    Part(
        "suboptimality",
        "Suboptimality",
        bandit_figures.suboptimalities,
        "Of LCB on ratings, and of pessimistic MLE on comparisons.",
    ),
    Part(
        "theorem1",
        "Theorem 1. Heavy-tailed ratings defeat LCB",
        bandit_figures.theorem_1,
        "There are n / 2 + 1 actions: it grows with the data. On a fixed instance LCB converges.",
    ),
    Part(
        "theorem2",
        "Theorem 2. Bias slows learning from ratings",
        bandit_figures.theorem_2,
        "Two actions, whose mean ratings differ by V / sqrt(n). The bound is a lower one, up to a "
        "constant.",
    ),
    Part(
        "theorem3",
        "Theorem 3. Comparisons converge as 1 / sqrt(n)",
        bandit_figures.theorem_3,
        "The best action leads by 4 / sqrt(n). Unless bandit.radius is set, the radius is pbrl's: "
        "under the theorem's own, all policies tie until n is vast.",
    ),
    Part(
        "theorem4",
        "Theorem 4. Ratings against equally biased comparisons",
        bandit_figures.theorem_4,
        "Two actions. The exact curves for ratings are for Gaussian noise.",
    ),
    Part(
        "mixture",
        "The open question: a mixture of annotators",
        bandit_figures.mixture,
        "Each answer is from a random annotator, and the learner is not told whose it is. Dotted "
        "lines mark the answers needed.",
    ),
    Part(
        "answers-needed",
        "Answers needed",
        bandit_study.answers_needed,
        "For an error rate of bandit.delta, interpolated between the sizes that were simulated. "
        "Empty where those do not span it.",
    ),
    Part(
        "assumptions",
        "The paper's assumptions",
        bandit_study.assumptions,
        "Concentrability is that of Eq. 5 for ratings, and of Eq. 8 for comparisons. Conditions 1 "
        "to 3 are checked numerically, on the typical annotator's ratings.",
    ),
    Part(
        "outcomes",
        "All outcomes",
        bandit_study.outcomes,
        "Means over the trials. The greedy policy takes the best estimates, without pessimism.",
    ),
)


def findings(study: Study) -> Iterator[tuple[str, ...]]:
    """A heading and its paragraphs."""
    for number, say in enumerate((_first, _second, _third), 1):
        found = of_instance(study, f"theorem-{number}").items()
        if lines := [f"{name}: {say(each.bandit, curves(study)[name])}" for name, each in found]:
            yield f"Theorem {number}", *lines
    fourth, mixed = of_instance(study, "theorem-4"), mixtures(study)
    if met := [each for each in meetings(study) if each.ratings in fourth]:
        yield "Theorem 4", *(_fourth(fourth[each.ratings].bandit, each) for each in met)
    if mixed:
        yield "Mixtures of annotators", *map(_needs, mixed)
    if others := [each for each in meetings(study) if each not in met + mixed]:
        yield "Ratings and comparisons of the same bandits", *map(_needs, others)


def _first(_: BanditSettings, curve: pd.DataFrame) -> str:
    (few, first), (many, last) = curve.suboptimality.iloc[[0, -1]].items()
    text = f"suboptimality is {first:.2f} at n = {few:,} and {last:.2f} at n = {many:,}."
    if last > 3 * curve.suboptimality_se.iloc[-1] and last >= first and many > few:
        return f"{text} More ratings do not help, as the theorem says of heavy tails."
    return f"{text} The theorem's failure does not show here."


def _second(settings: BanditSettings, curve: pd.DataFrame) -> str:
    share = np.mean(curve.suboptimality / [theory.theorem_2(settings, n) for n in curve.index])
    text = f"suboptimality is {share:.2f} times the bound{_rate(curve)}."
    if not conditions(PowerRating(settings.bias, settings.noise, settings.noise_degree), LIMIT)[2]:
        text += " This bias breaks Condition 3, so it lies outside the paper's own assumptions."
    return text


def _third(settings: BanditSettings, curve: pd.DataFrame) -> str:
    bounds = np.array([theory.theorem_3(settings, n) for n in curve.index])
    text = f"suboptimality is {np.mean(curve.suboptimality * curve.index**0.5):.2f} / sqrt(n)"
    if not (share := (curve.suboptimality / bounds).max()):
        return f"{text}, since no trial erred."
    side = (
        f"at least {1 / share:,.0f} times higher"
        if share < 1
        else "lower, so its constant is not 1"
    )
    return f"{text}{_rate(curve)}. The bound is {side}."


def _fourth(settings: BanditSettings, met: Meeting) -> str:
    if not met.ratio > 0:
        return _needs(met)
    claimed = settings.noise**2 / 4
    verdict = "agrees with" if met.ratio < claimed else "contradicts"
    return f"{_needs(met)} That {verdict} Eq. 10, which puts the ratio under {claimed:.3g}."


def _needs(met: Meeting) -> str:
    if not met.ratio > 0:
        return (
            f"{met.ratings} and {met.comparisons}: bandit.n does not span the number of answers at "
            "which both error rates reach bandit.delta."
        )
    return (
        f"{met.ratings} needs about {met.ratings_needed:,.0f} ratings where {met.comparisons} "
        f"needs {met.comparisons_needed:,.0f} comparisons, a ratio of {met.ratio:.2f}."
    )


def _rate(curve: pd.DataFrame) -> str:
    if len(lost := curve.suboptimality[curve.suboptimality > 0]) < 2:
        return ""
    return f", and goes as n to the power {np.polyfit(np.log(lost.index), np.log(lost), 1)[0]:.2f}"
