"""The coordinator launches every stage whose parents have committed. That is all resuming is."""

import time
from collections.abc import Callable
from dataclasses import replace

from orchestrator.errors import Damaged, PbrlError
from orchestrator.experiments.sessions import HEARTBEAT_SECONDS, CoordinatorSession
from orchestrator.experiments.snapshot import Status
from orchestrator.labelling import answered
from orchestrator.scheduling.attempts import Attempts, Outcome
from orchestrator.scheduling.attempts import RetryPolicy as RetryPolicy
from orchestrator.scheduling.background import BackgroundTasks
from orchestrator.scheduling.executor import Executor, ResourceRequest
from orchestrator.scheduling.live_status import LiveStatus
from orchestrator.scheduling.open_rounds import OpenRounds
from orchestrator.scheduling.pruning import Pruner
from orchestrator.scheduling.ready import ReadyQueue
from orchestrator.spec.plan import Stage
from orchestrator.store.schemas import Commit, Stop, StopRequest
from orchestrator.system import processes

_TICK_SECONDS = 0.5  # Between looks at requests to stop and at stalls, and between statuses.
_COUNT_SECONDS = 1  # The least between two counts of the votes.
_COUNT_SHARE = 0.05  # The most of our time that counting votes may take.
_COMMITS_PER_EXEMPTION = 500  # The ledger keeps each commit, so it grows as large as the plan.


