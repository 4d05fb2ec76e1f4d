"""Clearing MLflow of an experiment that is deleted."""

import shutil
import subprocess
import sys
import uuid

from orchestrator.storage.store import Store
from orchestrator.tracking import location
from orchestrator.tracking.client import connect
from orchestrator.tracking.tracked_run import all_runs, belongs_to, delete


def forget(store: Store, name: str, experiment_id: str | None) -> None:
    """Delete its runs. In an MLflow of the user's own, those of other stores stay."""
    if not location.outside_uri() and not location.database(store).exists():
        return
    client = connect(store)
    found = client.get_experiment_by_name(name)
    if not found:
        return
    if found.lifecycle_stage == "deleted":
        client.restore_experiment(found.experiment_id)
    runs = all_runs(client, found.experiment_id)
    ours = [run for run in runs if belongs_to(run, store, experiment_id)]
    if len(ours) < len(runs):
        for run in ours:
            delete(client, found.experiment_id, run.info.run_id)
        return
    # MLflow keeps a deleted experiment's name taken.
    client.rename_experiment(found.experiment_id, f"{name} (deleted {uuid.uuid4().hex[:8]})")
    client.delete_experiment(found.experiment_id)
    if not location.outside_uri():
        _free_disk(store, name, found.experiment_id)


def _free_disk(store: Store, name: str, mlflow_experiment: str) -> None:
    """Only MLflow's own command removes the rows for good."""
    shutil.rmtree(location.artifact_folder(store) / name, ignore_errors=True)
    uri = location.tracking_uri(store)
    command = [sys.executable, "-P", "-m", "mlflow", "gc", "--experiment-ids", mlflow_experiment]
    command += ["--backend-store-uri", uri, "--tracking-uri", uri]
    subprocess.run(command, capture_output=True, check=True)
