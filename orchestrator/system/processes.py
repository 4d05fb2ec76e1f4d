"""Helper processes that end when their owner does, even if it is killed with -9.

A helper's standard input is a pipe from its owner. The kernel closes the pipe however the owner
ends; the helper then ends its own descendants, by id. Run as a module, this file is such a helper
around any other program.
"""

import gc
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import psutil

# Ray's sockets lie deep in its folder, and a socket's path has about a hundred characters.
_LONGEST_TEMP_FOLDER = 20


def usable_cores() -> int:
    """How many cores we may use. Slurm or `taskset` may allow only some of the machine's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def private_folder() -> Iterator[str]:
    """A new folder with a short path, closed to other users."""
    short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_FOLDER
    with tempfile.TemporaryDirectory(
        prefix="pbrl-", dir=None if short else "/tmp", ignore_cleanup_errors=True
    ) as folder:
        yield folder


@contextmanager
def helper(
    module: str,
    *arguments: str,
    environment: Mapping[str, str] | None = None,
    errors: IO[Any] | int = subprocess.DEVNULL,
    grace_seconds: float = 30,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run `module` as a helper. On leaving, it has `grace_seconds` to finish."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=errors,
        env={**os.environ, **(environment or {})},
        start_new_session=True,  # Ctrl-C is for the owner, who ends things in order.
    )
    assert process.stdin and process.stdout
    with process.stdout:
        try:
            yield process
        finally:
            process.stdin.close()
            try:
                process.wait(grace_seconds)
            except subprocess.TimeoutExpired:
                end_descendants(process.pid)
                process.kill()
                process.wait()


@contextmanager
def kept(
    command: Sequence[str],
    *,
    folder: str,
    environment: Mapping[str, str] | None = None,
    restart: bool = False,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run any program in a private folder, which goes with it. Its output is in `output.log`."""
    arguments = [folder, "always" if restart else "once", *command]
    with (
        open(f"{folder}/output.log", "wb") as log,
        helper(__name__, *arguments, environment=environment, errors=log) as process,
    ):
        yield process


def owner_gone(seconds: float | None) -> bool:
    """In a helper: wait up to `seconds` for the owner to leave or die."""
    readable, _, _ = select.select([sys.stdin], [], [], seconds)
    return bool(readable)


@contextmanager
def cleaning_up(folder: str) -> Iterator[None]:
    """In a helper: on leaving, or on SIGTERM, end all that it started and remove its folder."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        yield
    finally:
        end_descendants(os.getpid())
        if owner_gone(0):  # Else the owner may yet want the logs, and will remove them itself.
            shutil.rmtree(folder, ignore_errors=True)


def end_descendants(pid: int) -> None:
    """Kill every process that descends from this one."""
    # Stopped first, so that none forks a child, which its death would hide from us.
    stopped: set[psutil.Process] = set()
    while new := set(psutil.Process(pid).children(recursive=True)) - stopped:
        for process in new:
            with suppress(psutil.Error):
                process.suspend()
        stopped |= new
    for process in stopped:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs([p for p in psutil.Process(pid).children() if p in stopped], timeout=5)


def _keep(folder: str, how_often: str, *command: str) -> None:
    """The helper of `kept`: run the command until the owner goes, once or again and again."""

    def start() -> "subprocess.Popen[bytes]":
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, cwd=folder)

    with cleaning_up(folder):
        program = start()
        while not owner_gone(0.5):
            if program.poll() is not None:
                if how_often == "once":
                    return
                program = start()


# Making a scheduler's SIGTERM and a closed terminal stop us as cleanly as Ctrl-C does.

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def raise_on_stop_signals() -> None:
    """From now on, each signal that asks us to stop raises KeyboardInterrupt."""
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup, which must hold.
            signal.signal(number, signal.default_int_handler)


@contextmanager
def interruptible() -> Iterator[None]:
    """Within the block, each signal that asks us to stop raises KeyboardInterrupt."""
    before = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    raise_on_stop_signals()
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


# Keeping Python's garbage collector off libraries, large plans and ledgers, which hold no garbage.
#
# A full collection looks at every object. With 40,000 stages that takes a quarter of a second.


def exempt_living_objects() -> None:
    """Collect once, and leave what survives out of all later collections."""
    gc.collect()
    gc.freeze()


@contextmanager
def paused() -> Iterator[None]:
    """Collect nothing during a short piece of work that makes many objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def loading() -> Iterator[None]:
    """For importing large libraries, whose objects live on: no collection ever looks at them."""
    with paused():
        yield
        gc.freeze()


if __name__ == "__main__":
    _keep(*sys.argv[1:])
