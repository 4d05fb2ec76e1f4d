"""What is finished: one commit for each stage, naming its files and their checksums."""

import threading
import uuid
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

import numpy as np

from orchestrator.errors import Damaged, Pruned
from orchestrator.spec.plan import Plan
from orchestrator.store import layout, records
from orchestrator.store.base import Store, overlapped
from orchestrator.store.envelope import checksum
from orchestrator.store.schemas import Commit, StoredFile, Summary

SomeSummary = TypeVar("SomeSummary", bound=Summary)
_Columns = dict[str, np.ndarray]


class _AttemptFile(NamedTuple):
    attempt: str
    path: str  # Within the folder of the attempt.


class Ledger:
    """The commits of one experiment. A commit never changes, so each is read only once."""

    def __init__(self, store: Store, folder: str, plan: Plan) -> None:
        self.store = store
        # By stage, a message for each commit that has been found damaged, or missing under others.
        self.damaged: dict[str, str] = {}
        self._folder = folder
        self.data_folder = layout.data(folder)
        self._commits_folder = layout.commits(folder)
        self._plan = plan
        self._known: dict[str, Commit] = {}
        self._summaries: dict[tuple[str, type[Summary]], Summary] = {}

    def commit_key(self, stage: str) -> str:
        """Return where the stage's commit is, or will be."""
        return f"{self._commits_folder}/{stage}.json"

    def attempt_folder(self, stage: str, attempt: str) -> str:
        """Return the folder that one attempt writes its files in."""
        return f"{self.data_folder}/{stage}/{attempt}"

    def beside(self, place: Callable[[str], str]) -> "Ledger":
        """Return the ledger in `layout.recomputed` or `layout.answered`, with nothing read yet."""
        return Ledger(self.store, place(self._folder), self._plan)

    def committed(self) -> set[str]:
        """Return the finished stages, less any that rest on a commit known as damaged."""
        listed = self.listed()
        unlisted = {name for each in listed for name in self._plan.stages[each].parents} - listed
        while unlisted:
            name = unlisted.pop()
            try:
                self.commit(name)  # A listing can miss what has committed meanwhile.
                unlisted |= set(self._plan.stages[name].parents) - listed
                listed.add(name)
            except Damaged as error:
                self.damaged[name] = str(error)
        return listed - self.unsound()

    def committed_beyond(self, frontier: Iterable[str]) -> set[str]:
        """Return the finished stages among these and all that rest on them, without a listing."""
        found: set[str] = set()
        pending = set(frontier)
        while pending:
            self.fetch(pending)
            new = pending & self._known.keys()
            found |= new
            pending = {child for name in new for child in self._plan.children[name]} - found
        return found

    def verified(self) -> set[str]:
        """As `committed`, after reading every commit."""
        committed = self.committed()
        self.fetch(committed)
        return committed - self.unsound()

    def unsound(self) -> set[str]:
        """Return the stages whose commits are known as damaged, and all that rest on them."""
        return self._plan.with_descendants(self.damaged)

    def listed(self) -> set[str]:
        """Return the ids of the stages that have a commit file, from one listing of the store."""
        start = len(self._commits_folder) + 1
        keys = self.store.keys(self._commits_folder)
        return {key[start:].removesuffix(".json") for key in keys} & self._plan.stages.keys()

    def find(self, stage: str) -> Commit | None:
        """Return the stage's commit, or None if it has none yet."""
        if stage not in self._known:
            try:
                commit = records.load(self.store, self.commit_key(stage), Commit)
            except Damaged as error:
                self.damaged[stage] = str(error)
                raise
            if commit:
                self._known[stage] = commit
        return self._known.get(stage)

    def commit(self, stage: str) -> Commit:
        """Return the commit of a stage that must have one."""
        commit = self.find(stage)
        if commit is None and self.store.read_expected(self.commit_key(stage)) is not None:
            commit = self.find(stage)
        if commit is None:
            raise records.damaged(self.store, self.commit_key(stage), "is missing")
        return commit

    def summary(self, stage: str, schema: type[SomeSummary]) -> SomeSummary:
        """Return a committed stage's summary, as in `ledger.summary(stage.id, RunSummary)`."""
        key = (stage, schema)
        if key not in self._summaries:  # A coordinator asks for every run's, twice a second.
            self._summaries[key] = schema.from_json(self.commit(stage).summary)
        return cast(SomeSummary, self._summaries[key])

    def file_key(self, stage: str, name: str) -> str:
        """Return where one of a committed stage's files is."""
        commit = self.commit(stage)
        return f"{self.attempt_folder(stage, commit.attempt)}/{commit.files[name]['path']}"

    def scratch_names(self, stage: str) -> list[str]:
        """Return the names of those of a committed stage's files that are not kept for long."""
        files = self.commit(stage).files
        return [name for name, file in files.items() if file["path"].startswith(layout.SCRATCH)]

    def read(self, stage: str, name: str) -> bytes:
        """Return one of a committed stage's files, checked against the commit's checksum."""
        key = self.file_key(stage, name)
        data = self.store.read_expected(key)
        if data is None and name in self.scratch_names(stage):
            raise Pruned(f"{self.store.uri}/{key} has been pruned", stage)
        if data is None:
            raise records.damaged(self.store, key, "is missing")
        if checksum(data) != self.commit(stage).files[name]["sha256"]:
            raise records.damaged(self.store, key, "is damaged: its checksum differs")
        return data

    def table(self, stage: str, name: str, task: str | None = None) -> _Columns:
        """Return the arrays in one of a committed stage's files, as `tables.decode` gives them."""
        from orchestrator.store import tables  # `pbrl status` has no use for Arrow.

        return tables.decode(self.read(stage, name), task)

    def fetch(self, stages: Iterable[str]) -> None:
        """Read these stages' commits together, ahead of their use. Damage is only noted."""

        def look(stage: str) -> None:
            with suppress(Damaged):
                self.find(stage)

        overlapped(self.store, look, [name for name in stages if name not in self._known])

    def take_over(self, stage: str, commit: Commit, files: Mapping[str, bytes]) -> None:
        """Make another ledger's commit this stage's, with those of its files that are given."""
        folder = self.attempt_folder(stage, commit.attempt)
        for name, data in files.items():
            self.store.write(f"{folder}/{commit.files[name]['path']}", data)
        records.create(self.store, self.commit_key(stage), replace(commit, stage=stage))

    def read_all(self, stage: str) -> dict[str, bytes]:
        """Return a committed stage's files by name, but for those that have been pruned."""
        files = {}
        for name in self.commit(stage).files:
            with suppress(Pruned):
                files[name] = self.read(stage, name)
        return files

    def drop(self, stage: str) -> None:
        """Delete a stage's commit and files. It is for the ledgers `beside` an experiment's own."""
        self._known.pop(stage, None)
        self.store.delete(self.commit_key(stage))
        for key in self.store.keys(f"{self.data_folder}/{stage}"):
            self.store.delete(key)

    def known(self) -> list[Commit]:
        """Return the commits that have been read so far."""
        return list(self._known.values())

    def learn(self, *commits: Commit) -> None:
        """Remember commits that were read elsewhere, to save reading them again."""
        self._known |= {commit.stage: commit for commit in commits}

    def used_scratch(self, committed: Collection[str], stage: str) -> list[str]:
        """Return the keys of a committed stage's scratch files, once no child can need them."""
        if not self._scratch_is_used(committed, stage):
            return []
        return [self.file_key(stage, name) for name in self.scratch_names(stage)]

    def prune(self, committed: Collection[str], stage: str = "") -> None:
        """Delete what no stage can need: lost attempts, and scratch files that have been used.

        Looks at one stage or at all. An uncommitted stage is left alone, since any of its
        attempts may yet win.
        """
        for owner, files in self._files_by_stage(stage).items():
            if owner not in committed:
                continue
            scratch_is_used = self._scratch_is_used(committed, owner)
            attempts = {file.attempt for file in files}
            try:  # A lone attempt must be the winner, which saves reading the commit.
                winner = attempts.pop() if len(attempts) == 1 else self.commit(owner).attempt
            except Damaged:
                continue
            for attempt, path in reversed(files):
                if attempt != winner or (scratch_is_used and path.startswith(layout.SCRATCH)):
                    self.store.delete(f"{self.attempt_folder(owner, attempt)}/{path}")

    def _files_by_stage(self, stage: str) -> dict[str, list[_AttemptFile]]:
        """List the files of every attempt at one stage, or at all stages for an empty id."""
        found: defaultdict[str, list[_AttemptFile]] = defaultdict(list)
        for key in self.store.keys(f"{self.data_folder}/{stage}"):
            relative = key.removeprefix(f"{self.data_folder}/")
            owner, _, rest = relative.rpartition(f"/{layout.ATTEMPT_PREFIX}")
            attempt_suffix, _, path = rest.partition("/")
            found[owner].append(_AttemptFile(layout.ATTEMPT_PREFIX + attempt_suffix, path))
        return found

    def _scratch_is_used(self, committed: Collection[str], stage: str) -> bool:
        """A run's last agent and last reward learner stay whole, so that it can be made longer."""
        plan = self._plan
        children = [plan.stages[name] for name in plan.children[stage]]
        if not all(child.id in committed for child in children):
            return False
        return any(plan.stages[stage] in plan.state_sources(child) for child in children)


