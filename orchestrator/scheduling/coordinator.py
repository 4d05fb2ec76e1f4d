"""The coordinator launches every stage whose parents have committed. That is all resuming is."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from orchestrator.errors import PbrlError
from orchestrator.experiments.sessions import HEARTBEAT_SECONDS, CoordinatorSession, Failure, Stop
from orchestrator.experiments.status import Activity, Status, summarise
from orchestrator.labelling.annotators import excluded
from orchestrator.labelling.rounds import Round
from orchestrator.plan.graph import SHARED, Stage
from orchestrator.scheduling.executor import Ended, Executor, Progress, ResourceRequest, Unplaceable
from orchestrator.scheduling.pruning import Pruner
from orchestrator.scheduling.ready import Ready
from orchestrator.storage.ledger import Commit, new_attempt_id

_TICK_SECONDS = 0.5
_SETTLING_SECONDS = 5  # Of training, before its pace says anything.
_COUNT_SECONDS = 1
_HELD_UP_SECONDS = 5
_SECOND_THOUGHTS_SECONDS = 4  # So that a round's very last answer can be changed too.


@dataclass(frozen=True)
class RetryPolicy:
    retries: int = 3  # For each stage in each term, after a worker died or hung.
    stall_seconds: float = 900
    for_people: bool = True  # Or else it leaves when only they are awaited.


@dataclass
class _Flight:
    attempt: str
    heard: float
    progress: Progress | None = None


class Coordinator:
    def __init__(
        self,
        session: CoordinatorSession,
        executor: Executor,
        patience: RetryPolicy,
        *,
        show: Callable[[Status], None],
        say: Callable[[str], None],
        committed: set[str] | None = None,  # If the caller has just listed them.
    ) -> None:
        self._session, self._executor, self._patience = session, executor, patience
        self._show, self._say = show, say
        self._plan, self._ledger = session.experiment.plan, session.experiment.ledger
        self._committed = self._ledger.committed() if committed is None else committed
        self._pruner = Pruner(self._ledger, self._committed)
        self._flights: dict[str, _Flight] = {}
        self._rounds: dict[str, Round] = {}  # The open ones, by their label stage.
        self._missing: dict[str, int] = {}
        self._sealing = False
        self._losses: Counter[str] = Counter()
        self._failures: list[Failure] = []
        self._stop: Stop | None = None
        self._first_progress: tuple[float, int] | None = None  # The time, and the steps until then.
        starts = {each[0].id: place for place, each in enumerate(self._plan.stages_of.values())}
        self._shared = [
            (self._plan.stages[k], v) for k, v in starts.items() if k.startswith(SHARED)
        ]
        self._ready = Ready(session.experiment)
        self._blocked: Mapping[ResourceRequest, str] = {}
        # Stages where a dead attempt may have left files. Only those are worth a listing.
        self._littered = {s.id for s in self._plan.stages.values() if self._queue_if_ready(s)}

    def run(self) -> None:
        """Returns when all that can be done is, or on a request to stop."""
        finished = False
        try:
            self._pruner.sweep()
            self._work()
            finished = True
        finally:
            self._pruner.close(finish=finished)

    def _work(self) -> None:
        ticked, count_at, renewed = 0.0, 0.0, time.monotonic()
        now = renewed
        while self._flights or (not self._stop and (self._ready or self._stays_for_people())):
            self._launch()
            for event in self._executor.poll(_TICK_SECONDS):
                if isinstance(event, Ended):
                    self._settle(event)
                else:
                    flight = self._flights[event.stage]
                    flight.heard, flight.progress = time.monotonic(), event
            before, now = now, time.monotonic()
            if now - before > _HELD_UP_SECONDS:  # By the store, which has held the workers too.
                for flight in self._flights.values():
                    flight.heard += now - before
            if now >= count_at:
                self._count_votes()
                count_at = now + max(_COUNT_SECONDS, 20 * (time.monotonic() - now))
            if now - ticked >= _TICK_SECONDS:
                if self._first_progress and not self._flights:  # Waiting is no part of the pace.
                    start, steps = self._first_progress
                    self._first_progress = start + now - ticked, steps
                ticked = now
                self._tick(now)
            if now - renewed >= HEARTBEAT_SECONDS:
                renewed = now
                if self._session.superseded():
                    raise PbrlError("another coordinator has taken over, so this one stops")
                self._session.renew()

    def _queue_if_ready(self, stage: Stage) -> bool:
        if stage.id in self._committed or not self._committed.issuperset(stage.parents):
            return False
        if self._session.experiment.awaits_people(stage):
            self._rounds[stage.id] = Round(self._session.experiment, stage)
            self._say(f"{stage.runs[0]}: round {stage.round} is open")
        else:
            self._ready.add(stage)
        return True

    def _stays_for_people(self) -> bool:
        if self._patience.for_people:
            return bool(self._rounds)
        self._count_votes()
        return self._sealing or bool(self._ready)

    def _count_votes(self) -> None:
        """Queue the seal of each round that has its votes."""
        barred = excluded(self._session.experiment) if self._rounds else ()
        self._sealing = False
        for name, asked in list(self._rounds.items()):
            asked.refresh()
            tally = asked.tally(barred)
            self._missing[name] = tally.missing
            if commit := self._ledger.find(name):  # By `pbrl label close`.
                del self._rounds[name]
                self._advance(asked.stage, commit)
            elif tally.complete:
                last = max((v.time for v in tally.counted if v.source == "page"), default=0)
                if abs(time.time() - last) < _SECOND_THOUGHTS_SECONDS:
                    self._sealing = True
                else:
                    del self._rounds[name]
                    self._ready.add(asked.stage)

    def _launch(self) -> None:
        if not self._stop:
            self._ready.offer(self._start)
        self._blocked = self._executor.expect({} if self._stop else self._ready.waiting())

    def _start(self, stage: Stage) -> bool:
        attempt = new_attempt_id()
        try:
            if not self._executor.start(stage, attempt):
                return False
            self._flights[stage.id] = _Flight(attempt, time.monotonic())
        except Unplaceable as error:
            self._fail(Ended(stage.id, str(error)), attempt, final=True)
        return True

    def _settle(self, ended: Ended) -> None:
        flight, stage = self._flights.pop(ended.stage), self._plan.stages[ended.stage]
        if ended.reason or not ended.commit:
            self._littered.add(stage.id)
        if ended.commit:
            self._ledger.learn(ended.commit)
        # Whatever the worker says: it may have died after committing, or lost to another.
        if commit := self._ledger.find(stage.id):
            self._advance(stage, commit)
            return
        self._losses[stage.id] += not ended.unfit_node  # There it never began.
        retry = ended.lost and self._losses[stage.id] <= self._patience.retries
        self._fail(ended, flight.attempt, final=not retry)
        if retry:
            self._queue_if_ready(stage)

    def _advance(self, stage: Stage, commit: Commit) -> None:
        self._committed.add(stage.id)
        for warning in commit.warnings:
            self._say(f"{stage.id}: warning: {warning}")
        if stage.id in self._littered:
            self._pruner.sweep(stage.id)
        self._pruner.after(stage)
        for child in self._plan.children[stage.id]:
            self._queue_if_ready(self._plan.stages[child])

    def _fail(self, ended: Ended, attempt: str, *, final: bool) -> None:
        failure = Failure(ended.stage, attempt, ended.reason, ended.traceback, final, time.time())
        self._say(f"{ended.stage}: {'failed' if final else 'trying again'}: {ended.reason}")
        self._failures.append(failure)
        self._session.record_failure(failure)

    def _tick(self, now: float) -> None:
        if (request := self._session.stop_request()) and request[0] != self._stop:
            self._stop = request[0]
            if self._stop == "paused":
                self._say("pausing when the stages in flight have committed")
        for name, flight in list(self._flights.items()):
            if self._stop == "cancelled":
                self._executor.abort(name)
                del self._flights[name]
            elif now - flight.heard > self._patience.stall_seconds:
                self._executor.abort(name)
                silence = f"no progress for {self._patience.stall_seconds:g} s (--stall-seconds)"
                self._settle(Ended(name, silence, lost=True))
        self._show(self._status(now))

    def _status(self, now: float) -> Status:
        activity = {
            run: Activity(None, 0, None, votes_missing=self._missing.get(name))
            for name, asked in self._rounds.items()
            for run in asked.stage.runs
        }
        for demand, why in self._blocked.items():
            for stage in self._ready.of(demand):
                activity |= dict.fromkeys(stage.runs, Activity(None, 0, None, blocked=why))
        for name, flight in self._flights.items():
            stage = self._plan.stages[name]
            progress = flight.progress or Progress(name, stage.start, None)
            phase = stage.kind if flight.progress or self._first_progress else "starting"
            task = self._plan.runs[stage.runs[0]].task
            for run in stage.runs:
                own = self._plan.runs[run].task == task
                if len(stage.runs) == 1 or run not in activity:  # Its own work says more.
                    activity[run] = Activity(
                        phase, progress.step, progress.true_return if own else None
                    )
        status = summarise(
            self._session.experiment, self._committed, "running", self._failures, activity
        )
        steps = sum(run.step for run in status.runs)
        for stage, place in self._shared:  # Its steps are made once, for all its runs.
            steps -= (len(stage.runs) - 1) * min(status.runs[place].step, stage.end)
        if self._first_progress is None:
            if any(flight.progress for flight in self._flights.values()):
                self._first_progress = now, steps
            return status
        seconds, made = now - self._first_progress[0], steps - self._first_progress[1]
        return (
            status.at_pace(made / seconds) if made > 0 and seconds > _SETTLING_SECONDS else status
        )
