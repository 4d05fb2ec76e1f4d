"""`pbrl logs`: what happened, told from the terms and commits. No other log is kept."""

import time
from collections.abc import Iterator
from datetime import datetime

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.sessions import all_sessions, latest_session
from orchestrator.plan.graph import LEARNING, Stage
from orchestrator.storage.ledger import Commit


def lines(experiment: Experiment, *, run: str = "", follow: bool = False) -> Iterator[str]:
    """In order of time."""
    runs = experiment.plan.matching(run)
    told: set[tuple[float, str]] = set()
    while True:
        lease = latest_session(experiment).lease()
        running = lease is not None and lease.held
        for when, text in sorted(set(_events(experiment, runs)) - told):
            told.add((when, text))
            yield f"{datetime.fromtimestamp(when):%Y-%m-%d %H:%M:%S}  {text}"
        if not (follow and running):
            return
        time.sleep(1)


def _events(experiment: Experiment, runs: set[str]) -> Iterator[tuple[float, str]]:
    stages = {s.id: s for s in experiment.plan.stages.values() if runs.intersection(s.runs)}
    for session in all_sessions(experiment):
        if lease := session.lease():
            started = f"coordinator {session.number} started: process {lease.pid} on {lease.host}"
            started += f", as the Ray job {lease.job}" if lease.job else ""
            yield lease.started, "\n    ".join([started, *lease.notices])
            if not lease.held:
                how = "stopped" if lease.ended else "was killed some time after this"
                yield lease.heartbeat + 1e-3, f"coordinator {session.number} {how}"
        if request := session.stop_request():
            yield request[1], f"{request[0]} on request"
        for failure in session.failures():
            if failure.stage in stages:
                outcome = "failed" if failure.final else "will be tried again"
                head = f"{failure.stage} {outcome}: {failure.reason}"
                yield failure.time, "\n    ".join([head, *failure.traceback.splitlines()])
    experiment.ledger.fetch(committed := experiment.ledger.committed() & stages.keys())
    for name in committed:
        commit = experiment.ledger.commit(name)
        yield commit.finished, _committed(stages[name], commit)


def _committed(stage: Stage, commit: Commit) -> str:
    facts = [f"step {stage.end:,}" if stage.kind in LEARNING else f"round {stage.round}"]
    for key in ("last_return", "final_return", "labels"):
        if (value := commit.summary.get(key)) is not None:
            facts.append(f"{key.replace('_', ' ')} {value:.0f}")
    head = (
        f"{stage.id} committed after {commit.finished - commit.started:.1f} s: {', '.join(facts)}"
    )
    return "\n    warning: ".join([head, *commit.warnings])
