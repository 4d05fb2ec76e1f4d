"""Handing an experiment to a cluster. The job is `pbrl resume`, run there."""

import shlex
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput, PbrlError
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.sessions import CoordinatorSession, latest_session, require_vacant
from orchestrator.experiments.status import read_status
from orchestrator.storage import records
from workers.cluster.jobs import Jobs

_START_SECONDS = 180
_WATCH_SECONDS = 2


def _key(experiment: Experiment, name: str = "cluster.json") -> str:
    return f"{experiment.folder}/{name}"


def remembered(experiment: Experiment) -> dict[str, Any]:
    """The `address`, `flags` and `modules` of its last submission, if it has had one."""
    return records.read(experiment.store, _key(experiment)) or {}


def hand_over(
    experiment: Experiment,
    jobs: Jobs,
    flags: Mapping[str, object],
    modules: bytes | None,
    say: Callable[[str], None],
    *,
    wait: bool = False,
) -> str:
    """Returns the job's id when its coordinator has taken charge, or is found in charge.

    Flags that are None, and absent modules, are those of the last submission.
    """
    store, before, session = experiment.store, remembered(experiment), latest_session(experiment)
    if (lease := session.lease()) and lease.held and lease.job:
        if jobs.alive(lease.job):
            if not session.stop_request():
                say(f"{experiment.name} is already running there; a change waits for a pause.")
                return lease.job
            say(f"Waiting for {experiment.name} to stop, as it was asked to...")
            outlast(experiment, jobs, lease.job)
        elif before.get("address") == jobs.address:
            session.declare_lost()
    number = require_vacant(experiment).number + 1

    flags = before.get("flags", {}) | {k: v for k, v in flags.items() if v is not None}
    if name := f"modules/{records.checksum(modules)}.zip" if modules else before.get("modules"):
        if modules:
            store.write(_key(experiment, name), modules)
        modules = store.read(_key(experiment, name))
        if not modules or records.checksum(modules) not in name:
            raise records.damaged(store, _key(experiment, name), "is missing or damaged")
    words = ["pbrl", "resume", experiment.name, f"--store={store.uri}", "--executor=cluster"]
    words += [f"--{flag}={value}" for flag, value in flags.items()]
    # Where homes are shared, the cluster's pbrl is ours, and need not be on Ray's PATH.
    search = f'PATH="$PATH":{shlex.quote(str(Path(sys.executable).parent))}'
    job = f"pbrl-{experiment.name}-{uuid.uuid4().hex[:8]}"
    jobs.submit(job, f"{search} {shlex.join(words)}", modules)
    record = {"address": jobs.address, "flags": flags, "modules": name}
    store.write(_key(experiment), records.encode(record))

    deadline = time.monotonic() + _START_SECONDS
    while wait or time.monotonic() < deadline:
        alive = jobs.alive(job)
        if (lease := CoordinatorSession(experiment, number).lease()) and (
            alive or lease.job == job
        ):
            for notice in lease.notices:
                say(notice)
            return lease.job or job
        if not alive:
            raise _failure(jobs, job)
        time.sleep(0.5)
    say(f"The job has not started after {_START_SECONDS} s. It stays in the cluster's queue.")
    return job


def left_to_the_user(experiment: Experiment) -> bool:
    """A supervisor that submits again must neither lift a pause nor repeat a failure."""
    return (
        bool(latest_session(experiment).stop_request()) or read_status(experiment).state == "failed"
    )


def outlast(experiment: Experiment, jobs: Jobs, job: str) -> None:
    """Return when the job's coordinator has stopped, or been lost."""
    while True:
        # The store may come back. While the head is away, the lease runs out by itself.
        with suppress(PbrlError):
            if not (lease := (session := latest_session(experiment)).lease()) or not lease.held:
                return
            if lease.job == job and not jobs.alive(job):
                session.declare_lost()
                return
        time.sleep(_WATCH_SECONDS)


def _failure(jobs: Jobs, job: str) -> PbrlError:
    code, node, output = jobs.last_words(job)
    if code == 127:
        return BadInput(f"pbrl is not installed on the node {node}, or not on Ray's PATH there")
    _, marker, error = output.rpartition("\nerror: ")
    if error.startswith("no experiment"):
        return BadInput(f"the store is not shared with the node {node}: {error.strip()}")
    kind = BadInput if code == 2 else PbrlError
    return kind(
        f"the job ended on the node {node}: {(error if marker else output[-2000:]).strip()}"
    )
