"""The fixed graph of stages that a spec comes to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any, Literal

from orchestrator.errors import BadInput, quoted
from orchestrator.spec import Spec
from pbrl.settings import Settings

MOST_STAGES = 200_000
_RENDER_PAIRS = 20  # In one render stage: small enough to spread a round over the workers.

Kind = Literal["explore", "propose", "render", "label", "reward", "policy"]
LEARNING: tuple[Kind, ...] = ("explore", "policy")


@dataclass(frozen=True)
class Run:
    task: str
    condition: str
    seed: int

    @property
    def id(self) -> str:
        return run_id(self.task, self.condition, self.seed)


def run_id(task: str, condition: str, seed: int) -> str:
    return f"{task}/{condition}/seed-{seed}"


@dataclass(frozen=True)
class Stage:
    id: str
    kind: Kind
    runs: tuple[str, ...]  # The runs that need it. It takes its seed and settings from the first.
    start: int  # Steps. Only learning stages end later than they start.
    end: int
    round: int  # The round that it belongs to or follows; 0 before the first.
    parents: tuple[str, ...]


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
        """Each run's stages, in the order in which they commit."""
        stages: dict[str, list[Stage]] = {name: [] for name in self.runs}
        for stage in self.stages.values():
            for run in stage.runs:
                stages[run].append(stage)
        return stages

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
            Stage(**stage | {"runs": tuple(stage["runs"]), "parents": tuple(stage["parents"])})
            for stage in record["stages"]
        ]
        return Plan({run.id: run for run in runs}, {stage.id: stage for stage in stages})


def make_plan(spec: Spec) -> Plan:
    # Counted first, so that a vast plan is refused without being built.
    each = sum(_count_stages(settings) for settings in spec.conditions.values())
    if (count := each * len(spec.tasks) * len(spec.seeds)) > MOST_STAGES:
        raise BadInput(
            f"tasks x conditions x seeds come to {count:,} stages, and the limit is "
            f"{MOST_STAGES:,}; split the experiment, or raise checkpoint_steps or rounds.every"
        )
    runs = [Run(*parts) for parts in product(spec.tasks, spec.conditions, spec.seeds)]
    stages = [stage for run in runs for stage in _stages(run, spec.conditions[run.condition])]
    return Plan({run.id: run for run in runs}, {stage.id: stage for stage in stages})


def _stretches(settings: Settings) -> Iterator[range]:
    """From each round to the next, or to the end: the steps at which policy stages start."""
    marks = [*(settings.round_steps or [settings.explore.steps]), settings.steps]
    return (range(start, end, settings.checkpoint_steps) for start, end in pairwise(marks))


def _count_stages(settings: Settings) -> int:
    rounds, stride = settings.round_steps, settings.checkpoint_steps
    last = range((rounds or [settings.explore.steps])[-1], settings.steps, stride)
    between = len(range(0, settings.rounds.every, stride))
    later = (len(rounds) - 1) * (between + 3 + _renders(settings, 2))
    return 1 + len(last) + (3 + _renders(settings, 1) + later if rounds else 0)


def _renders(settings: Settings, number: int) -> int:
    return -(-settings.pairs_in_round(number) // _RENDER_PAIRS) * (settings.labeller == "human")


def _stages(run: Run, settings: Settings) -> list[Stage]:
    stages: list[Stage] = []
    number = 0

    def add(kind: Kind, start: int, end: int, *parents: str | None) -> str:
        name = f"{run.id}/{len(stages):04d}-{kind}"
        stages.append(
            Stage(name, kind, (run.id,), start, end, number, tuple(filter(None, parents)))
        )
        return name

    learner, reward = add("explore", 0, settings.explore.steps), None
    for stretch in _stretches(settings):
        if (now := stretch.start) in settings.round_steps:
            number += 1
            propose = add("propose", now, now, learner, reward)
            renders = [add("render", now, now, propose) for _ in range(_renders(settings, number))]
            label = add("label", now, now, propose, *renders)
            reward = add("reward", now, now, propose, label, reward)
        for start, end in pairwise([*stretch, stretch.stop]):
            learner = add("policy", start, end, learner, reward)
    return stages
