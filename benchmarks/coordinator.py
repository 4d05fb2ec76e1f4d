"""The coordinator on 1,000 runs and 40,000 stages that do no work, all 1,000 running at once.

python -m benchmarks.coordinator folder | s3
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from rich.console import Console

from benchmarks.timing import processor
from orchestrator.experiments.experiment import Experiment
from orchestrator.lifecycle.submission import resuming, submit
from orchestrator.scheduling.coordinator import RetryPolicy
from orchestrator.scheduling.executor import Ended, Event, ResourceRequest, Waiting
from orchestrator.spec.plan import Stage
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import open_store, overlapped
from orchestrator.store.records import encode
from orchestrator.store.schemas import Commit
from workers.commands.launch import Options, launch

GRID = ("seeds=0-999", "rounds.count=9", "checkpoint_steps=200", "steps=2800")
HOLD_AT = 39_000  # Commits. Restart and `status` have the most to read near the end.
ENDED_IN_A_PASS = 100


class Attempt(NamedTuple):
    """An attempt that the coordinator has started."""

    stage: str
    id: str


class NoWork:
    """Workers that only commit, through a store of their own, outside the time of a pass."""

    def __init__(self, experiment: Experiment, hold_at: int) -> None:
        self._experiment = experiment
        self._commits_left = hold_at
        self._store = open_store(experiment.store.uri)
        self._running: deque[Attempt] = deque()
        self._passes: list[float] = []
        self._requests: Counter[str] = Counter()
        self._pass_began = 0.0
        for name in ("read", "write", "create", "keys", "folders", "delete"):
            setattr(experiment.store, name, self._counted(name, getattr(experiment.store, name)))

    def _counted(self, name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def counting(*arguments: Any) -> Any:
            self._requests[name] += 1
            return call(*arguments)

        return counting

    def start(self, stage: Stage, attempt: str) -> bool:
        """Take every attempt at once."""
        self._running.append(Attempt(stage.id, attempt))
        return True

    def expect(self, waiting: Mapping[ResourceRequest, Waiting]) -> Mapping[ResourceRequest, str]:
        """Do nothing, since no stage ever waits for room."""
        return {}

    def poll(self, seconds: float) -> list[Event]:
        """Time the coordinator's pass that has just ended, and commit the oldest attempts."""
        if self._pass_began:
            self._passes.append(time.perf_counter() - self._pass_began)
        else:
            print("launched", flush=True)
        count = min(ENDED_IN_A_PASS, len(self._running), self._commits_left)
        events = overlapped(
            self._store, self._commit, [self._running.popleft() for _ in range(count)]
        )
        self._commits_left -= count
        if not count:
            self._report()
            time.sleep(seconds)
        self._pass_began = time.perf_counter()
        return events

    def abort(self, stage: str) -> None:
        """No attempt hangs, so none is ever ended."""
        raise NotImplementedError

    def _commit(self, attempt: Attempt) -> Event:
        summary = {"digest": "0" * 64, "labels": 0, "last_return": 0.0}
        commit = Commit(attempt.stage, attempt.id, {}, summary, [], {}, 0, 0, {})
        self._store.create(self._experiment.ledger.commit_key(commit.stage), encode(vars(commit)))
        return Ended(commit.stage, commit=commit)

    def _report(self) -> None:
        shares = {"median": 50, "p99": 99, "most": 100}
        times = {name: 1000 * np.percentile(self._passes, at) for name, at in shares.items()}
        requests = {name: count / len(self._passes) for name, count in self._requests.items()}
        found = {"passes": len(self._passes), "pass_ms": times, "requests_per_pass": requests}
        print(json.dumps(found), flush=True)


def coordinate(uri: str, hold_at: int) -> None:
    """As `pbrl resume` does, but without MLflow, which has a process of its own."""
    with (
        patch(
            "workers.executors.inline.InlineExecutor",
            lambda experiment: NoWork(experiment, hold_at),
        ),
        patch("orchestrator.results.tracking.tracker.tracked", lambda *_, **__: nullcontext()),
        open(os.devnull, "w") as nowhere,
    ):
        options = Options("inline", None, RetryPolicy())
        launch(resuming(open_store(uri), "smoke"), options, Console(file=nowhere))


def measure(uri: str) -> dict[str, Any]:
    """Time the passes, a restart after a kill, and `pbrl status`, in the store at `uri`."""

    def start(hold_at: int) -> "subprocess.Popen[bytes]":
        program = f"from {__spec__.name} import coordinate; coordinate({uri!r}, {hold_at})"
        child = subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE)
        assert child.stdout and child.stdout.readline() == b"launched\n"
        return child

    def status(state: str) -> float:
        command = [sys.executable, "-m", "cli", "status", "smoke", "--json", "--store", uri]
        began = time.perf_counter()
        assert json.loads(subprocess.check_output(command))["state"] == state
        return time.perf_counter() - began

    plan = submit(open_store(uri), read_spec("smoke", changes=GRID)).plan
    found: dict[str, Any] = {"runs": len(plan.runs), "stages": len(plan.stages)}
    with start(HOLD_AT) as first:
        assert first.stdout
        found |= json.loads(first.stdout.readline())
        seconds = {"running": status("running")}
        first.kill()
    seconds["killed"] = status("interrupted")
    began = time.perf_counter()
    with start(len(plan.stages)) as second:
        found["restart_seconds"] = time.perf_counter() - began
        second.communicate()
    return found | {"status_seconds": seconds | {"done": status("done")}}


def main() -> None:
    """Print the figures as JSON."""
    from testbed import network, services

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", choices=["folder", "s3"])
    with ExitStack() as stack:
        uri = stack.enter_context(tempfile.TemporaryDirectory())
        if parser.parse_args().store == "s3":
            host = stack.enter_context(network.private_network())
            stack.enter_context(services.s3(host, Path(uri))).wait()
            uri = f"s3://{services.BUCKET}/scale"
        print(json.dumps({"processor": processor(), **measure(uri)}, indent=2))


if __name__ == "__main__":
    main()
