"""Figures on the open rounds and their annotators, for `pbrl status` and the owner's page."""

import statistics
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict

import numpy as np

from orchestrator.labelling.annotators import name_key, spellings
from orchestrator.labelling.participants import PASSES_A_CHECK
from orchestrator.labelling.rounds import Round
from orchestrator.labelling.tally import Tally
from orchestrator.store.schemas import Vote
from pbrl.feedback import agreement
from pbrl.feedback.votes import CHOICES, Votes

_PACE_SECONDS = 600  # The time left is judged by the votes of this last while.
_LEAST_VOTES_FOR_PACE = 5


class RoundOverview(TypedDict):
    """One open round. A measure of agreement is None where it is not defined."""

    run: str  # The first, if several share the round.
    round: int  # Below 0 for a round of judging.
    name: str  # The two in words.
    feedback: str
    pairs: int
    votes_per_pair: int
    votes: int
    missing: int
    complete: bool
    votes_by_pair: list[int]
    fleiss_kappa: float | None
    krippendorff_alpha: float | None
    mean_agreement: float | None
    compared_pairs: int  # Those with two votes or more, on which the last three rest.
    note: str | None  # That they are too few, if they are.


class AnnotatorOverview(TypedDict):
    """One annotator, over all the rounds given."""

    annotator: str
    votes: int
    median_seconds: float | None
    left_share: float | None  # Of the votes for a side, those for the clip shown on the left.
    mean_rating: float | None  # None too if they have rated on several scales.
    checks_passed: int
    checks: int
    agreement: float | None  # Of the others' votes on the same pairs, the share that are alike.
    excluded: bool
    mean_rating_by_scale: dict[int, float]  # By the scale's number of levels.


class Overview(TypedDict):
    """What `pbrl status --json` prints under `labelling`."""

    seconds_left: int | None
    rounds: list[RoundOverview]
    annotators: list[AnnotatorOverview]


def overview(
    rounds: Sequence[Round], excluded: Collection[str], sealed: Sequence[Round] = ()
) -> Overview:
    """Return the figures of these rounds, in which the `excluded` annotators do not count.

    Each annotator's figures cover the `sealed` rounds too.
    """
    tallies = {round_: round_.tally(excluded) for round_ in rounds}
    earlier = {round_: round_.tally(excluded) for round_ in sealed}
    return Overview(
        seconds_left=_seconds_left(tallies.values()),
        rounds=[_round(round_, tally) for round_, tally in tallies.items()],
        annotators=_annotators(earlier | tallies, excluded),
    )


def _seconds_left(tallies: Collection[Tally]) -> int | None:
    now = time.time()
    times = (vote.time for tally in tallies for vote in tally.counted if vote.source == "page")
    recent = [when for when in times if when > now - _PACE_SECONDS]
    if len(recent) < _LEAST_VOTES_FOR_PACE:
        return None
    missing = sum(tally.missing for tally in tallies)
    return round(missing * (now - min(recent)) / len(recent))


def _round(round_: Round, tally: Tally) -> RoundOverview:
    figures = round_.feedback.agreement(tally.votes)
    return RoundOverview(
        run=round_.stage.runs[0],
        round=round_.stage.round,
        name=round_.stage.round_name,
        feedback=round_.settings.feedback,
        pairs=tally.asked,
        votes_per_pair=round_.settings.votes_per_pair,
        votes=len(tally.counted),
        missing=tally.missing,
        complete=tally.complete,
        votes_by_pair=tally.votes_by_pair(),
        fleiss_kappa=figures.get("fleiss_kappa"),
        krippendorff_alpha=figures["krippendorff_alpha"],
        mean_agreement=figures.get("mean_agreement"),
        compared_pairs=figures["compared_pairs"],
        note=agreement.caveat(figures["compared_pairs"])
        if round_.settings.votes_per_pair > 1
        else None,
    )


def _annotators(tallies: dict[Round, Tally], excluded: Collection[str]) -> list[AnnotatorOverview]:
    answers: defaultdict[str, list[Vote]] = defaultdict(list)
    checks: defaultdict[str, list[Vote]] = defaultdict(list)
    ratings: defaultdict[str, dict[int, list[int]]] = defaultdict(dict)  # And then by scale.
    for round_, tally in tallies.items():
        levels = round_.feedback.levels(round_.settings)
        for vote in tally.answers:
            answers[name_key(vote.annotator)].append(vote)
            if levels and vote.choice.isdigit():
                ratings[name_key(vote.annotator)].setdefault(levels, []).append(int(vote.choice))
        for check in list(round_.checks.values()):  # A copy, since another thread may add to it.
            checks[name_key(check.annotator)].append(check)
    excluded_keys = set(map(name_key, excluded))
    agreeing = _agreement_with_the_others(tallies, excluded_keys)
    voters = (vote.annotator for votes in (*answers.values(), *checks.values()) for vote in votes)
    names = spellings(excluded) | spellings(voters)
    return [
        _annotator(
            names[key],
            answers[key],
            checks[key],
            ratings[key],
            agreeing.get(key),
            excluded=key in excluded_keys,
        )
        for key in sorted(names, key=names.__getitem__)
    ]


def _annotator(
    name: str,
    answers: Sequence[Vote],
    checks: Sequence[Vote],
    ratings: Mapping[int, Sequence[int]],
    agreeing: float | None,
    *,
    excluded: bool,
) -> AnnotatorOverview:
    seconds = [vote.seconds for vote in answers if vote.seconds is not None]
    for_a_side = [vote for vote in answers if vote.choice in ("left", "right")]
    for_shown_left = [vote for vote in for_a_side if (vote.choice == "left") != vote.swapped]
    means = {levels: statistics.fmean(ratings[levels]) for levels in sorted(ratings)}
    return AnnotatorOverview(
        annotator=name,
        votes=len(answers),
        median_seconds=statistics.median(seconds) if seconds else None,
        left_share=len(for_shown_left) / len(for_a_side) if for_a_side else None,
        mean_rating=next(iter(means.values())) if len(means) == 1 else None,
        checks_passed=len([check for check in checks if check.choice in PASSES_A_CHECK]),
        checks=len(checks),
        agreement=agreeing,
        excluded=excluded,
        mean_rating_by_scale=means,
    )


def _agreement_with_the_others(
    tallies: dict[Round, Tally], excluded_keys: Collection[str]
) -> dict[str, float | None]:
    """Treat the rounds as one, by numbering their pairs on from round to round."""
    rows = []
    pairs = 0
    for round_, tally in tallies.items():
        rows += [
            (pairs + vote.pair, name_key(vote.annotator), vote.choice) for vote in tally.answers
        ]
        pairs += round_.pairs
    keys = list(dict.fromkeys(key for _, key, _ in sorted(rows)))  # As `Votes.of` numbers them.
    counting = np.array([key not in excluded_keys for key in keys], bool)
    choices = tuple(dict.fromkeys(choice for round_ in tallies for choice in round_.choices))
    shares = agreement.with_the_others(Votes.of(pairs, rows, choices or CHOICES), counting)
    return dict(zip(keys, shares, strict=True))
