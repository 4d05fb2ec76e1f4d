"""The open rounds and their annotators, for `status` and the owner's page."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from orchestrator.labelling.rounds import Round, Tally, Vote
from pbrl.feedback import agreement
from pbrl.feedback.votes import CHOICES, Votes

_PACE_SECONDS = 600  # Time left is judged by the votes of this last while.
_LEAST_FOR_PACE = 5


def overview(rounds: Sequence[Round], excluded: Collection[str]) -> dict[str, Any]:
    tallies = [each.tally(excluded) for each in rounds]
    now = time.time()
    times = (vote.time for tally in tallies for vote in tally.counted if vote.source == "page")
    recent = [when for when in times if when > now - _PACE_SECONDS]
    seconds_left = None
    if len(recent) >= _LEAST_FOR_PACE:
        seconds_left = round(sum(t.missing for t in tallies) * (now - min(recent)) / len(recent))
    return {
        "seconds_left": seconds_left,
        "rounds": [_round(*both) for both in zip(rounds, tallies, strict=True)],
        "annotators": _annotators(rounds, tallies, excluded),
    }


def _round(asked: Round, tally: Tally) -> dict[str, Any]:
    figures = agreement.statistics(tally.votes)
    return {
        "run": asked.stage.runs[0],
        "round": asked.stage.round,
        "feedback": asked.settings.feedback,
        "pairs": tally.asked,
        "votes_per_pair": asked.settings.votes_per_pair,
        "votes": len(tally.counted),
        "missing": tally.missing,
        "complete": tally.complete,
        "votes_by_pair": tally.votes.counts().sum(1)[: tally.asked].tolist(),
        "fleiss_kappa": figures.get("fleiss_kappa"),
        "krippendorff_alpha": figures["krippendorff_alpha"],
        "mean_agreement": figures.get("mean_agreement"),
    }


def _annotators(
    rounds: Sequence[Round], tallies: Sequence[Tally], excluded: Collection[str]
) -> list[dict[str, Any]]:
    answers: defaultdict[str, list[Vote]] = defaultdict(list, {name: [] for name in excluded})
    checks: Counter[tuple[str, bool]] = Counter()
    rows, first = [], 0
    for asked, tally in zip(rounds, tallies, strict=True):
        for vote in tally.answers:
            answers[vote.annotator].append(vote)
            rows.append((first + vote.pair, vote.annotator, vote.choice))
        first += asked.pairs
        for check in list(asked.checks.values()):  # Two equal clips leave nothing to prefer.
            checks[check.annotator, check.choice in ("equal", "cannot_tell")] += 1
            answers.setdefault(check.annotator, [])
    in_order = dict.fromkeys(name for _, name, _ in sorted(rows))  # As `Votes.of` numbers them.
    counting = np.array([name not in excluded for name in in_order], bool)
    choices = tuple(dict.fromkeys(choice for asked in rounds for choice in asked.choices))
    shares = agreement.with_the_others(Votes.of(first, rows, choices or CHOICES), counting)
    agreeing = dict(zip(in_order, shares, strict=True))
    found = []
    for name, votes in sorted(answers.items()):
        seconds = [vote.seconds for vote in votes if vote.seconds is not None]
        lefts = [(v.choice == "left") != v.swapped for v in votes if v.choice in ("left", "right")]
        ratings = [int(vote.choice) for vote in votes if vote.choice.isdigit()]
        found.append(
            {
                "annotator": name,
                "votes": len(votes),
                "median_seconds": statistics.median(seconds) if seconds else None,
                "left_share": statistics.fmean(lefts) if lefts else None,
                "mean_rating": statistics.fmean(ratings) if ratings else None,
                "checks_passed": checks[name, True],
                "checks": checks[name, True] + checks[name, False],
                "agreement": agreeing.get(name),
                "excluded": name in excluded,
            }
        )
    return found
