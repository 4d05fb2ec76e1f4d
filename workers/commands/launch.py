"""Running an experiment's coordinator in this process, with all that surrounds it.

In order: the checks, storing the spec, the coordinator session, MLflow's tracker, Redis, the
executor with the labelling service, and then the coordinator. They end in the opposite order.
"""

import os
import time
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

from rich.console import Console

from orchestrator.errors import StoreError
from orchestrator.experiments import code_history, code_notices, display, versions
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.sessions import CoordinatorSession, begin_session, require_vacant
from orchestrator.experiments.snapshot import Status
from orchestrator.experiments.status import post, read_status
from orchestrator.lifecycle import start_files
from orchestrator.lifecycle.submission import Submission
from orchestrator.results.tracking import location, tracker
from orchestrator.scheduling.background import BackgroundTasks
from orchestrator.scheduling.coordinator import Coordinator, RetryPolicy
from orchestrator.store.base import OUTAGE_SECONDS, open_store
from orchestrator.system import live, processes, user_sources
from pbrl import plugins
from workers.commands import briefing, hosting
from workers.executors import backends
from workers.executors.job_environment import this_job
from workers.service.address import choose

_POST_SECONDS = 2


@dataclass(frozen=True)
class Options:
    """How to run. None of it changes a result, so it may differ at each resume."""

    executor: str  # As `--executor` names it.
    workers: int | None
    retry_policy: RetryPolicy
    port: int | None = None  # Of the labelling service.

    @property
    def on_cluster(self) -> bool:
        """Whether the coordinator is on a cluster's node, far from its user."""
        return self.executor == "cluster"


@dataclass(frozen=True)
class Outcome:
    """How a launch ended."""

    experiment: Experiment
    status: Status
    interrupted: bool  # By Ctrl-C or another signal.
    curves: str  # A line on the learning curves, if they were drawn.


