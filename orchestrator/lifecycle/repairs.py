"""`pbrl repair`. `examine` finds the damage, and `describe` and `lost` tell of it.

`repair` then restores what has a copy, and sets the rest aside. No vote is deleted.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.errors import BadInput, Damaged, PbrlError, Pruned, first_few
from orchestrator.experiments import checkpoints, code_history
from orchestrator.experiments.experiment import Experiment, open_experiment, record_key
from orchestrator.experiments.sessions import begin_session
from orchestrator.labelling import answered, losses
from orchestrator.labelling.losses import Salvage, salvage
from orchestrator.labelling.rounds import Round, VoteId, store_batch
from orchestrator.spec.plan import Stage
from orchestrator.spec.resolved import checked_name
from orchestrator.store import backups, envelope, layout, records
from orchestrator.store.base import Store, overlapped
from orchestrator.store.envelope import checksum
from orchestrator.store.schemas import ExperimentRecord, Loss, RepairRecord, Vote, VoteBatch
from orchestrator.system.terminal import counted, duration

_MOST_SHOWN = 20


@dataclass
class Findings:
    """What is wrong with an experiment. It is true if anything is."""

    faults: list[str] = field(default_factory=list)  # A line for each damaged or missing file.
    stages: set[str] = field(default_factory=set)  # They have such a commit, or such a kept file.
    scratch: dict[str, str] = field(default_factory=dict)  # Damaged ones, with their stages.
    restored: dict[str, bytes] = field(default_factory=dict)  # Files as they were written, by key.
    votes: dict[str, Salvage] = field(default_factory=dict)  # What is left of other files of votes.
    records: list[str] = field(default_factory=list)  # The keys of the other damaged records.
    only_sealed: dict[Round, list[Vote]] = field(default_factory=dict)  # Votes that no file has.
    given: list[str] = field(default_factory=list)  # The names of damaged data to start from.
    undone: list[str] = field(default_factory=list)  # `stages` and all that has rested on them.
    staying: set[str] = field(default_factory=set)  # The other committed stages.

    def __bool__(self) -> bool:
        return bool(self.faults)


def open_to_repair(store: Store, name: str) -> Experiment:
    """Open an experiment, from what can be recovered of its record if need be."""
    key = record_key(checked_name(name, "experiment"))
    try:
        return open_experiment(store, name)
    except BadInput:  # There is none, or its format is newer, or a digit of that has changed.
        if not backups.is_sound(store.read(layout.backup(key))):
            raise
    except Damaged:
        pass
    record = envelope.unwrap(backups.recover(store, key) or b"", key)
    if record is None:
        raise PbrlError(
            f"{store.uri}/{key} is lost, and there is no sound copy in backup/ beside it. Nothing "
            "was changed: its results are still in data/, and any votes are in votes/ as JSON. "
            f"Put a copy of your own there, or free the name with `pbrl delete {name}`"
        )
    return Experiment.from_record(store, name, ExperimentRecord.from_json(record))


def examine(experiment: Experiment) -> Findings:
    """Check each file against its checksum. Nothing is written."""
    found = Findings()
    _check_stages(experiment, found)
    _check_backed_up(experiment, found)
    for label in filter(experiment.stores_votes, experiment.plan.stages.values()):
        _check_votes(experiment, label, found)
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


def _check_backed_up(experiment: Experiment, found: Findings) -> None:
    """The records that nothing can compute again."""
    store, folder = experiment.store, experiment.folder

    def check(key: str) -> None:
        data, backup = store.read(key), store.read(layout.backup(key))
        if not backups.is_sound(data):
            found.faults.append(f"{store.uri}/{key} is {'missing' if data is None else 'damaged'}")
            data = backups.recover(store, key)
            if data:
                found.restored[key] = data
            else:
                found.records.append(key)
        if backup is not None and not backups.is_sound(backup):
            found.faults.append(f"{store.uri}/{layout.backup(key)} is damaged")
            if data:
                found.restored[layout.backup(key)] = data

    keys = [key for each in backups.folders(folder) for key in backups.keys(store, each)]
    overlapped(store, check, [record_key(experiment.name), *keys])


def _check_votes(experiment: Experiment, label: Stage, found: Findings) -> None:
    """Find what is left of a round's votes beyond the files that are sound or can be restored."""
    store, folder = experiment.store, layout.votes(experiment.folder, label.id)
    restored = (data for key, data in found.restored.items() if key.startswith(f"{folder}/"))
    batches = (VoteBatch.from_json(envelope.unwrap(data, folder) or {}) for data in restored)
    coming_back = {VoteId.of(vote) for batch in batches for vote in batch.votes}
    only_sealed = []
    with suppress(Damaged):  # A round that is yet to open has no pairs.
        round_ = Round(experiment, label)
        round_.refresh()
        only_sealed = [v for v in round_.add_sealed() if VoteId.of(v) not in coming_back]
    if only_sealed:
        found.only_sealed[round_] = only_sealed
        found.faults.append(_without_remedy(round_.damage[folder]))
    keys = sorted(key for key in found.records if key.startswith(f"{folder}/"))
    found.records = [key for key in found.records if key not in keys]
    files = {key: store.read(key) or store.read(layout.backup(key)) or b"" for key in keys}
    found.votes |= salvage(label, files, only_sealed)


