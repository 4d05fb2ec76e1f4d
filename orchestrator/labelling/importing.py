"""`pbrl label import` and `pbrl agreement`: what is done with a file of votes."""

import time
from collections import defaultdict
from typing import Any

import numpy as np

from orchestrator.errors import BadInput, quoted
from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling.annotators import excluded
from orchestrator.labelling.rounds import Round, Vote, read_rounds
from orchestrator.labelling.vote_files import Row, read_votes
from pbrl.feedback import agreement, ratings
from pbrl.feedback.votes import CHOICES, Votes, plurality

_CODES = {"-1", "0", "0.5", "1", "2", "cannot_tell"}


def import_votes(experiment: Experiment, path: str, annotator: str | None) -> dict[str, int]:
    """Nothing is stored unless every row is good. A vote that was ever stored is not again."""
    rows, rounds = read_votes(path, annotator), read_rounds(experiment, sealed_too=True)
    barred = excluded(experiment)
    pairs = {r.pair_id(pair): (r, pair) for r in rounds for pair in range(r.tally(barred).asked)}
    stored = {(r, v.pair, v.annotator, v.choice) for r in rounds for v in r.raw if not v.check}
    latest = {(r, v.pair, v.annotator): v.choice for r in rounds for v in r.tally(barred).answers}
    changed = outdated = 0
    seen: dict[tuple[str, str], Row] = {}
    new: defaultdict[Round, list[Vote]] = defaultdict(list)
    now = time.time()
    for row in rows:
        if not (place := pairs.get(row.pair_id.lower())):
            raise BadInput(
                f"{row.where}: {experiment.name} has no pair {quoted(row.pair_id)}; "
                "use the pair_id of `pbrl label export`"
            )
        if row.choice not in place[0].choices:
            raise BadInput(
                f"{row.where}: the choice {quoted(row.choice)} is not {place[0].allowed}"
            )
        first = seen.setdefault((row.pair_id.lower(), row.annotator), row)
        if first.choice != row.choice:
            raise BadInput(
                f"{row.where}: {quoted(row.annotator)} answers this pair otherwise at {first.where}"
            )
        differs = first is row and latest.get((*place, row.annotator), row.choice) != row.choice
        if (*place, row.annotator, row.choice) in stored:
            outdated += differs
        elif first is row:
            changed += differs
            vote = Vote(place[1], row.annotator, row.choice, now, "import", seconds=row.seconds)
            new[place[0]].append(vote)
    late = sum(len(votes) for each, votes in new.items() if each.sealed)
    for each, votes in new.items():
        each.record(votes)
    added = sum(map(len, new.values()))
    return {
        "added": added - late,
        "late": late,
        "repeated": len(rows) - added,
        "changed": changed,
        "outdated": outdated,
        "missing": sum(each.tally(barred).missing for each in rounds if not each.sealed),
    }


def agreement_in(path: str, against: str | None) -> dict[str, Any]:
    """Every row is a vote. A file without annotators is taken as one annotator's."""
    files = [read_votes(each, "unnamed") for each in filter(None, [path, against])]
    ids = dict.fromkeys(row.pair_id for rows in files for row in rows)
    numbers = {pair_id: number for number, pair_id in enumerate(ids)}
    if any(row.choice not in CHOICES for rows in files for row in rows):
        if against:
            raise BadInput("--against: compares votes on pairs, and here are ratings")
        return _on_ratings(files[0], numbers)
    ours, *theirs = (
        Votes.of(len(numbers), ((numbers[row.pair_id], row.annotator, row.choice) for row in rows))
        for rows in files
    )
    figures = agreement.statistics(ours)
    for other in theirs:
        figures["matching"] = agreement.matching(*(plurality(v.counts()) for v in (ours, other)))
    return figures


def _on_ratings(rows: list[Row], numbers: dict[str, int]) -> dict[str, Any]:
    if side := next((r for r in rows if r.choice in CHOICES and r.choice != "cannot_tell"), None):
        number = next(row for row in rows if row.choice not in CHOICES)
        raise BadInput(
            f"{number.where}: the choice {quoted(number.choice)} is a rating, but {side.where} "
            "compares a pair; keep the two kinds in separate files"
        )
    if not rows[0].under_rating and {row.choice for row in rows} <= _CODES:
        raise BadInput(
            f"{rows[0].where}: these choices could be ratings or codes for sides; write left, "
            "right and equal, or name the column rating"
        )
    columns = [numbers[row.pair_id] for row in rows], [row.annotator for row in rows]
    values = [np.nan if row.choice in CHOICES else float(row.choice) for row in rows]
    return ratings.statistics(np.array(columns[0]), np.array(columns[1], object), np.array(values))
