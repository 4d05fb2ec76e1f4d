"""The fixed graph of stages that a spec comes to."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from orchestrator.errors import BadInput, quoted
from orchestrator.store.layout import replicate_part, run_id
from orchestrator.store.schemas import PlanRecord, RunRecord, StageRecord
from pbrl.settings import Settings
from pbrl.settings.declaring import ASKING, FITTING, LEARNING, StageKind

MOST_STAGES = 200_000
SHARED = "shared/"  # Begins the id of each stage of a shared start.
JUDGING = "judging/"  # The same of a round of judging.
RENDER_PAIRS = 20  # In one render stage: small enough to spread a round over the workers.

_TRAINS_ON_FROM: dict[StageKind, tuple[StageKind, ...]] = {
    "policy": LEARNING,
    "propose": FITTING,
    "reward": FITTING,
}


@dataclass(frozen=True)
class Run:
    """One training run: a task under one condition with one seed."""

    task: str
    condition: str
    seed: int
    replicate: int = 0  # Counts repeats of the same seed, each with other random streams.

    @property
    def id(self) -> str:
        """Its name, such as `walker-walk/oracle/seed-0`."""
        return run_id(self.task, self.condition, self.seed, self.replicate)

    def scope(self, name: str) -> str:
        """Return the scope of random streams `name`, made so that no two replicates share one."""
        return name + replicate_part(self.replicate)


@dataclass(frozen=True)
class Stage:
    """A piece of work that reads its parents' files, writes its own and commits once."""

    id: str
    kind: StageKind
    runs: tuple[str, ...]  # The runs that it is part of. Its seed and settings are the first's.
    # The run's steps before and after it, which differ only in a learning or simulate stage.
    # A bandit's steps are answers.
    start: int
    end: int
    round: int  # The round that it belongs to or follows; 0 before the first. See `is_judging`.
    parents: tuple[str, ...]  # The first of a render or a label stage has its pairs.
    pairs: tuple[int, int] = (0, 0)  # The range of the round's pairs that it chooses or draws.

    @property
    def is_judging(self) -> bool:
        """Whether it is of a round of judging, which is about its `runs` and no part of them."""
        return self.round < 0

    @property
    def round_name(self) -> str:
        """Its round, for a message to the experiment's owner."""
        if self.is_judging:
            return f"the judging of {self.id.removeprefix(JUDGING).rpartition('/')[0]}"
        return f"{self.runs[0]}, round {self.round}"

    def settings_within(self, condition: Settings) -> Settings:
        """Return those of a condition's settings, past or present, that the stage runs with."""
        if self.is_judging:
            return condition.of_judge(self.pairs[1])
        return condition.of_round(self.round) if self._asks else condition.at_step(self.start)

    def precedes(self, step: int, rounds: int) -> bool:
        """Return whether it is of the training up to `step`, or of the asking in so many rounds."""
        if self.is_judging:
            return False
        if self.kind == "explore":  # With `data` it takes no step, and still comes before all else.
            return True
        return self.round <= rounds if self._asks else self.start < step

    @property
    def _asks(self) -> bool:
        return self.kind in ASKING and self.round > 0


