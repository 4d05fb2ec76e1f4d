"""Where an experiment's service listens. It stays the same, so that links and open tabs go on."""

import fcntl
import re
import socket
import time
from dataclasses import dataclass, replace
from typing import IO

from orchestrator.errors import BadInput, quoted
from orchestrator.experiments.experiment import Experiment
from orchestrator.storage import records

LOOPBACK = "127.0.0.1"
_PORTS = range(20_000, 30_000)  # Below those that the system hands out by itself.


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    public_url: str | None = None  # Of a proxy in front.

    @property
    def url(self) -> str:
        host = socket.getfqdn() if self.host in ("0.0.0.0", "::") else self.host
        return self.public_url or f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        return socket.create_server((self.host, self.port), family=family, backlog=2048)


def _key(experiment: Experiment, name: str = "address") -> str:
    return f"{experiment.folder}/people/{name}.json"


def recorded(experiment: Experiment) -> Address:
    record = records.read(experiment.store, _key(experiment))
    return (
        Address(**record)
        if record
        else Address(LOOPBACK, _PORTS[int(experiment.id, 16) % len(_PORTS)])
    )


def served_elsewhere(experiment: Experiment) -> bool:
    other = records.read(experiment.store, _key(experiment, "serving"))
    return bool(other and other["host"] != socket.gethostname() and time.time() < other["until"])


def take_turn(experiment: Experiment) -> IO[str] | None:
    """The right to serve, until the file is closed. Two services would each hand out every pair."""
    if served_elsewhere(experiment):
        return None
    lock = experiment.lock_file("service")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def keep_turn(experiment: Experiment, seconds: float) -> None:
    """Against other machines, which the lock may not reach."""
    record = {"host": socket.gethostname(), "until": time.time() + seconds}
    experiment.store.write(_key(experiment, "serving"), records.encode(record))


def choose(
    experiment: Experiment, host: str | None, port: int | None, public_url: str | None
) -> Address:
    """Record the next service's address. Any host but loopback must be asked for each time."""
    if public_url and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", public_url):
        raise BadInput(f"--url: {quoted(public_url)} is not like https://labels.example.org")
    old = recorded(experiment)
    public_url = old.public_url if public_url is None else public_url.rstrip("/") or None
    if not (turn := take_turn(experiment)):
        if (host or old.host, port or old.port) != (old.host, old.port):
            raise BadInput(
                f"{experiment.name} is being served on {old.host}, port {old.port}; stop that first"
            )
        return _record(experiment, replace(old, public_url=public_url))
    with turn:
        new = Address(host or LOOPBACK, port or old.port, public_url)
        try:
            new.listen().close()
        except (OSError, UnicodeError, TypeError) as error:
            # Once links are out, another port would break them without a word.
            if host or port or records.read(experiment.store, _key(experiment)):
                raise BadInput(
                    f"cannot listen on {quoted(new.host)}, port {new.port}: "
                    f"{getattr(error, 'strerror', None) or error}; choose another with --port"
                ) from None
            with replace(new, port=0).listen() as any_port:
                new = replace(new, port=any_port.getsockname()[1])
        return _record(experiment, new)


def _record(experiment: Experiment, address: Address) -> Address:
    experiment.store.write(_key(experiment), records.encode(vars(address)))
    return address
