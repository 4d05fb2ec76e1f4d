"""A round that people or a model label, and its votes in the store.

A round is open from the commit of its clips until that of its label stage, which is the seal.
Votes are only ever added. Which of them count is worked out from them all, so no crash, retry or
lost Redis can bend a quota.

A vote is stored with a fingerprint of the segments that were shown, and counts for no others.
"""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from orchestrator.errors import Damaged
from orchestrator.experiments.experiment import Experiment, given_name
from orchestrator.labelling.annotators import name_key
from orchestrator.labelling.sealed import raw_votes
from orchestrator.labelling.tally import Answer, Tally, count
from orchestrator.spec.plan import Stage
from orchestrator.store import backups, layout, migrations, records
from orchestrator.store.base import Store, overlapped
from orchestrator.store.envelope import checksum
from orchestrator.store.layout import GIVEN_EXAMPLE, PAIRS, clip_name
from orchestrator.store.schemas import Vote, VoteBatch
from pbrl.feedback import feedback_of
from pbrl.labellers.people import instructions

SIDES = ("left", "right")


class Slot(NamedTuple):
    """One annotator's place on one pair."""

    pair: int
    annotator: str


class VoteId(NamedTuple):
    """What finds a vote again in a sealed round's table."""

    pair: int
    annotator: str
    time: float

    @staticmethod
    def of(vote: Vote) -> "VoteId":
        """Return the id of a vote."""
        return VoteId(vote.pair, vote.annotator, vote.time)


class Work(NamedTuple):
    """What one annotator has answered, whether or not it is used."""

    pairs: int
    checks: int


class _CachedTally(NamedTuple):
    votes_seen: int
    excluded: frozenset[str]
    tally: Tally


def round_key(experiment: Experiment, label: Stage) -> str:
    """Return a round's public name. It hides seed and condition, and changes if the pairs do."""
    pairs_file = experiment.ledger.commit(label.parents[0]).files[PAIRS]
    return "p" + checksum((label.id + pairs_file["sha256"]).encode())[:9]


def pair_id(key: str, pair: int) -> str:
    """Return the public name of a pair in the round with this key."""
    return f"{key}-{pair:04d}"


def clip_of(experiment: Experiment, label: Stage, pair: int, side: str) -> bytes:
    """Return the MP4 video of one side of one of a label stage's pairs."""
    parents = map(experiment.plan.stages.__getitem__, label.parents)
    render = next(each for each in parents if each.kind == "render" and pair < each.pairs[1])
    return experiment.ledger.read(render.id, clip_name(pair, side))


def fingerprints(pairs_file: bytes) -> list[str]:
    """Return one for the segments of each pair."""
    from orchestrator.store import tables  # Arrow is slow to import.

    pairs = tables.decode(pairs_file)
    return list(map(tables.fingerprint, pairs["observation"], pairs["action"]))


def store_batch(experiment: Experiment, label: Stage, batch: VoteBatch) -> str:
    """Write a file of votes and its backup durably, and return its key."""
    data = records.encode(batch.to_json())
    key = layout.vote_batch(experiment.folder, label.id, data)
    backups.write(experiment.store, key, data)
    return key


def readable_votes(store: Store, folder: str) -> set[Vote]:
    """Return the votes in the sound files under a folder, whatever they are about."""
    batches = records.load_all(store, folder, VoteBatch, skip_damaged=True)
    return {vote for batch in batches for vote in batch.votes}