def _check_records(experiment: Experiment, found: Findings) -> None:
    store, folder = experiment.store, experiment.folder
    # These have been checked, hold files that are no records of ours, or mend themselves.
    elsewhere = (layout.commits, layout.data, layout.copies, layout.set_aside, layout.recomputed)
    places = (*(at(folder) for at in elsewhere), layout.backup(folder), *backups.folders(folder))
    passed_over = (record_key(experiment.name), *(f"{place}/" for place in places))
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
            if data := envelope.corrected(store.read(key) or b""):
                found.restored[key] = data
            else:
                found.records.append(key)

    overlapped(store, check, keys)


def _check_copies(experiment: Experiment, found: Findings) -> None:
    """Those of the user's code, and of the data that runs start from."""
    store, folder = experiment.store, experiment.folder
    for version, copy in code_history.stored(experiment).items():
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


def describe(experiment: Experiment, found: Findings) -> list[str]:
    """The faults, and what a repair would do about them."""
    lines = first_few(found.faults, _MOST_SHOWN)
    undone = [experiment.plan.stages[name] for name in found.undone]
    if undone:
        lines.append(f"To be set aside and done again: {counted(len(undone), 'stage')}.")
        first = {run: stage for stage in reversed(undone) for run in stage.runs}
        starts = (f"  {run}: from {stage.id}" for run, stage in sorted(first.items()))
        lines += first_few(starts, _MOST_SHOWN)
    again = checkpoints.ahead(experiment, found.staying, found.scratch.values())
    if again:
        lines.append(f"To be recomputed for their pruned state: {counted(len(again), 'stage')}.")
    if undone or again:
        seconds = checkpoints.seconds_taken(experiment, [*undone, *again])
        lines.append(f"That work took about {duration(seconds)} of one core the first time.")
    if found.restored:
        lines.append(f"To be restored exactly as written: {counted(len(found.restored), 'file')}.")
    if votes := sum(map(len, found.only_sealed.values())):
        lines.append(f"To be restored from sealed rounds: {counted(votes, 'vote')}.")
    if votes := sum(len(each.whole.votes) for each in found.votes.values() if each.whole):
        lines.append(f"To be restored from files that were cut short: {counted(votes, 'vote')}.")
    if others := len(found.votes) + len(found.records):
        lines.append(f"To be set aside: {counted(others, 'damaged record')}.")
    lines += [
        f"{label.round_name}: its pairs and its votes are kept, and nobody is asked again."
        for label in _rounds_to_redo(experiment, found)
        if _keeps_its_pairs(experiment, found, label)
    ]
    return lines


