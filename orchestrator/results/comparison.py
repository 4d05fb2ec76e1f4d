"""Several experiments as one, so that a report can show them in the same figures.

Each condition is named after its experiment, as in `first: oracle`, and each stage's id gets that
experiment's name in front. It exists only in memory.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from orchestrator.errors import BadInput
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.ledger import Ledger
from orchestrator.experiments.snapshot import Status, overall
from orchestrator.experiments.status import read_status
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.plan import Plan, Run, Stage
from orchestrator.spec.resolved import Spec
from orchestrator.store.schemas import Commit, StageCounts
from pbrl.settings import Settings


@dataclass(frozen=True)
class Comparison(Experiment):
    """It can be read as an experiment can, and nothing may be written to it."""

    parts: Mapping[str, Experiment] = field(default_factory=dict)

    @cached_property
    def ledger(self) -> Ledger:
        """The commits of all the parts."""
        return _JoinedLedger(self)

    def status(self) -> Status:
        """That of all the parts' runs."""
        statuses = [read_status(part) for part in self.parts.values()]
        runs = [
            run._replace(condition=_name(each.name, run.condition))
            for each in statuses
            for run in each.runs
        ]
        code = [
            uses | {"condition": _name(each.name, uses["condition"])}
            for each in statuses
            for uses in each.code
        ]
        stages = StageCounts(
            done=sum(each.stages["done"] for each in statuses), total=len(self.plan.stages)
        )
        state = overall([run.state for run in runs], "pending")
        judging = [
            judged | {"stage": f"{each.name}/{judged['stage']}"}
            for each in statuses
            for judged in each.judging
        ]
        return Status(self.name, state, False, stages, runs, code, judging)


def compared(experiments: Sequence[Experiment]) -> Comparison:
    """Raises BadInput for experiments that cannot share a figure."""
    parts = {each.name: each for each in experiments}
    first = experiments[0]
    if len(parts) < len(experiments):
        raise BadInput("an experiment is named twice")
    for other in experiments:
        if kind_of(other.spec) is not kind_of(first.spec):
            raise BadInput(
                f"{first.name} and {other.name} cannot be compared: only one is a bandit sweep"
            )
    specs = [each.spec for each in experiments]
    spec = Spec(
        name=" vs ".join(parts),
        seeds=tuple(dict.fromkeys(seed for each in specs for seed in each.seeds)),
        settings={
            (task, _name(name, condition)): _renamed_match(name, settings)
            for name, part in parts.items()
            for (task, condition), settings in part.spec.settings.items()
        },
        replicates=min(each.replicates for each in specs),
        share_start=any(each.share_start for each in specs),
    )
    return Comparison(
        first.store, spec.name, "", first.created, spec, _joined_plan(parts), parts=parts
    )


def _name(experiment: str, condition: str) -> str:
    return f"{experiment}: {condition}"


def _renamed_match(name: str, settings: Settings) -> Settings:
    match = settings.rounds.match
    return replace(settings, rounds=replace(settings.rounds, match=match and _name(name, match)))


def _joined_plan(parts: Mapping[str, Experiment]) -> Plan:
    runs: dict[str, Run] = {}
    stages: dict[str, Stage] = {}
    for name, part in parts.items():
        own = {
            k: replace(run, condition=_name(name, run.condition))
            for k, run in part.plan.runs.items()
        }
        runs |= {run.id: run for run in own.values()}
        for stage in part.plan.stages.values():
            stages[f"{name}/{stage.id}"] = replace(
                stage,
                id=f"{name}/{stage.id}",
                runs=tuple(own[run].id for run in stage.runs),
                parents=tuple(f"{name}/{parent}" for parent in stage.parents),
            )
    return Plan(runs, stages)


class _JoinedLedger(Ledger):
    """Passes each read on to the ledger of the stage's own experiment."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__(comparison.store, comparison.folder, comparison.plan)
        self._ledgers = {name: part.ledger for name, part in comparison.parts.items()}

    def listed(self) -> set[str]:
        return {
            f"{name}/{stage}" for name, each in self._ledgers.items() for stage in each.verified()
        }

    def find(self, stage: str) -> Commit | None:
        name, _, own = stage.partition("/")
        return self._ledgers[name].find(own)

    def read(self, stage: str, name: str) -> bytes:
        experiment, _, own = stage.partition("/")
        return self._ledgers[experiment].read(own, name)
