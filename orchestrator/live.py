"""Live progress through Redis. It is a disposable copy: no failure here may reach training."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from orchestrator import processes

if TYPE_CHECKING:
    import redis

_EXPIRY_SECONDS = 60
_TIMEOUT_SECONDS = 0.25


def server_program() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


@contextmanager
def private_server() -> Iterator[str | None]:
    """The URL of a new server that only this user can reach, or None if none is installed."""
    if not (program := server_program()):
        yield None
        return
    with processes.private_folder() as folder:
        socket = f"{folder}/redis.sock"
        command = [program, "--port", "0", "--unixsocket", socket, "--save", "", "--dir", folder]
        with processes.kept(command, folder=folder):
            yield f"unix://{quote(socket)}"


class Publisher:
    def __init__(self, url: str, experiment: str) -> None:
        self._client, self._key = _connect(url), _key(experiment)

    def publish(self, progress: Mapping[str, Any]) -> bool:
        """Whole each time, so that a wiped Redis is right again at once."""
        with _tolerating_outage():
            self._client.set(self._key, json.dumps(progress), ex=_EXPIRY_SECONDS)
            return True
        return False


def fetch(url: str, experiment: str) -> dict[str, Any]:
    with _tolerating_outage(), _connect(url) as client:
        return dict(json.loads(client.get(_key(experiment)) or "{}"))
    return {}


def _key(experiment: str) -> str:
    return f"pbrl:progress:{experiment}"


def _connect(url: str) -> "redis.Redis":
    import redis  # Here, since `status` of an experiment at rest has no use for it.
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    return redis.Redis.from_url(url, socket_timeout=_TIMEOUT_SECONDS, retry=Retry(NoBackoff(), 0))


def _tolerating_outage() -> suppress:
    import redis

    return suppress(redis.RedisError, OSError)
