"""`pbrl fork`: a new experiment that has another's work up to the labels of one round."""

import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from orchestrator.errors import BadInput
from orchestrator.experiments import locks
from orchestrator.experiments.experiment import Experiment
from orchestrator.lifecycle import start_files, trials
from orchestrator.lifecycle.reuse import Inheritance
from orchestrator.lifecycle.submission import Submission, require_free
from orchestrator.spec import history
from orchestrator.spec.idle import refuse_unasked
from orchestrator.spec.kinds import KINDS, kind_of, make_plan
from orchestrator.spec.plan import Plan, Stage
from orchestrator.spec.reader import changed_settings
from orchestrator.spec.resolved import Cell, Spec, checked_name
from orchestrator.spec.usage import uses
from orchestrator.store.schemas import Origin
from orchestrator.system.terminal import counted
from pbrl.labellers import condition_name, labeller_of
from pbrl.queries.schedule import boundaries, round_sizes, round_steps
from pbrl.settings import Earlier, Settings
from pbrl.settings.keys import declaration_of, flatten


def fork(parent: Experiment, name: str, number: int, changes: Sequence[str] = ()) -> Experiment:
    """Store the fork. The changes hold from the fit to the labels of round `number` on."""
    store = parent.store
    if not kind_of(parent.spec).has_policies:
        raise BadInput(f"{parent.name} is a {parent.spec.tasks[0]} sweep, which has no rounds")
    require_free(store, checked_name(name, "the fork's name"))
    named = parent.spec.named
    points = {k: _branch_point(named(k), each, number) for k, each in parent.spec.settings.items()}
    past = parent.plan.part(lambda stage: _is_past(parent, stage, points))
    _require_reached(parent, past, number)

    asked = changed_settings(parent.spec, changes)
    cells = {k: _continued(k, named(k), asked[k], points[k], past) for k in asked}
    refuse_unasked(cells.values())
    renaming = _Renaming.of(parent.spec, cells)
    cells = {(task, renaming.condition(k)): each for (task, k), each in cells.items()}
    spec = replace(parent.spec, name=name, settings=cells, reuse=None)
    trials.check(spec)
    plan = make_plan(spec, renaming.plan(past))
    origin = Origin(name=parent.name, round=number)
    given = start_files.inherited(parent, spec, renaming.id)
    forked = Experiment(store, name, uuid.uuid4().hex, time.time(), spec, plan, given, origin)
    copies = start_files.read(spec, None, skip=given)
    with locks.holding(store, name):
        inherited = Inheritance(parent, list(past.stages.values()), renaming.id)
        return Submission(forked, None, copies, inherited).save()


def of_runs_behind(forked: Experiment) -> list[str]:
    """Which of its runs were behind, in the parent."""
    committed = forked.ledger.committed()

    def is_behind(run: str) -> bool:
        point = forked.spec.of(forked.plan.runs[run]).earlier
        left = (stage for stage in forked.plan.stages_of[run] if stage.id not in committed)
        return bool(point and next(left).precedes(point.step, point.rounds))

    behind = list(filter(is_behind, forked.plan.runs))
    if not behind:
        return []
    return [
        f"{counted(len(behind), 'run')}, such as {behind[0]}, had not come so far, and will get "
        "there under the old settings."
    ]


def _branch_point(condition: str, settings: Settings, number: int) -> Earlier:
    if not number:
        return Earlier(settings, settings.explored, 0)
    if not labeller_of(settings).gives_labels:  # It branches where its rounds would be.
        due = settings.explored + (number - 1) * settings.rounds.every
        return Earlier(settings, max(step for step in boundaries(settings)[:-1] if step <= due), 0)
    rounds = round_steps(settings)
    if number > len(rounds):
        raise BadInput(f"--round: {condition} has no round {number}; its last is {len(rounds)}")
    return Earlier(settings, rounds[number - 1], number)


def _is_past(parent: Experiment, stage: Stage, points: dict[Cell, Earlier]) -> bool:
    run = parent.run_of(stage)
    point = points[run.task, run.condition]
    return stage.precedes(point.step, point.rounds)


