"""A network of our own with no way out. Where we may not make one, loopback stands in."""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

LOOPBACK = "127.0.0.1"
SUBNET = "10.77.0"
HUB = f"{SUBNET}.1"  # Our own address, on the bridge that joins the nodes.

# Runs a command as if on another machine: with its own network, host name and process ids.
UNSHARE = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]

_CLONE_NEWNET = 0x40000000


def ip(arguments: str) -> None:
    """Run the `ip` command, which must succeed."""
    subprocess.run(["ip", *arguments.split()], check=True)


def can_isolate() -> bool:
    """Whether we may make network namespaces, and PBRL_TEST_LOOPBACK does not forbid it."""
    if os.environ.get("PBRL_TEST_LOOPBACK") or not (shutil.which("unshare") and shutil.which("ip")):
        return False
    trial = subprocess.run([*UNSHARE, "ip", "link", "add", "type", "bridge"], capture_output=True)
    return trial.returncode == 0


@contextmanager
def private_network() -> Iterator[str]:
    """Move this thread, and all that it starts, into a private network. Gives our address there."""
    if not can_isolate():
        yield LOOPBACK
        return
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as original:
        if libc.unshare(_CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        try:
            ip("link set lo up")
            # Else its hardware address would change as nodes come and go.
            ip("link add hub address 02:00:00:00:00:01 type bridge")
            ip(f"address add {HUB}/24 dev hub")
            ip("link set hub up")
            yield HUB
        finally:
            libc.setns(original.fileno(), _CLONE_NEWNET)
