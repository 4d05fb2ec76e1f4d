"""What the report says of the labels: where do they agree, and when do the policies part?"""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import pandas as pd

from orchestrator.report.control.inference import Estimate, difference_of_means
from orchestrator.report.control.study import ControlStudy
from orchestrator.report.interface import Finding
from orchestrator.results.normalised import nearest
from pbrl.feedback import feedback_of
from pbrl.labellers import labeller_of
from pbrl.queries.schedule import round_steps


def findings(study: ControlStudy) -> Iterator[Finding]:
    """Set each labeller against the oracle, and then each rating condition against comparisons."""
    for (task, condition), pairs in study.pairs_to_match.items():
        paragraphs = [_describe_labels(pairs), compare_with_oracle(study, task, condition)]
        yield Finding(f"{task}, {study.label(condition)}", paragraphs, of_labels=True)
    for task, condition in study.episodes:
        settings = study.spec.conditions[condition]
        if not feedback_of(settings).is_comparison and labeller_of(settings).gives_labels:
            baseline = nearest(
                study.spec,
                condition,
                lambda each: feedback_of(each).is_comparison and labeller_of(each).gives_labels,
            )
            if baseline:
                paragraphs = [_compare_policies(study, task, condition, baseline)]
                yield Finding(f"{task}, {study.label(condition)}", paragraphs, of_labels=True)


def preamble(study: ControlStudy) -> str:
    """Why a study has no crowd to compare with the oracle. It is empty if it has one."""
    if study.voted_pairs or not study.follows_paper:
        return ""
    if any(
        labeller_of(each).gives_votes and not feedback_of(each).is_comparison
        for each in study.spec.conditions.values()
    ):
        why = "No crowd has compared pairs"
    else:
        why = "No crowd's round has been sealed yet"
    if study.pairs_to_match:
        return f"{why}, so its other teachers stand in for one."
    return f"{why}, so the question stays open."


def error_bars(study: ControlStudy) -> str:
    """What the error bars cover, which depends on what the seeds share."""
    if study.unit == "replicate":
        return (
            "Error bars and intervals are over replicates, which share nothing. The mean of a "
            "replicate's seeds counts as one value."
        )
    shared = []
    if study.spec.share_start:
        shared.append("one exploration and the first round")
    if study.seeds_share_pairs:
        shared.append("each round's pairs and votes")
    if shared:
        return (
            f"Error bars and intervals are over seeds that share {', and '.join(shared)}. "
            "They cover the draw of labels and the training, but not a new study; "
            "the setting replicates covers that."
        )
    return "Error bars and intervals are over seeds, which are independent."


def compare_with_oracle(study: ControlStudy, task: str, condition: str) -> str:
    """Say whether, and from when, a condition's returns differ from the most similar oracle's."""
    oracle = nearest(
        study.spec, condition, lambda s: s.labeller == "oracle" and feedback_of(s).is_comparison
    )
    if not oracle:
        return "No condition has the oracle compare pairs, so there are no policies to compare."
    return _compare_policies(study, task, condition, oracle)


def parting_round(gaps: Mapping[int, Estimate]) -> int | None:
    """The round from which every gap's interval lies on the same side of zero, if there is one."""
    rounds = sorted(gaps)
    for place, first in enumerate(rounds):
        later = [gaps[number] for number in rounds[place:]]
        if all(gap.low > 0 for gap in later) or all(gap.high < 0 for gap in later):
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
    side = "above" if gap.value > 0 else "below"
    size = (
        f"After round {last_round} its mean return is {abs(gap.value):,.1f} {side} "
        f"that of {baseline}"
    )
    if pd.isna(gap.low):
        return f"One {study.unit} cannot tell whether the policies part. {size}."
    size += f" (95% interval of the difference: {gap.low:+,.1f} to {gap.high:+,.1f})."
    first_round = parting_round(gaps)
    if first_round is None:
        return f"These {study.unit}s show no round from which the policies stay apart. {size}"
    step = round_steps(study.spec.conditions[condition])[first_round - 1]
    return f"The policies part from round {first_round} (step {step:,}). {size}"


def _return_gaps(
    study: ControlStudy, task: str, condition: str, baseline: str
) -> dict[int, Estimate]:
    """By round, the condition's mean return less the baseline's, from then until the next round."""
    ours = study.episodes.get((task, condition))
    theirs = study.episodes.get((task, baseline))
    if ours is None or theirs is None:
        return {}
    both_reached = min(ours.step.max(), theirs.step.max())
    settings = study.spec.conditions[condition]
    gaps = {}
    for number, (start, stop) in enumerate(pairwise([*round_steps(settings), settings.steps]), 1):
        end = min(stop, both_reached)
        our_means = study.unit_means(ours[ours.step.between(start, end, "right")], "true_return")
        their_means = study.unit_means(
            theirs[theirs.step.between(start, end, "right")], "true_return"
        )
        if not our_means.empty and not their_means.empty:
            gaps[number] = difference_of_means(our_means.to_numpy(), their_means.to_numpy())
    return gaps