def new_attempt_id() -> str:
    """Return an id that no other attempt has."""
    return layout.ATTEMPT_PREFIX + uuid.uuid4().hex[:12]


class Attempt:
    """One try at a stage. It writes under its own id, so that it can harm no other."""

    def __init__(self, ledger: Ledger, stage: str, name: str) -> None:
        self._ledger = ledger
        self._stage = stage
        self._name = name
        self._folder = ledger.attempt_folder(stage, name)
        self._files: dict[str, StoredFile] = {}

    def write(self, name: str, data: bytes, *, scratch: bool = False) -> None:
        """Write one file. A scratch file is kept only until the stage's children have committed."""
        path = layout.SCRATCH + name if scratch else name
        self._ledger.store.write(f"{self._folder}/{path}", data)
        self._files[name] = StoredFile(path=path, sha256=checksum(data))

    def commit(self, told: Commit) -> None:
        """Finish the stage with the files written so far, unless another attempt already has."""
        commit = replace(told, stage=self._stage, attempt=self._name, files=self._files)
        records.create(self._ledger.store, self._ledger.commit_key(self._stage), commit)

    def discard_unless_committed(self) -> Commit | None:
        """Delete this attempt's files unless it won. Return the stage's commit, whoever made it."""
        commit = self._ledger.find(self._stage)
        if commit is None or commit.attempt != self._name:
            for key in reversed(self._ledger.store.keys(self._folder)):
                self._ledger.store.delete(key)
        return commit


