"""The fixed graph of stages that a spec comes to."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from orchestrator.errors import BadInput, quoted

MOST_STAGES = 200_000
SHARED = "shared/"  # Begins the id of each stage of a shared start.

Kind = Literal["explore", "propose", "gather", "render", "label", "reward", "policy", "simulate"]
LEARNING: tuple[Kind, ...] = ("explore", "policy")


@dataclass(frozen=True)
class Run:
    task: str
    condition: str
    seed: int
    replicate: int = 0

    @property
    def id(self) -> str:
        return run_id(self.task, self.condition, self.seed, self.replicate)

    def scope(self, name: str) -> str:
        """Of random streams, so that no two replicates share one."""
        return name + replicate_part(self.replicate)


def run_id(task: str, condition: str, seed: int, replicate: int) -> str:
    return f"{task}/{condition}/seed-{seed}{replicate_part(replicate)}"


def replicate_part(replicate: int) -> str:
    """The first has none, so that adding replicates renames nothing."""
    return f"/replicate-{replicate}" if replicate else ""


@dataclass(frozen=True)
class Stage:
    id: str
    kind: Kind
    runs: tuple[str, ...]  # The runs that it is part of. Its seed and settings are the first's.
    start: int  # Steps. A bandit's are answers. Only its stages and learning ones advance.
    end: int
    round: int  # The round that it belongs to or follows; 0 before the first.
    parents: tuple[str, ...]  # The first of a render or a label stage has its pairs.
    pairs: tuple[int, int] = (0, 0)  # The range of the round's pairs that it chooses or draws.


@dataclass(frozen=True)
class Plan:
    runs: Mapping[str, Run]
    stages: Mapping[str, Stage]  # Parents come before their children.

    @cached_property
    def children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {name: [] for name in self.stages}
        for stage in self.stages.values():
            for parent in stage.parents:
                children[parent].append(stage.id)
        return children

    @cached_property
    def stages_of(self) -> dict[str, list[Stage]]:
        """Each run's stages, shared ones too."""
        stages: dict[str, list[Stage]] = {name: [] for name in self.runs}
        for stage in self.stages.values():
            for run in stage.runs:
                stages[run].append(stage)
        return stages

    @cached_property
    def _milestones(self) -> dict[str, list[int]]:
        """Where in `stages_of` are the stages that commit only after all before them."""
        kinds = (*LEARNING, "reward")
        return {
            run: [place for place, stage in enumerate(stages) if stage.kind in kinds]
            for run, stages in self.stages_of.items()
        }

    def done(self, run: str, committed: Collection[str]) -> Sequence[Stage]:
        """The run's stages up to an uncommitted one. Its cohort may be further."""
        stages, marks = self.stages_of[run], self._milestones[run]
        reached = bisect_left(marks, True, key=lambda place: stages[place].id not in committed)
        count = marks[reached - 1] + 1 if reached else 0
        while count < len(stages) and stages[count].id in committed:
            count += 1
        return stages[:count]

    def bottlenecks(self, stage: Stage, committed: Collection[str]) -> list[Stage]:
        """Of an uncommitted stage and those that it waits for, the ones that wait for none."""
        found, pending, seen = [], [stage], set[str]()
        for each in pending:
            if not (missing := [name for name in each.parents if name not in committed]):
                found.append(each)
            pending += (self.stages[name] for name in missing if name not in seen)
            seen.update(missing)
        return found

    def matching(self, part: str) -> set[str]:
        """The runs whose id has these parts, such as `seed-1`; all of them for no part."""
        if runs := {name for name in self.runs if not part or f"/{part}/" in f"/{name}/"}:
            return runs
        example = next(iter(self.runs))
        raise BadInput(
            f"--run: no run {quoted(part)}; give a run or a part of one, as in {example}"
        )

    def parent(self, stage: Stage, *kinds: Kind) -> Stage | None:
        parents = (self.stages[name] for name in stage.parents)
        return next((parent for parent in parents if parent.kind in kinds), None)

    def lineage(self, stage: Stage, *kinds: Kind) -> Iterator[Stage]:
        """The stage's parent of these kinds, then that one's, and so on: the newest first."""
        while parent := self.parent(stage, *kinds):
            yield parent
            stage = parent

    def to_record(self) -> dict[str, Any]:
        return {
            "runs": [vars(run) for run in self.runs.values()],
            "stages": [vars(stage) for stage in self.stages.values()],
        }

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> "Plan":
        runs = [Run(**run) for run in record["runs"]]
        stages = [
            Stage(**stage | {key: tuple(stage[key]) for key in ("runs", "parents", "pairs")})
            for stage in record["stages"]
        ]
        return Plan({run.id: run for run in runs}, {stage.id: stage for stage in stages})
