"""`experiment.json`: the resolved spec and the plan.

Its parts are typed dictionaries and not `Record`s, because a plan can have 200,000 stages and every
command reads it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

from orchestrator.formats.record import Record

StageKind = Literal[
    "explore", "propose", "gather", "render", "label", "reward", "policy", "simulate"
]


class EarlierRecord(TypedDict):
    """A stored `pbrl.settings.Earlier`."""

    step: int
    rounds: int
    values: Mapping[str, Any]  # Its arguments, and the settings that were changed after it.


class SpecRecord(TypedDict):
    """A stored `plan.spec.Spec`."""

    name: str
    tasks: Sequence[str]
    seeds: Sequence[int]
    # Each condition's settings, under the dotted keys that users write, such as `sac.lr`.
    conditions: Mapping[str, Mapping[str, Any]]
    replicates: NotRequired[int]
    share_start: NotRequired[bool]
    reuse: NotRequired[str | None]
    # Of each condition that has been made longer or forked, the latest first.
    earlier: NotRequired[Mapping[str, Sequence[EarlierRecord]]]


class RunRecord(TypedDict):
    """A stored `plan.graph.Run`."""

    task: str
    condition: str
    seed: int
    replicate: NotRequired[int]


class StageRecord(TypedDict):
    """A stored `plan.graph.Stage`."""

    id: str
    kind: StageKind
    runs: Sequence[str]
    start: int
    end: int
    round: int
    parents: Sequence[str]
    pairs: Sequence[int]  # The start and the end of a range.


class PlanRecord(TypedDict):
    """A stored `plan.graph.Plan`."""

    runs: Sequence[RunRecord]
    stages: Sequence[StageRecord]  # Parents come before their children.


class GivenFile(TypedDict):
    """The store's copy of what `start.labels`, `start.replay` or `page.example` has named."""

    content: str  # Its name: the fingerprint of what it holds, and its type.
    sha256: str


class Origin(TypedDict):
    """Where a fork has branched off."""

    name: str
    round: int


@dataclass(frozen=True)
class ExperimentRecord(Record):
    """All that is fixed when an experiment is submitted."""

    id: str
    created: float  # Like every stored time, in seconds since 1970.
    spec: SpecRecord
    plan: PlanRecord
    given: Mapping[str, GivenFile] = field(default_factory=dict)  # By TASK/CONDITION/SETTING.
    forked_from: Origin | None = None