class Coordinator:
    """Runs what is left of an experiment's plan on an executor, for one session.

    `show` is given the status at every tick, and `say` each message for the user. A caller who has
    just listed the `committed` stages can pass them, to save another listing.
    """

    def __init__(
        self,
        session: CoordinatorSession,
        executor: Executor,
        retry_policy: RetryPolicy,
        *,
        show: Callable[[Status], None],
        say: Callable[[str], None],
        committed: set[str] | None = None,
    ) -> None:
        experiment = session.experiment
        self._session = session
        self._executor = executor
        self._waits_for_people = retry_policy.for_people
        self._show = show
        self._say = say
        self._plan = experiment.plan
        self._children = experiment.plan.children  # Worked out now, and not in the first pass.
        found = experiment.ledger.committed() if committed is None else committed
        self._committed = found - experiment.ledger.unsound()
        self._frontier: set[str] = set()  # Uncommitted, with all their parents committed.
        self._stop: Stop | None = None
        self._looks: BackgroundTasks[StopRequest | None] = BackgroundTasks(experiment.store)
        self._heartbeats: BackgroundTasks[None] = BackgroundTasks(experiment.store)
        self._blocked: dict[ResourceRequest, str] = {}  # Why each of these fits no node.

        self._ready = ReadyQueue(experiment)
        self._attempts = Attempts(session, executor, retry_policy, say)
        self._rounds = OpenRounds(experiment)
        self._pruner = Pruner(experiment.ledger, self._committed)
        self._status = LiveStatus(
            experiment, self._committed, self._ready, self._attempts, self._rounds
        )
        self._answered = answered.keep_for_unfinished(experiment, self._committed)
        for stage in self._plan.stages.values():
            if self._can_start(stage):
                self._queue(stage)
                if session.number > 1:  # An earlier one may have died in this stage.
                    self._pruner.expect_leftovers(stage)

    def run(self) -> None:
        """Work until all that can be done is done, or until asked to stop."""
        finished = False
        try:
            self._pruner.sweep()
            self._work()
            self._pruner.clear_copies(self._plan)
            finished = True
        finally:
            self._heartbeats.close()
            self._pruner.close(finish=finished)

    def _work(self) -> None:
        last_tick = 0.0
        next_count = 0.0
        last_heartbeat = time.monotonic()
        now = last_heartbeat
        while self._has_work():
            pass_began = now
            self._launch()
            for outcome in self._attempts.poll(_TICK_SECONDS):
                self._follow_up(outcome)
            now = time.monotonic()
            self._attempts.allow_for_delay(now - pass_began)
            if now >= next_count:
                self._count_votes()
                counting_seconds = time.monotonic() - now
                next_count = now + max(_COUNT_SECONDS, counting_seconds / _COUNT_SHARE)
            if now - last_tick >= _TICK_SECONDS:
                self._tick(now, seconds_since_last=now - last_tick)
                last_tick = now
            if now - last_heartbeat >= HEARTBEAT_SECONDS:
                self._heartbeats.send(self._heartbeat)
                last_heartbeat = now

    def _has_work(self) -> bool:
        if self._attempts.running:
            return True
        if self._stop:
            return False
        if self._ready:
            return True
        if self._waits_for_people:
            return bool(self._rounds)
        self._count_votes()  # Before leaving, since a round may have all its votes already.
        return self._rounds.about_to_seal or bool(self._ready)

    def _can_start(self, stage: Stage) -> bool:
        return stage.id not in self._committed and self._committed.issuperset(stage.parents)

    def _queue(self, stage: Stage) -> None:
        experiment = self._session.experiment
        self._frontier.add(stage.id)
        if stage.id in experiment.ledger.damaged:
            self._attempts.refuse(stage, experiment.ledger.damaged[stage.id])
        elif experiment.awaits_people(stage) and stage.id not in self._answered:
            try:
                self._rounds.open(stage)
                name = f"{stage.runs[0]}: round {stage.round}"
                self._say(f"{stage.round_name if stage.is_judging else name} is open")
            except Damaged as error:
                self._attempts.refuse(stage, str(error))
        else:
            self._ready.add(stage)

    def _launch(self) -> None:
        """Start what there is room for, and tell the executor what else is waiting."""
        if self._stop:
            waiting = {}
        else:
            self._ready.offer(self._attempts.start)
            waiting = self._ready.waiting()
        self._blocked = dict(self._executor.expect(waiting))

    def _follow_up(self, outcome: Outcome) -> None:
        if not outcome.clean:
            self._pruner.expect_leftovers(outcome.stage)
        if outcome.commit:
            self._advance(outcome.commit)
        elif outcome.retry:
            self._queue(outcome.stage)

    def _advance(self, commit: Commit) -> None:
        """Note a finished stage, and queue the children that were waiting only for it."""
        stage = self._plan.stages[commit.stage]
        self._committed.add(stage.id)
        self._frontier.discard(stage.id)
        self._status.note_commit(stage)
        if len(self._committed) % _COMMITS_PER_EXEMPTION == 0:
            processes.exempt_living_objects()
        for warning in commit.warnings:
            self._say(f"{stage.id}: warning: {warning}")
        self._pruner.after(stage)
        for name in self._children[stage.id]:
            child = self._plan.stages[name]
            if self._can_start(child):
                self._queue(child)

    def _count_votes(self) -> None:
        closed = self._rounds.count_votes()
        for commit in closed.sealed:
            self._advance(commit)
        for stage in closed.complete:
            self._ready.add(stage)
        for stage, reason in closed.damaged.items():
            self._attempts.refuse(stage, reason)

    def _tick(self, now: float, seconds_since_last: float) -> None:
        if not self._attempts.running:
            self._status.discount_idle_time(seconds_since_last)
        self._heartbeats.check()
        request = self._looks.send(self._session.stop_request)
        if request and request.state != self._stop:
            self._stop = request.state
            if self._stop == "paused":
                self._say("pausing when the stages in flight have committed")
        if self._stop == "cancelled":
            self._attempts.abort_all()
        for outcome in self._attempts.abort_stalled(now):
            self._follow_up(outcome)
        self._show(replace(self._status.at(now, self._blocked), frontier=tuple(self._frontier)))

    def _heartbeat(self) -> None:
        if self._session.superseded():
            raise PbrlError("another coordinator has taken over, so this one stops")
        self._session.renew()
