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
    """Distinct ports on which nothing listens at the moment."""
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


class Program:
    """A command that runs under a keeper process, which ends all that the command started."""

    def __init__(
        self,
        command: Sequence[object],
        ready: Callable[[], object],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """`ready` is true, and raises nothing, once the program is up."""
        self.command = command
        self._ready = ready
        self._environment = environment
        self._resources = ExitStack()
        self._folder = ""
        self._keeper_pid: int | None = None

    def start(self) -> None:
        """Start it in a new private folder, without waiting for it to be up."""
        self._folder = self._resources.enter_context(processes.private_folder())
        words = list(map(str, self.command))
        kept = processes.kept(words, folder=self._folder, environment=self._environment)
        self._keeper_pid = self._resources.enter_context(kept).pid

    def wait(self, *needed: "Program") -> None:
        """Wait until it is up. Raises, with the output, if it or one that is `needed` dies."""
        assert self._keeper_pid is not None, "it has not been started"
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            with suppress(Exception):
                if self._ready():
                    return
            for each in (self, *needed):
                if psutil.Process(each._keeper_pid).status() == psutil.STATUS_ZOMBIE:
                    raise RuntimeError(f"{each.command[0]} has ended:\n{each.output()[-3000:]}")
            time.sleep(0.2)
        raise RuntimeError(f"{self.command[0]} did not start:\n{self.output()[-3000:]}")

    def output(self) -> str:
        """All that it has printed since it was last started."""
        return Path(self._folder, "output.log").read_text(errors="replace")

    def members(self, title: str = "") -> list[psutil.Process]:
        """Those of its processes that have `title` in their command line."""
        if self._keeper_pid is None:
            return []
        found = []
        for process in psutil.Process(self._keeper_pid).children(recursive=True):
            with suppress(psutil.Error):
                if title in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def kill(self) -> None:
        """Kill all its processes at once, with SIGKILL."""
        self._keeper_pid = None
        self._resources.close()

    def restart(self) -> None:
        """Kill it if it runs, start it, and wait until it is up."""
        self.kill()
        self.start()
        self.wait()
