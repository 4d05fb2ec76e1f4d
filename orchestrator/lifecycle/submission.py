"""Putting a spec into a store: as a new experiment, or as more of one that is there."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from orchestrator.errors import BadInput
from orchestrator.experiments import checkpoints, code_notices, locks
from orchestrator.experiments.experiment import Experiment, is_taken, open_experiment, record_key
from orchestrator.experiments.sessions import latest_session, require_vacant
from orchestrator.lifecycle import extension, reuse, start_files, trials
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.kinds.planning import make_plan
from orchestrator.spec.resolved import Spec
from orchestrator.store import backups, layout, records
from orchestrator.store.base import Store, put_back, require_atomic
from orchestrator.system.user_sources import read_sources

_MOST_DIFFERENCES = 20


def draft(store: Store, spec: Spec) -> Experiment:
    """As it would be if submitted now. Nothing is written."""
    for task, family in spec.families.items():
        if missing := family.missing():
            raise BadInput(f"tasks: {task}: {missing}")
    reused = []
    if spec.reuse:
        with suppress(BadInput):  # It may be gone once this one is stored. If needed, it is missed.
            earlier = reuse.reused_experiment(store, spec)
            reused.append((earlier.spec, earlier.plan))
            spec = spec.as_begun_in(earlier.spec)
    plan = make_plan(spec, reused=reused)
    return Experiment(store, spec.name, uuid.uuid4().hex, time.time(), spec, plan)


@dataclass(frozen=True)
class Submission:
    """An experiment as a command would store it. Nothing has changed until `save` is called."""

    experiment: Experiment
    stored: Experiment | None  # What has its name so far.
    copies: dict[str, start_files.Copy] = field(default_factory=dict)
    tried: list[str] | None = None  # The warnings of its parts, if they have been tried already.

    def try_parts(self) -> list[str]:
        """Try the user's parts on this machine, unless that has been done. Gives warnings."""
        if self.tried is None:
            return trials.check(self.experiment.spec, is_stored=True)
        return self.tried

    def committed(self) -> set[str]:
        """Return the stages that it will not have to do."""
        if self.stored:
            return self.experiment.ledger.committed()
        reused = reuse.reusable_stages(self.experiment) if self.experiment.spec.reuse else []
        return {stage.id for stage in reused}

    def save(self) -> Experiment:
        """Store it, and return it as it is stored."""
        experiment, stored, store = self.experiment, self.stored, self.experiment.store
        if not stored:
            return create(experiment, self.copies, reuse.inheritance(experiment))
        if experiment.spec != stored.spec:
            require_vacant(stored)  # Its coordinator would go on with the old one.
        if self.copies:
            experiment = start_files.keep(experiment, self.copies)
        if experiment.plan is not stored.plan:
            latest_session(stored).withdraw_posted()
        # Even without new stages, its reservations may have changed.
        if experiment.spec != stored.spec or experiment.given != stored.given:
            experiment.hide_secrets()
            records.save(store, record_key(stored.name), experiment.to_record())
        backups.complete(store, stored.folder)
        return experiment


@contextmanager
def submitting(store: Store, spec: Spec, *, extend: bool = False) -> Iterator[Submission]:
    """Check a spec against what has its name, and hold the lease on that name meanwhile.

    With `extend`, its tasks, conditions, seeds and replicates are added to those that are there,
    and its further steps and rounds to their runs.
    """
    new = draft(store, spec)
    tried = _try_own_code(store, spec)
    if store.remote:
        require_atomic(store)
    # A new spec's files are read first, so that a bad one does not even leave an empty store.
    copies = None if is_taken(store, spec.name) else start_files.read(spec, None)
    with locks.holding(store, spec.name):
        if stored := namesake(store, spec):
            experiment = _as_asked(stored, spec.as_swept_in(stored.spec), extend=extend)
            copies = start_files.read(experiment.spec, stored)
            yield Submission(experiment, stored, copies, None if extend else tried)
        else:
            copies = start_files.read(spec, None) if copies is None else copies
            yield Submission(new, None, copies, tried)


@contextmanager
def resuming(store: Store, name: str) -> Iterator[Submission]:
    """As `submitting`, for a stored experiment as it is."""
    with locks.holding(store, name):
        stored = open_experiment(store, name)
        yield Submission(stored, stored)


