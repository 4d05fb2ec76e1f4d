"""Running an experiment on this machine: the coordinator, with all that surrounds it."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from rich.console import Console

from orchestrator import display, live, tracker, versions
from orchestrator.coordinator import Coordinator, Patience
from orchestrator.errors import StoreError
from orchestrator.executor import Executor
from orchestrator.experiment import Experiment
from orchestrator.status import Status, read_status
from orchestrator.terms import Stop, Term, begin_term, latest_term

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CANCEL_SECONDS = 60


@dataclass(frozen=True)
class Options:
    """How to run. None of it changes a result, so it may differ at each resume."""

    inline: bool
    workers: int | None
    patience: Patience


def launch(experiment: Experiment, options: Options, console: Console) -> Status:
    """Do all that is left to do, until it is done, stopped on request, or interrupted."""
    # NumPy's only products act on one observation. torch takes its threads from the spec.
    os.environ.update(OPENBLAS_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    committed = experiment.ledger.committed()
    notice = versions.change_notice(experiment, committed)
    term = begin_term(experiment, [notice] if notice else [])
    if notice:
        console.print(notice)
    with (
        suppress(KeyboardInterrupt),
        _stopping_on_signals(),
        tracker.tracked(experiment, console.print),
    ):
        try:
            with suppress(KeyboardInterrupt):
                if len(committed) < len(experiment.plan.stages):
                    _coordinate(term, options, console)
                else:  # The last coordinator may have been killed before it had pruned.
                    experiment.ledger.prune(committed)
        finally:
            with suppress(StoreError):  # Without this write, the term ends with the process.
                term.renew(ended=True)
    return read_status(experiment)


def stop(experiment: Experiment, state: Stop, say: Callable[[str], None]) -> Status:
    """Ask for a pause, or cancel and wait for the coordinator to go."""
    if (status := read_status(experiment)).state in ("done", "failed"):
        return status
    latest_term(experiment).request_stop(state)
    if status.state != "running":  # No coordinator is there to tell MLflow.
        with tracker.tracked(experiment, say):
            return read_status(experiment)
    deadline = time.monotonic() + _CANCEL_SECONDS * (state == "cancelled")
    while (status := read_status(experiment)).state == "running" and time.monotonic() < deadline:
        time.sleep(0.2)
    return status


def _coordinate(term: Term, options: Options, console: Console) -> None:
    experiment = term.experiment
    with ExitStack() as stack:
        watcher = stack.enter_context(display.watching(console))
        publisher = None
        if url := stack.enter_context(live.private_server()):
            term.renew(live=url)
            publisher = live.Publisher(url, experiment.id)
        else:
            console.print("No redis-server on PATH, so `pbrl status` will show commits only.")

        def show(status: Status) -> None:
            watcher.show(status)
            if publisher:
                publisher.publish(status.activity())

        executor = stack.enter_context(_executor(experiment, options))
        Coordinator(term, executor, options.patience, show=show, say=console.print).run()


@contextmanager
def _executor(experiment: Experiment, options: Options) -> Iterator[Executor]:
    if options.inline:
        from workers.inline import InlineExecutor

        yield InlineExecutor(experiment)
        return
    from workers.ray_host import embedded_ray

    with embedded_ray():
        from workers.ray_executor import RayExecutor  # Ray reads its settings on import.

        _interrupt_on_signals()  # Ray has put in a handler of its own.
        yield RayExecutor(experiment, options.workers)


def _interrupt_on_signals() -> None:
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """A scheduler's SIGTERM and a closed terminal stop us as cleanly as Ctrl-C does."""
    before = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    _interrupt_on_signals()
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
