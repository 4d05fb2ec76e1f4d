"""`pbrl delete`: removing an experiment from its store."""

import shutil
from contextlib import suppress

from orchestrator.console.formatting import counted, size
from orchestrator.errors import Damaged
from orchestrator.experiments.experiment import Experiment, open_experiment, record_key
from orchestrator.experiments.sessions import require_vacant
from orchestrator.formats import layout
from orchestrator.formats.people import VoteBatch
from orchestrator.plan.spec import checked_name
from orchestrator.storage import records
from orchestrator.storage.store import Store


def find(store: Store, name: str) -> Experiment | None:
    """The experiment, or None if only a damaged record or half a fork has that name.

    Raises BadInput if nothing has, or if it is running.
    """
    folder = layout.experiment_folder(checked_name(name, "experiment"))
    if (
        store.read(record_key(name)) is None
        and store.read(layout.unfinished_fork(folder)) is not None
    ):
        return None
    with suppress(Damaged):
        experiment = open_experiment(store, name)
        require_vacant(experiment)
        return experiment
    return None


def describe(store: Store, name: str) -> list[str]:
    """What would be lost."""
    folder = layout.experiment_folder(name)
    lines = [f"{name} takes {size(store.size(folder))} in {store.uri}, and has its runs in MLflow."]
    batches = records.load_all(store, layout.votes(folder), VoteBatch, skip_damaged=True)
    votes = {vote for batch in batches for vote in batch.votes}
    if human := [vote for vote in votes if vote.source != "model"]:
        people = counted(len({vote.annotator for vote in human}), "annotator")
        lines.append(
            f"warning: it holds {counted(len(human), 'human vote')} from {people}, which cannot be "
            f"computed again; `pbrl export {name}` saves those of its sealed rounds"
        )
    if len(human) < len(votes):
        lines.append(f"It holds {counted(len(votes) - len(human), 'model-labelled vote')}.")
    return lines


def delete(store: Store, name: str) -> None:
    """Its record goes last, so that an interrupted deletion can be repeated."""
    folder = layout.experiment_folder(name)
    store.delete_folder(layout.commits(folder))  # First, so that what is left is no damage.
    for inner in store.folders(folder):
        store.delete_folder(f"{folder}/{inner}")
    store.delete_folder(folder)
    shutil.rmtree(store.local / folder, ignore_errors=True)  # Of a remote store: the locks.
