"""What `pbrl export` writes beside the models. docs/exports.md gives the tables' columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from orchestrator.store.schemas import Record

EXPORT_FORMAT = 1

INDEX = "export.json"
ABOUT = "about.json"
SEGMENTS = "segments.parquet"
LABELS = "labels.parquet"
VOTES = "votes.parquet"
DATA_FILES = (ABOUT, SEGMENTS, LABELS, VOTES)

REPLAY = "replay.parquet"
# The keys of that file's metadata. The task is plain text, and the rest are JSON.
REPLAY_METADATA = {
    "task": "pbrl.task",
    "action_repeat": "pbrl.action_repeat",
    "bounds": "pbrl.action_bounds",
    "discrete": "pbrl.discrete",
    "input_names": "pbrl.input_names",
}

LABEL_COLUMNS = ("pair_id", "replicate", "seed", "round", "step", "label")


@dataclass(frozen=True)
class ExportedRun(Record):
    """One run's models, by their paths within the export."""

    task: str
    condition: str
    seed: int
    replicate: int
    round: int
    step: int
    action_repeat: int
    policy: str | None
    reward: str | None

    @property
    def models(self) -> list[str]:
        """The paths of those that it has."""
        return [path for path in (self.policy, self.reward) if path]


@dataclass(frozen=True, kw_only=True)
class ExportIndex(Record):
    """`export.json`."""

    format: int = EXPORT_FORMAT
    name: str
    experiment_id: str | None = None  # Tells apart the experiments that have had that name.
    runs: list[ExportedRun] = field(default_factory=list)
    data: list[str] = field(default_factory=list)  # The folders of preference data.
    left_out: dict[str, str] = field(default_factory=dict)  # The reason, by run.
    tensorboard: list[str] = field(default_factory=list)  # The event files.
    replays: list[str] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)  # Each file's SHA-256, as written.

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"runs": [run.to_json() for run in self.runs]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return super().from_json({**stored, "runs": [*map(ExportedRun.from_json, stored["runs"])]})


@dataclass(frozen=True, kw_only=True)
class About(Record):
    """`about.json`, of one task and condition's preference data."""

    format: int = EXPORT_FORMAT
    experiment: str = ""
    task: str = ""
    condition: str = ""
    labeller: str = ""
    action_bounds: Sequence[Sequence[float]]  # The lowest action, and the highest.
    discrete: bool = False  # An action is one of the whole numbers between those.
    parts: Sequence[Sequence[int]] | None = None  # With pictures, the shape of each part.
    settings: Mapping[str, Any]  # By their dotted keys.