# The tables that a process has read lately, so that each stage need not read a run's past anew.

_MOST_BYTES = 2**27


class TableCache:
    """A committed file never changes, so what is kept here cannot go stale."""

    def __init__(self, ledger: Ledger, most_bytes: int = _MOST_BYTES) -> None:
        self._ledger = ledger
        self._room = most_bytes
        self._kept: OrderedDict[tuple[str, str, str | None], _Columns] = OrderedDict()
        self._lock = threading.Lock()  # The labelling service reads from several threads.

    def read(self, stage: str, name: str, task: str | None = None) -> _Columns:
        """As `Ledger.table`. The arrays are shared, and so cannot be written to."""
        key = stage, name, task
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return dict(self._kept[key])
        columns = self._ledger.table(stage, name, task)
        for column in columns.values():
            column.flags.writeable = False
        with self._lock:
            if self._kept.setdefault(key, columns) is columns:
                self._room -= _bytes_of(columns)
            while self._room < 0:  # The one that has gone unused for longest goes first.
                self._room += _bytes_of(self._kept.popitem(last=False)[1])
        return dict(columns)


def _bytes_of(columns: _Columns) -> int:
    stacks = (each for each in columns.values() if each.dtype == object and each.ndim > 1)
    pieces = {id(piece): piece.nbytes for stack in stacks for piece in stack.flat}  # Of pictures.
    return sum(column.nbytes for column in columns.values()) + sum(pieces.values())