def lost(experiment: Experiment, found: Findings) -> list[str]:
    """A line for each thing that neither a repair nor `resume` can bring back."""
    return [*_lost_of_people(experiment, found).values(), *_lost_otherwise(experiment, found)]


def _lost_of_people(experiment: Experiment, found: Findings) -> dict[str, str]:
    """What bears on people's totals, by the key of its file."""
    lines = {key: each.lost for key, each in found.votes.items()}
    lines |= {key: losses.lost_decision(experiment, key) for key in found.records}
    return {key: line for key, line in lines.items() if line}


def _lost_otherwise(experiment: Experiment, found: Findings) -> Iterator[str]:
    for label in _rounds_to_redo(experiment, found):
        if not _keeps_its_pairs(experiment, found, label):
            yield (
                f"{label.round_name}: its pairs are lost. Its votes stay, and "
                "count if the same segments are chosen again, as they are on the same type of CPU."
            )
    for key in found.records:
        if key.startswith(layout.links(experiment.folder)):
            yield "A link is lost; `pbrl label invite` lists the others, and makes a new one."
        elif key.startswith(layout.losses(experiment.folder)):
            yield "An earlier repair's note of what it could not recover is lost."
        elif key.startswith(layout.code(experiment.folder)):
            yield f"The copy of your code in {key.removesuffix('.json')} is lost."
    for name in found.given:
        yield f"{name} is lost from the store; `pbrl run` with the spec copies it again."


def _keeps_its_pairs(experiment: Experiment, found: Findings, label: Stage) -> bool:
    return label.parents[0] in found.staying or bool(answered.shown_in(experiment, label))


def repair(experiment: Experiment, found: Findings) -> str:
    """Return where the damaged files now are. An interrupted repair can be repeated.

    The caller holds the lease on the name.
    """
    store, folder = experiment.store, experiment.folder
    session = begin_session(experiment, ["It was a repair.", *first_few(found.faults, _MOST_SHOWN)])
    aside = f"{layout.set_aside(folder)}/{session.number:06d}"

    def copy(key: str) -> None:
        if (data := store.read(key)) is not None:
            store.write(aside + key.removeprefix(folder), data)

    def move(key: str) -> None:
        copy(key)
        store.delete(key)

    try:
        for key, line in _lost_of_people(experiment, found).items():
            records.save(store, layout.loss(folder, key), Loss(line))
        for key, data in found.restored.items():
            copy(key)
            store.write(key, data)
        for key in found.votes:  # Now, since the same votes are stored under the same key.
            copy(key)
            copy(layout.backup(key))
        rewritten = {
            store_batch(experiment, each.label, each.whole)
            for each in found.votes.values()
            if each.whole
        }
        rewritten |= {round_.restore(votes) for round_, votes in found.only_sealed.items()}
        for key in {*found.votes, *found.records} - rewritten:
            move(layout.backup(key))
            move(key)
        for key in found.scratch:
            move(key)
        for label in _rounds_to_redo(experiment, found):
            answered.keep(experiment, label, found.staying)
        if found.undone:
            runs = sorted(
                {run for name in found.undone for run in experiment.plan.stages[name].runs}
            )
            key = f"{layout.repairs(folder)}/{session.number:06d}.json"
            records.save(store, key, RepairRecord(time.time(), runs))
        store.delete_folder(layout.recomputed(folder))
        for name in reversed(found.undone):  # The children first, so that no commit lacks a parent.
            move(experiment.ledger.commit_key(name))
            overlapped(store, move, store.keys(f"{experiment.ledger.data_folder}/{name}"))
            session.renew_if_due()
    finally:
        session.renew(ended=True)
    return f"{store.uri}/{aside}"


def _rounds_to_redo(experiment: Experiment, found: Findings) -> list[Stage]:
    """Those that people have answered, and that lose a commit."""
    undone = set(found.undone)
    voted = {stage.id for stage in answered.voted_rounds(experiment)} | undone
    return [
        stage
        for stage in filter(experiment.stores_votes, experiment.plan.stages.values())
        if stage.id in voted and undone.intersection([stage.id, *stage.parents])
    ]
