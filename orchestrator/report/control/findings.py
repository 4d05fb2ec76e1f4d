"""The report's opening: where do the labels agree, and from which round do the policies part?"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import pandas as pd

from orchestrator.report.inference import Estimate, difference
from orchestrator.report.study import Study
from orchestrator.results.normalised import nearest


def findings(study: Study) -> Iterator[tuple[str, ...]]:
    """For each task and labeller: its name, and a few sentences on its labels and its policies."""
    for (task, condition), pairs in study.rivals.items():
        yield f"{task}, {study.label(condition)}", _labels(pairs), _policies(study, task, condition)
    for task, condition in study.episodes:
        if (rating := study.spec.conditions[condition]).rates and rating.labeller != "none":
            rival = nearest(
                study.spec, condition, lambda each: not each.rates and each.labeller != "none"
            )
            if rival:
                yield f"{task}, {study.label(condition)}", _apart(study, task, condition, rival)


def preamble(study: Study) -> str:
    if study.crowds:
        return ""
    if any(each.has_votes and each.rates for each in study.spec.conditions.values()):
        why = "No crowd has compared pairs"
    elif any(settings.has_votes for settings in study.spec.conditions.values()):
        why = "No crowd's round has been sealed yet"
    else:
        why = "This experiment has no crowd (labeller: human, or simulated-crowd)"
    then = "its other teachers stand in for one" if study.rivals else "the question stays open"
    return f"{why}, so {then}."


def parting(gaps: Sequence[Estimate]) -> int | None:
    """The round from which every gap's interval lies on the same side of zero."""
    sides = [int(gap.low > 0) - int(gap.high < 0) for gap in gaps]
    if not sides or not sides[-1]:
        return None
    return 1 + max((n for n, side in enumerate(sides, 1) if side != sides[-1]), default=0)


def _labels(pairs: pd.DataFrame) -> str:
    judged = pairs.dropna(subset="matches_oracle")
    text = f"Its answer is the oracle's on {judged.matches_oracle.mean():.0%} of the "
    text += f"{len(judged):,} pairs that have one."
    rates = judged.groupby("round").matches_oracle.mean()
    if rates.nunique() > 1:
        text += f" That is highest in round {rates.idxmax()} ({rates.max():.0%}),"
        text += f" and lowest in round {rates.idxmin()} ({rates.min():.0%})."
    order = (judged.left_return - judged.right_return).abs().sort_values(kind="stable").index
    if third := len(judged) // 3:
        near, far = (judged.matches_oracle[part].mean() for part in (order[:third], order[-third:]))
        text += f" It is {far:.0%} on the third of the pairs whose true returns differ most,"
        text += f" and {near:.0%} on the closest third."
    return text


def _policies(study: Study, task: str, condition: str) -> str:
    oracle = nearest(study.spec, condition, lambda s: s.labeller == "oracle" and not s.rates)
    if not oracle:
        return "No condition has the oracle compare pairs, so there are no policies to compare."
    return _apart(study, task, condition, oracle)


def _apart(study: Study, task: str, condition: str, rival: str) -> str:
    settings, gaps = study.spec.conditions[condition], []
    both = [study.episodes.get((task, name)) for name in (condition, rival)]
    tables = [table for table in both if table is not None]
    reach = min(table.step.max() for table in tables) if len(tables) == 2 else 0
    numbers, steps = [], [*settings.round_steps, settings.steps]
    for number, (start, stop) in enumerate(pairwise(steps), 1):
        inside = (t[t.step.between(start, min(stop, reach), "right")] for t in tables)
        values = [study.values(each, "true_return").to_numpy() for each in inside]
        if len(values) == 2 and all(map(len, values)):
            numbers.append(number)
            gaps.append(difference(*values))
    if not gaps:
        return f"It and {rival} have not both trained on their labels yet."
    gap, low, high = gaps[-1]
    size = f"After round {numbers[-1]} its mean return is {abs(gap):,.1f} "
    size += f"{'above' if gap > 0 else 'below'} that of {rival}"
    if pd.isna(low):
        return f"One {study.noun} cannot tell whether the policies part. {size}."
    size += f" (95% interval of the difference: {low:+,.1f} to {high:+,.1f})."
    if place := parting(gaps):
        first = numbers[place - 1]
        return f"The policies part from round {first} (step {steps[first - 1]:,}). {size}"
    return f"These {study.noun}s show no round from which the policies stay apart. {size}"
