"""Ray's Jobs API, over its REST routes.

Ray's own `JobSubmissionClient` would not do, as of Ray 2.61. It sends each request without a
time-out and has no public way to set one, so an address that never answers would hang a command.
It also lets RAY_API_SERVER_ADDRESS and RAY_ADDRESS replace the address that it is given, and it
keeps the cluster's Ray version private.
"""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from orchestrator.errors import BadInput, PbrlError, quoted
from orchestrator.store.envelope import checksum
from workers.executors import job_environment

if TYPE_CHECKING:
    import requests

_CONNECT_SECONDS = 3
_ANSWER_SECONDS = 10
_SILENT_SECONDS = 60  # In an upload: how long the link may take nothing.
_BLOCK_BYTES = 2**14
# What the last block has ahead of it in the buffers of the kernel and a tunnel, and a slow link.
_BUFFERED_BYTES = 2**23
_SLOW_BYTES_PER_SECOND = 2**15
_PROGRESS_SECONDS = 2
_THROTTLED_PAUSES = (1, 2, 4, 8)  # After a 429, which a proxy in front of the dashboard may give.


@dataclass(frozen=True)
class JobOutcome:
    """How a job ended."""

    exit_code: int | None
    node: str  # The address of the node that ran it.
    output: str


class _Upload:
    """A request's body that goes in blocks, since a time-out is on each piece that is sent."""

    def __init__(self, data: bytes, say: Callable[[str], None]) -> None:
        self._data = data
        self._say = say
        self.sent = 0

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[bytes]:
        said_at = time.monotonic()
        for start in range(0, len(self), _BLOCK_BYTES):
            self.sent = start
            if time.monotonic() - said_at >= _PROGRESS_SECONDS:
                self._say(f"Sending your code: {self}")
                said_at = time.monotonic()
            yield self._data[start : start + _BLOCK_BYTES]
        self.sent = len(self)

    def __str__(self) -> str:
        return f"{self.sent / 1e6:.1f} of {len(self) / 1e6:.1f} MB ({self.sent / len(self):.0%})"

    @property
    def timeout(self) -> tuple[float, float]:
        """For `requests`, whose time-out for connecting is also the one for sending."""
        draining = min(len(self), _BUFFERED_BYTES) / _SLOW_BYTES_PER_SECOND
        return _SILENT_SECONDS, _SILENT_SECONDS + draining


class Jobs:
    """The jobs of one cluster."""

    def __init__(self, address: str) -> None:
        """Raises BadInput unless a cluster of our Ray's release is there, and lets us in."""
        self.address = (address if "://" in address else f"http://{address}").rstrip("/")
        if "@" in address:
            raise BadInput("--address: holds a password; put the token in RAY_AUTH_TOKEN")
        if not self.address.startswith(("http://", "https://")):
            raise BadInput(f"--address: {quoted(address)} is not like http://HEAD:8265")
        try:
            theirs = str(self._request("GET", "version").json()["ray_version"])
            # The version is told to anyone, so it takes another request to try the token.
            self._request("GET", "jobs/none", missing_ok=True)
        except BadInput:
            raise
        except (ValueError, KeyError, TypeError, PbrlError):
            raise BadInput(f"--address: {self.address} is not a Ray dashboard") from None
        ours = version("ray")
        if theirs.split(".")[:2] != ours.split(".")[:2]:
            raise BadInput(
                f"the cluster runs Ray {quoted(theirs)} and this machine {ours}; "
                "install the same pbrl on both"
            )

    def submit(
        self, job: str, entrypoint: str, modules: bytes | None, say: Callable[[str], None]
    ) -> None:
        """Start a shell command as the job of that id, in a folder with the zipped `modules`."""
        environment: dict[str, object] = {"env_vars": job_environment.variables_for(job)}
        if modules:
            name = f"_ray_pkg_{checksum(modules)[:32]}.zip"
            self._request("PUT", f"packages/gcs/{name}", upload=_Upload(modules, say))
            environment["working_dir"] = f"gcs://{name}"
        body = {"submission_id": job, "entrypoint": entrypoint, "runtime_env": environment}
        self._request("POST", "jobs/", json=body)

    def alive(self, job: str) -> bool:
        """Whether the cluster knows the job, and has it queued or running."""
        answer = self._request("GET", f"jobs/{job}", missing_ok=True)
        return answer.ok and answer.json()["status"] in ("PENDING", "RUNNING")

    def outcome(self, job: str) -> JobOutcome:
        """What the cluster has kept of a job that has ended."""
        about = self._request("GET", f"jobs/{job}").json()
        logs = self._request("GET", f"jobs/{job}/logs").json()["logs"]
        return JobOutcome(
            exit_code=about.get("driver_exit_code"),
            node=urlsplit(about.get("driver_agent_http_address") or "").hostname or "unknown",
            output=logs or about.get("message") or "",
        )

    def _request(
        self,
        method: str,
        path: str,
        *,
        missing_ok: bool = False,
        json: Any = None,
        upload: _Upload | None = None,
    ) -> "requests.Response":
        """Make one request. A failure becomes a message, which never quotes the token."""
        import requests  # Here, since `pbrl resume` imports this module with no cluster in sight.

        token = _token()
        if not (token.isascii() and token.isprintable()):
            raise BadInput("RAY_AUTH_TOKEN: holds a character that no token has")
        send = partial(
            requests.request,
            method,
            f"{self.address}/api/{path}",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=upload.timeout if upload else (_CONNECT_SECONDS, _ANSWER_SECONDS),
            json=json,
            data=upload,
        )
        try:
            answer = send()
            for pause in _THROTTLED_PAUSES:
                if answer.status_code == HTTPStatus.TOO_MANY_REQUESTS:
                    time.sleep(pause)
                    answer = send()
        except (requests.RequestException, ValueError) as error:
            if upload:
                raise PbrlError(
                    f"{self.address} fell silent or hung up after {upload} of your code; "
                    "give the command again"
                ) from None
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
            last_line = answer.text.strip().rpartition("\n")[2][:300]
            raise PbrlError(f"{self.address} answers {answer.status_code}: {last_line}")
        return answer


def _token() -> str:
    """The cluster's token from where Ray itself would look for it, or "" if there is none."""
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        return token.strip()
    path = os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token"
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
