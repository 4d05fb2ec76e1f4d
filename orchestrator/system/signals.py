"""Making a scheduler's SIGTERM and a closed terminal stop us as cleanly as Ctrl-C does."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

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