def launch(
    submitting: AbstractContextManager[Submission], options: Options, console: Console
) -> Outcome:
    """Do all the stages that are left, or go on until stopped by a request or a signal.

    `submitting` holds the lease on the name from before the checks until the session has begun.
    """
    # NumPy's only products act on one observation. torch takes its threads from the spec.
    os.environ.update(OPENBLAS_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    job, interrupted, curves = this_job(), True, ""
    with ExitStack() as stack:
        if not job:  # The processes that we start work elsewhere. A job's modules travel with it.
            if not os.environ.get(plugins.CODE):
                stack.callback(os.environ.pop, plugins.CODE, None)
            os.environ[plugins.CODE] = plugins.code_folder()
        with submitting as submission:
            experiment = submission.experiment
            require_vacant(experiment)
            committed = submission.committed()
            left = [stage for stage in experiment.plan.stages.values() if stage.id not in committed]
            tracks = _is_worth_tracking(experiment, options)
            code = stack.enter_context(user_sources.pinned(experiment.spec.modules()))
            with code_notices.offering_copies(experiment):
                checked = stack.enter_context(backends.check(options.executor, submission, left))
                if left and not options.on_cluster:  # There, each node has tried them.
                    checked += submission.try_parts()
                checked += start_files.warnings(submission.copies)
            if left and _serves_page(experiment, options):  # A port that is taken is refused now.
                choose(experiment, None, options.port, None)

            experiment = submission.save()
            experiment.ledger.damaged |= submission.experiment.ledger.damaged
            notices = _notices(experiment, committed, options) + checked
            session = begin_session(
                experiment,
                notices,
                mlflow=location.destination(experiment.store) if tracks else None,
                job=job.id if job else None,
            )
        console.print(briefing.opening(experiment))
        for notice in notices:
            console.print(notice)
        if left:
            code_history.keep(experiment, code)
        stack.enter_context(suppress(KeyboardInterrupt))  # One that comes while things are ending.
        stack.enter_context(processes.interruptible())
        let_tracker_finish = None
        if tracks:
            tracking = tracker.tracked(experiment, console.print, films=True)
            let_tracker_finish = stack.enter_context(tracking)
        try:
            with suppress(KeyboardInterrupt):
                if left:
                    _coordinate(_riding_out_outages(session), committed, options, console)
                else:  # The last coordinator may have been killed before it had pruned.
                    experiment.ledger.prune(committed)
                interrupted = False
        finally:
            with suppress(StoreError):  # Without this write, the session ends with the process.
                session.renew(ended=True)
        if let_tracker_finish:
            let_tracker_finish()
        curves = briefing.draw_curves(experiment, read_status(experiment))

    status = read_status(experiment)
    if experiment.store.remote and not status.coordinated:
        post(session, status)
    return Outcome(experiment, status, interrupted, curves)


def _notices(experiment: Experiment, committed: set[str], options: Options) -> list[str]:
    """What the user should know before the start, though it stops nothing."""
    notices = list(experiment.spec.warnings)
    if changed := versions.change_notice(experiment, committed, runs_here=not options.on_cluster):
        notices.append(changed)
    if edited := code_notices.changed(experiment):
        notices.append(edited)
    if trouble := live.outside_trouble():
        notices.append(f"warning: {trouble}; training goes on without it")
    # Elsewhere the tracker says so as it ends, but nobody reads a job's output.
    if options.on_cluster and (trouble := location.outside_trouble()):
        notices.append(f"warning: {trouble}; training goes on, and the points are sent later")
    return notices


def _serves_page(experiment: Experiment, options: Options) -> bool:
    """A cluster's head is no place for the labelling page: there, `pbrl label serve` runs it."""
    waits = options.retry_policy.for_people
    return experiment.asks_people and waits and not options.on_cluster


def _is_worth_tracking(experiment: Experiment, options: Options) -> bool:
    """False where MLflow would be a database in the cache of a cluster's head, seen by nobody."""
    if location.outside_uri():
        return True
    return not (options.on_cluster and experiment.store.remote)


def _riding_out_outages(session: CoordinatorSession) -> CoordinatorSession:
    """The same session, through a store that waits when it gets no answer, as training should."""
    known = session.experiment
    experiment = replace(known, store=open_store(known.store.uri, outage_seconds=OUTAGE_SECONDS))
    experiment.ledger.learn(*known.ledger.known())
    experiment.ledger.damaged |= known.ledger.damaged
    return CoordinatorSession(experiment, session.number)


def _coordinate(
    session: CoordinatorSession, committed: set[str], options: Options, console: Console
) -> None:
    """Start Redis, the executor and the labelling service, and run the coordinator."""
    experiment = session.experiment
    on_cluster = options.on_cluster
    with ExitStack() as stack:
        watcher = stack.enter_context(display.watching(console))
        # A private Redis on a cluster's head could be read by nobody.
        redis = stack.enter_context(
            nullcontext(live.outside_url()) if on_cluster else live.server()
        )
        posts = on_cluster or experiment.store.remote
        if redis:
            session.renew(live=live.OUTSIDE if live.outside_url() else redis)
        elif not posts:
            console.print("No redis-server on PATH, so `pbrl status` will show commits only.")
        progress = stack.enter_context(closing(_Progress(session, watcher, redis, posts=posts)))

        address = None
        if redis and _serves_page(experiment, options):
            address = hosting.choose_address(experiment, console.print, None, options.port, None)

        def notify(notice: str) -> None:
            console.print(notice)
            session.add_notice(notice)

        service_redis = redis if address else None
        executor = stack.enter_context(
            backends.start(options.executor, experiment, options.workers, service_redis, notify)
        )
        if address:
            hosting.announce(experiment, address, console.print)

        coordinator = Coordinator(
            session,
            executor,
            options.retry_policy,
            show=progress.show,
            say=console.print,
            committed=committed,
        )
        processes.exempt_living_objects()
        coordinator.run()
        if redis and address:
            progress.show(read_status(experiment))
            hosting.linger(session, redis, console.print)


class _Progress:
    """Passes the coordinator's status on to the terminal, to Redis and to the store."""

    def __init__(
        self,
        session: CoordinatorSession,
        watcher: display.Watcher,
        redis: str | None,
        *,
        posts: bool,
    ) -> None:
        """With `posts`, a copy goes to the store, for readers on other machines."""
        self._session = session
        self._watcher = watcher
        self._publisher = live.Publisher(redis, session.experiment.id) if redis else None
        self._posts = posts
        self._posting: BackgroundTasks[None] = BackgroundTasks(session.experiment.store)
        self._posted: Status | None = None
        self._posted_at = 0.0

    def show(self, status: Status) -> None:
        """Pass on the latest status."""
        self._watcher.show(status)
        if self._publisher:
            self._publisher.publish(status.activity())
        post_is_due = self._posts and time.monotonic() - self._posted_at >= _POST_SECONDS
        if post_is_due and status != self._posted:
            self._posting.send(partial(post, self._session, status))
            self._posted = status
            self._posted_at = time.monotonic()

    def close(self) -> None:
        """Let the last copy reach the store."""
        self._posting.close()
