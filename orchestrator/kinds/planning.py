"""Making the plan: each run's chain of stages, joined where runs share one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product

from orchestrator.errors import BadInput
from orchestrator.plan import sharing
from orchestrator.plan.graph import MOST_STAGES, Kind, Plan, Run, Stage, replicate_part
from orchestrator.plan.spec import Spec
from pbrl.settings import RESERVE_PAIRS, Settings

_RENDER_PAIRS = 20  # In one render stage: small enough to spread a round over the workers.


def make_plan(spec: Spec, before: Plan | None = None) -> Plan:
    """The stages of `before`, the plan of a part of the spec, stay as they are."""
    # Counted first, so that a vast plan is refused without being built.
    conditions = spec.conditions.values()
    each = sum(len(s.bandit.n) if spec.is_bandit else _count_stages(s) for s in conditions)
    if (count := each * len(spec.tasks) * len(spec.seeds) * spec.replicates) > MOST_STAGES:
        raise BadInput(
            f"tasks x conditions x seeds come to {count:,} stages, and the limit is "
            f"{MOST_STAGES:,}; split the experiment, or raise checkpoint_steps or rounds.every"
        )
    graph, replicates = _Graph(spec), range(spec.replicates)
    in_order = sorted(spec.conditions, key=lambda name: bool(spec.conditions[name].rounds.match))
    for task, condition, replicate in product(spec.tasks, in_order, replicates):
        runs = [Run(task, condition, seed, replicate) for seed in spec.seeds]
        alone = spec.conditions[condition].rounds.pairs_from == "own"
        for cohort in [[run] for run in runs] if alone else [runs]:
            members = _Cohort(graph, cohort)
            (members.add_trials if spec.is_bandit else members.add_stages)()
    stages = {}
    for name, stage in graph.stages.items():
        old = before.stages.get(name, stage) if before else stage
        stages[name] = replace(old, runs=tuple(dict.fromkeys([*old.runs, *graph.users[name]])))
    grid = product(spec.tasks, spec.conditions, replicates, spec.seeds)
    runs = [Run(task, condition, seed, replicate) for task, condition, replicate, seed in grid]
    return Plan({run.id: run for run in runs}, stages)


class _Graph:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.stages = spec, dict[str, Stage]()
        self.users: dict[str, list[str]] = {}


class _Cohort:
    """Adds the stages of runs that share their rounds, or of one run, step by step."""

    def __init__(self, graph: _Graph, runs: Sequence[Run]) -> None:
        self._graph, self._runs, self._lead = graph, runs, runs[0]
        self._settings = graph.spec.conditions[self._lead.condition]
        self._counts = dict.fromkeys(runs, 0)  # Of each run's own stages.
        self._step = self._round = 0

    def add_trials(self) -> None:
        """A bandit's: a stage for each number of answers, in rising order."""
        for run in self._runs:
            before, self._step = None, 0
            for n in self._settings.bandit.n:
                before, self._step = self._add(run, "simulate", [before], end=n), n

    def add_stages(self) -> None:
        settings, end = self._settings, self._settings.explore.steps
        if self._graph.spec.share_start:
            folder = sharing.exploration(self._lead, settings)
            learners = dict.fromkeys(self._runs, self._add(f"{folder}/", "explore", [], end=end))
        else:
            learners = {run: self._add(run, "explore", [], end=end) for run in self._runs}
        rewards: dict[Run, str] = {}
        for stretch in _stretches(settings):
            self._step = stretch.start
            if self._step in settings.round_steps:
                self._round += 1
                rewards = self._add_round(learners, rewards)
            for self._step, end in pairwise([*stretch, stretch.stop]):
                for run in self._runs:
                    parents = [learners[run], rewards.get(run)]
                    learners[run] = self._add(run, "policy", parents, end=end)

    def _add_round(self, learners: dict[Run, str], rewards: dict[Run, str]) -> dict[Run, str]:
        lead, mode = self._lead, self._settings.rounds.pairs_from
        count, label = self._settings.pairs_in_round(self._round), None
        if self._graph.spec.share_start and self._round == 1:
            count, label = 0, self._add_first_labels(learners[lead])
        givers = len(self._runs) if mode == "all" else 1
        edges = [-(-count * min(place, givers) // givers) for place in range(len(self._runs) + 1)]
        proposals = {
            run: self._add(run, "propose", [learners[run], rewards.get(run)], pairs=share)
            for run, share in zip(self._runs, pairwise(edges), strict=True)
        }
        if not label:
            cohort = f"{lead.task}/{lead.condition}/cohort{replicate_part(lead.replicate)}"
            owner = lead if mode == "own" else f"{cohort}/round-{self._round:02d}-"
            source = proposals[lead]
            if mode == "all":
                source = self._add(owner, "gather", [*proposals.values(), learners[lead]])
            label = self._add(owner, "label", [source, *self._add_renders(owner, source)])
        return {
            run: self._add(run, "reward", [proposals[run], label, rewards.get(run)])
            for run in self._runs
        }

    def _add_first_labels(self, explore: str) -> str:
        """The pairs have people's reserve in any case, since people may be added later."""
        lead, settings = self._lead, self._settings
        folder, every = sharing.first_pairs(lead, settings), settings.rounds.pairs + RESERVE_PAIRS
        parents = [self._add(f"{folder}/", "gather", [explore], pairs=(0, every))]
        parents += self._add_renders(f"{folder}/clips-{settings.page.clip_size}/", parents[0])
        if match := settings.rounds.match:
            parents.append(
                f"{sharing.first_labels(lead, self._graph.spec.conditions[match])}/label"
            )
        return self._add(f"{sharing.first_labels(lead, settings)}/", "label", parents)

    def _add_renders(self, owner: Run | str, source: str) -> list[str]:
        return [
            self._add(owner, "render", [source], pairs=share)
            for share in _render_shares(self._settings, self._round)
        ]

    def _add(
        self,
        owner: Run | str,
        kind: Kind,
        parents: Sequence[str | None],
        *,
        end: int | None = None,
        pairs: tuple[int, int] = (0, 0),
    ) -> str:
        """One run's own stage; or, given the start of its id, one that the cohort shares."""
        if isinstance(owner, Run):
            name, users = f"{owner.id}/{self._counts[owner]:04d}-{kind}", [owner.id]
            self._counts[owner] += 1
        else:
            name = owner + kind + f"-{pairs[0]:04d}" * (kind == "render")
            users = [run.id for run in self._runs]
        steps, known = (self._step, end or self._step), tuple(filter(None, parents))
        self._graph.stages.setdefault(
            name, Stage(name, kind, (), *steps, self._round, known, pairs)
        )
        self._graph.users.setdefault(name, []).extend(users)
        return name


def _stretches(settings: Settings) -> Iterator[range]:
    """From each round to the next, or to the end: the steps at which policy stages start."""
    marks = [*(settings.round_steps or [settings.explore.steps]), settings.steps]
    return (range(start, end, settings.checkpoint_steps) for start, end in pairwise(marks))


def _render_shares(settings: Settings, number: int) -> list[tuple[int, int]]:
    if settings.labeller != "human":
        return []
    count = settings.pairs_in_round(number)
    stages = -(-count // _RENDER_PAIRS)
    return list(pairwise(count * place // stages for place in range(stages + 1)))


def _count_stages(settings: Settings) -> int:
    """Of one run, with those that it shares."""
    rounds, stride = settings.round_steps, settings.checkpoint_steps
    last = range((rounds or [settings.explore.steps])[-1], settings.steps, stride)
    between = len(range(0, settings.rounds.every, stride))
    first, later = (3 + len(_render_shares(settings, number)) for number in (1, 2))
    return 1 + len(last) + (first + (len(rounds) - 1) * (between + later) if rounds else 0)
