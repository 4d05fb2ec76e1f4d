"""Ray's Jobs API, over its REST routes: Ray's own client has no time-out, and is slow to import."""

import json
import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from orchestrator.errors import BadInput, PbrlError, quoted
from orchestrator.storage import records

JOB = "PBRL_JOB"  # In a job's environment: its id, and what it knows of the submitter.

# A job's environment shows in Ray's dashboard and logs, so only what is no secret travels.
_TRAVELLING = ("AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION", "MLFLOW_TRACKING_URI")
_TIMEOUTS = 3, 10  # Seconds, to connect and for an answer.


def job_environment(job: str) -> dict[str, str]:
    settings = {
        name: value
        for name in _TRAVELLING
        if (value := os.environ.get(name))
        and not set(value) & set("@?")
        and (name != "MLFLOW_TRACKING_URI" or value.startswith("http"))
    }
    return {JOB: json.dumps({"id": job, "pbrl": version("pbrl"), "settings": settings})}


def this_job() -> dict[str, Any]:
    return dict(json.loads(os.environ.get(JOB, "{}")))


def adopt_settings() -> None:
    """A node's own settings win: the submitter's addresses may mean nothing from here."""
    for name, value in this_job().get("settings", {}).items():
        os.environ.setdefault(name, value)


def _token() -> str:
    path = os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token"
    with suppress(OSError):
        return (os.environ.get("RAY_AUTH_TOKEN") or Path(path).read_text()).strip()
    return ""


class Jobs:
    def __init__(self, address: str) -> None:
        """Raises BadInput unless a cluster of our Ray's release is there, and lets us in."""
        self.address = (address if "://" in address else f"http://{address}").rstrip("/")
        if "@" in address:
            raise BadInput("--address: holds a password; put the token in RAY_AUTH_TOKEN")
        if not self.address.startswith(("http://", "https://")):
            raise BadInput(f"--address: {quoted(address)} is not like http://HEAD:8265")
        try:
            theirs = str(self._ask("GET", "version").json()["ray_version"])
            self._ask("GET", "jobs/none", missing_ok=True)  # The version is told to anyone.
        except (ValueError, KeyError, TypeError, PbrlError) as error:
            if isinstance(error, BadInput):
                raise
            raise BadInput(f"--address: {self.address} is not a Ray dashboard") from None
        if theirs.split(".")[:2] != (ours := version("ray")).split(".")[:2]:
            raise BadInput(
                f"the cluster runs Ray {quoted(theirs)} and this machine {ours}; "
                "install the same pbrl on both"
            )

    def submit(self, job: str, entrypoint: str, modules: bytes | None) -> None:
        environment: dict[str, Any] = {"env_vars": job_environment(job)}
        if modules:
            name = f"_ray_pkg_{records.checksum(modules)[:32]}.zip"
            self._ask("PUT", f"packages/gcs/{name}", data=modules)
            environment["working_dir"] = f"gcs://{name}"
        request = {"submission_id": job, "entrypoint": entrypoint, "runtime_env": environment}
        self._ask("POST", "jobs/", json=request)

    def alive(self, job: str) -> bool:
        answer = self._ask("GET", f"jobs/{job}", missing_ok=True)
        return bool(answer.ok and answer.json()["status"] in ("PENDING", "RUNNING"))

    def last_words(self, job: str) -> tuple[int | None, str, str]:
        """Of a job that has ended: its exit code, its node's address, and its output."""
        about = self._ask("GET", f"jobs/{job}").json()
        node = urlsplit(about.get("driver_agent_http_address") or "").hostname or "unknown"
        output = self._ask("GET", f"jobs/{job}/logs").json()["logs"] or about.get("message") or ""
        return about.get("driver_exit_code"), node, output

    def _ask(self, method: str, path: str, *, missing_ok: bool = False, **body: Any) -> Any:
        import requests  # Here, since every actor imports this module.

        if not ((token := _token()).isascii() and token.isprintable()):
            raise BadInput("RAY_AUTH_TOKEN: holds a character that no token has")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            answer = requests.request(
                method, f"{self.address}/api/{path}", headers=headers, timeout=_TIMEOUTS, **body
            )
        except (requests.RequestException, ValueError) as error:
            raise BadInput(
                f"--address: no Ray dashboard answers at {self.address} ({type(error).__name__}); "
                "its port is usually 8265"
            ) from None
        if answer.status_code in (401, 403):
            problem = "refuses this token" if token else "wants a token"
            raise BadInput(
                f"the cluster at {self.address} {problem}; set RAY_AUTH_TOKEN to its own"
            )
        if not answer.ok and not (missing_ok and answer.status_code == 404):
            last = answer.text.strip().rpartition("\n")[2][:300]
            raise PbrlError(f"{self.address} answers {answer.status_code}: {last}")
        return answer
