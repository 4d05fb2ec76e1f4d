"""`--extend`: a stored experiment with more runs or longer ones, in which nothing is redone."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from orchestrator.errors import BadInput, first_few
from orchestrator.experiments.checkpoints import recomputing_notice
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.sessions import require_vacant
from orchestrator.lifecycle import judging
from orchestrator.spec import history
from orchestrator.spec.kinds import kind_of, make_plan
from orchestrator.spec.plan import Stage
from orchestrator.spec.resolved import Cell, Spec
from orchestrator.spec.usage import uses
from pbrl.queries.schedule import boundaries, fits_without_asking, round_sizes, round_steps
from pbrl.settings import Earlier, Settings

_MOST_DIFFERENCES = 20


@dataclass(frozen=True)
class _Reached:
    """How far the furthest run of a task and condition has come."""

    step: int = 0
    rounds: int = 0
    has_fitted: bool = False  # Some stage after exploration has committed.


def as_asked(stored: Experiment, asked: Spec, *, extend: bool) -> Experiment:
    """The stored experiment with all that the spec adds. Raises BadInput for any other change."""
    old = stored.spec
    spec = asked.with_tasks_of(old).as_spaced_in(old).as_swept_in(old)
    additions = old.grid_differences(spec.only(asked.tasks, spec.conditions))
    if kind_of(old) is not kind_of(spec):
        raise _refusal(stored, additions, addable=False)
    judged = judging.changed(stored, spec)
    old = replace(old, settings={**old.settings, **judged})
    longer = _longer(old, spec)
    changes = replace(old, settings={**old.settings, **longer}).differences(spec)
    if (additions or longer or judged) and not extend:
        raise _refusal(stored, additions + stored.spec.differences(spec), addable=not changes)
    if changes:
        raise _refusal(stored, changes, addable=False)
    _require_whole_grid(stored, spec)
    for cell, settings in spec.settings.items():
        if problem := next(kind_of(spec).problems(settings), None):
            raise BadInput(
                f"{problem} (in {spec.named(cell)}, whose rounds keep the stored interval)"
            )

    both = replace(old.joined(spec), warnings=spec.warnings)
    if not (longer or judged or both.grid_differences(old)):
        return replace(stored, spec=both)
    require_vacant(stored)  # What it commits meanwhile would not fit the new plan.
    settled = replace(stored, spec=old, plan=judging.settled_plan(stored))
    if longer:
        grown = _lengthened(settled, spec, longer)
    else:
        grown = replace(stored, spec=both, plan=make_plan(both, settled.plan))
    return judging.with_notices(settled, grown)


def _require_whole_grid(stored: Experiment, spec: Spec) -> None:
    """Where tasks have settings of their own, those of a new cell cannot be guessed."""
    old = stored.spec
    new_tasks = [task for task in spec.tasks if task not in old.tasks]
    left_out = []
    if new_tasks or not set(spec.conditions) <= set(old.conditions):
        left_out += [task for task in old.tasks if task not in spec.tasks]
    if new_tasks and (spec.has_task_settings or old.tasks_differ):
        left_out += [name for name in old.conditions if name not in spec.conditions]
    if left_out:
        raise BadInput(
            "--extend: the tasks have settings of their own, so a spec that adds to "
            f"{stored.name} must name {', '.join(left_out)} too"
        )
    for task in new_tasks:
        if stored.forked_from and not spec.twin(task, old.tasks):
            raise BadInput(
                f"tasks.{task}: a fork can gain only a task with the settings of one that it has, "
                "since no others are known for the time before the fork"
            )


def _refusal(stored: Experiment, lines: list[str], *, addable: bool) -> BadInput:
    message = [
        f'name: "{stored.name}" exists in {stored.store.uri} with another spec (stored -> asked):',
        *(f"  {line}" for line in first_few(lines, _MOST_DIFFERENCES)),
        f"Choose another with --name, or go on with the stored one: pbrl resume {stored.name}",
    ]
    if addable:
        message.append("To add what is new to it, say --extend")
    return BadInput("\n".join(message))


def _longer(stored: Spec, asked: Spec) -> dict[Cell, Settings]:
    """The stored settings that `asked` gives more steps or rounds, with those and no past."""
    found = {}
    for cell in (cell for cell in stored.settings if cell in asked.settings):
        old, new = replace(stored.settings[cell], earlier=None), asked.settings[cell]
        rounds = old.rounds
        if uses(old, "rounds.count"):
            rounds = replace(rounds, count=max(rounds.count, new.rounds.count))
        elif (
            uses(old, "rounds.schedule")
            and new.rounds.schedule[: len(rounds.schedule)] == rounds.schedule
        ):
            rounds = replace(rounds, schedule=new.rounds.schedule)
        grown = replace(old, steps=max(old.steps, new.steps), rounds=rounds)
        if grown != old:
            found[cell] = grown
    return found


def _lengthened(stored: Experiment, spec: Spec, longer: dict[Cell, Settings]) -> Experiment:
    """`longer` is what `_longer` gives. Its spec warns of where it differs from an unbroken run."""
    committed = stored.ledger.listed()
    reached = _reached(stored, committed)
    settings, replanned, warnings = dict(stored.spec.settings), set(), [*spec.warnings]
    for cell, asked in longer.items():
        old, name = settings[cell], spec.named(cell)
        unbroken = history.with_records(asked, history.to_records(old))
        if reached[cell].step < old.steps and _agree_so_far(old, unbroken, reached[cell]):
            settings[cell] = unbroken
            replanned.add(cell)
            continue
        settings[cell] = history.continuing(Earlier(old, old.steps, len(round_sizes(old))), asked)
        if problem := next(kind_of(stored.spec).problems(settings[cell]), None):
            raise BadInput(
                f"{problem} (in {name}, whose first {old.steps:,} steps stay as planned)"
            )
        if reason := next(departures(old, settings[cell], unbroken), None):
            warnings.append(
                f"warning: {name} will differ from an unbroken run of this length: {reason}"
            )

    def stands(stage: Stage) -> bool:
        cells = replanned & _cells_of(stored, stage)
        return (
            stage.is_judging
            or stage.id in committed
            or all(stage.precedes(reached[k].step, reached[k].rounds) for k in cells)
        )

    both = replace(stored.spec, settings=settings).joined(spec)
    experiment = replace(stored, spec=both, plan=make_plan(both, stored.plan.part(stands)))
    warnings += recomputing_notice(experiment)
    return replace(experiment, spec=replace(both, warnings=tuple(dict.fromkeys(warnings))))


def _cells_of(stored: Experiment, stage: Stage) -> set[Cell]:
    return {(run.task, run.condition) for run in map(stored.plan.runs.__getitem__, stage.runs)}


def _reached(stored: Experiment, committed: Collection[str]) -> dict[Cell, _Reached]:
    found = dict.fromkeys(stored.spec.settings, _Reached())
    for stage in map(stored.plan.stages.__getitem__, committed):
        for cell in _cells_of(stored, stage):
            so_far = found[cell]
            found[cell] = _Reached(
                max(so_far.step, stage.end),
                max(so_far.rounds, stage.round),
                so_far.has_fitted or stage.kind != "explore",
            )
    return found


def _agree_so_far(old: Settings, new: Settings, reached: _Reached) -> bool:
    """Whether the stages that have committed are just what `new` would have done."""

    def so_far(settings: Settings) -> object:
        rounds = enumerate(zip(round_steps(settings), round_sizes(settings), strict=True), 1)
        return (
            [each for number, each in rounds if number <= reached.rounds or each[0] < reached.step],
            [step for step in boundaries(settings) if step <= reached.step],
            reached.has_fitted and fits_without_asking(settings),
        )

    return so_far(old) == so_far(new) and not _stopped_recent_replay(old, new, reached.step)


def _stopped_recent_replay(old: Settings, new: Settings, step: int) -> bool:
    """Whether it has ended before `step`, at a round that is no longer the last."""
    rounds = round_steps(old)
    has_it = uses(new, "rounds.recent_replay") and new.rounds.recent_replay > 0
    return has_it and 0 < len(rounds) < len(round_steps(new)) and rounds[-1] < step


def departures(old: Settings, new: Settings, unbroken: Settings) -> Iterator[str]:
    """Why the run that goes on under `new` is not one that had the same settings all along."""
    ours, theirs = round_steps(new), round_steps(unbroken)
    for number, (step, due) in enumerate(zip(ours, theirs, strict=False), 1):
        if step != due:
            yield (
                f"round {number} opens at step {step:,} and not at {due:,}, since the first "
                f"{old.steps:,} steps stay as they were"
            )
    if round_sizes(new) != round_sizes(unbroken):
        yield (
            f"the schedule {new.rounds.schedule} has sized the earlier rounds for the shorter run"
        )
    if boundaries(new) != boundaries(unbroken):
        yield (
            f"its stage ends at step {old.steps:,}, where the longer plan has no stage boundary, "
            "and a boundary ends the episode and draws new random numbers"
        )
    if _stopped_recent_replay(old, new, old.steps):
        yield "rounds.recent_replay stopped at what was then the last round"
