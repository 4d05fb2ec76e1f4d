"""Programs that can be killed and started again, and that never outlive us."""

import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from orchestrator.system import processes

_START_SECONDS = 240


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


class Program:
    def __init__(
        self,
        command: Sequence[object],
        ready: Callable[[], object],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """`ready` is true, and raises nothing, once the program is up."""
        self.command, self._ready, self._environment = command, ready, environment
        self._held, self._folder, self._keeper = ExitStack(), "", 0

    def start(self) -> None:
        self._folder = self._held.enter_context(processes.private_folder())
        words = list(map(str, self.command))
        kept = processes.kept(words, folder=self._folder, environment=self._environment)
        self._keeper = self._held.enter_context(kept).pid

    def wait(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            with suppress(Exception):
                if self._ready():
                    return
            if psutil.Process(self._keeper).status() == psutil.STATUS_ZOMBIE:
                break
            time.sleep(0.2)
        raise RuntimeError(f"{self.command[0]} did not start:\n{self.output()[-3000:]}")

    def output(self) -> str:
        return Path(self._folder, "output.log").read_text(errors="replace")

    def members(self, title: str = "") -> list[psutil.Process]:
        """Its processes that have this in their command line."""
        found = []
        for process in (
            psutil.Process(self._keeper).children(recursive=True) if self._keeper else []
        ):
            with suppress(psutil.Error):
                if title in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def kill(self) -> None:
        """All of it at once, with SIGKILL."""
        self._keeper = 0
        self._held.close()

    def restart(self) -> None:
        self.kill()
        self.start()
        self.wait()
