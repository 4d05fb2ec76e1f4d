"""An experiment in a store: its spec and plan. Runs can be added, and none changed."""

from dataclasses import dataclass
from functools import cached_property
from typing import IO

from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.plan.graph import Plan, Run, Stage
from orchestrator.plan.spec import Spec, checked_name
from orchestrator.storage import records
from orchestrator.storage.ledger import Ledger
from orchestrator.storage.store import Store
from pbrl.settings import Settings

_FOLDER = "experiments"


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


def record_key(name: str) -> str:
    return f"{_FOLDER}/{name}/experiment.json"


def experiment_names(store: Store) -> list[str]:
    folders = store.folders(_FOLDER)
    return [name for name in folders if store.read(record_key(name)) is not None]


def newest(store: Store) -> Experiment:
    if found := [open_experiment(store, name) for name in experiment_names(store)]:
        return max(found, key=lambda experiment: experiment.created)
    raise BadInput(f"no experiment in {store.uri}; is --store right?")


def open_experiment(store: Store, name: str) -> Experiment:
    if record := records.read(store, record_key(checked_name(name, "experiment"))):
        spec, plan = Spec.from_record(record["spec"]), Plan.from_record(record["plan"])
        return Experiment(store, name, record["id"], record["created"], spec, plan)
    names = experiment_names(store)
    others = f"; it holds {', '.join(names)}" if names else "; is --store right?"
    raise BadInput(
        f"no experiment {quoted(name)} in {store.uri}{did_you_mean(name, names, others)}"
    )
