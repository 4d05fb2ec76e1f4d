"""What is finished: one commit for each stage, naming its files and their checksums."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.plan.graph import Plan
from orchestrator.storage import records
from orchestrator.storage.store import Store, overlapped

_SCRATCH = "scratch/"


@dataclass(frozen=True)
class Commit:
    stage: str
    attempt: str
    files: Mapping[str, Mapping[str, str]]  # Each name's `path` in the attempt, and its `sha256`.
    summary: Mapping[str, Any]  # Small results, so that `status` opens no data file.
    warnings: list[str]
    seconds: Mapping[str, float]  # By phase.
    started: float
    finished: float
    versions: Mapping[str, str]


class Ledger:
    def __init__(self, store: Store, folder: str, plan: Plan) -> None:
        self.store, self._plan = store, plan
        self._commits_folder, self.data_folder = f"{folder}/commits", f"{folder}/data"
        self._known: dict[str, Commit] = {}  # A commit never changes.

    def commit_key(self, stage: str) -> str:
        return f"{self._commits_folder}/{stage}.json"

    def committed(self) -> set[str]:
        start = len(self._commits_folder) + 1
        keys = self.store.keys(self._commits_folder)
        return {key[start:].removesuffix(".json") for key in keys} & self._plan.stages.keys()

    def find(self, stage: str) -> Commit | None:
        if stage not in self._known and (
            record := records.read(self.store, self.commit_key(stage))
        ):
            self._known[stage] = Commit(**record)
        return self._known.get(stage)

    def fetch(self, stages: Iterable[str]) -> None:
        """Read these commits together, ahead of their use."""
        overlapped(self.store, self.find, [name for name in stages if name not in self._known])

    def known(self) -> list[Commit]:
        return list(self._known.values())

    def learn(self, *commits: Commit) -> None:
        self._known |= {commit.stage: commit for commit in commits}

    def commit(self, stage: str) -> Commit:
        """The commit of a stage that must have one."""
        if commit := self.find(stage):
            return commit
        raise records.damaged(self.store, self.commit_key(stage), "is missing")

    def read(self, stage: str, name: str) -> bytes:
        commit = self.commit(stage)
        key = f"{self.data_folder}/{stage}/{commit.attempt}/{commit.files[name]['path']}"
        if (data := self.store.read(key)) is None:
            raise records.damaged(self.store, key, "is missing")
        if records.checksum(data) != commit.files[name]["sha256"]:
            raise records.damaged(self.store, key, "is damaged: its checksum differs")
        return data

    def used_up(self, committed: Collection[str], stage: str) -> list[str]:
        """The keys of a committed stage's scratch files, once no child can need them."""
        if not self._served(committed, stage):
            return []
        commit = self.commit(stage)
        paths = (file["path"] for file in commit.files.values())
        folder = f"{self.data_folder}/{stage}/{commit.attempt}"
        return [f"{folder}/{path}" for path in paths if path.startswith(_SCRATCH)]

    def _served(self, committed: Collection[str], stage: str) -> bool:
        children = self._plan.children[stage]
        return bool(children) and all(child in committed for child in children)

    def prune(self, committed: Collection[str], stage: str = "") -> None:
        """Delete what no stage can need: lost attempts, and scratch files that have been used.

        Looks at one stage or at all. An uncommitted stage is left alone, since any of its
        attempts may yet win.
        """
        found: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for key in self.store.keys(f"{self.data_folder}/{stage}"):
            owner, marker, rest = key[len(self.data_folder) + 1 :].rpartition("/attempt-")
            attempt, _, path = rest.partition("/")
            found[owner].append((marker[1:] + attempt, path))
        for owner, files in found.items():
            if owner not in committed:
                continue
            used = self._served(committed, owner)
            attempts = {attempt for attempt, _ in files}
            winner = attempts.pop() if len(attempts) == 1 else self.commit(owner).attempt
            for attempt, path in reversed(files):
                if attempt != winner or (used and path.startswith(_SCRATCH)):
                    self.store.delete(f"{self.data_folder}/{owner}/{attempt}/{path}")


def new_attempt_id() -> str:
    return f"attempt-{uuid.uuid4().hex[:12]}"


class Attempt:
    """One try at a stage. It writes under its own id, so that it can harm no other."""

    def __init__(self, ledger: Ledger, stage: str, name: str) -> None:
        self._ledger, self._stage, self._name = ledger, stage, name
        self._folder = f"{ledger.data_folder}/{stage}/{name}"
        self._files: dict[str, dict[str, str]] = {}

    def write(self, name: str, data: bytes, *, scratch: bool = False) -> None:
        """A scratch file is kept only until the stage's children have committed."""
        path = _SCRATCH + name if scratch else name
        self._ledger.store.write(f"{self._folder}/{path}", data)
        self._files[name] = {"path": path, "sha256": records.checksum(data)}

    def commit(self, **details: Any) -> None:
        """The first attempt to commit wins."""
        commit = Commit(self._stage, self._name, self._files, **details)
        self._ledger.store.create(
            self._ledger.commit_key(self._stage), records.encode(vars(commit))
        )

    def discard_unless_committed(self) -> Commit | None:
        """Returns the stage's commit, whichever attempt made it."""
        commit = self._ledger.find(self._stage)
        if commit is None or commit.attempt != self._name:
            for key in reversed(self._ledger.store.keys(self._folder)):
                self._ledger.store.delete(key)
        return commit
