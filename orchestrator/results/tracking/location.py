"""Where a store's MLflow is: a database in the store, or at the user's MLFLOW_TRACKING_URI."""

import configparser
import os
import re
import socket
import sqlite3
import textwrap
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

from orchestrator.errors import BadInput
from orchestrator.store.base import Store

_LONGEST_REASON = 240


def outside_uri() -> str | None:
    """The user's own MLflow, if any. The URI may hold a password, so never store or show it."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or None
    if uri and uri.lower().startswith("databricks"):
        raise BadInput(
            "MLFLOW_TRACKING_URI: Databricks is not supported, since it names experiments by "
            "workspace paths. Give the address of an MLflow server, or unset it to use the store's"
        )
    return uri


def reason(error: Exception) -> str:
    """An error from MLflow in one line, without the password of any URI that it quotes."""
    text = re.sub(r"://\S*@", "://", " ".join(str(error).split()))
    return f"{type(error).__name__}: {textwrap.shorten(text, _LONGEST_REASON)}".rstrip(": ")


def outside_trouble() -> str | None:
    """What is wrong with the user's own MLflow server, if there is one and anything is.

    The server is asked directly, since MLflow's client is slow to import, but with its settings.
    """
    import requests

    uri = outside_uri() or ""
    if not uri.startswith("http") or _setting("AUTH") or _is_on("AWS_SIGV4"):
        return None  # Only MLflow's client can sign such requests.
    try:
        file = configparser.ConfigParser()
        file.read(os.path.expanduser("~/.mlflow/credentials"))
        user, password = (
            _setting(name) or file.get("mlflow", f"mlflow_tracking_{name}", fallback="")
            for name in ("USERNAME", "PASSWORD")
        )
    except (configparser.Error, UnicodeError):  # Its message may quote a password.
        return "~/.mlflow/credentials cannot be read"
    try:
        status = requests.get(
            f"{uri.rstrip('/')}/api/2.0/mlflow/experiments/search?max_results=1",
            auth=(user, password) if user and password else None,
            headers={"Authorization": f"Bearer {token}"} if (token := _setting("TOKEN")) else {},
            cert=_setting("CLIENT_CERT_PATH") or None,
            verify=_setting("SERVER_CERT_PATH") or not _is_on("INSECURE_TLS"),
            timeout=5,
        ).status_code
    except (OSError, ValueError) as error:
        return f"MLFLOW_TRACKING_URI does not answer ({type(error).__name__})"
    if status == 200:
        return None
    remedy = "; check MLFLOW_TRACKING_USERNAME and its password" if status == 401 else ""
    return f"MLFLOW_TRACKING_URI answers {status}{remedy}"


def _setting(name: str) -> str:
    return os.environ.get(f"MLFLOW_TRACKING_{name}", "")


def _is_on(name: str) -> bool:
    return _setting(name).lower() in ("true", "1")


def database(store: Store) -> Path:
    """The store's own MLflow database."""
    return store.local / "mlflow.db"


def artifact_folder(store: Store) -> Path:
    """The folder for the files of the runs in that database."""
    return store.local / "mlflow-artifacts"


def artifact_root(store: Store) -> str:
    """The same, as a URI."""
    return artifact_folder(store).as_uri()


def sqlite_uri(path: Path) -> str:
    """The URI by which MLflow opens a database file."""
    return f"sqlite:///{quote(str(path))}"


def tracking_uri(store: Store) -> str:
    """The MLflow that this process writes to: the user's own, or else the store's."""
    return outside_uri() or sqlite_uri(database(store))


def is_server(store: Store) -> bool:
    """Whether that MLflow is a server, which has its own pages and its own place for files."""
    return tracking_uri(store).startswith("http")


def destination(store: Store) -> str:
    """A name for that MLflow which holds no secret, and means the same on any machine."""
    if outside_uri():
        return "outside"
    return f"cache on {socket.gethostname()}" if store.remote else "store"


# The store's own MLflow database, as a file. It is only a projection, and can be made anew.

_SIGNS_OF_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def is_corrupt(store: Store) -> bool:
    """Whether there is such a database, and it cannot be used."""
    if outside_uri() or not database(store).exists():
        return False
    try:
        with closing(sqlite3.connect(database(store), timeout=60)) as tables:
            tables.execute("SELECT name FROM experiments LIMIT 1")
            return bool(tables.execute("PRAGMA quick_check(1)").fetchone() != ("ok",))
    except sqlite3.DatabaseError as error:  # It may also be locked, or on a full disk.
        return error.sqlite_errorcode & 0xFF in _SIGNS_OF_DAMAGE


def set_aside(store: Store) -> None:
    """Rename it to `mlflow.db.damaged`, since it may hold notes that the user has made in it."""
    path = database(store)
    for suffix in ("-journal", "-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            path.with_name(path.name + suffix).replace(f"{path}.damaged{suffix}")
