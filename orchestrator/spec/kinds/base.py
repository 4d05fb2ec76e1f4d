"""The interface of a kind of experiment."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from orchestrator.spec.plan import Plan, Run, Stage
from orchestrator.spec.resolved import Spec
from orchestrator.spec.sharing import SharedFolders
from orchestrator.spec.usage import affects
from pbrl.settings import Settings
from pbrl.settings.declaring import Role, StageKind
from pbrl.settings.keys import FOUND, flatten


class Estimate(NamedTuple):
    """For `pbrl plan`. Either may be off by a factor of two or three."""

    seconds: float  # On one CPU core.
    stored_bytes: float


class PlanBuilder:
    """Collects stages, and the runs that each is part of."""

    def __init__(self, spec: Spec, folders: SharedFolders) -> None:
        self.spec = spec
        self.folders = folders
        self._stages: dict[str, Stage] = {}
        self._users: dict[str, list[str]] = {}
        self._own_stages: Counter[Run] = Counter()

    def next_id(self, run: Run, kind: StageKind) -> str:
        """The id for the next stage that is this run's alone."""
        name = f"{run.id}/{self._own_stages[run]:04d}-{kind}"
        self._own_stages[run] += 1
        return name

    def add(self, stage: Stage, runs: Sequence[Run]) -> str:
        """Make the stage a part of these runs, and give its id. Others may have it already."""
        self._stages.setdefault(stage.id, stage)
        self._users.setdefault(stage.id, []).extend(run.id for run in runs)
        return stage.id

    def plan(self, runs: Sequence[Run], before: Plan | None) -> Plan:
        """The finished plan. A stage of `before` stays as it is, but may gain runs."""
        stages = {}
        for name, stage in self._stages.items():
            old = before.stages.get(name, stage) if before else stage
            users = dict.fromkeys([*old.runs, *self._users[name]])
            stages[name] = replace(old, runs=tuple(users))
        return Plan({run.id: run for run in runs}, stages)


class ExperimentKind(Protocol):
    """Owns its settings, its plan, its estimate and its report. A spec's tasks say which it is."""

    stages: Collection[StageKind]  # Its settings are those that affect these.
    tasks: Collection[str] = ()  # Those of its own, which are no environments.
    has_policies: bool  # Its runs store policies, and may share their start.
    return_decimals: int  # In print.
    report: str  # The import path of its report, which takes long to load.
    foreign_setting: str  # What is said of another kind's setting in its spec.

    def has(self, task: str) -> bool:
        """Whether a task is of this kind."""

    def condition_name(self, settings: Settings) -> str:
        """For a condition that the spec does not name."""

    def implied(self, task: str, settings: Settings) -> dict[str, Any]:
        """Values by key that follow from the others, unless the user gives them."""
        return {}

    def fixed(self, settings: Settings) -> dict[str, Any]:
        """Values by key that the agent decides, whatever is given to the conditions beside it."""
        return {}

    def problems(self, settings: Settings) -> Iterator[str]:
        """The settings that cannot go together, each with its key first."""

    def warnings(self, settings: Settings) -> Iterator[str]:
        """What is doubtful in settings that have no problems, each with its key first."""
        return iter(())

    def count_stages(self, settings: Settings) -> int:
        """Of one run, with those that it shares, and without making them."""

    def add_stages(self, builder: PlanBuilder, runs: Sequence[Run]) -> None:
        """Plan the seeds of one task, condition and replicate."""

    def estimate(self, task: str, settings: Settings) -> Estimate:
        """Roughly what one run takes."""

    def parts(self, settings: Settings) -> dict[str, str]:
        """The names of the parts that a condition runs, such as {"agent": "sac"}."""

    def parameters(self, settings: Settings) -> dict[str, Any]:
        """A condition's settings as MLflow and the report list them, by key."""
        return {
            key: value
            for key, value in flatten(settings).items()
            if key not in FOUND and affects(key, self.stages, Role.RESULT, Role.RUNTIME)
        }
