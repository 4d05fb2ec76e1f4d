"""A round that people label, and its votes in the store.

A round is open from the commit of its clips until that of its label stage, which is the seal.
Votes are only ever added. Which of them count is worked out from them all, so no crash, retry or
lost Redis can bend a quota.
"""

import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from orchestrator.experiments.experiment import Experiment
from orchestrator.formats.files import PAIRS, VOTES, clip_name
from orchestrator.plan.graph import Stage
from orchestrator.storage import records
from orchestrator.storage.store import overlapped
from pbrl.feedback import votes
from pbrl.labellers.instructions import instructions

SIDES = ("left", "right")


@dataclass(frozen=True)
class Vote:
    pair: int
    annotator: str
    choice: str  # About the pair's own sides, however they were shown.
    time: float
    source: Literal["page", "import"]
    swapped: bool = False  # The pair's left was shown on the right.
    seconds: float | None = None
    check: bool = False  # An attention check: one of the pair's clips was shown on both sides.
    revision: int = 0  # How often they had answered it before.

    @property
    def identity(self) -> tuple[int, str, str, bool, int]:
        """What it has in common with itself, sent again."""
        return self.pair, self.annotator, self.choice, self.check, self.revision


@dataclass(frozen=True)
class Tally:
    asked: int  # Pairs.
    answers: Sequence[Vote]  # Each annotator's last word on each pair.
    counted: Sequence[Vote]
    votes: votes.Votes  # The counted ones again, as arrays.
    missing: int
    sealable: bool  # The first round is not, until it has a usable label.

    @property
    def complete(self) -> bool:
        return self.sealable and not self.missing


def round_key(experiment: Experiment, label: Stage) -> str:
    """It tells nothing of seed or condition, and is another wherever the pairs are."""
    identity = label.id + experiment.ledger.commit(label.parents[0]).files[PAIRS]["sha256"]
    return "p" + records.checksum(identity.encode())[:9]


def pair_id(key: str, pair: int) -> str:
    return f"{key}-{pair:04d}"


