"""`pbrl delete`: removing an experiment from its store."""

import shutil
from contextlib import suppress

from orchestrator.errors import Damaged
from orchestrator.experiments.experiment import Experiment, is_taken, open_experiment
from orchestrator.experiments.sessions import require_vacant
from orchestrator.labelling.rounds import readable_votes
from orchestrator.spec.resolved import checked_name
from orchestrator.store import layout
from orchestrator.store.base import Store
from orchestrator.system.terminal import counted, size


def find(store: Store, name: str) -> Experiment:
    """The experiment, or `Experiment.unreadable` if a folder without a sound record has that name.

    Raises BadInput if nothing has, or if it is running.
    """
    folder = layout.experiment_folder(checked_name(name, "experiment"))
    experiment = Experiment.unreadable(store, name)
    if is_taken(store, name) or store.read(layout.unfinished(folder)) is None:
        with suppress(Damaged):
            experiment = open_experiment(store, name)
    require_vacant(experiment)
    return experiment


def describe(store: Store, name: str) -> list[str]:
    """What would be lost."""
    folder = layout.experiment_folder(name)
    lines = [f"{name} takes {size(store.size(folder))} in {store.uri}, and has its runs in MLflow."]
    place = layout.votes(folder)
    votes = readable_votes(store, place) | readable_votes(store, layout.backup(place))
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
    """Delete all of an experiment. The caller holds the lease on its name."""
    erase(store, name)
    folder = store.local / layout.experiment_folder(name)  # A remote store's lie apart from it.
    shutil.rmtree(folder, ignore_errors=True)


def erase(store: Store, name: str) -> None:
    """Delete a name's folder. Its record or mark goes last, so that this can be repeated."""
    folder = layout.experiment_folder(name)
    # These first, so that what an interruption leaves is no damage.
    for inner in (layout.commits(folder), layout.backup(folder)):
        store.delete_folder(inner)
    for inner in store.folders(folder):
        store.delete_folder(f"{folder}/{inner}")
    store.delete_folder(folder)
