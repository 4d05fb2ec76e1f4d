"""Keeping what people have answered, when the stages of their round are to be done again.

On another CPU such a stage would choose other pairs, and the votes would be about none of them. So
the pairs, the clips and the sealed labels are copied into a ledger of their own, and the stages
take them from there.
"""

from collections.abc import Collection
from contextlib import suppress

from orchestrator.errors import Damaged
from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling.rounds import fingerprints, store_batch
from orchestrator.spec.plan import Stage
from orchestrator.store import layout, migrations, records
from orchestrator.store.envelope import checksum
from orchestrator.store.layout import PAIRS, SCENES
from orchestrator.store.schemas import Commit, StoredFile, VoteBatch

_SHOWN = (PAIRS, SCENES)


def voted_rounds(experiment: Experiment) -> list[Stage]:
    """Return the label stages that have a file of votes."""
    folder = layout.votes(experiment.folder)
    names = {key[len(folder) + 1 :].rpartition("/")[0] for key in experiment.store.keys(folder)}
    return [stage for stage in experiment.plan.stages.values() if stage.id in names]


def keep_for_unfinished(experiment: Experiment, committed: Collection[str]) -> set[str]:
    """Keep the pairs of rounds that have votes and have lost their commits.

    Returns all the stages of which something is kept, by a repair too.
    """
    if not experiment.has_stored_votes:
        return set()
    unsound = experiment.ledger.unsound()  # These wait for a repair.
    for label in voted_rounds(experiment):
        if label.parents[0] not in committed and label.id not in unsound:
            keep(experiment, label, committed)
    return experiment.ledger.beside(layout.answered).listed()


def keep(experiment: Experiment, label: Stage, staying: Collection[str]) -> None:
    """Keep what is sound of a round's stages, but for those whose commits are `staying`."""
    kept = experiment.ledger.beside(layout.answered)
    source, *renders = label.parents
    if source not in staying:
        shown = shown_in(experiment, label)
        _bind_votes(experiment, label, shown)
        if not shown:
            return
        kept.take_over(source, _commit_of(shown), shown)
    for name in (*renders, label.id):
        if name not in staying:
            with suppress(Damaged):
                commit, files = experiment.ledger.commit(name), experiment.ledger.read_all(name)
                kept.take_over(name, commit, files)


def shown_in(experiment: Experiment, label: Stage) -> dict[str, bytes] | None:
    """Return the files of the pairs that a round has shown, unless they are lost."""
    ledger, source = experiment.ledger, label.parents[0]
    for place in (ledger, ledger.beside(layout.answered)):
        with suppress(Damaged):
            return {name: place.read(source, name) for name in _SHOWN}
    return None if _commit_if_sound(experiment, source) else _left_behind(experiment, label)


def _left_behind(experiment: Experiment, label: Stage) -> dict[str, bytes] | None:
    """The files of a stage whose commit is gone, if they can be told for those that were shown."""
    from orchestrator.store import tables  # Arrow is slow to import.

    keys = experiment.store.keys(f"{experiment.ledger.data_folder}/{label.parents[0]}")
    folders = [key.removesuffix(PAIRS) for key in keys if key.endswith(f"/{PAIRS}")]
    voted_on = {batch.pairs for batch in _batches(experiment, label) if batch.pairs}
    for folder in folders:
        files = {name: experiment.store.read(folder + name) or b"" for name in _SHOWN}
        if checksum(files[PAIRS]) in voted_on or (not voted_on and len(folders) == 1):
            with suppress(ValueError, OSError):  # As Arrow refuses a cut file.
                list(map(tables.decode, files.values()))
                return files
    return None


def _bind_votes(experiment: Experiment, label: Stage, shown: dict[str, bytes] | None) -> None:
    """Store again, with what they are about, the votes that do not say so."""
    commit = _commit_if_sound(experiment, label.parents[0])
    if commit and not migrations.takes_bare_votes(commit):
        return
    if shown:
        pairs, segments = checksum(shown[PAIRS]), fingerprints(shown[PAIRS])
    elif commit:
        pairs, segments = commit.files[PAIRS]["sha256"], []
    else:
        return
    for batch in migrations.bound_votes(_batches(experiment, label), pairs, segments):
        store_batch(experiment, label, batch)


def _batches(experiment: Experiment, label: Stage) -> list[VoteBatch]:
    folder = layout.votes(experiment.folder, label.id)
    return records.load_all(experiment.store, folder, VoteBatch, skip_damaged=True)


def _commit_if_sound(experiment: Experiment, stage: str) -> Commit | None:
    return records.load_if_sound(experiment.store, experiment.ledger.commit_key(stage), Commit)


def _commit_of(files: dict[str, bytes]) -> Commit:
    """One that only lists these files."""
    listed = {name: StoredFile(path=name, sha256=checksum(data)) for name, data in files.items()}
    return Commit(attempt=f"{layout.ATTEMPT_PREFIX}shown", files=listed)
