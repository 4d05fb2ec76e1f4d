"""What the report says in words.

Of the results: which condition did best, by how much, and how surely? Of the labels: where do they
agree with the oracle's, and when do the policies part?
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, combinations, pairwise
from typing import NamedTuple

import pandas as pd

from orchestrator.results.comparison import Comparison
from orchestrator.results.normalised import nearest
from orchestrator.results.report import inference
from orchestrator.results.report.control import without_reward
from orchestrator.results.report.control.results import MEASURES
from orchestrator.results.report.control.study import FINAL_SUCCESS, RETURN, ControlStudy
from orchestrator.results.report.views import Finding
from orchestrator.system.terminal import counted
from pbrl.feedback import feedback_of
from pbrl.labellers import labeller_of
from pbrl.settings import Settings

_MOST_TOLD = 12  # Outcomes, each of one task and level, that get a finding.
_MOST_NAMED = 5  # Conditions in one sentence.


class Gap(NamedTuple):
    """One condition's mean return less another's."""

    value: float
    p_value: float  # NaN if there are too few runs to tell.


def findings(study: ControlStudy) -> Iterator[Finding]:
    """Rank the conditions, and set each labeller's labels and policies beside the oracle's."""
    judged, scored = without_reward.of_judging(study), of_results(study) if study.is_played else ()
    if study.unscored:
        return chain(judged, without_reward.of_predictions(study), scored, of_labels(study))
    return chain(scored, judged, of_labels(study))


def of_results(study: ControlStudy) -> Iterator[Finding]:
    """One for each task and level of the sweep, after one on them all if there are several."""
    if not study.finished_runs:
        yield Finding("", ["No run has finished, so there is no final result yet."])
        return
    outcomes = [_Outcome(study, task, words) for task in study.spec.tasks for words in study.rivals]
    outcomes = [each for each in outcomes if each.planned]
    contested = [each for each in outcomes if len(each.ranked) > 1]
    opening = []
    if len(outcomes) > 1:
        won = Counter(study.method(each.leaders[0]) for each in contested if not each.leaders[1:])
        of = f"of the {len(outcomes)} " + ("cases" if len(study.rivals) > 1 else "tasks")
        wins = [f", and {name} on {count}" for name, count in won.most_common()[1:]]
        opening += [f"{k} did best on {n} {of}{''.join(wins)}." for k, n in won.most_common(1)]
        if ties := len(contested) - won.total():
            opening.append(f"There is a tie on {ties} {of}.")
    if study.axes:
        opening.append("Methods are compared on one task at one value of the sweep, never across.")
    if (study.grid.rivals != study.grid.level).any():
        opening.append(
            "Conditions whose episodes differ in length, or in the task's arguments, are not "
            "ranked against each other."
        )
    if len(outcomes) > _MOST_TOLD:
        opening.append(f"The first {_MOST_TOLD} results follow, and the tables have them all.")
    if opening:
        yield Finding("", [" ".join(opening)])
    # Any two rivals might have come first and second, and the reader looks at every outcome.
    comparisons = sum(math.comb(len(each.ranked), 2) for each in contested)
    for each in outcomes[:_MOST_TOLD]:
        yield Finding(each.heading, [" ".join(each.sentences(comparisons))])


class _Outcome:
    """The final evaluations on one task, of conditions that can be ranked against each other."""

    def __init__(self, study: ControlStudy, task: str, rivals: str) -> None:
        self._study, self._task, self._metric = study, task, study.scored_metrics[task]
        self.heading = ", ".join(filter(None, [task, rivals]))
        planned = (name for name in study.rivals[rivals] if study.planned[task, name])
        self.planned = [name for name in planned if study.spec.settings[task, name].has_policy]
        finals = study.finals(self._metric)
        self._values = {k: finals[task, k] for k in self.planned if (task, k) in finals}
        self._copies = study.copies(task, self.planned)
        means = {k: each.mean() for k, each in self._values.items() if k not in self._copies}
        order = sorted(means, key=lambda name: -means[name])
        # The task's own reward is a yardstick, and no rival. So is a condition that ignores the
        # sweep, such as the oracle among noisy teachers, if the sweep has methods to compare.
        asking = list(filter(study.is_method, self.planned)) or self.planned
        swept = [name for name in asking if study.positions[name].values]
        self.ranked = [name for name in order if name in (swept if swept[1:] else asking)]
        self.leaders = [k for k in self.ranked if math.isclose(means[k], means[self.ranked[0]])]
        self._yardsticks = [name for name in order if name not in self.ranked]

    def sentences(self, comparisons: int) -> Iterator[str]:
        """The result, as one of so many comparisons between two conditions."""
        study, method, measure = self._study, self._study.method, MEASURES[self._metric]
        if len(self.leaders) > 1:
            value = self._number(self._values[self.leaders[0]].mean())
            names = self._named(self.leaders)
            yield f"There is a tie between {names}, at a final {measure} of {value}."
        elif self.ranked:
            best = self.ranked[0]
            verb = "did best, with" if len(self.ranked) > 1 else "reached"
            yield f"{method(best)} {verb} a final {measure} of {self._result(best)}."
            if len(self.ranked) > 1:
                yield from self._lead(best, self.ranked[1], comparisons)
        for asks, where in {True: "Outside the sweep", False: "On the task's own reward"}.items():
            for name in [each for each in self._yardsticks if study.is_method(each) == asks][:1]:
                yield f"{where}, {method(name)} reached {self._result(name)}."
        lacking = [name for name in self.planned if (self._task, name) not in study.finished_runs]
        if len(self._values) + len(lacking) < len(self.planned):
            yield "The task has no reward, so there is no return to report."
            if not study.results.status.judging:
                yield "To compare its policies, set judging.pairs and run it again with --extend."
        for name, original in self._copies.items():
            yield (
                f"The runs of {method(name)} are identical to those of {method(original)}, "
                "so the two are not compared."
            )
        if lacking:
            yield f"No run has finished of {self._named(lacking)}."

    def _lead(self, best: str, second: str, comparisons: int) -> Iterator[str]:
        study, ours, theirs = self._study, self._values[best], self._values[second]
        yield (
            f"That is {self._number(ours.mean() - theirs.mean())} above {study.method(second)}, "
            f"which has {self._result(second)}."
        )
        paired, samples = (
            study.share_stages(best, second),
            study.matched(best, second, ours, theirs),
        )
        chance = inference.p_value(*samples, paired=paired)
        if math.isnan(chance):
            enough = "six pairs, since they share their first stages" if paired else "four of each"
            yield f"So few {study.unit}s cannot tell that from chance; it takes {enough}."
            return
        test = f"p = {chance:.2g} in a permutation test"
        test += f" of {counted(len(samples[0]), 'pair')} that share their first stages" * paired
        corrected = min(1, chance * comparisons)
        if comparisons > 1:
            test += f", or {corrected:.2g} allowing for the best of {comparisons:,} comparisons"
        if corrected < inference.LEVEL:
            yield f"Chance is unlikely to explain it ({test})."
        elif chance < inference.LEVEL:
            yield f"Among so many comparisons, these {study.unit}s cannot rule out chance ({test})."
        else:
            yield f"These {study.unit}s cannot tell the two apart ({test})."

    def _named(self, conditions: list[str]) -> str:
        names = [self._study.method(name) for name in conditions[:_MOST_NAMED]]
        if more := len(conditions) - len(names):
            names.append(f"{more:,} more")
        return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

    def _result(self, condition: str) -> str:
        values = self._values[condition]
        covers = self._study.covers([self._task], condition, len(values))
        error = "" if pd.isna(values.sem()) else f", standard error {self._number(values.sem())}"
        return f"{self._number(values.mean())} ({covers}{error})"

    def _number(self, value: float) -> str:
        if self._metric == FINAL_SUCCESS:
            return f"{value:.1%}" if 0 < value < 0.01 else f"{value:.0%}"
        return f"{value:.2g}" if 0 < abs(value) < 0.1 else f"{value:,.1f}"


def of_labels(study: ControlStudy) -> Iterator[Finding]:
    """Set each labeller against the oracle, and then each rating condition against comparisons."""
    cells = study.spec.settings
    if study.follows_paper and not study.voted_pairs:
        rates = any(labeller_of(k).gives_votes and not _compares(k) for k in cells.values())
        why = "No crowd has compared pairs" if rates else "No crowd's round has been sealed yet"
        so = (
            "its other teachers stand in for one"
            if study.pairs_to_match
            else "the question stays open"
        )
        yield Finding("", [f"{why}, so {so}."], of_labels=True)
    for key, pairs in study.pairs_to_match.items():
        paragraphs = [_describe_labels(pairs), compare_with_oracle(study, *key)]
        yield Finding(study.title(*key, ", "), paragraphs, of_labels=True)
    for task, name in study.curves(RETURN):
        rates = study.asks(name) and not _compares(cells[task, name])
        if rates and (baseline := nearest(study.spec, task, name, _compares)):
            paragraphs = [_compare_policies(study, task, name, baseline)]
            yield Finding(study.title(task, name, ", "), paragraphs, of_labels=True)


def _compares(settings: Settings) -> bool:
    return feedback_of(settings).is_comparison and labeller_of(settings).gives_labels


def error_bars(study: ControlStudy) -> str:
    """What the error bars cover, which depends on what the seeds share."""
    shared = ["one exploration and the first round"] * study.spec.share_start
    shared += ["each round's pairs and votes"] * study.seeds_share_pairs
    over = "seeds, which are independent."
    if study.unit == "replicate":
        over = (
            "replicates, which share nothing. The mean of a replicate's seeds counts as one value."
        )
    elif shared:
        over = (
            f"seeds that share {', and '.join(shared)}. They cover the draw of labels and the "
            "training, but not a new study; the setting replicates covers that."
        )
    if isinstance(study.results.experiment, Comparison) and any(
        study.share_stages(*two) for two in combinations(study.spec.conditions, 2)
    ):
        over += (
            " Runs of two experiments that share their first stages, as a fork and its parent do, "
            "are not independent of each other, and are compared in pairs."
        )
    judged = " Those of the judging are over its pairs, for these seeds." * bool(study.contests)
    return f"Standard errors, intervals and tests are over {over}{judged}"


def compare_with_oracle(study: ControlStudy, task: str, condition: str) -> str:
    """Say whether, and from when, a condition's returns differ from the most similar oracle's."""
    oracle = nearest(study.spec, task, condition, lambda s: s.labeller == "oracle" and _compares(s))
    if not oracle:
        return "No condition with the same episodes has the oracle compare pairs."
    return _compare_policies(study, task, condition, oracle)


def parting_round(gaps: Mapping[int, Gap]) -> int | None:
    """The round from which every gap is beyond chance and on the same side, if there is one."""
    rounds = sorted(gaps)
    for place, first in enumerate(rounds):
        later = [gaps[number] for number in rounds[place:]]
        sides = {gap.value > 0 for gap in later}
        if len(sides) == 1 and all(gap.p_value < inference.LEVEL for gap in later):
            return first
    return None


def _describe_labels(pairs: pd.DataFrame) -> str:
    """How often the labels match the oracle's: overall, by round, and by how easy the pair is."""
    judged = pairs.dropna(subset="matches_oracle")
    matches = judged.matches_oracle
    sentences = [
        f"Its answer is the oracle's on {matches.mean():.0%} of the {len(judged):,} pairs that "
        "have one."
    ]
    by_round = judged.groupby("round").matches_oracle.mean()
    if by_round.nunique() > 1:
        sentences.append(
            f"That is highest in round {by_round.idxmax()} ({by_round.max():.0%}), "
            f"and lowest in round {by_round.idxmin()} ({by_round.min():.0%})."
        )
    third = len(judged) // 3
    if third > 0:
        by_gap = (judged.left_return - judged.right_return).abs().sort_values(kind="stable").index
        closest = matches[by_gap[:third]].mean()
        farthest = matches[by_gap[-third:]].mean()
        sentences.append(
            f"It is {farthest:.0%} on the third of the pairs whose true returns differ most, "
            f"and {closest:.0%} on the closest third."
        )
    return " ".join(sentences)


