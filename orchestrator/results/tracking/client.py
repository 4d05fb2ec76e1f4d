"""Connecting to MLflow, and creating the store's database for it.

MLflow reads its settings on import, so the other modules take its names from this one, which
turns its telemetry off first.
"""

import logging
import os
import sqlite3
import tempfile
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from orchestrator.system import telemetry

os.environ.update(telemetry.MLFLOW)
# By default a call to a server that is down blocks for four minutes. Our next pass is the retry.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # It would for every run.
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")

from mlflow import MlflowClient, pyfunc
from mlflow.entities import LoggedModelOutput, Metric, Param, Run, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from sqlalchemy import Engine, event

from orchestrator.experiments.experiment import Experiment
from orchestrator.results.tracking import location
from orchestrator.store.base import Store

__all__ = [
    "LoggedModelOutput",
    "Metric",
    "MlflowClient",
    "Param",
    "Run",
    "RunTag",
    "connect",
    "delete_points",
    "experiment_id",
    "get_artifact_repository",
    "pyfunc",
]

_PATH_COLUMNS = {  # By table.
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
}

logging.getLogger("mlflow").setLevel(logging.ERROR)


def connect(store: Store) -> MlflowClient:
    """A client of the store's MLflow. The database is created if there is no sound one."""
    if location.is_corrupt(store):
        location.set_aside(store)
    if not location.outside_uri():
        if not location.database(store).exists():
            _create_database(store)
        _follow_move(store)
    return MlflowClient(location.tracking_uri(store))


def experiment_id(client: MlflowClient, experiment: Experiment) -> str:
    """The id of the MLflow experiment of that name, which is created or restored if need be."""
    if found := client.get_experiment_by_name(experiment.name):
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)
    folder = f"{location.artifact_root(experiment.store)}/{experiment.name}"
    return client.create_experiment(
        experiment.name,
        artifact_location=None if location.is_server(experiment.store) else folder,
        tags={"mlflow.experimentKind": "custom_model_development"},
    )


def delete_points(store: Store, run_id: str, keys: Iterable[str], but_at: int) -> None:
    """From the store's own database. MLflow has no call for that, so this edits its tables."""
    rows = [(run_id, key, but_at) for key in keys]
    with closing(sqlite3.connect(location.database(store), timeout=60)) as tables, tables:
        for table in ("metrics", "latest_metrics"):
            query = f"DELETE FROM {table} WHERE run_uuid = ? AND key = ? AND step != ?"
            tables.executemany(query, rows)


def _create_database(store: Store) -> None:
    """Create it under another name: MLflow's set-up survives neither a kill nor a second opener.

    `MlflowClient` would also create a database, but it cannot be told the root for artifacts,
    which would be `./mlruns`, and it cannot be made to close the file before the file is moved.
    So this uses MLflow's store class, and pyproject.toml holds MLflow to one minor release.
    """
    store.local.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=store.local) as folder:
        draft = Path(folder, "mlflow.db")
        uri = location.sqlite_uri(draft)
        event.listen(Engine, "connect", _skip_syncs)
        try:
            SqlAlchemyStore(uri, location.artifact_root(store)).engine.dispose()
        finally:
            event.remove(Engine, "connect", _skip_syncs)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(draft, location.database(store))


def _skip_syncs(connection: sqlite3.Connection, _record: object) -> None:
    """Else each of the hundreds of steps that make MLflow's tables would wait for the disk."""
    connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")


def _follow_move(store: Store) -> None:
    """Point the database at its artifacts again, if the store has been moved.

    MLflow keeps their whole paths and has no call to change them, so this edits its tables.
    """
    with closing(sqlite3.connect(location.database(store), timeout=60)) as tables, tables:
        query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
        (default_folder,) = tables.execute(query).fetchone()
        old_root = default_folder.removesuffix("/0")
        new_root = location.artifact_root(store)
        if old_root != new_root:
            for table, column in _PATH_COLUMNS.items():
                tables.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old_root, new_root)
                )
