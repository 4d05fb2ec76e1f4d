"""Putting a plan together, stage by stage."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.plan.graph import Plan, Run, Stage
from orchestrator.plan.sharing import SharedFolders
from orchestrator.plan.spec import Spec
from pbrl.settings.declaring import StageKind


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
