"""The labelling service, running in threads of whichever process makes it."""

import resource
import threading
import time
from contextlib import ExitStack, suppress

import uvicorn

from orchestrator.errors import PbrlError
from orchestrator.experiments.experiment import Experiment
from orchestrator.system import live
from workers.service import address
from workers.service.app import make_app
from workers.service.assigning import PairAssigner

_SYNC_SECONDS = 1
_SYNC_SHARE = 0.01  # Of a core. A sync looks at every vote, and requests must not feel that.
_TURN_SECONDS = 60
_MOST_CONNECTIONS = 10_000


class Service:
    """Serves at the recorded address. While another does, it stands by, and then takes over."""

    def __init__(self, experiment: Experiment, redis: str) -> None:
        self._experiment, self._redis = experiment, redis
        self._stopping, self._held = threading.Event(), ExitStack()
        self._assigner: PairAssigner | None = None
        self._renew_at = 0.0
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # A connection is a file.
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**14)), hard))
        self._begin()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._thread.start()

    @property
    def standing_by(self) -> bool:
        return self._assigner is None

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._held.close()
        with suppress(PbrlError):
            if self._assigner:
                address.keep_turn(self._experiment, 0)

    def _begin(self) -> None:
        if not (turn := address.take_turn(self._experiment)):
            return
        with ExitStack() as stack:
            stack.enter_context(turn)
            assigner = PairAssigner(self._experiment, self._redis)
            socket = stack.enter_context(address.recorded(self._experiment).listen())
            if not self._keep_turn():
                return
            assigner.sync()
            config = uvicorn.Config(
                make_app(assigner),
                log_level="critical",
                access_log=False,  # Addresses hold secrets.
                lifespan="off",
                limit_concurrency=_MOST_CONNECTIONS,
                timeout_keep_alive=30,
                timeout_graceful_shutdown=2,
            )
            server = uvicorn.Server(config)
            thread = threading.Thread(target=server.run, args=[[socket]], daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            self._assigner, self._held = assigner, stack.pop_all()

    def _keep_turn(self) -> bool:
        """False if another machine has taken over, as it may after an outage here."""
        if time.monotonic() >= self._renew_at:
            if address.served_elsewhere(self._experiment):
                return False
            address.keep_turn(self._experiment, _TURN_SECONDS)
            self._renew_at = time.monotonic() + _TURN_SECONDS / 4
        return True

    def _keep_up(self) -> None:
        took = 0.0
        while not self._stopping.wait(
            min(max(_SYNC_SECONDS, took / _SYNC_SHARE), _TURN_SECONDS / 4)
        ):
            start = time.thread_time()
            # The store or Redis may be back next time. `status` and the coordinator name the fault.
            with suppress(PbrlError, *live.outages()):
                if not self._assigner:
                    self._begin()
                elif self._keep_turn():
                    self._assigner.sync()
                else:
                    self._held.close()
                    self._assigner = None
            took = time.thread_time() - start
