"""Running an experiment on this machine: the coordinator, with all that surrounds it."""

import os
import signal
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass

from rich.console import Console

from orchestrator import display, live, tracker, versions
from orchestrator.coordinator import Coordinator, Patience
from orchestrator.errors import BadInput, StoreError
from orchestrator.executor import Executor
from orchestrator.experiment import Experiment
from orchestrator.people import annotators
from orchestrator.status import Status, read_status
from orchestrator.terms import Stop, Term, begin_term, latest_term
from pbrl import gl
from workers.service import address

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CANCEL_SECONDS = 60
_OWN_LINKS: dict[annotators.Kind, str] = {"personal": "Label at", "overview": "Watch the votes at"}

Say = Callable[[str], None]


@dataclass(frozen=True)
class Options:
    """How to run. None of it changes a result, so it may differ at each resume."""

    inline: bool
    workers: int | None
    patience: Patience
    port: int | None = None  # Of the labelling service.


def launch(experiment: Experiment, options: Options, console: Console) -> tuple[Status, bool]:
    """Do all that is left, or until stopped on request. Also says whether a signal ended it."""
    # NumPy's only products act on one observation. torch takes its threads from the spec.
    os.environ.update(OPENBLAS_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    committed = experiment.ledger.committed()
    _require_means(experiment, committed)
    interrupted = True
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
                interrupted = False
        finally:
            with suppress(StoreError):  # Without this write, the term ends with the process.
                term.renew(ended=True)
    return read_status(experiment), interrupted


def serve(
    experiment: Experiment, host: str | None, port: int | None, url: str | None, say: Say
) -> None:
    """Take votes until interrupted, whether or not anything is training."""
    from workers.service.server import Service

    live.require_server()
    where = address.choose(experiment, host, port, url)
    with suppress(KeyboardInterrupt), _stopping_on_signals(), live.private_server() as redis:
        assert redis
        with closing(Service(experiment, redis)) as service:
            _announce(experiment, where, say)
            if service.standing_by:
                say("Another process is serving these; this one takes over when it stops.")
            say("Ctrl-C stops it; every vote is in the store already.")
            while True:
                signal.pause()


def _announce(experiment: Experiment, where: address.Address, say: Say) -> None:
    for kind, text in _OWN_LINKS.items():
        (link,) = annotators.invite(experiment, kind, [annotators.OWNER])
        say(f"{text}: {link.url(where.url)}")
    if (most := max(s.votes_per_pair for s in experiment.spec.conditions.values())) > 1:
        say(f"Each pair needs up to {most} people. `pbrl label invite` makes their links.")


def _require_means(experiment: Experiment, committed: Collection[str]) -> None:
    """People's rounds come after minutes or days of training, so what they need is tried first."""
    left = [stage for stage in experiment.plan.stages.values() if stage.id not in committed]
    if any(map(experiment.awaits_people, left)):
        live.require_server()
    if any(stage.kind == "render" for stage in left) and not gl.back_end():
        raise BadInput(f"clips for people need OpenGL, and no back end works; {gl.REMEDY}")


def stop(experiment: Experiment, state: Stop, say: Say) -> Status:
    """Ask for a pause, or cancel and wait for the coordinator to go."""
    if (status := read_status(experiment)).state in ("done", "failed"):
        return status
    latest_term(experiment).request_stop(state)
    if not status.coordinated:  # No coordinator is there to tell MLflow.
        with tracker.tracked(experiment, say):
            return read_status(experiment)
    deadline = time.monotonic() + _CANCEL_SECONDS * (state == "cancelled")
    while (status := read_status(experiment)).coordinated and time.monotonic() < deadline:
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

        where = None
        if url and experiment.asks_people and options.patience.for_people:
            where = address.choose(experiment, None, options.port, None)
        executor = stack.enter_context(_executor(experiment, options, url if where else None))
        if where:
            _announce(experiment, where, console.print)
        Coordinator(term, executor, options.patience, show=show, say=console.print).run()


@contextmanager
def _executor(experiment: Experiment, options: Options, redis: str | None) -> Iterator[Executor]:
    """Given `redis`, the labelling service runs beside it."""
    if options.inline:
        from workers.inline import InlineExecutor
        from workers.service.server import Service

        with closing(Service(experiment, redis)) if redis else nullcontext():
            yield InlineExecutor(experiment)
        return
    from workers.ray_host import embedded_ray

    with embedded_ray():
        from workers.ray_executor import RayExecutor  # Ray reads its settings on import.

        _interrupt_on_signals()  # Ray has put in a handler of its own.
        executor = RayExecutor(experiment, options.workers)
        if redis:
            executor.serve(redis)
        yield executor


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
