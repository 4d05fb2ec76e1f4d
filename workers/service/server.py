"""The labelling service, running in threads of whichever process makes it."""

import resource
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import uvicorn
from fastapi import FastAPI

from orchestrator.errors import PbrlError
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.locks import changing
from orchestrator.system import live
from workers.service import address
from workers.service.app import make_app
from workers.service.assigning import PairAssigner
from workers.service.films import Films

_SYNC_SECONDS = 1
_SYNC_SHARE = 0.01  # Of a core. A sync looks at every vote, and requests must not feel that.
_CLAIM_SECONDS = 60
_RENEW_SECONDS = _CLAIM_SECONDS / 4
_MOST_CONNECTIONS = 10_000
_OPEN_FILES = 2**14  # Each connection is a file.


class Service:
    """Serves at the recorded address. While another does, it stands by, and then takes over."""

    def __init__(self, experiment: Experiment, redis: str) -> None:
        self._experiment = experiment
        self._redis = redis
        self._stopping = threading.Event()
        self._serving = ExitStack()  # The lock, the socket and the web server, while we serve.
        self._assigner: PairAssigner | None = None
        self._renew_at = 0.0
        _allow_more_open_files()
        self._try_to_serve()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._thread.start()

    @property
    def standing_by(self) -> bool:
        """Whether another process is serving instead of this one."""
        return self._assigner is None

    def close(self) -> None:
        """Stop serving, and let another machine take over at once."""
        self._stopping.set()
        self._thread.join()
        self._serving.close()
        with suppress(PbrlError):
            if self._assigner:
                address.claim(self._experiment, seconds=0)

    def _try_to_serve(self) -> None:
        """Start the web server, unless another process is serving."""
        lock = address.lock_service(self._experiment)
        if not lock:
            return
        with ExitStack() as stack:
            stack.enter_context(lock)
            assigner = PairAssigner(self._experiment, self._redis)
            listener = stack.enter_context(address.recorded(self._experiment).listen())
            with changing(self._experiment):  # So that no deletion can overlook this service.
                if not self._renew_claim():
                    return
            assigner.sync()
            films = stack.enter_context(closing(Films()))
            stack.enter_context(_web_server(make_app(assigner, films), listener))
            self._assigner = assigner
            self._serving = stack.pop_all()

    def _renew_claim(self) -> bool:
        """Returns False if another machine has taken over, as it may after an outage here."""
        if time.monotonic() >= self._renew_at:
            if address.served_elsewhere(self._experiment):
                return False
            address.claim(self._experiment, _CLAIM_SECONDS)
            self._renew_at = time.monotonic() + _RENEW_SECONDS
        return True

    def _keep_up(self) -> None:
        """Until closed: follow the store while serving, and take over or stand down as need be."""
        pause: float = _SYNC_SECONDS
        while not self._stopping.wait(pause):
            start = time.thread_time()
            # The store or Redis may be back next time. `status` and the coordinator name the fault.
            with suppress(PbrlError, *live.outages()):
                if not self._assigner:
                    self._try_to_serve()
                elif self._renew_claim():
                    self._assigner.sync()
                else:
                    self._serving.close()
                    self._assigner = None
            worked = time.thread_time() - start
            pause = min(max(_SYNC_SECONDS, worked / _SYNC_SHARE), _RENEW_SECONDS)


@contextmanager
def _web_server(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    """Serve the application on that socket meanwhile, in a thread."""
    config = uvicorn.Config(
        app,
        log_level="critical",
        access_log=False,  # Addresses hold secrets.
        lifespan="off",
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, kwargs={"sockets": [listener]}, daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _allow_more_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
