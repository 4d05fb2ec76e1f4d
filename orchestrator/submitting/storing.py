"""Putting a spec into a store: as a new experiment, or as more of one that is there."""

import time
import uuid
from dataclasses import replace

from orchestrator.errors import BadInput
from orchestrator.experiments.experiment import Experiment, open_experiment, record_key
from orchestrator.experiments.sessions import require_vacant
from orchestrator.kinds.planning import make_plan
from orchestrator.plan.spec import Spec
from orchestrator.storage import records
from orchestrator.storage.store import Store, require_atomic
from orchestrator.submitting import plugin_trials, reuse

_MOST_DIFFERENCES = 20


def draft(store: Store, spec: Spec) -> Experiment:
    """As it would be if submitted now. Nothing is written."""
    return Experiment(store, spec.name, uuid.uuid4().hex, time.time(), spec, make_plan(spec))


def submit(store: Store, spec: Spec, *, extend: bool = False) -> Experiment:
    """Freeze the spec under its name, or find the same one there already.

    With `extend`, its tasks, conditions, seeds and replicates are added to those that are there.
    """
    new = draft(store, spec)
    plugin_trials.check(spec)
    if store.remote:
        require_atomic(store)
    if store.read(record_key(spec.name)) is None:
        if spec.reuse:  # First, so that no coordinator can find the experiment without its votes.
            reuse.copy_start(new)
        _store(new, first=True)
    stored = open_experiment(store, spec.name)
    both = stored.spec.joined(spec)
    changes, additions = stored.spec.differences(spec), stored.spec.grid_differences(spec)
    if stored.spec.is_bandit != spec.is_bandit:
        raise _refusal(stored, additions, addable=False)
    if changes or (additions and not extend):
        raise _refusal(stored, additions * (not extend) + changes, addable=not changes)
    if both.grid_differences(stored.spec):
        require_vacant(stored)  # Its coordinator and workers would go on with the old plan.
        stored = replace(stored, plan=make_plan(both, stored.plan))
    elif both == stored.spec:
        return stored
    _store(stored := replace(stored, spec=both), first=False)
    return stored


def _store(experiment: Experiment, *, first: bool) -> None:
    record = {"id": experiment.id, "created": experiment.created}
    data = records.encode(
        record | {"spec": experiment.spec.to_record(), "plan": experiment.plan.to_record()}
    )
    store = experiment.store
    (store.create if first else store.write)(record_key(experiment.name), data)


def _refusal(stored: Experiment, lines: list[str], *, addable: bool) -> BadInput:
    if (more := len(lines) - _MOST_DIFFERENCES) > 0:
        lines[_MOST_DIFFERENCES:] = [f"and {more} more"]
    return BadInput(
        f'name: "{stored.name}" exists in {stored.store.uri} with another spec (stored -> asked):'
        + "".join(f"\n  {line}" for line in lines)
        + f"\nChoose another with --name, or go on with the stored one: pbrl resume {stored.name}"
        + "\nTo add what is new to it, say --extend" * addable
    )