def _require_reached(parent: Experiment, past: Plan, number: int) -> None:
    """A run that is behind catches up in the fork, but one at least must be so far."""
    committed = parent.ledger.verified()
    for name in past.stages.keys() & parent.ledger.damaged.keys():
        parent.ledger.commit(name)  # It raises.
    ends = [stages[-1] for stages in past.stages_of.values()]
    labelled = [stage for stage in past.stages.values() if stage.kind == "label"]
    wanted = [stage for stage in labelled if stage.round == number] or ends
    if not any(stage.id in committed for stage in wanted):
        latest = max((stage.round for stage in labelled if stage.id in committed), default=None)
        hint = f"the latest with labels is {latest}" if latest else "resume it first"
        raise BadInput(f"--round: no run of {parent.name} is through round {number} yet; {hint}")


def _continued(cell: Cell, condition: str, asked: Settings, point: Earlier, past: Plan) -> Settings:
    """The cell's settings in the fork. Raises BadInput if they would alter its past."""
    runs = [name for name, run in past.runs.items() if (run.task, run.condition) == cell]
    done = {stage.kind for run in runs for stage in past.stages_of[run]}
    settings = history.continuing(point, asked)
    for problem in _conflicts(settings, point, done):
        raise BadInput(f"{problem} (in condition {condition})")
    return settings


def _conflicts(settings: Settings, point: Earlier, done: Collection[str]) -> Iterator[str]:
    old = point.settings
    before, after = flatten(old), flatten(settings)
    for key in before | after:
        was, now, declared = before.get(key), after.get(key), declaration_of(key)
        is_read = any(kind in done for kind in declared.affects) and uses(old, key)
        if was != now and declared.frozen_on_fork and is_read:
            yield (
                f"{key}: {was} -> {now} would alter the past, since the stored work rests on it; "
                "start a new experiment, which can take the labels as start.labels"
            )
    if labeller_of(old).gives_labels != labeller_of(settings).gives_labels and len(done) > 1:
        yield "labeller: none would alter the past: a run learns from labels throughout, or never"
    if settings.steps <= point.step:
        yield f"steps: {settings.steps:,} would alter the past, which goes to step {point.step:,}"
    if uses(settings, "rounds.count") and settings.rounds.count < point.rounds:
        yield f"rounds.count: under {point.rounds} would alter the past, which has that many"
    if round_sizes(settings)[: point.rounds] != (asked := round_sizes(old)[: point.rounds]):
        yield f"rounds.schedule: would alter the past; the list must begin with {list(asked)}"
    yield from KINDS["control"].problems(settings)


class _Renaming:
    """A condition that is named for its labeller must not keep that name under another."""

    def __init__(self, tasks: Sequence[str], names: dict[str, str]) -> None:
        self._names = names
        self._prefixes = {f"{t}/{old}/": f"{t}/{new}/" for t in tasks for old, new in names.items()}

    @staticmethod
    def of(spec: Spec, cells: dict[Cell, Settings]) -> "_Renaming":
        names = {}
        for (task, name), settings in cells.items():
            was, now = spec.settings[task, name].labeller, settings.labeller
            is_matched = any(each.rounds.match == name for each in cells.values())
            if was != now and name.endswith(condition_name(was)) and not is_matched:
                names[name] = checked_name(f"{name}-then-{condition_name(now)}", "a condition")
        return _Renaming(spec.tasks, {k: v for k, v in names.items() if v not in spec.conditions})

    def condition(self, name: str) -> str:
        return self._names.get(name, name)

    def id(self, name: str) -> str:
        """Of a run, a stage or given data."""
        for old, new in self._prefixes.items():
            if name.startswith(old):
                return new + name.removeprefix(old)
        return name

    def plan(self, plan: Plan) -> Plan:
        runs = (replace(run, condition=self.condition(run.condition)) for run in plan.runs.values())
        stages = (
            replace(
                each,
                id=self.id(each.id),
                runs=tuple(map(self.id, each.runs)),
                parents=tuple(map(self.id, each.parents)),
            )
            for each in plan.stages.values()
        )
        return Plan({run.id: run for run in runs}, {stage.id: stage for stage in stages})
