"""Storing new stages on existing commits: the one way in which an experiment is made or changed.

A `Submission` is a plan, with the commits that it begins from. A new experiment has none, an
extension has its own, and a fork or a spec with `reuse` inherits another's.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from orchestrator.errors import BadInput, StoreError, quoted
from orchestrator.experiments import code_notices, locks
from orchestrator.experiments.experiment import Experiment, is_taken, open_experiment, record_key
from orchestrator.experiments.sessions import latest_session, require_vacant
from orchestrator.lifecycle import extension, reuse, start_files, trials
from orchestrator.lifecycle.deletion import erase
from orchestrator.spec.kinds import make_plan
from orchestrator.spec.resolved import Spec
from orchestrator.store import backups, layout, records
from orchestrator.store.base import Store, put_back, require_atomic
from orchestrator.store.schemas import Overrides
from orchestrator.system.user_sources import read_sources


def draft(store: Store, spec: Spec) -> Experiment:
    """As it would be if submitted now. Nothing is written."""
    for task, family in spec.families.items():
        if missing := family.missing():
            raise BadInput(f"tasks: {task}: {missing}")
    reused = None
    if spec.reuse:
        with suppress(BadInput):  # It may be gone once this one is stored. If needed, it is missed.
            earlier = reuse.reused_experiment(store, spec)
            spec, reused = spec.as_begun_in(earlier.spec), (earlier.spec, earlier.plan)
    plan = make_plan(spec, reused=reused)
    return Experiment(store, spec.name, uuid.uuid4().hex, time.time(), spec, plan)


@dataclass(frozen=True)
class Submission:
    """An experiment as a command would store it. Nothing has changed until `save` is called."""

    experiment: Experiment
    stored: Experiment | None  # What has its name so far.
    copies: dict[str, start_files.Copy] = field(default_factory=dict)
    inherited: reuse.Inheritance | None = None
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
        return self.inherited.committed() if self.inherited else set()

    def save(self) -> Experiment:
        """Store it, and return it as it is stored. The caller holds the lease on its name."""
        return self._replace(self.stored) if self.stored else self._create()

    def _create(self) -> Experiment:
        """Its record is written last, so that no coordinator can find it without its votes or data.

        Until then a mark claims the name, which is free again if the copying fails.
        """
        new, store = self.experiment, self.experiment.store
        mark = layout.unfinished(new.folder)
        require_free(store, new.name)
        if store.read(mark) is not None:  # A command was killed here, and has left only copies.
            erase(store, new.name)
        if not store.create(mark, b""):
            raise BadInput(f"{quoted(new.name)} is being made in {store.uri}; choose another name")
        new.hide_secrets()
        try:
            if self.inherited:
                self.inherited.copy_into(new)
            new = start_files.keep(new, self.copies)
        except BaseException:
            with suppress(StoreError):
                erase(store, new.name)
                if store.remote:  # Copies that are under way may still arrive.
                    store.write(mark, b"")
            raise
        if not records.create(store, record_key(new.name), new.to_record()):
            raise BadInput(f"{quoted(new.name)} exists in {store.uri}; choose another name")
        store.delete(mark)
        backups.complete(store, new.folder)
        return new

    def _replace(self, stored: Experiment) -> Experiment:
        experiment, store = self.experiment, stored.store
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
            experiment = extension.as_asked(stored, spec, extend=extend)
            copies = start_files.read(experiment.spec, stored)
            yield Submission(experiment, stored, copies, tried=None if extend else tried)
        else:
            copies = start_files.read(spec, None) if copies is None else copies
            yield Submission(new, None, copies, reuse.inheritance(new), tried)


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
                erase(store, spec.name)
        raise


def require_free(store: Store, name: str) -> None:
    """Raise BadInput if an experiment has this name, and Damaged if its record is unreadable."""
    if is_taken(store, name):
        open_experiment(store, name)
        raise BadInput(f"{quoted(name)} exists in {store.uri}; choose another name")


def namesake(store: Store, spec: Spec) -> Experiment | None:
    """The experiment that is stored under the spec's name, if there is one."""
    return open_experiment(store, spec.name) if is_taken(store, spec.name) else None


def stored_overrides(store: Store, name: str) -> Overrides | None:
    """What the command lines that made an experiment have changed, if it is there."""
    return open_experiment(store, name).spec.overrides if is_taken(store, name) else None


def _try_own_code(store: Store, spec: Spec) -> list[str]:
    """Refuse parts that cannot work, or are too large to keep. Gives warnings."""
    read_sources(spec.modules())
    try:
        return trials.check(spec)
    except BadInput:
        with code_notices.offering_copies(namesake(store, spec)):
            raise
