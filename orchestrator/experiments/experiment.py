"""An experiment in a store: its spec and plan. Runs can be added and made longer."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO

from orchestrator.errors import BadInput, Damaged, Denied, did_you_mean, quoted
from orchestrator.experiments import code_usage
from orchestrator.experiments.ledger import Ledger, TableCache
from orchestrator.spec.plan import Plan, Run, Stage
from orchestrator.spec.resolved import Spec, checked_name
from orchestrator.store import backups, layout, records
from orchestrator.store.base import Store
from orchestrator.store.envelope import checksum
from orchestrator.store.redaction import has_secret_argument, holds_secret_argument
from orchestrator.store.schemas import ExperimentRecord, GivenFile, Origin
from pbrl.labellers import labeller_of
from pbrl.queries.schedule import round_sizes
from pbrl.settings import Settings
from pbrl.settings.declaring import ON_DEVICE


@dataclass(frozen=True)
class Experiment:
    """What was asked for (the spec), the stages that it comes to (the plan), and their store."""

    store: Store
    name: str
    id: str  # Tells it from one of the same name in another store, where both log to one MLflow.
    created: float
    spec: Spec
    plan: Plan
    given: Mapping[str, GivenFile] = field(default_factory=dict)  # By `given_name`.
    forked_from: Origin | None = None

    @property
    def folder(self) -> str:
        """The key of its folder in the store."""
        return layout.experiment_folder(self.name)

    @cached_property
    def ledger(self) -> Ledger:
        """Its commits, and through them its files."""
        return Ledger(self.store, self.folder, self.plan)

    @cached_property
    def tables(self) -> TableCache:
        """For the tables that are read again and again."""
        return TableCache(self.ledger)

    @cached_property
    def named_modules(self) -> dict[tuple[str, str], list[str]]:
        """The modules that import paths name, by task and condition."""
        return {cell: code_usage.named_modules(self.spec, *cell) for cell in self.spec.settings}

    def to_record(self) -> ExperimentRecord:
        """Return what is stored under `record_key`."""
        return ExperimentRecord(
            id=self.id,
            created=self.created,
            spec=self.spec.to_record(),
            plan=self.plan.to_record(),
            given=self.given,
            forked_from=self.forked_from,
            overrides=self.spec.overrides,
        )

    @staticmethod
    def from_record(store: Store, name: str, record: ExperimentRecord) -> "Experiment":
        """Read back what `to_record` gives."""
        spec = replace(Spec.from_record(record.spec), overrides=record.overrides)
        plan = Plan.from_record(record.plan)
        return Experiment(
            store, name, record.id, record.created, spec, plan, record.given, record.forked_from
        )

    @staticmethod
    def unreadable(store: Store, name: str) -> "Experiment":
        """Return one with no id and no runs, which stands for a folder whose record is lost."""
        return Experiment(store, name, "", 0, Spec(name, (), {}), Plan({}, {}))

    def hide_secrets(self) -> None:
        """Keep them from other accounts. A secret argument closes the whole folder.

        Besides the record, its backup and any error or warning may have the argument's value.
        """
        whole = any(map(has_secret_argument, self.spec.all_settings()))
        whole = whole or holds_secret_argument(self.spec.overrides)  # Even one that no run takes.
        self.store.hide_secrets(self.folder, whole=whole)

    def lock_file(self, name: str) -> IO[str]:
        """Open a file for `flock`, which keeps out the other processes that share `store.local`."""
        folder = self.store.local / self.folder
        folder.mkdir(parents=True, exist_ok=True)
        return (folder / f"{name}.lock").open("w")

    def run_of(self, stage: Stage) -> Run:
        """Return the run whose seed and settings a stage uses: the first, if it is shared."""
        return self.plan.runs[stage.runs[0]]

    def settings_of(self, stage: Stage) -> Settings:
        """Return the settings that a stage runs with."""
        return stage.settings_within(self.spec.of(self.run_of(stage)))

    def awaits_people(self, stage: Stage) -> bool:
        """Return whether the stage can run only when people have voted."""
        return stage.kind == "label" and labeller_of(self.settings_of(stage)).is_waited_for

    def stores_votes(self, stage: Stage) -> bool:
        """Return whether people or a model vote for the stage, and so must not be asked twice."""
        return stage.kind == "label" and labeller_of(self.settings_of(stage)).stores_votes

    @property
    def has_stored_votes(self) -> bool:
        """Whether that holds for any of its conditions."""
        return any(labeller_of(each).stores_votes for each in self.spec.all_settings())

    @property
    def asks_people(self) -> bool:
        """Whether people label any of its runs."""
        settings = self.spec.all_settings()
        return any(labeller_of(each).is_waited_for and round_sizes(each) for each in settings)

    @property
    def may_use_gpus(self) -> bool:
        """Whether any of its stages would train on a GPU, given one."""
        uses_torch = any(stage.kind in ON_DEVICE for stage in self.plan.stages.values())
        return uses_torch and any(each.device != "cpu" for each in self.spec.all_settings())

    def read_given(self, name: str) -> bytes:
        """Return the copy of some labels or transitions that runs start from, checked."""
        file = self.given[name]
        key = layout.given(self.folder, file["content"])
        data = self.store.read_expected(key)
        if data is None or checksum(data) != file["sha256"]:
            raise records.damaged(self.store, key, "is missing" if data is None else "is damaged")
        return data


def given_name(task: str, condition: str, setting: str) -> str:
    """Return the name of what `start.labels` or `start.replay` gives to a task and condition."""
    return f"{task}/{condition}/{setting}"


def record_key(name: str) -> str:
    """Return where the spec and plan of the experiment of this name are stored."""
    return layout.experiment_record(layout.experiment_folder(name))


def is_taken(store: Store, name: str) -> bool:
    """Return whether the name's folder holds anything, with or without its record.

    Locks do not count. Nor do the copies of a command that was killed as it filled the folder.
    """
    if store.read(record_key(name)) is not None:
        return True
    folder = layout.experiment_folder(name)
    keys = [key for key in store.keys(folder) if not key.endswith((".lock", ".tmp"))]
    if layout.unfinished(folder) not in keys:
        return bool(keys)
    # The mark can outlast a kill just after the record was stored. These show later use.
    used = (layout.sessions(folder), layout.backup(folder), layout.links(folder))
    return any(key.startswith(used) for key in keys)


def experiment_names(store: Store) -> list[str]:
    """Return the names of the experiments that this account may read, damaged ones too, sorted."""
    names = []
    for name in store.folders(layout.EXPERIMENTS):
        with suppress(Denied):
            if not name.startswith(".") and is_taken(store, name):  # A hidden one is not ours.
                names.append(name)
    return names


def all_experiments(store: Store) -> tuple[list[Experiment], dict[str, str]]:
    """Open a store's experiments, the oldest first. Also return, by name, why any does not open."""
    experiments, unreadable = [], {}
    for name in experiment_names(store):
        try:
            experiments.append(open_experiment(store, name))
        except Damaged as error:
            unreadable[name] = str(error)
    return sorted(experiments, key=lambda experiment: experiment.created), unreadable


def newest(store: Store) -> Experiment:
    """Open the experiment that was created last. Raises BadInput if the store has none."""
    experiments, unreadable = all_experiments(store)
    if unreadable:  # It may be the newest.
        raise Damaged("\n".join([*unreadable.values(), "Name the experiment that you mean."]))
    if not experiments:
        raise BadInput(f"no experiment in {store.uri}; is --store right?")
    return experiments[-1]


def open_experiment(store: Store, name: str) -> Experiment:
    """Read an experiment from the store. Raises BadInput if it has none of this name."""
    key = record_key(checked_name(name, "experiment"))
    record = records.load(store, key, ExperimentRecord)
    if record is None and is_taken(store, name):
        record = backups.load(store, key, ExperimentRecord)
    if record is None:
        names = experiment_names(store)
        others = f"; it holds {', '.join(names)}" if names else "; is --store right?"
        raise BadInput(
            f"no experiment {quoted(name)} in {store.uri}{did_you_mean(name, names, others)}"
        )
    experiment = Experiment.from_record(store, name, record)
    experiment.hide_secrets()
    return experiment
