"""An experiment in a store: its spec and plan, frozen when it was first submitted."""

import time
import uuid
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO

from orchestrator import records
from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.ledger import Ledger
from orchestrator.plan import Plan, Run, Stage, make_plan
from orchestrator.spec import Spec, checked_name
from orchestrator.store import Store, require_atomic
from pbrl.settings import Settings

_FOLDER = "experiments"
_MOST_DIFFERENCES = 20


@dataclass(frozen=True)
class Experiment:
    store: Store
    name: str
    id: str  # Tells it from a namesake in another store, where both log to one MLflow.
    created: float
    spec: Spec
    plan: Plan

    @property
    def folder(self) -> str:
        return f"{_FOLDER}/{self.name}"

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.store, self.folder, self.plan)

    def lock_file(self, name: str) -> IO[str]:
        """For `flock`, which keeps out the other processes that share `store.local`."""
        (folder := self.store.local / self.folder).mkdir(parents=True, exist_ok=True)
        return (folder / f"{name}.lock").open("w")

    def run_of(self, stage: Stage) -> Run:
        return self.plan.runs[stage.runs[0]]

    def settings_of(self, stage: Stage) -> Settings:
        return self.spec.conditions[self.run_of(stage).condition]

    def awaits_people(self, stage: Stage) -> bool:
        return stage.kind == "label" and self.settings_of(stage).labeller == "human"

    @property
    def asks_people(self) -> bool:
        return any(settings.labeller == "human" for settings in self.spec.conditions.values())


def _key(name: str, file: str = "experiment") -> str:
    return f"{_FOLDER}/{name}/{file}.json"


def experiment_names(store: Store) -> list[str]:
    folders = store.folders(_FOLDER)
    return [name for name in folders if store.read(_key(name)) is not None]


def open_experiment(store: Store, name: str) -> Experiment:
    if record := records.read(store, _key(checked_name(name, "experiment"))):
        latest = records.read(store, _key(name, "reservations")) or record["spec"]
        spec, plan = Spec.from_record(latest), Plan.from_record(record["plan"])
        return Experiment(store, name, record["id"], record["created"], spec, plan)
    names = experiment_names(store)
    others = f"; it holds {', '.join(names)}" if names else "; is --store right?"
    raise BadInput(
        f"no experiment {quoted(name)} in {store.uri}{did_you_mean(name, names, others)}"
    )


def submit(store: Store, spec: Spec) -> Experiment:
    """Freeze the spec under its name, or find the same one there already."""
    record = {
        "id": uuid.uuid4().hex,
        "created": time.time(),
        "spec": spec.to_record(),
        "plan": make_plan(spec).to_record(),
    }
    if store.remote:
        require_atomic(store)
    if store.read(_key(spec.name)) is None:
        store.create(_key(spec.name), records.encode(record))
    experiment = open_experiment(store, spec.name)
    if lines := experiment.spec.differences(spec):
        if (more := len(lines) - _MOST_DIFFERENCES) > 0:
            lines[_MOST_DIFFERENCES:] = [f"and {more} more"]
        raise BadInput(
            f'name: "{spec.name}" exists in {store.uri} with another spec (stored -> asked):\n  '
            + "\n  ".join(lines)
            + f"\nChoose another with --name, or go on with the stored one: pbrl resume {spec.name}"
        )
    if experiment.spec.conditions != spec.conditions:
        changed = {name: spec.conditions[name] for name in experiment.spec.conditions}
        experiment = replace(experiment, spec=replace(experiment.spec, conditions=changed))
        store.write(_key(spec.name, "reservations"), records.encode(experiment.spec.to_record()))
    return experiment
