"""`pbrl logs`: what happened, told from the coordinator sessions and the commits.

No other log is kept.
"""

import time
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.sessions import CoordinatorSession, all_sessions, latest_session
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.plan import Stage
from orchestrator.store.schemas import RunSummary
from pbrl.settings.declaring import LEARNING

_NEXT_LINE = "\n    "
_STARTED = time.time()  # Damage has no time of its own, and is told last.


class _Event(NamedTuple):
    time: float
    text: str


def lines(experiment: Experiment, *, run: str = "", follow: bool = False) -> Iterator[str]:
    """Yield the events of the runs that match `run`, in order of time.

    With `follow`, go on yielding new ones for as long as a coordinator is running.
    """
    runs = experiment.plan.matching(run)
    told: set[_Event] = set()
    while True:
        lease = latest_session(experiment).lease()
        running = lease is not None and lease.held
        for event in sorted(set(_events(experiment, runs)) - told):
            told.add(event)
            yield f"{datetime.fromtimestamp(event.time):%Y-%m-%d %H:%M:%S}  {event.text}"
        if not (follow and running):
            return
        time.sleep(1)


def _events(experiment: Experiment, runs: set[str]) -> Iterator[_Event]:
    stages = experiment.plan.stages
    wanted = {name for name, stage in stages.items() if runs.intersection(stage.runs)}
    for session in all_sessions(experiment):
        yield from _session_events(session, wanted)
    ledger = experiment.ledger
    committed = ledger.committed() & wanted
    ledger.fetch(committed)
    for name in committed - ledger.damaged.keys():
        yield _commit_event(experiment, stages[name])
    for name in wanted & ledger.damaged.keys():
        yield _Event(_STARTED, f"{name}: {ledger.damaged[name]}")


def _session_events(session: CoordinatorSession, stages: Collection[str]) -> Iterator[_Event]:
    if lease := session.lease():
        started = f"coordinator {session.number} started: process {lease.pid} on {lease.host}"
        if lease.job:
            started += f", as the Ray job {lease.job}"
        yield _Event(lease.started, _NEXT_LINE.join([started, *lease.notices]))
        if not lease.held:
            how = "stopped" if lease.ended else "was killed some time after this"
            # A moment later, so that it follows the start even if there was no other heartbeat.
            yield _Event(lease.heartbeat + 1e-3, f"coordinator {session.number} {how}")
    if request := session.stop_request():
        yield _Event(request.time, f"{request.state} on request")
    for failure in session.failures():
        if failure.stage in stages:
            outcome = "failed" if failure.final else "will be tried again"
            head = f"{failure.stage} {outcome}: {failure.reason}"
            yield _Event(failure.time, _NEXT_LINE.join([head, *failure.traceback.splitlines()]))


def _commit_event(experiment: Experiment, stage: Stage) -> _Event:
    commit = experiment.ledger.commit(stage.id)
    summary = experiment.ledger.summary(stage.id, RunSummary)
    returns = {"last return": summary.last_return, "final return": summary.final_return}
    decimals = kind_of(experiment.spec).return_decimals
    facts = [f"step {stage.end:,}" if stage.kind in LEARNING else f"round {stage.round}"]
    facts = ["judging"] if stage.is_judging else facts
    facts += [f"{name} {each:.{decimals}f}" for name, each in returns.items() if each is not None]
    if summary.labels is not None:
        facts.append(f"labels {summary.labels}")
    if summary.final_success is not None:
        facts.append(f"final success {summary.final_success:.0%}")
    seconds = commit.finished - commit.started
    head = f"{stage.id} committed after {seconds:.1f} s: {', '.join(facts)}"
    warnings = [f"warning: {warning}" for warning in commit.warnings]
    return _Event(commit.finished, _NEXT_LINE.join([head, *warnings]))
