"""The codes that paid participants have earned, and each person's totals over all rounds.

A participant earns one code in each study that they come by. It is stored before it is shown, and
is theirs from then on. `workers.service.states` says what earns it.
"""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict

from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling.annotators import name_key, spellings
from orchestrator.labelling.rounds import Round
from orchestrator.store import layout, records
from orchestrator.store.schemas import Completion

PASSES_A_CHECK = ("equal", "cannot_tell")  # Two equal clips leave nothing to prefer.


class PersonTotals(TypedDict):
    """One person's work in all rounds, as `pbrl label people --json` prints it."""

    annotator: str
    answers: int
    seconds: float  # At work on their answers, with attention checks and changes.
    checks_passed: int
    checks: int
    code: str | None  # The last of `codes`.
    codes: list[str]  # One for each study that they have completed, the oldest first.
    excluded: bool


class History(NamedTuple):
    """What a participant has completed, as seen from the study that they have come by."""

    this: Completion | None
    before: Completion | None  # The latest before it. Their work up to then belongs to others.


def history(completed: Sequence[Completion], study: str, code: str | None) -> History:
    """Find a study among someone's `completions`: by the platform's id, or else by its code."""
    before = None
    for each in completed:
        if (each.study == study) if each.study and study else (each.code == code):
            return History(each, before)
        before = each
    return History(None, before)


def give_code(
    experiment: Experiment, annotator: str, code: str, answers: int, study: str = ""
) -> Completion:
    """Store that a participant has completed a study. If that is stored already, it stands."""
    key = layout.completion(experiment.folder, annotator, study or code)
    completion = Completion(annotator, code, answers, time.time(), study)
    records.create(experiment.store, key, completion)
    stored = records.load_if_sound(experiment.store, key, Completion) or completion
    records.create(experiment.store, layout.backup(key), stored)
    return stored


def completions(experiment: Experiment) -> dict[str, list[Completion]]:
    """Return each participant's, the oldest first and from either copy, by their `name_key`."""
    folder = layout.completions(experiment.folder)
    stored = {
        each
        for place in (layout.backup(folder), folder)
        for each in records.load_all(experiment.store, place, Completion, skip_damaged=True)
    }
    found: dict[str, list[Completion]] = {}
    for each in sorted(stored, key=lambda each: each.time):
        found.setdefault(name_key(each.annotator), []).append(each)
    return found


def totals(
    rounds: Iterable[Round],
    completed: Mapping[str, Sequence[Completion]],
    excluded: Collection[str],
) -> list[PersonTotals]:
    """Return those of all who have answered or are excluded, by name."""
    answers, seconds, checks, passed = (Counter[str]() for _ in range(4))
    voters: set[str] = set()
    for round_ in rounds:  # Of each a copy, since another thread may add to it.
        voters.update(vote.annotator for vote in list(round_.raw))
        answers.update(dict(round_.given))
        seconds.update(dict(round_.seconds))
        for (_, key), check in list(round_.checks.items()):
            checks[key] += 1
            passed[key] += check.choice in PASSES_A_CHECK
    codes = {key: [each.code for each in own] for key, own in completed.items()}
    excluded_names = spellings(excluded)
    names = excluded_names | {key: own[0].annotator for key, own in completed.items()}
    names |= spellings(voters)
    return [
        PersonTotals(
            annotator=names[key],
            answers=answers[key],
            seconds=round(seconds[key], 1),
            checks_passed=passed[key],
            checks=checks[key],
            code=codes[key][-1] if key in codes else None,
            codes=codes.get(key, []),
            excluded=key in excluded_names,
        )
        for key in sorted(names, key=names.__getitem__)
    ]
