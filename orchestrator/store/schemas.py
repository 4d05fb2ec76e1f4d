"""Every typed record that is stored as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Literal, NamedTuple, NotRequired, Self, TypedDict

from orchestrator.store.layout import run_id
from pbrl.settings.declaring import StageKind


@dataclass(frozen=True)
class Record:
    """A stored record. The name of each field is its key in the store, so none may be renamed.

    A field that is added later needs a default, which is what older records are read as.
    """

    def to_json(self) -> dict[str, Any]:
        """Return the record as it is stored."""
        return {key: getattr(self, key) for key in self.stored_keys()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read a record back. Keys that this class does not know are passed over."""
        return cls(**{key: stored[key] for key in cls.stored_keys() if key in stored})

    @classmethod
    @cache
    def stored_keys(cls) -> tuple[str, ...]:
        """Return the keys of this kind of record, in the order in which they are written."""
        return tuple(field.name for field in fields(cls))


# What the store keeps of users' own code: a copy of each version, and where each was used.


@dataclass(frozen=True)
class CodeCopy(Record):
    """`code/VERSION.json`. It is written last, so it means that the folder beside it is whole."""

    files: dict[str, str]  # The checksum of each, by its path within the folder.
    created: float


class CodeUse(TypedDict):
    """One version of the user's code, as far as some stages have run it."""

    version: str | None  # None where no copy was kept.
    # For each named module that has run, a checksum that covers what it imports too.
    modules: dict[str, str]


class ConditionCode(TypedDict):
    """The user's code that has made the runs of one task and condition."""

    task: str
    condition: str
    mixed: bool  # No one version has made them all.
    uses: list[CodeUse]


# `experiment.json`: the resolved spec and the plan. Its parts are typed dictionaries and not
# `Record`s, because a plan can have 200,000 stages and every command reads it.


class EarlierRecord(TypedDict):
    """A stored `pbrl.settings.Earlier`."""

    step: int
    rounds: int
    values: Mapping[str, Any]  # Its arguments, and the settings that were changed after it.


class TaskRecord(TypedDict):
    """What a spec's `conditions` and `earlier` leave out, since it depends on the task."""

    conditions: dict[str, Mapping[str, Any]]
    earlier: dict[str, Sequence[EarlierRecord]]


class SpecRecord(TypedDict):
    """A stored `Spec`."""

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
    by_task: NotRequired[Mapping[str, TaskRecord]]  # Only if the tasks' settings differ.


class RunRecord(TypedDict):
    """A stored `Run`."""

    task: str
    condition: str
    seed: int
    replicate: NotRequired[int]


class StageRecord(TypedDict):
    """A stored `Stage`."""

    id: str
    kind: StageKind
    runs: Sequence[str]
    start: int
    end: int
    round: int
    parents: Sequence[str]
    pairs: Sequence[int]  # The start and the end of a range.


class PlanRecord(TypedDict):
    """A stored `Plan`."""

    runs: Sequence[RunRecord]
    stages: Sequence[StageRecord]  # Parents come before their children.


class GivenFile(TypedDict):
    """The store's copy of what `start.labels`, `start.replay` or `page.example` has named."""

    content: str  # Its name: the fingerprint of what it holds, and its type.
    sha256: str


@dataclass(frozen=True)
class DataNote(Record):
    """All of the store's copy of `data` but its rows and videos. See `pbrl.data.dataset`."""

    bounds: Sequence[Sequence[float]]
    discrete: bool
    input_names: Sequence[str]
    episode_names: Sequence[str]
    has_last_observations: bool
    drawn_by: str | None  # The task whose stored states the rows have.
    video_formats: Sequence[str]
    row_seconds: float  # In the videos.
    camera: str | None  # Which has taken them, if the set names its cameras.
    parts: Sequence[Sequence[int]] | None = None  # With pictures, these are those of `Pictures`.
    frames: int | None = None


class Origin(TypedDict):
    """Where a fork has branched off."""

    name: str
    round: int


class Overrides(TypedDict):
    """What command lines have changed, as the reader's state without and with their changes."""

    spec: Mapping[str, Any]
    changed: Mapping[str, Any]