class Round:
    """The round of one label stage. It is thread-safe.

    It holds the votes that it has read or written, and `refresh` reads the rest.
    """

    def __init__(self, experiment: Experiment, stage: Stage) -> None:
        self.experiment = experiment
        self.stage = stage
        self.settings = experiment.settings_of(stage)
        self.task = experiment.run_of(stage).task
        self.instructions = instructions(self.task, self.settings)
        self.key = round_key(experiment, stage)
        self._source = experiment.ledger.commit(stage.parents[0])
        self.feedback = feedback_of(self.settings)
        self.sides = SIDES[: self.feedback.sides]
        self.choices = self.feedback.choices(self.settings)
        last_render = experiment.plan.stages[stage.parents[-1]]
        self.pairs = last_render.pairs[1]  # With the first round's reserve.

        self.raw: list[Vote] = []  # Every vote, with attention checks and replaced answers.
        # These three and `_answers` know each annotator by their `name_key`.
        self.given: Counter[str] = Counter()  # Pairs answered, by annotator.
        self.seconds: defaultdict[str, float] = defaultdict(float)  # That each has taken.
        self.checks: dict[tuple[int, str], Vote] = {}  # Each `Slot`'s last attention check.
        self.foreign: set[Vote] = set()  # Stored for this round, but about other segments.
        self.damage: dict[str, str] = {}  # A message for each file of votes that cannot be read.
        self._held: set[Vote] = set()
        self._answers: dict[Slot, Answer] = {}
        # When each annotator first answered each question, which is a pair or the check before it.
        self._times: defaultdict[str, dict[tuple[int, bool], float]] = defaultdict(dict)
        self._folder = layout.votes(experiment.folder, stage.id)
        self._has_refreshed = False
        self._keys_read: set[str] = set()
        self._identities: set[Hashable] = set()
        self._cached: _CachedTally | None = None
        self._lock = threading.RLock()

    def pair_id(self, pair: int) -> str:
        """Return the public name of one of its pairs."""
        return pair_id(self.key, pair)

    def clip(self, pair: int, side: str) -> bytes:
        """Return the MP4 video of one side of a pair."""
        return clip_of(self.experiment, self.stage, pair, side)

    @property
    def example_name(self) -> str | None:
        """The name under which the experiment has a clip of the goal, if it has one."""
        condition = self.experiment.run_of(self.stage).condition
        name = given_name(self.task, condition, GIVEN_EXAMPLE)
        return name if name in self.experiment.given else None

    @property
    def allowed(self) -> str:
        """Its choices, for a message."""
        return self.feedback.describe_choices(self.settings)

    @property
    def sealed(self) -> bool:
        """Whether its label stage has committed, after which no vote changes its labels."""
        return self.experiment.ledger.find(self.stage.id) is not None

    @property
    def answer_count(self) -> int:
        """How many answers it holds, without attention checks and changes."""
        return len(self._answers)

    def has_answered(self, who: str, pair: int) -> bool:
        """Return whether the annotator with this `name_key` has answered the pair."""
        return Slot(pair, who) in self._answers

    def work(self, who: str, since: float = -math.inf) -> Work:
        """Return what the annotator with this `name_key` has answered after that time."""
        with self._lock:
            times = self._times.get(who, {})
            checks = [check for (_, check), time in times.items() if time > since]
        return Work(len(checks) - sum(checks), sum(checks))

    def was_sealed_with(self, vote: Vote) -> bool:
        """Return whether this vote, or an earlier sending of it, came before the round's seal."""
        return _identity(vote) in self._sealed_identities

    def record(self, sent: Sequence[Vote]) -> None:
        """Store votes durably, in one file. Sending a vote again adds nothing."""
        with self._lock:  # Else `refresh` could take our own file for news.
            distinct = {_identity(vote): vote for vote in sent}
            new = [vote for identity, vote in distinct.items() if identity not in self._identities]
            if new:
                self._add_batch(self._store(new, self._fingerprints), new)

    def restore(self, votes: Sequence[Vote]) -> str:
        """Store again votes whose file is lost, and return the new file's key."""
        segments = []
        with suppress(Damaged):  # The file of pairs may be lost too.
            segments = self._fingerprints
        return self._store(votes, segments)

    def refresh(self) -> list[Vote]:
        """Read the votes that others have recorded, and return them.

        A damaged or missing file is noted in `damage`, and its votes are read from its backup.
        """
        store, faulty = self.experiment.store, set(self.damage)
        # Once all has been read, a file that goes is no loss here. The seal reads them all anew.
        has_all = self._has_refreshed and not faulty
        stored = store.keys(self._folder) if has_all else backups.keys(store, self._folder)
        unread = (key for key in stored if key not in self._keys_read or key in faulty)
        keys = [key for key in unread if key.endswith(".json")]
        self.damage = {}
        new: list[Vote] = []
        for key, batch in zip(keys, overlapped(store, self._load_batch, keys), strict=True):
            if batch is not None and self._add_batch(key, batch):
                new += batch
        self._has_refreshed = True
        return new

    def add_sealed(self) -> list[Vote]:
        """After `refresh`: take in and return the votes that only its seal still has."""
        table = raw_votes(self.experiment, self.stage) if self.sealed else None
        if not table:
            return []
        with self._lock:
            held = set(map(VoteId.of, (*self.raw, *self.foreign)))
            missing = [vote for vote in _votes_in(table) if VoteId.of(vote) not in held]
            for vote in missing:
                self._add(vote)
        if missing:
            how = f"lacks {len(missing):,} of the votes that its round was sealed with"
            error = records.damaged(self.experiment.store, self._folder, how)
            self.damage = self.damage | {self._folder: str(error)}
        return missing

    def require_whole(self) -> None:
        """Raise Damaged if a file of its votes could not be read, so that none is passed over."""
        for message in self.damage.values():
            raise Damaged(message)

    def voters(self) -> list[Slot]:
        """Return each pair and annotator that has an answer."""
        with self._lock:
            return [Slot(last.pair, last.annotator) for _, last in self._answers.values()]

    def tally(self, excluded: Collection[str]) -> Tally:
        """Count the votes that it holds, leaving out those of the `excluded` annotators."""
        names = frozenset(excluded)
        with self._lock:
            votes_seen = len(self.raw)
            answers = list(self._answers.values())
        cached = self._cached
        if cached and cached.votes_seen == votes_seen and cached.excluded == names:
            return cached.tally
        tally = count(answers, names, self.settings, pairs=self.pairs, number=self.stage.round)
        self._cached = _CachedTally(votes_seen, names, tally)
        return tally

    @cached_property
    def _fingerprints(self) -> list[str]:
        return fingerprints(self.experiment.ledger.read(self.stage.parents[0], PAIRS))

    @cached_property
    def _sealed_identities(self) -> set[Hashable]:
        return set(map(_identity, _votes_in(raw_votes(self.experiment, self.stage) or {})))

    def _store(self, votes: Sequence[Vote], segments: Sequence[str]) -> str:
        batch = VoteBatch(
            pairs=self._source.files[PAIRS]["sha256"],
            segments=[segments[vote.pair] for vote in votes] if segments else [],
            votes=votes,
        )
        return store_batch(self.experiment, self.stage, batch)

    def _load_batch(self, key: str) -> Sequence[Vote] | None:
        """Return those of a file's votes that are about this round's segments."""
        store = self.experiment.store
        batch: VoteBatch | None
        try:
            batch = backups.load(store, key, VoteBatch)
        except Damaged as error:
            self.damage[key] = str(error)
            batch = records.load_if_sound(store, layout.backup(key), VoteBatch)
        if batch is None:
            return None
        ours = self._about_our_segments(batch)
        with self._lock:
            self.foreign |= set(batch.votes).difference(ours, self._held)
        return ours

    def _about_our_segments(self, batch: VoteBatch) -> Sequence[Vote]:
        if batch.pairs == self._source.files[PAIRS]["sha256"]:
            return batch.votes
        if batch.pairs is None:
            return batch.votes if migrations.takes_bare_votes(self._source) else []
        ours = dict(enumerate(self._fingerprints))
        shown = zip(batch.votes, batch.segments, strict=False)  # Some batches have no fingerprints.
        return [vote for vote, segments in shown if ours.get(vote.pair) == segments]

    def _add_batch(self, key: str, batch: Sequence[Vote]) -> bool:
        """Take in one file's votes. Returns False if another thread already has."""
        with self._lock:
            if key in self._keys_read:
                return False
            self._keys_read.add(key)
            for vote in batch:
                if vote not in self._held:  # A repair may have stored a vote a second time.
                    self._add(vote)
        return True

    def _add(self, vote: Vote) -> None:
        self._held.add(vote)
        who = name_key(vote.annotator)
        self.seconds[who] += vote.seconds or 0
        self.foreign.discard(vote)
        self.raw.append(vote)
        self._identities.add(_identity(vote))
        times, question = self._times[who], (vote.pair, vote.check)
        times[question] = min(vote.time, times.get(question, math.inf))
        slot = Slot(vote.pair, who)
        if vote.check:
            self.checks[slot] = max(self.checks.get(slot, vote), vote, key=_order)
        elif slot in self._answers:
            first, last = self._answers[slot]
            self._answers[slot] = Answer(min(first, vote, key=_order), max(last, vote, key=_order))
        else:
            self._answers[slot] = Answer(vote, vote)
            self.given[who] += 1


