"""Reading every file of an experiment, to find what is damaged and what rests on that."""

from dataclasses import dataclass, field

from orchestrator.errors import Damaged, Pruned
from orchestrator.experiments import code_copies
from orchestrator.experiments.experiment import Experiment
from orchestrator.formats import layout
from orchestrator.formats.envelope import checksum
from orchestrator.storage import records
from orchestrator.storage.store import overlapped


@dataclass
class Findings:
    """What is wrong with an experiment. It is true if anything is."""

    faults: list[str] = field(default_factory=list)  # A line for each damaged or missing file.
    stages: set[str] = field(default_factory=set)  # They have such a commit, or such a kept file.
    scratch: dict[str, str] = field(
        default_factory=dict
    )  # Damaged scratch files, with their stages.
    votes: list[str] = field(default_factory=list)  # The keys of damaged files of votes,
    records: list[str] = field(default_factory=list)  # and of other records.
    given: list[str] = field(default_factory=list)  # The names of damaged data to start from.
    undone: list[str] = field(default_factory=list)  # `stages` and all that has rested on them.
    staying: set[str] = field(default_factory=set)  # The other committed stages.

    def __bool__(self) -> bool:
        return bool(self.faults)


def examine(experiment: Experiment) -> Findings:
    """Check each file against its checksum. Nothing is written."""
    found = Findings()
    _check_stages(experiment, found)
    _check_records(experiment, found)
    _check_copies(experiment, found)
    found.faults = sorted(set(found.faults))
    return found


def _check_stages(experiment: Experiment, found: Findings) -> None:
    ledger, plan = experiment.ledger, experiment.plan
    ledger.committed()  # It notes the commits that are missing under others.
    listed = ledger.listed()
    ledger.fetch(listed)
    for stage, message in ledger.damaged.items():
        found.stages.add(stage)
        found.faults.append(_without_remedy(message))

    def check(stage: str) -> None:
        for name in ledger.commit(stage).files:
            try:
                ledger.read(stage, name)
            except Pruned:
                pass
            except Damaged as error:
                found.faults.append(_without_remedy(str(error)))
                if name in ledger.scratch_names(stage):
                    found.scratch[ledger.file_key(stage, name)] = stage
                else:
                    found.stages.add(stage)

    overlapped(experiment.store, check, listed - ledger.damaged.keys())
    resting = plan.with_descendants(found.stages) & (listed | found.stages)
    found.undone = [name for name in plan.stages if name in resting]
    found.staying = listed - resting


def _check_records(experiment: Experiment, found: Findings) -> None:
    store, folder = experiment.store, experiment.folder
    # These have been checked, hold files that are no records of ours, or mend themselves.
    elsewhere = (layout.commits, layout.data, layout.set_aside, layout.recomputed)
    passed_over = tuple(f"{place(folder)}/" for place in elsewhere)
    keys = [
        key
        for key in store.keys(folder)
        if key.endswith(".json") and not key.startswith(passed_over)
    ]

    def check(key: str) -> None:
        try:
            records.read(store, key)
        except Damaged as error:
            found.faults.append(_without_remedy(str(error)))
            is_of_votes = key.startswith(f"{layout.votes(folder)}/")
            (found.votes if is_of_votes else found.records).append(key)

    overlapped(store, check, keys)


def _check_copies(experiment: Experiment, found: Findings) -> None:
    """Those of the user's code, and of the data that runs start from."""
    store, folder = experiment.store, experiment.folder
    for version, copy in code_copies.stored(experiment).items():
        keys = {f"{layout.code_copy(folder, version)}/{k}": v for k, v in copy.files.items()}
        if wrong := [key for key, sha in keys.items() if checksum(store.read(key) or b"") != sha]:
            found.faults += [f"{store.uri}/{key} is damaged" for key in wrong]
            found.records.append(layout.code_record(folder, version))
    for name in experiment.given:
        try:
            experiment.read_given(name)
        except Damaged as error:
            found.faults.append(_without_remedy(str(error)))
            found.given.append(name)


def _without_remedy(message: str) -> str:
    return message.rpartition("; ")[0]
