"""Where an experiment's service listens, and which process may run it.

The address stays the same from one start to the next, so that links and open tabs go on working.
"""

import fcntl
import re
import socket
import time
from dataclasses import dataclass, replace
from typing import IO

from orchestrator.errors import BadInput, quoted
from orchestrator.experiments.experiment import Experiment
from orchestrator.store import records
from orchestrator.store.schemas import ADDRESS, SERVING, ServiceAddress, Serving

LOOPBACK = "127.0.0.1"
_PORTS = range(20_000, 30_000)  # Below those that the system hands out by itself.


@dataclass(frozen=True)
class Address(ServiceAddress):
    """A stored address, and what can be done with it."""

    @property
    def url(self) -> str:
        """What every link begins with."""
        host = socket.getfqdn() if self.host in ("0.0.0.0", "::") else self.host
        if ":" in host:
            host = f"[{host}]"
        return self.public_url or f"http://{host}:{self.port}"

    def listen(self) -> socket.socket:
        """Open a listening socket here."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        return socket.create_server((self.host, self.port), family=family, backlog=2048)


def recorded(experiment: Experiment) -> Address:
    """The stored address, or else one on loopback whose port follows from the experiment's id."""
    default_port = _PORTS[int(experiment.id, 16) % len(_PORTS)]
    return _read_address(experiment) or Address(LOOPBACK, default_port)


def choose(
    experiment: Experiment, host: str | None, port: int | None, public_url: str | None
) -> Address:
    """Return the next service's address. Any host but loopback must be asked for each time.

    A port or a public URL that is None stays as it was. An empty URL removes the old one.
    """
    if public_url and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", public_url):
        raise BadInput(f"--url: {quoted(public_url)} is not like https://labels.example.org")
    old = recorded(experiment)
    public_url = old.public_url if public_url is None else (public_url.rstrip("/") or None)
    lock = lock_service(experiment)
    if not lock:
        if (host and host != old.host) or (port and port != old.port):
            raise BadInput(
                f"{experiment.name} is being served on {old.host}, port {old.port}; stop that first"
            )
        return replace(old, public_url=public_url)
    with lock:
        new = Address(host or LOOPBACK, port or old.port, public_url)
        try:
            new.listen().close()
        except (OSError, UnicodeError, TypeError) as error:
            # Once links are out, another port would break them without a word.
            if host or port or _read_address(experiment):
                raise BadInput(
                    f"cannot listen on {quoted(new.host)}, port {new.port}: "
                    f"{getattr(error, 'strerror', None) or error}; choose another with --port"
                ) from None
            with replace(new, port=0).listen() as any_port:
                new = replace(new, port=any_port.getsockname()[1])
        return new


def record(experiment: Experiment, address: Address) -> None:
    """Store the address for the next service. The caller holds the lease on the name."""
    records.save(experiment.store, f"{experiment.folder}/{ADDRESS}", address)


def lock_service(experiment: Experiment) -> IO[str] | None:
    """Take the right to serve until the returned file is closed, or give None if another has it.

    Two services would each hand out every pair.
    """
    if served_elsewhere(experiment):
        return None
    lock = experiment.lock_file("service")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def require_unserved(experiment: Experiment) -> None:
    """Raise BadInput while a service takes votes. None starts while the name's lease is held."""
    if experiment.store.read(f"{experiment.folder}/{SERVING}") is None:
        return
    if not (lock := lock_service(experiment)):
        raise BadInput(f"{experiment.name} is taking votes; stop its `pbrl label serve` first")
    lock.close()


def claim(experiment: Experiment, seconds: float) -> None:
    """Tell other machines, which the lock may not reach, that this one serves for that long."""
    serving = Serving(socket.gethostname(), time.time() + seconds, _locks(experiment))
    records.save(experiment.store, f"{experiment.folder}/{SERVING}", serving)


def served_elsewhere(experiment: Experiment) -> bool:
    """Whether a service that our lock does not reach has a claim that has not run out."""
    serving = records.load_if_sound(experiment.store, f"{experiment.folder}/{SERVING}", Serving)
    if not serving or time.time() >= serving.until:
        return False
    return serving.host != socket.gethostname() or serving.locks not in (None, _locks(experiment))


def _locks(experiment: Experiment) -> str | None:
    return str(experiment.store.local) if experiment.store.remote else None


def _read_address(experiment: Experiment) -> Address | None:
    return records.load(experiment.store, f"{experiment.folder}/{ADDRESS}", Address)
