"""What is left of people's damaged records, what is lost, and why a total may be too low."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json

from orchestrator.errors import Damaged, quoted
from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling.annotators import name_key
from orchestrator.labelling.answered import voted_rounds
from orchestrator.labelling.rounds import Round, damage_in, readable_votes
from orchestrator.spec.plan import Stage
from orchestrator.store import backups, layout, records
from orchestrator.store.base import overlapped
from orchestrator.store.schemas import Completion, LinkRecord, Loss, Vote, VoteBatch
from orchestrator.system.terminal import counted

# It finds a vote in what is no longer JSON. Nothing that it finds is ever stored.
_PAIR_AND_ANNOTATOR = re.compile(rb'"pair": (\d{1,9}), "annotator": ("(?:[^"\\]|\\.)*")')
_TIME = re.compile(rb'"time": (\d+\.\d+)')


class Salvage(NamedTuple):
    """What is left of a damaged file of votes that has no sound backup."""

    label: Stage
    whole: VoteBatch | None  # Those of its votes that can be stored again.
    lost: str  # What is lost of it, in words, if anything is.


def salvage(
    label: Stage, files: Mapping[str, bytes], only_sealed: Sequence[Vote]
) -> dict[str, Salvage]:
    """Return what is left of a round's damaged files, by key.

    `only_sealed` are the votes that the round's seal has, and no sound file. A seal has either all
    of a file's votes or, if the file came later, none.
    """
    marks = {key: _marks(data) for key, data in files.items()}
    sealed = {(vote.pair, vote.annotator, vote.time) for vote in only_sealed}
    unreadable = [key for key in files if not marks[key]]
    unclaimed = {mark[2] for mark in sealed} - {mark[2] for each in marks.values() for mark in each}
    found = {}
    for key, data in files.items():
        if sealed & marks[key] or (unreadable == [key] and unclaimed):
            found[key] = Salvage(label, None, "")
            continue
        whole = _start_of(data)
        what = _what_is_lost(data, whole)
        if what and only_sealed and not marks[key]:
            what += ", unless they came before the round was sealed"
        where = label.round_name
        name = key.rpartition("/")[2]
        found[key] = Salvage(label, whole, what and f"{where}: lost from {name}: {what}.")
    return found


def lost_decision(experiment: Experiment, key: str) -> str:
    """Say what is lost with an exclusion or a completion. For any other key, return nothing."""
    folder = experiment.folder
    if not key.startswith((layout.exclusions(folder), layout.completions(folder))):
        return ""
    links = records.load_all(experiment.store, layout.links(folder), LinkRecord, skip_damaged=True)
    votes = readable_votes(experiment.store, layout.votes(folder))
    names = {vote.annotator for vote in votes} | {link.name for link in links}
    by_key = {at(folder, n): n for n in names for at in (layout.exclusion, layout.completion)}
    name = by_key.get(re.sub(r"-\w+\.json$", ".json", key))  # Without a completion's study.
    who = quoted(name) if name else "someone who has no stored vote"
    if key.startswith(layout.completions(folder)):
        return f"It is lost which completion code was given to {who}."
    return f"It is lost whether {who} was excluded; if so, repeat `pbrl label exclude`."


def noted(experiment: Experiment) -> list[str]:
    """Return what earlier repairs could not recover."""
    folder = layout.losses(experiment.folder)
    return [
        loss.what for loss in records.load_all(experiment.store, folder, Loss, skip_damaged=True)
    ]


def gaps(experiment: Experiment, rounds: Sequence[Round]) -> list[str]:
    """Return each reason why people's totals over these rounds, the sealed too, may be wrong."""
    store = experiment.store
    found = [*damage_in(experiment, rounds), *noted(experiment)]

    def check(key: str) -> None:
        try:
            done = backups.load(store, key, Completion)
        except Damaged as error:
            found.append(str(error))
            return
        if done.answers > sum(round_.given[name_key(done.annotator)] for round_ in rounds):
            answers = counted(done.answers, "answer")
            found.append(f"{quoted(done.annotator)} earned a code with {answers}; fewer are found")

    overlapped(store, check, backups.keys(store, layout.completions(experiment.folder)))
    shown = {round_.stage.id for round_ in rounds}
    others = [
        *(vote for round_ in rounds for vote in round_.foreign),
        *(
            vote
            for stage in filter(experiment.awaits_people, voted_rounds(experiment))
            if stage.id not in shown
            for vote in readable_votes(store, layout.votes(experiment.folder, stage.id))
        ),
    ]
    if left_out := _by_person((vote.pair, vote.annotator) for vote in others if not vote.check):
        each = ", ".join(f"{len(pairs):,} by {quoted(name)}" for name, pairs in left_out.items())
        found.append(f"the totals leave out votes on pairs that damage has withdrawn: {each}")
    return found


def _readable(data: bytes) -> list[tuple[int, str]]:
    """The pair and annotator of each vote that a damaged file still shows."""
    found = []
    for pair, name in _PAIR_AND_ANNOTATOR.findall(data):
        with suppress(ValueError):
            found.append((int(pair), from_json(name)))
    return found


def _marks(data: bytes) -> set[tuple[int, str, float]]:
    """The same with each vote's time, which tells it from any other."""
    return {
        (*votes[0], float(when[1]))
        for text in data.split(b"}, {")
        if (votes := _readable(text)) and (when := _TIME.search(text))
    }


def _cut_record(data: bytes) -> dict[str, Any]:
    """What is left of the record in a file that was cut short. An altered one is not trusted."""
    with suppress(ValueError):
        from_json(data)
        return {}
    with suppress(ValueError, KeyError, TypeError):
        return dict(from_json(data.rstrip(b"\0"), allow_partial=True)["record"])
    return {}


def _start_of(data: bytes) -> VoteBatch | None:
    """The whole votes in a file that was cut short."""
    record = _cut_record(data)
    whole = [vote for vote in record.get("votes", []) if "revision" in vote]
    return VoteBatch.from_json(record | {"votes": whole}) if whole else None


def _what_is_lost(data: bytes, whole: VoteBatch | None) -> str:
    """The votes of a damaged file beyond the `whole` ones, as far as the file still tells."""
    kept, record = len(whole.votes) if whole else 0, _cut_record(data)
    named = _readable(data)[kept:]
    parts = [
        f"{counted(len(pairs), 'vote')} by {quoted(name)} (pair {', '.join(map(str, pairs))})"
        for name, pairs in _by_person(named).items()
    ]
    # A file lists a fingerprint for each vote before the votes, so a cut one tells their number.
    total = len(record.get("segments", ())) if "votes" in record else data.count(b'"pair": ')
    is_known = bool(total) and (bool(record) or data.endswith(b"]}}"))
    if not is_known:
        parts.append(f"an unknown number of {'further ' if parts or kept else ''}votes")
    elif unnamed := max(total - kept - len(named), 0):
        parts.append(f"{counted(unnamed, 'vote')} whose annotator cannot be read")
    return " and ".join(parts)


def _by_person(votes: Iterable[tuple[int, str]]) -> dict[str, list[int]]:
    """The pairs of each annotator, under the first spelling of their name."""
    names: dict[str, str] = {}
    pairs: defaultdict[str, list[int]] = defaultdict(list)
    for pair, name in sorted(votes):
        pairs[names.setdefault(name_key(name), name)].append(pair)
    return dict(sorted(pairs.items()))