class Round:
    """Holds the votes that it has read or written; `refresh` reads the rest. Thread-safe."""

    def __init__(self, experiment: Experiment, stage: Stage) -> None:
        self.experiment, self.stage = experiment, stage
        self.settings, self.task = experiment.settings_of(stage), experiment.run_of(stage).task
        self.instructions = instructions(self.task, self.settings)
        self._renders = [experiment.plan.stages[name] for name in stage.parents[1:]]
        self.pairs = self._renders[-1].pairs[1]  # With the first round's reserve.
        self.key = round_key(experiment, stage)
        self.sides, self.choices = SIDES[: self.settings.sides], votes.choices(self.settings)

        self.raw: list[Vote] = []
        self.given: Counter[str] = Counter()  # Pairs answered, by annotator.
        self.checks: dict[tuple[int, str], Vote] = {}
        self._answers: dict[tuple[int, str], tuple[Vote, Vote]] = {}  # The first and the last.
        self._folder, self._read = f"{experiment.folder}/votes/{stage.id}", set[str]()
        self._heard: set[object] = set()
        self._lock = threading.RLock()
        self._tallied: tuple[object, Tally] | None = None

    def pair_id(self, pair: int) -> str:
        return pair_id(self.key, pair)

    def clip(self, pair: int, side: str) -> bytes:
        render = next(stage for stage in self._renders if pair < stage.pairs[1])
        return self.experiment.ledger.read(render.id, clip_name(pair, side))

    @property
    def allowed(self) -> str:
        """Its choices, for a message."""
        rating = f"a whole number from 1 to {self.settings.rating.levels}"
        return f"{rating if self.settings.rates else 'left, right, equal'} or cannot tell"

    @property
    def sealed(self) -> bool:
        return self.experiment.ledger.find(self.stage.id) is not None

    def record(self, sent: Sequence[Vote]) -> None:
        """Durably, in one file. Sending a vote again adds nothing."""
        with self._lock:  # Else `refresh` could take our own file for news.
            if new := list({v.identity: v for v in sent if v.identity not in self._heard}.values()):
                data = records.encode({"votes": [vars(vote) for vote in new]})
                key = f"{self._folder}/{records.checksum(data)[:32]}.json"
                self.experiment.store.write(key, data)
                self._absorb(key, new)

    def refresh(self) -> list[Vote]:
        """Read what others have recorded, and return that."""
        found: list[Vote] = []
        store = self.experiment.store
        keys = [k for k in store.keys(self._folder) if k not in self._read and k.endswith(".json")]
        for key, new in zip(keys, overlapped(store, self._load, keys), strict=True):
            if self._absorb(key, new):
                found += new
        return found

    def voters(self) -> list[tuple[int, str]]:
        """Each (pair, annotator) that has an answer."""
        with self._lock:
            return list(self._answers)

    def tally(self, excluded: Collection[str]) -> Tally:
        with self._lock:
            state, answers = (len(self.raw), frozenset(excluded)), list(self._answers.values())
        if not self._tallied or self._tallied[0] != state:
            tally = self._count(answers, excluded, capped=True)
            if not tally.sealable and not tally.missing:  # Only further votes can give a label.
                tally = self._count(answers, excluded, capped=False)
            self._tallied = state, tally
        return self._tallied[1]

    def _count(
        self, answers: list[tuple[Vote, Vote]], excluded: Collection[str], *, capped: bool
    ) -> Tally:
        """Imported votes all count. Those from the page count in order, up to the quota."""
        quota, filled, counted = self.settings.votes_per_pair, [0] * self.pairs, []
        answers.sort(key=lambda answer: (answer[0].time, answer[0].annotator))
        for first, last in answers:
            room = (
                not capped or filled[last.pair] < quota or "import" in (first.source, last.source)
            )
            if room and last.annotator not in excluded:
                filled[last.pair] += 1
                counted.append(last)
        rows = ((vote.pair, vote.annotator, vote.choice) for vote in counted)
        coded = votes.Votes.of(self.pairs, rows, self.choices)
        sealable = self.stage.round > 1 or (
            not np.isnan(votes.labels(coded, self.settings.aggregation)).all()
        )
        asked = self.settings.rounds.pairs
        if any(filled[asked:]) or (not sealable and min(filled[:asked]) >= quota):
            asked = self.pairs
        missing = sum(max(0, quota - count) for count in filled[:asked])
        return Tally(asked, [last for _, last in answers], counted, coded, missing, sealable)

    def _load(self, key: str) -> list[Vote]:
        if (record := records.read(self.experiment.store, key)) is None:
            raise records.damaged(self.experiment.store, key, "is missing")
        return [Vote(**vote) for vote in record["votes"]]

    def _absorb(self, key: str, new: Sequence[Vote]) -> bool:
        with self._lock:
            if key in self._read:
                return False
            self._read.add(key)
            self.raw += new
            self._heard.update(vote.identity for vote in new)
            for vote in new:
                slot = vote.pair, vote.annotator
                if vote.check:
                    self.checks[slot] = max(self.checks.get(slot, vote), vote, key=_when)
                    continue
                self.given[vote.annotator] += slot not in self._answers
                first, last = self._answers.get(slot, (vote, vote))
                self._answers[slot] = min(first, vote, key=_when), max(last, vote, key=_when)
        return True


def _when(vote: Vote) -> tuple[float, str]:
    return vote.time, vote.choice


def sealed_votes(experiment: Experiment, stage: Stage) -> set[tuple[int, str, float]]:
    """The pair, annotator and time of each vote that counted in a sealed round."""
    from orchestrator.formats import (
        tables,  # Arrow is slow to import, and `status` has no use for it.
    )

    table = tables.decode(experiment.ledger.read(stage.id, VOTES))
    columns = (table[name][table["counted"]].tolist() for name in ("pair", "annotator", "time"))
    return set(zip(*columns, strict=True))


def asked_so_far(experiment: Experiment, committed: Collection[str]) -> Iterator[Stage]:
    """The label stages of the rounds that have opened, sealed or not."""
    for stage in experiment.plan.stages.values():
        if experiment.awaits_people(stage) and all(name in committed for name in stage.parents):
            yield stage


def read_rounds(experiment: Experiment, *, sealed_too: bool = False) -> list[Round]:
    """The open rounds, with their votes."""
    committed = experiment.ledger.committed()
    stages = asked_so_far(experiment, committed)
    rounds = [Round(experiment, s) for s in stages if sealed_too or s.id not in committed]
    for each in rounds:
        each.refresh()
    return rounds
