"""Redis, and live progress through it. It is disposable: no outage may reach training."""

import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from orchestrator.errors import BadInput
from orchestrator.system import processes

if TYPE_CHECKING:
    import redis

OUTSIDE = "outside"  # What is stored in place of PBRL_REDIS_URL, which may hold a password.
REMEDY = "install redis-server or valkey-server (`make setup` does)"

_START_SECONDS = 20
_EXPIRY_SECONDS = 60
_TIMEOUT_SECONDS = 0.25
_SILENCE_FACTOR = 40  # After a failed write, none is tried for this many times as long as it took.


def server_program() -> str | None:
    """The path of Redis's or Valkey's server, if one is installed."""
    return shutil.which("redis-server") or shutil.which("valkey-server")


def outside_url() -> str | None:
    """The user's own Redis, if any. The URL may hold a password, so never store or show it."""
    url = os.environ.get("PBRL_REDIS_URL")
    try:
        if url:
            connect(url)
    except ValueError:
        raise BadInput("PBRL_REDIS_URL: expected redis://:PASSWORD@HOST:PORT") from None
    return url or None


def server() -> AbstractContextManager[str | None]:
    """Give the URL of the user's own Redis, or else of a private one, or None without either."""
    url = outside_url()
    return nullcontext(url) if url else private_server()


def outside_trouble() -> str | None:
    """What is wrong with the user's own Redis, if there is one and anything is."""
    try:
        if url := outside_url():
            with connect(url, timeout=3) as client:
                client.ping()
    except outages() as error:
        refused = "Authentication" in type(error).__name__
        return f"PBRL_REDIS_URL {'refuses the password' if refused else 'does not answer'}"
    return None


@contextmanager
def private_server() -> Iterator[str | None]:
    """The URL of a new server that only this user can reach, or None if none is installed.

    The server answers by then, unless it cannot start at all.
    """
    program = server_program()
    if not program:
        yield None
        return
    with processes.private_folder() as folder:
        socket = f"{folder}/redis.sock"
        command = [program, "--port", "0", "--unixsocket", socket, "--save", "", "--dir", folder]
        with processes.kept(command, folder=folder, restart=True):
            url = f"unix://{quote(socket)}"
            _answers(url, _START_SECONDS)
            yield url


def _answers(url: str, seconds: float) -> bool:
    """Whether the server answers a ping within that time."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(*outages()), connect(url) as client:
            return bool(client.ping())
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)


def require_server() -> None:
    """Raise BadInput unless a Redis can be had. Rounds that people label cannot do without."""
    if outside_url():
        if trouble := outside_trouble():
            raise BadInput(f"handing pairs to people needs Redis, and {trouble}")
        return
    with private_server() as url:
        if url and _answers(url, 1):
            return
    problem = f"{server_program()} does not start" if url else "none is on PATH"
    raise BadInput(f"handing pairs to people needs a Redis server, and {problem}; {REMEDY}")


class Publisher:
    """Writes an experiment's live progress to Redis, for `pbrl status` to read."""

    def __init__(self, url: str, experiment: str) -> None:
        self._client = connect(url)
        self._key = _key(experiment)
        self._silent_until = 0.0

    def publish(self, progress: Mapping[str, Any]) -> bool:
        """Write the progress, and say whether it arrived.

        It is sent whole each time, so that a wiped Redis is right again at once.
        """
        start = time.monotonic()
        if start < self._silent_until:
            return False
        with suppress(*outages()):
            self._client.set(self._key, json.dumps(progress), ex=_EXPIRY_SECONDS)
            return True
        self._silent_until = start + _SILENCE_FACTOR * (time.monotonic() - start)
        return False


def fetch(where: str, experiment: str) -> dict[str, Any]:
    """The progress last published at `where`, a URL or OUTSIDE. It is empty in an outage."""
    url = outside_url() if where == OUTSIDE else where
    if not url:
        return {}
    with suppress(*outages()), connect(url) as client:
        return dict(json.loads(client.get(_key(experiment)) or "{}"))
    return {}


def _key(experiment: str) -> str:
    return f"pbrl:progress:{experiment}"


def connect(url: str, timeout: float = _TIMEOUT_SECONDS) -> "redis.Redis":
    """A client that tries each call once, and waits `timeout` seconds for the answer."""
    import redis  # Here, since `status` of an experiment at rest has no use for it.
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    once = Retry(NoBackoff(), 0)
    return redis.Redis.from_url(
        url, socket_timeout=timeout, socket_connect_timeout=timeout, retry=once
    )


def outages() -> tuple[type[Exception], ...]:
    """The errors that a call raises while Redis is down."""
    import redis

    return redis.RedisError, OSError