@dataclass(frozen=True)
class ExperimentRecord(Record):
    """All that is fixed when an experiment is submitted."""

    id: str
    created: float  # Like every stored time, in seconds since 1970.
    spec: SpecRecord
    plan: PlanRecord
    given: Mapping[str, GivenFile] = field(default_factory=dict)  # By TASK/CONDITION/SETTING.
    forked_from: Origin | None = None
    overrides: Overrides | None = None


# `commits/STAGE.json`: the record whose existence means that a stage is finished.


class StoredFile(TypedDict):
    """One file that a stage wrote."""

    path: str  # Within the folder of the attempt.
    sha256: str


@dataclass(frozen=True)
class Commit(Record):
    """What the winning attempt at a stage wrote and found. It never changes."""

    stage: str = ""
    attempt: str = ""
    files: Mapping[str, StoredFile] = field(default_factory=dict)  # By the names in `layout`.
    # A `Summary`; `Ledger.summary` reads it with its type.
    summary: Mapping[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    seconds: Mapping[str, float] = field(default_factory=dict)  # By phase of the work.
    started: float = 0
    finished: float = 0
    versions: Mapping[str, str] = field(default_factory=dict)  # Of our code and the libraries.
    # The user's code that has run in this stage and those before it. None where that is unknown.
    code: Sequence[CodeUse] | None = None
    device: str | None = None  # Where it computed: "cpu" or "cuda". See `takes_bare_votes`.
    gpu: str | None = None  # The card's model.


# The small results that each kind of stage puts in its commit, so that `status` opens no file.


@dataclass(frozen=True)
class Summary(Record):
    """Of a stage that has nothing to tell. It is also the base of the others."""

    def to_json(self) -> dict[str, Any]:
        """What a stage does not have is left out."""
        return {key: value for key, value in super().to_json().items() if value is not None}


@dataclass(frozen=True)
class RunSummary(Summary):
    """What any stage may tell of its run. Every stage's summary can be read as this."""

    digest: str | None = None  # Of the networks that it stored, or of a bandit's trials.
    labels: int | None = None  # How many the run has learned from.
    last_return: float | None = None  # Of the latest whole training episode.
    final_return: float | None = None  # Only the run's last stage has one.
    final_success: float | None = None  # The same, and only if the task reports success.
    accuracy: float | None = None  # Of the reward model, on the latest labels that were new to it.
    agreement: float | None = None  # Krippendorff's alpha of the votes that it has just fitted.
    alarms: Mapping[str, str] = field(default_factory=dict)  # Signs of a wrong reward, by name.


@dataclass(frozen=True, kw_only=True)
class LearningSummary(RunSummary):
    """Of an explore or a policy stage."""

    sizes: Sequence[int]  # The numbers in an observation, and in an action.
    bounds: Sequence[Sequence[float]]  # The task's lowest action, and its highest.
    discrete: bool | None = None  # True if an action is one of the whole numbers between those.
    parts: Sequence[Sequence[int]] | None = None  # With pictures, the shapes of `Pictures.parts`.


@dataclass(frozen=True, kw_only=True)
class RewardSummary(RunSummary):
    """Of a propose or a reward stage."""

    # How the round's labels were predicted before training on them: see `alarms.Predicted`.
    new_pairs: Sequence[float] | None = None


@dataclass(frozen=True)
class LabelSummary(Summary):
    """Of a label stage."""

    aggregation: str | None = None  # The rule that made its labels, if they came from votes.
    # The mean rewards per step at the two ends of a synthetic labeller's scale, if it has one.
    scale: Sequence[float] | None = None


# The records of a coordinator session, which is one coordinator's time in charge.

Stop = Literal["paused", "cancelled"]


@dataclass(frozen=True)
class LeaseRecord(Record):
    """Which process is in charge of an experiment, and when it last said so."""

    host: str
    machine: str  # Where `pid` means this process: the host and its process namespace.
    pid: int
    process_start: float  # Seconds after boot, which tells it from a later process with its id.
    started: float
    heartbeat: float
    ended: bool
    live: str | None  # The Redis that has its progress: a private one's URL, or `live.OUTSIDE`.
    notices: list[str]  # What the user was told when it started.
    mlflow: str | None = None  # Its `tracker.destination`, if it logs to MLflow.
    job: str | None = None  # Its id in Ray's Jobs API.
    lost: bool = False  # Its cluster has said that the job is gone.


@dataclass(frozen=True)
class Failure(Record):
    """An attempt at a stage that ended without a commit."""

    stage: str
    attempt: str
    reason: str  # One line.
    traceback: str
    final: bool  # Otherwise the stage was tried again.
    time: float


@dataclass(frozen=True)
class StopRequest(Record):
    """A user's `pbrl pause` or `pbrl cancel`."""

    state: Stop
    time: float


# An experiment's status, as a coordinator posts it and as `pbrl status --json` prints it.

State = Literal[
    "pending", "running", "waiting", "paused", "interrupted", "failed", "cancelled", "done"
]


class RunStatus(NamedTuple):
    """How far one run is. It is a tuple because thousands are made twice a second."""

    task: str
    condition: str
    seed: int
    replicate: int
    state: State
    phase: str | None  # The kind of stage that is running.
    step: int
    steps: int
    labels: int
    last_return: float | None  # Of the latest training episode.
    final_return: float | None
    digest: str | None  # Of its latest policy and reward model.
    seconds_left: float | None
    votes_missing: int | None  # While it waits for people.
    blocked: str | None  # Why its next stage fits no node.
    error: str | None
    warnings: list[str]  # That its reward may be wrong, as of its latest stages.
    code_versions: Sequence[str] = ()  # Of the user's code that has made it, in order of use.
    final_success: float | None = None  # From 0 to 1, and only if the task reports success.
    device: str | None = None  # "cpu" or "cuda": where its latest policy was trained.
    accuracy: float | None = None  # These two are as in `RunSummary`, and need no reward.
    agreement: float | None = None

    @property
    def id(self) -> str:
        """The name of the run."""
        return run_id(self.task, self.condition, self.seed, self.replicate)


class JudgingStatus(TypedDict):
    """How far one round of judging is."""

    task: str
    stage: str  # The id of its label stage.
    pairs: int
    state: State  # It is pending until its policies are there.
    phase: str | None  # The kind of stage that is next.
    error: str | None


class StageCounts(TypedDict):
    """How many of the plan's stages have committed."""

    done: int
    total: int


@dataclass(frozen=True)
class StatusRecord(Record):
    """How far an experiment and all its runs are."""

    name: str
    state: State
    coordinated: bool  # A coordinator is alive.
    stages: StageCounts
    runs: Sequence[RunStatus]
    code: Sequence[ConditionCode] = ()  # For each task and condition that has run the user's code.
    judging: Sequence[JudgingStatus] = ()

    def to_json(self) -> dict[str, Any]:
        """Return the record as it is stored, with an object for each run."""
        return super().to_json() | {"runs": [run._asdict() for run in self.runs]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read the record and its runs back."""
        runs = [RunStatus(**run) for run in stored["runs"]]
        return super().from_json({**stored, "runs": runs})


@dataclass(frozen=True)
class PostedStatus(Record):
    """A copy of the status, for readers who are far from the store or from Redis."""

    under: State  # The coordinator's state then. The copy is stale once that has changed.
    status: StatusRecord
    # With these, a reader can catch up from the copy after its coordinator has been killed. They
    # are the uncommitted stages whose parents had all committed, and each run's latest return
    # that a commit had.
    frontier: Sequence[str] | None = None
    committed_returns: Sequence[float | None] = ()

    def to_json(self) -> dict[str, Any]:
        """Return the record as it is stored, with the status inside it."""
        return super().to_json() | {"status": self.status.to_json()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read the record and its status back."""
        return super().from_json({**stored, "status": StatusRecord.from_json(stored["status"])})


# The records of people who label: their votes, their links, and who is excluded.

LinkKind = Literal["personal", "crowd", "overview"]


@dataclass(frozen=True)
class Vote(Record):
    """One annotator's answer about one pair."""

    pair: int  # Its place in the round.
    annotator: str
    choice: str  # About the pair's own sides, however they were shown.
    time: float
    source: Literal["page", "import", "model"]
    swapped: bool = False  # The pair's left was shown on the right.
    seconds: float | None = None  # How long the answer took.
    check: bool = False  # An attention check: one of the pair's clips was shown on both sides.
    revision: int = 0  # How often the annotator had answered it before.
    reply: str = ""  # All that a model said. Its "clip 1" is the one that was shown first.

    def to_json(self) -> dict[str, Any]:
        """Return the record as it is stored, without the key `reply` if there is none."""
        return {key: value for key, value in super().to_json().items() if key != "reply" or value}


@dataclass(frozen=True, kw_only=True)
class VoteBatch(Record):
    """The votes of one import, or those that reached the labelling service together."""

    # What was shown. It stands first, to outlast a cut file.
    pairs: str | None = None  # The checksum of the round's file of pairs.
    segments: Sequence[str] = ()  # For each vote, the fingerprint of its pair's segments.
    votes: Sequence[Vote]

    def to_json(self) -> dict[str, Any]:
        """Return the record as it is stored, with an object for each vote."""
        return super().to_json() | {"votes": [vote.to_json() for vote in self.votes]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read the record and its votes back."""
        return super().from_json({**stored, "votes": list(map(Vote.from_json, stored["votes"]))})


@dataclass(frozen=True)
class LinkRecord(Record):
    """A secret address that lets one person, a crowd or the owner into the labelling service."""

    kind: LinkKind
    name: str  # Of a personal link, the annotator.
    token: str  # The secret in its address.
    signing_key: str  # Never leaves the service.
    created: float
    code: str | None = None  # Of a crowd link: what a participant is shown when done.
    pairs: int | None = None  # Of a crowd link: the most that one participant answers.
    revoked: bool = False
    return_code: str | None = None  # Of a crowd link: for a participant who finds no work.


@dataclass(frozen=True)
class Completion(Record):
    """A participant has earned a completion code. It is written once, and never changes."""

    annotator: str
    code: str
    answers: int  # By then, in all studies.
    time: float
    study: str = ""  # The platform's id of the study, if their link had it.


@dataclass(frozen=True)
class Exclusion(Record):
    """The owner's latest decision on whether an annotator's votes count."""

    annotator: str
    excluded: bool
    time: float


@dataclass(frozen=True)
class Loss(Record):
    """What a repair could not recover. It is kept, so that no later total goes without a word."""

    what: str


@dataclass(frozen=True)
class RepairRecord(Record):
    """`repairs/NUMBER.json`. MLflow goes by it, since its points of these runs no longer stand."""

    time: float
    runs: Sequence[str]  # Those that have lost commits.


@dataclass(frozen=True)
class ReportChecksum(Record):
    """`report.json`. It tells whether the latest report has changed, without reading all of it."""

    sha256: str
    stages: int | None = None  # How many had committed.


# What the store keeps of an experiment's last submission to a cluster.

SUBMISSION = "cluster.json"  # Like all keys here, it is relative to the experiment's folder.


@dataclass(frozen=True)
class Submission(Record):
    """Where and how an experiment was last submitted, so that `pbrl resume` can do so again."""

    address: str  # Of the cluster's dashboard.
    flags: dict[str, float]  # Options of the job's command, without dashes: {"workers": 4}.
    modules: str | None  # The key of the archive of the user's modules, if any travelled.


def modules_key(checksum: str) -> str:
    """The key of the archive that has this checksum."""
    return f"modules/{checksum}.zip"


# What the store keeps of an experiment's labelling service, under keys relative to its folder.

ADDRESS = "people/address.json"
SERVING = "people/serving.json"


@dataclass(frozen=True)
class ServiceAddress(Record):
    """Where the service listens. Every link that has been handed out leads there."""

    host: str
    port: int
    public_url: str | None = None  # Of a proxy in front.


@dataclass(frozen=True)
class Serving(Record):
    """One machine's claim to run the service, which it renews for as long as it does."""

    host: str  # The machine's name.
    until: float  # When the claim runs out, in seconds since the epoch.
    locks: str | None = None  # The folder of its lock, for a remote store. Each user has their own.