@dataclass(frozen=True)
class Plan:
    """All the runs and stages of an experiment, by id."""

    runs: Mapping[str, Run]
    stages: Mapping[str, Stage]  # Parents come before their children.

    @cached_property
    def children(self) -> dict[str, list[str]]:
        """For each stage, the ids of those that have it as a parent."""
        children: dict[str, list[str]] = {name: [] for name in self.stages}
        for stage in self.stages.values():
            for parent in stage.parents:
                children[parent].append(stage.id)
        return children

    @cached_property
    def stages_of(self) -> dict[str, list[Stage]]:
        """Each run's stages in order, shared ones too."""
        stages: dict[str, list[Stage]] = {name: [] for name in self.runs}
        for stage in self.stages.values():
            for run in () if stage.is_judging else stage.runs:
                stages[run].append(stage)
        return stages

    @cached_property
    def judging(self) -> dict[str, list[list[Stage]]]:
        """Each task's rounds of judging, if it has any. Each goes from its play to its label."""
        rounds: dict[str, list[list[Stage]]] = {}
        for stage in self.stages.values():
            if stage.is_judging:
                own = rounds.setdefault(self.runs[stage.runs[0]].task, [])
                if stage.kind == "play":
                    own.append([])
                own[-1].append(stage)
        return rounds

    @cached_property
    def _milestones(self) -> dict[str, list[int]]:
        """The places in `stages_of` of the stages that commit only after all before them."""
        kinds = (*LEARNING, "reward")
        return {
            run: [place for place, stage in enumerate(stages) if stage.kind in kinds]
            for run, stages in self.stages_of.items()
        }

    def done(self, run: str, committed: Collection[str]) -> Sequence[Stage]:
        """Return the run's stages before its first uncommitted one.

        A later stage that it shares with other runs may have committed too.
        """
        stages = self.stages_of[run]
        milestones = self._milestones[run]
        # Milestones commit in order, so a binary search finds the first that has not.
        reached = bisect_left(milestones, True, key=lambda place: stages[place].id not in committed)
        count = milestones[reached - 1] + 1 if reached else 0
        while count < len(stages) and stages[count].id in committed:
            count += 1
        return stages[:count]

    def bottlenecks(self, stage: Stage, committed: Collection[str]) -> list[Stage]:
        """Return those of an uncommitted stage and its ancestors that could start now."""
        found = []
        pending = [stage]
        seen: set[str] = set()
        for each in pending:  # It grows as we go.
            missing = [name for name in each.parents if name not in committed]
            if not missing:
                found.append(each)
            pending += (self.stages[name] for name in missing if name not in seen)
            seen.update(missing)
        return found

    def with_descendants(self, stages: Iterable[str]) -> set[str]:
        """Return the ids of these stages, and of all that rest on them."""
        found = set(stages)
        pending = list(found)
        while pending:
            new = set(self.children[pending.pop()]) - found
            found |= new
            pending += new
        return found

    def state_sources(self, stage: Stage) -> list[Stage]:
        """Return the parents whose critics, optimisers and the like a stage goes on training."""
        kinds = _TRAINS_ON_FROM.get(stage.kind, ())
        return [self.stages[name] for name in stage.parents if self.stages[name].kind in kinds]

    def part(self, keeps: Callable[[Stage], bool]) -> "Plan":
        """Return the plan with only some of its stages, which must include their parents."""
        return Plan(self.runs, {name: each for name, each in self.stages.items() if keeps(each)})

    def matching(self, part: str) -> set[str]:
        """Return the runs whose id has this part, such as `seed-1`, or all for an empty part."""
        runs = {name for name in self.runs if not part or f"/{part}/" in f"/{name}/"}
        if runs:
            return runs
        example = next(iter(self.runs))
        raise BadInput(
            f"--run: no run {quoted(part)}; give a run or a part of one, as in {example}"
        )

    def parent(self, stage: Stage, *kinds: StageKind) -> Stage | None:
        """Return the stage's first parent of these kinds, if it has one."""
        parents = (self.stages[name] for name in stage.parents)
        return next((parent for parent in parents if parent.kind in kinds), None)

    def lineage(self, stage: Stage, *kinds: StageKind) -> Iterator[Stage]:
        """Yield the stage's parent of these kinds, then that one's, and so on: the newest first."""
        while parent := self.parent(stage, *kinds):
            yield parent
            stage = parent

    def to_record(self) -> PlanRecord:
        """Return the plan as it is stored. The fields of a run and of a stage are its keys."""
        return PlanRecord(
            runs=[cast(RunRecord, vars(run)) for run in self.runs.values()],
            stages=[cast(StageRecord, vars(stage)) for stage in self.stages.values()],
        )

    @staticmethod
    def from_record(record: PlanRecord) -> "Plan":
        """Read a stored plan back."""
        runs = (Run(**run) for run in record["runs"])
        stages = map(_read_stage, record["stages"])
        return Plan({run.id: run for run in runs}, {stage.id: stage for stage in stages})


def _read_stage(record: StageRecord) -> Stage:
    first_pair, end_pair = record["pairs"]
    return Stage(
        id=record["id"],
        kind=record["kind"],
        runs=tuple(record["runs"]),
        start=record["start"],
        end=record["end"],
        round=record["round"],
        parents=tuple(record["parents"]),
        pairs=(first_pair, end_pair),
    )