def _compare_policies(study: ControlStudy, task: str, condition: str, baseline: str) -> str:
    gaps = _return_gaps(study, task, condition, baseline)
    if not gaps:
        return f"It and {baseline} have not both trained on their labels yet."
    last_round = max(gaps)
    gap = gaps[last_round]
    side = f"{abs(gap.value):,.1f} {'above' if gap.value > 0 else 'below'}"
    size = f"After round {last_round} its mean return is {side if gap.value else 'equal to'} "
    size += f"that of {baseline}"
    if pd.isna(gap.p_value):
        return f"So few {study.unit}s cannot tell whether the policies part. {size}."
    size += f" (p = {gap.p_value:.2g})."
    first_round = parting_round(gaps)
    if first_round is None:
        return f"These {study.unit}s show no round from which the policies stay apart. {size}"
    step = study.rounds(task, condition)[first_round - 1]
    return f"The policies part from round {first_round} (step {step:,}). {size}"


def _return_gaps(study: ControlStudy, task: str, condition: str, baseline: str) -> dict[int, Gap]:
    """By round, the condition's mean return less the baseline's, from then until the next round."""
    curves, names = study.curves(RETURN), (condition, baseline)
    if not all((task, name) in curves for name in names):
        return {}
    both, gaps = [curves[task, name] for name in names], {}
    reached = min(rows.step.max() for rows in both)
    for number, (start, stop) in enumerate(pairwise([*study.rounds(task, condition), reached]), 1):
        spans = [rows[rows.step.between(start, min(stop, reached), "right")] for rows in both]
        if all(map(len, spans)):
            ours, theirs = map(study.unit_means, spans)
            samples = study.matched(*names, ours, theirs)
            chance = inference.p_value(*samples, paired=study.share_stages(*names))
            gaps[number] = Gap(ours.mean() - theirs.mean(), chance)
    return gaps
