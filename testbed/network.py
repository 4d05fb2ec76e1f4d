"""A network of our own with no way out, where we may make one; else loopback."""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

LOOPBACK, SUBNET = "127.0.0.1", "10.77.0"
HUB = f"{SUBNET}.1"

_NEW_NETWORK = 0x40000000
HOST = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


def allowed() -> bool:
    if os.environ.get("PBRL_TEST_LOOPBACK") or not (shutil.which("unshare") and shutil.which("ip")):
        return False
    return not subprocess.run(
        [*HOST, "ip", "link", "add", "type", "bridge"], capture_output=True
    ).returncode


@contextmanager
def private_network() -> Iterator[str]:
    """Meanwhile this thread, and all that it starts, is in it. Gives our address there."""
    if not allowed():
        yield LOOPBACK
        return
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as home:
        if libc.unshare(_NEW_NETWORK):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        try:
            ip("link set lo up")
            # Else its hardware address would change as nodes come and go.
            ip("link add hub address 02:00:00:00:00:01 type bridge")
            ip(f"address add {HUB}/24 dev hub")
            ip("link set hub up")
            yield HUB
        finally:
            libc.setns(home.fileno(), _NEW_NETWORK)