def _identity(vote: Vote) -> Hashable:
    """What stays the same when a vote is sent again."""
    return vote.pair, vote.annotator, vote.choice, vote.check, vote.revision, vote.source


def _order(vote: Vote) -> tuple[float, str]:
    """By time. The choice breaks a tie, so that the order of reading cannot."""
    return vote.time, vote.choice


def _votes_in(table: dict[str, Any]) -> Iterator[Vote]:
    for row in zip(*(column.tolist() for column in table.values()), strict=True):
        cells = dict(zip(table, row, strict=True))
        seconds = None if math.isnan(cells["seconds"]) else cells["seconds"]
        yield Vote.from_json(cells | {"seconds": seconds})


def asked_so_far(experiment: Experiment, committed: Collection[str]) -> Iterator[Stage]:
    """Yield the label stages of the rounds that have opened, sealed or not."""
    for stage in experiment.plan.stages.values():
        if experiment.awaits_people(stage) and all(name in committed for name in stage.parents):
            yield stage


def read_rounds(experiment: Experiment, *, sealed_too: bool = False) -> list[Round]:
    """Return the open rounds with their votes, and the sealed ones too if asked.

    A round that rests on a damaged commit is left out, and `experiment.ledger.damaged` says why.
    """
    ledger = experiment.ledger
    committed = ledger.committed()
    asked = [s for s in asked_so_far(experiment, committed) if sealed_too or s.id not in committed]
    ledger.fetch(name for stage in asked for name in (stage.id, stage.parents[0]))
    unsound = ledger.unsound()
    rounds = [Round(experiment, stage) for stage in asked if stage.id not in unsound]
    for round_ in rounds:
        round_.refresh()
        if round_.stage.id in committed:
            with suppress(Damaged):  # Its files of votes are enough, if they are sound.
                round_.add_sealed()
    return rounds


def damage_in(experiment: Experiment, rounds: Sequence[Round]) -> list[str]:
    """Return a message for each damaged file that `read_rounds` has passed over."""
    files = [message for round_ in rounds for message in round_.damage.values()]
    return [*experiment.ledger.damaged.values(), *files]
