"""Running an experiment on this machine: the coordinator, with all that surrounds it."""

import gc
import os
import signal
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, replace

from rich.console import Console

from orchestrator.console import display
from orchestrator.errors import BadInput, StoreError
from orchestrator.experiments import versions
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.sessions import (
    CoordinatorSession,
    Stop,
    begin_session,
    latest_session,
)
from orchestrator.experiments.status import Status, post, read_status
from orchestrator.labelling import annotators
from orchestrator.scheduling.coordinator import Coordinator, RetryPolicy
from orchestrator.scheduling.executor import Executor
from orchestrator.storage.store import OUTAGE_SECONDS, open_store
from orchestrator.submitting import plugin_trials
from orchestrator.submitting.forecast import human_votes
from orchestrator.system import live
from orchestrator.tracking import tracker
from pbrl.compute import gl
from pbrl.envs.suite_tasks import TASKS
from workers.cluster.jobs import this_job
from workers.commands import briefing
from workers.service import address

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CANCEL_SECONDS = 60
_POST_SECONDS = 2
_OWN_LINKS: dict[annotators.Kind, str] = {"personal": "Label at", "overview": "Watch the votes at"}

Say = Callable[[str], None]


@dataclass(frozen=True)
class Options:
    """How to run. None of it changes a result, so it may differ at each resume."""

    executor: str  # ray, inline or cluster.
    workers: int | None
    patience: RetryPolicy
    port: int | None = None  # Of the labelling service.

    @property
    def cluster(self) -> bool:
        return self.executor == "cluster"