def submit(store: Store, spec: Spec, *, extend: bool = False) -> Experiment:
    """Freeze the spec under its name, or find the same one there already. See `submitting`."""
    with submitting(store, spec, extend=extend) as submission:
        return submission.save()


@contextmanager
def handing_on(store: Store, spec: Spec, *, extend: bool = False) -> Iterator[Experiment]:
    """As `submit`, for a coordinator in another process, which can check only what is stored.

    If the block raises BadInput before any coordinator has begun, the store is put back as it was.
    """
    key = record_key(spec.name)
    with submitting(store, spec, extend=extend) as submission:
        before = {each: store.read(each) for each in (key, layout.backup(key))}
        experiment = submission.save()
        saved = store.read(key), latest_session(experiment).number
    try:
        yield experiment
    except BadInput:
        with locks.holding(store, spec.name):
            if saved != (store.read(key), latest_session(experiment).number):
                raise  # Another command has gone on from it.
            if submission.stored:
                put_back(store, before)
            else:
                locks.erase(store, spec.name)
        raise


def create(
    new: Experiment, copies: dict[str, start_files.Copy], inherited: reuse.Inheritance | None
) -> Experiment:
    """Store a new experiment, on whose name the caller holds the lease.

    Its record is written last, so that no coordinator can find it without its votes or data.
    """
    with locks.filling(new):
        if inherited:
            inherited.copy_into(new)
        new = start_files.keep(new, copies)
    locks.finish(new)
    return new


def _as_asked(stored: Experiment, spec: Spec, *, extend: bool) -> Experiment:
    """The stored experiment with all that the spec adds. Raises BadInput for any other change."""
    additions = stored.spec.grid_differences(spec)
    if kind_of(stored.spec) is not kind_of(spec):
        raise _refusal(stored, additions, addable=False)
    longer = extension.longer(stored.spec, spec)
    changes = replace(stored.spec, conditions={**stored.spec.conditions, **longer}).differences(
        spec
    )
    if (additions or longer) and not extend:
        raise _refusal(stored, additions + stored.spec.differences(spec), addable=not changes)
    if changes:
        raise _refusal(stored, changes, addable=False)

    both = replace(stored.spec.joined(spec), warnings=spec.warnings)
    if not longer and not both.grid_differences(stored.spec):
        return replace(stored, spec=both)
    require_vacant(stored)  # What it commits meanwhile would not fit the new plan.
    if not longer:
        return replace(stored, spec=both, plan=make_plan(both, stored.plan))
    grown = extension.lengthen(stored, longer)
    both = grown.spec.joined(spec)
    experiment = replace(stored, spec=both, plan=make_plan(both, grown.standing))
    warnings = (*spec.warnings, *grown.warnings, *checkpoints.recomputing_notice(experiment))
    return replace(experiment, spec=replace(both, warnings=warnings))


def namesake(store: Store, spec: Spec) -> Experiment | None:
    """The experiment that is stored under the spec's name, if there is one."""
    return open_experiment(store, spec.name) if is_taken(store, spec.name) else None


def _try_own_code(store: Store, spec: Spec) -> list[str]:
    """Refuse parts that cannot work, or are too large to keep. Gives warnings."""
    read_sources(spec.modules())
    try:
        return trials.check(spec)
    except BadInput as error:
        stored = namesake(store, spec)
        if stored and (offer := code_notices.absent_in(stored, str(error))):
            raise BadInput(f"{error}\n{offer}") from None
        raise


def _refusal(stored: Experiment, lines: list[str], *, addable: bool) -> BadInput:
    more = len(lines) - _MOST_DIFFERENCES
    if more > 0:
        lines = [*lines[:_MOST_DIFFERENCES], f"and {more} more"]
    message = [
        f'name: "{stored.name}" exists in {stored.store.uri} with another spec (stored -> asked):',
        *(f"  {line}" for line in lines),
        f"Choose another with --name, or go on with the stored one: pbrl resume {stored.name}",
    ]
    if addable:
        message.append("To add what is new to it, say --extend")
    return BadInput("\n".join(message))