def launch(experiment: Experiment, options: Options, console: Console) -> tuple[Status, bool]:
    """Do all that is left, or until stopped on request. Also says whether a signal ended it."""
    # NumPy's only products act on one observation. torch takes its threads from the spec.
    os.environ.update(OPENBLAS_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    committed, interrupted = experiment.ledger.committed(), True
    notices = list(filter(None, [versions.change_notice(experiment, committed)]))
    if not this_job():  # A job's modules travel with it.
        plugin_trials.lend_folder()
    if trouble := live.outside_trouble():
        notices.append(f"warning: {trouble}; training goes on without it")
    if options.cluster and (trouble := tracker.outside_trouble()):  # Nobody reads a job's output.
        notices.append(f"warning: {trouble}; training goes on, and the points are sent later")
    # A database in the cache of a cluster's head would be seen by nobody.
    tracks = not (options.cluster and experiment.store.remote) or tracker.outside_uri()
    with ExitStack() as stack:
        notices += stack.enter_context(_means(experiment, committed, options))
        mlflow = tracker.destination(experiment.store) if tracks else None
        session = begin_session(experiment, notices, mlflow=mlflow, job=this_job().get("id"))
        for notice in notices:
            console.print(notice)
        stack.enter_context(suppress(KeyboardInterrupt))
        stack.enter_context(_stopping_on_signals())
        if tracks:
            stack.enter_context(tracker.tracked(experiment, console.print))
        try:
            with suppress(KeyboardInterrupt):
                if len(committed) < len(experiment.plan.stages):
                    _coordinate(session, committed, options, console)
                else:  # The last coordinator may have been killed before it had pruned.
                    experiment.ledger.prune(committed)
                interrupted = False
        finally:
            with suppress(StoreError):  # Without this write, the term ends with the process.
                session.renew(ended=True)
    status = read_status(experiment)
    if experiment.store.remote and not status.coordinated:
        post(session, status)
    return status, interrupted


def serve(
    experiment: Experiment, host: str | None, port: int | None, url: str | None, say: Say
) -> None:
    """Take votes until interrupted, whether or not anything is training."""
    from workers.service.server import Service

    live.require_server()
    where = _choose(experiment, host, port, url, say)
    with suppress(KeyboardInterrupt), _stopping_on_signals(), live.server() as redis:
        assert redis
        with closing(Service(experiment, redis)) as service:
            _announce(experiment, where, say)
            if service.standing_by:
                say("Another process is serving these; this one takes over when it stops.")
            say("Ctrl-C stops it; every vote is in the store already.")
            while True:
                signal.pause()


def _choose(
    experiment: Experiment, host: str | None, port: int | None, url: str | None, say: Say
) -> address.Address:
    before, where = address.recorded(experiment), address.choose(experiment, host, port, url)
    if not host and before.host != where.host:
        say(
            "warning: other machines can no longer reach their links. For that, first start: "
            f"{briefing.command(experiment, 'label serve')} --host {before.host}"
        )
    return where


def _announce(experiment: Experiment, where: address.Address, say: Say) -> None:
    for kind, text in _OWN_LINKS.items():
        (link,) = annotators.invite(experiment, kind, [annotators.OWNER])
        say(f"{text}: {link.url(where.url)}")
    say(f"Its rounds take {human_votes(experiment):,} votes in all.")
    if (most := max(s.votes_per_pair for s in experiment.spec.conditions.values())) > 1:
        say(f"Each pair needs up to {most} people. `pbrl label invite` makes their links.")


def _means(
    experiment: Experiment, committed: Collection[str], options: Options
) -> AbstractContextManager[list[str]]:
    """People's rounds come after minutes or days of training, so what they need is tried first."""
    left = [stage for stage in experiment.plan.stages.values() if stage.id not in committed]
    renders = any(s.kind == "render" and experiment.run_of(s).task in TASKS for s in left)
    if options.cluster:
        from workers.cluster.joining import joined

        return joined(experiment, renders=renders)
    if any(map(experiment.awaits_people, left)):
        live.require_server()
    if renders and not gl.back_end():
        raise BadInput(f"clips for people need OpenGL, and no back end works; {gl.REMEDY}")
    return nullcontext(plugin_trials.check(experiment.spec) if left else [])


def stop(experiment: Experiment, state: Stop, say: Say) -> Status:
    """Ask for a pause, or cancel and wait for the coordinator to go."""
    if (status := read_status(experiment)).state in ("done", "failed"):
        return status
    latest_session(experiment).request_stop(state)
    if not status.coordinated:  # No coordinator is there to tell MLflow.
        with tracker.tracked(experiment, say):
            return read_status(experiment)
    deadline = time.monotonic() + _CANCEL_SECONDS * (state == "cancelled")
    while (status := read_status(experiment)).coordinated and time.monotonic() < deadline:
        time.sleep(0.2)
    return status


def _coordinate(
    session: CoordinatorSession, committed: set[str], options: Options, console: Console
) -> None:
    known = session.experiment
    experiment = replace(known, store=open_store(known.store.uri, patience=OUTAGE_SECONDS))
    experiment.ledger.learn(*known.ledger.known())
    session = CoordinatorSession(experiment, session.number)
    with ExitStack() as stack:
        watcher = stack.enter_context(display.watching(console))
        posting, publisher = options.cluster or experiment.store.remote, None
        posted: tuple[float, Status | None] = 0, None
        if url := live.outside_url() if options.cluster else stack.enter_context(live.server()):
            session.renew(live=live.OUTSIDE if live.outside_url() else url)
            publisher = live.Publisher(url, experiment.id)
        elif not posting:
            console.print("No redis-server on PATH, so `pbrl status` will show commits only.")

        def show(status: Status) -> None:
            nonlocal posted
            watcher.show(status)
            if publisher:
                publisher.publish(status.activity())
            if posting and time.monotonic() - posted[0] >= _POST_SECONDS and status != posted[1]:
                post(session, status)
                posted = time.monotonic(), status

        where = None  # A cluster's head is no place for the page: `pbrl label serve` runs it.
        if url and experiment.asks_people and options.patience.for_people and not options.cluster:
            where = _choose(experiment, None, options.port, None, console.print)
        executor = stack.enter_context(_executor(experiment, options, url if where else None))
        if where:
            _announce(experiment, where, console.print)
        coordinator = Coordinator(
            session, executor, options.patience, show=show, say=console.print, committed=committed
        )
        gc.freeze()  # A large plan would make each collection a pause.
        coordinator.run()


@contextmanager
def _executor(experiment: Experiment, options: Options, redis: str | None) -> Iterator[Executor]:
    """Given `redis`, the labelling service runs beside it."""
    if options.executor == "inline":
        from workers.executors.inline import InlineExecutor
        from workers.service.server import Service

        with closing(Service(experiment, redis)) if redis else nullcontext():
            yield InlineExecutor(experiment)
        return
    from workers.executors.ray_host import embedded_ray

    with nullcontext() if options.cluster else embedded_ray():
        from workers.executors.ray_executor import RayExecutor  # Ray reads its settings on import.

        _interrupt_on_signals()  # Ray has put in a handler of its own.
        executor = RayExecutor(experiment, options.workers, cluster=options.cluster)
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
