"""The commands that plan, start and stop an experiment."""

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Option

from orchestrator.errors import BadInput
from orchestrator.store.base import DEFAULT_STORE, open_store
from workers.commands.options import (
    JsonOption,
    NameArgument,
    PortOption,
    SetOption,
    StoreOption,
    console_for,
    open_named,
)

if TYPE_CHECKING:
    from orchestrator.experiments.experiment import Experiment
    from orchestrator.lifecycle.submission import Submission
    from orchestrator.spec.resolved import Spec
    from workers.commands.launch import Options
    from workers.executors.cluster_jobs import JobOptions
    from workers.executors.jobs_api import Jobs

# Exit codes.
_FAILED = 1
_INTERRUPTED = 130


class ExecutorName(StrEnum):
    """The executors that `workers.executors.backends` starts."""

    ray = "ray"
    inline = "inline"
    cluster = "cluster"


SpecArgument = Annotated[
    str, typer.Argument(help="A YAML file, or a preset that `pbrl presets` lists.")
]
NameOption = Annotated[str | None, Option("--name", help="The experiment's name.")]
SeedsOption = Annotated[
    str | None, Option("--seeds", help="Which seeds (not how many): 0-4, or 1,5,9, or 7.")
]
ExtendOption = Annotated[
    bool,
    Option(
        "--extend",
        help="Add new seeds, tasks, conditions, steps and rounds to a stored one. "
        "Its earlier --set and --seeds still hold.",
    ),
]
ExecutorOption = Annotated[
    ExecutorName | None,
    Option(
        "--executor",
        help="Where it runs: on a private Ray (the default), inline in this process, where "
        "breakpoint() works, or on the cluster of which this machine is a node.",
    ),
]
WorkersOption = Annotated[
    int | None,
    Option(
        "--workers",
        min=1,
        help="How many runs train at once. Default: what the cores and "
        "the memory, at 1 GB a run, allow.",
    ),
]
RetriesOption = Annotated[
    int | None,
    Option("--retries", min=0, help="New attempts after a worker died or hung. Default: 3."),
]
StallOption = Annotated[
    float | None,
    Option("--stall-seconds", min=1, help="End an attempt that is stuck this long. Default: 900."),
]
_ADDRESS = Option("--address", metavar="URL", help="A Ray cluster's dashboard: http://HEAD:8265.")
NoWaitOption = Annotated[
    bool, Option("--no-wait", help="Return when nothing is left but to wait for votes.")
]


def run(
    spec: SpecArgument,
    name: NameOption = None,
    seeds: SeedsOption = None,
    changes: SetOption = None,
    extend: ExtendOption = False,
    store: StoreOption = DEFAULT_STORE,
    executor: ExecutorOption = None,
    workers: WorkersOption = None,
    retries: RetriesOption = None,
    stall_seconds: StallOption = None,
    no_wait: NoWaitOption = False,
    port: PortOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run an experiment, or go on with it if it exists.

    Another spec under the same name is refused, with the difference shown.

    Example: pbrl run laptop --seeds 0-4 --set labeller=noisy --name noisy
    """
    from orchestrator.lifecycle.submission import submitting

    options = _launch_options(executor, workers, retries, stall_seconds, no_wait, port)
    with _reading(spec, name, seeds, changes, store, extend=extend) as resolved:
        _run_here(submitting(open_store(store), resolved, extend=extend), options, as_json)


def submit(
    spec: SpecArgument,
    address: Annotated[str, _ADDRESS],
    name: NameOption = None,
    seeds: SeedsOption = None,
    changes: SetOption = None,
    extend: ExtendOption = False,
    store: StoreOption = DEFAULT_STORE,
    code: Annotated[
        Path, Option(metavar="DIR", help="The folder of your modules, which are sent along.")
    ] = Path(),
    workers: WorkersOption = None,
    retries: RetriesOption = None,
    stall_seconds: StallOption = None,
    wait: Annotated[bool, Option("--wait", help="Stay until the experiment stops.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Hand an experiment to a Ray cluster, and return.

    Example: pbrl submit study.yaml --address http://head:8265
    """
    from orchestrator.lifecycle.submission import handing_on
    from pbrl import plugins
    from workers.executors.cluster_jobs import JobOptions, pack
    from workers.executors.jobs_api import Jobs

    os.environ[plugins.CODE] = "" if code == Path() else str(code.resolve())
    with _reading(spec, name, seeds, changes, store, extend=extend) as resolved:
        shared_store, jobs = open_store(store), Jobs(address)
        modules = pack(Path(plugins.code_folder()), console_for(as_json).print)
        options = JobOptions(workers, retries, stall_seconds, modules)
        with handing_on(shared_store, resolved, extend=extend) as experiment:
            _run_on_cluster(experiment, jobs, options, wait=wait, as_json=as_json)


def resume(
    name: NameArgument,
    address: Annotated[str | None, _ADDRESS] = None,
    store: StoreOption = DEFAULT_STORE,
    executor: ExecutorOption = None,
    workers: WorkersOption = None,
    retries: RetriesOption = None,
    stall_seconds: StallOption = None,
    no_wait: NoWaitOption = False,
    port: PortOption = None,
    as_json: JsonOption = False,
) -> None:
    """Go on from the last checkpoints, and retry what failed.

    An experiment that was submitted to a cluster is submitted there again.

    Example: pbrl resume noisy
    """
    from orchestrator.lifecycle.submission import resuming
    from workers.executors.cluster_jobs import JobOptions, last_submission
    from workers.executors.job_environment import adopt_settings
    from workers.executors.jobs_api import Jobs

    adopt_settings()  # This command is also what a cluster's job runs.
    experiment = open_named(store, name)
    if address and executor:
        raise BadInput(
            "--executor runs it from this machine, and --address hands it over; pick one"
        )
    if not address and not executor:
        submitted = last_submission(experiment)
        address = submitted.address if submitted else None
    if address:
        job_options = JobOptions(workers, retries, stall_seconds)
        _run_on_cluster(experiment, Jobs(address), job_options, wait=False, as_json=as_json)
    else:
        options = _launch_options(executor, workers, retries, stall_seconds, no_wait, port)
        _run_here(resuming(experiment.store, name), options, as_json)


def plan(
    spec: SpecArgument,
    name: NameOption = None,
    seeds: SeedsOption = None,
    changes: SetOption = None,
    price_per_vote: Annotated[
        float | None, Option(help="To price the votes, in any currency.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Check a spec and estimate its work, starting nothing.

    Example: pbrl plan paper --price-per-vote 0.05
    """
    from orchestrator.lifecycle.forecast import describe, forecast
    from orchestrator.lifecycle.submission import draft

    with _reading(spec, name, seeds, changes, store) as resolved:
        counts = forecast(draft(open_store(store), resolved), price_per_vote)
    print(json.dumps(counts) if as_json else describe(resolved, counts))


def pause(name: NameArgument, store: StoreOption = DEFAULT_STORE) -> None:
    """Stop at the next checkpoints, losing no work.

    Example: pbrl pause noisy
    """
    from workers.commands.stopping import stop

    stop(open_named(store, name), "paused", print)


def cancel(name: NameArgument, store: StoreOption = DEFAULT_STORE) -> None:
    """Stop now. The checkpoints stay, so `resume` can still go on.

    Example: pbrl cancel noisy
    """
    from workers.commands.stopping import stop

    stop(open_named(store, name), "cancelled", print)


@contextmanager
def _reading(
    source: str,
    name: str | None,
    seeds: str | None,
    changes: list[str] | None,
    store: str,
    *,
    extend: bool = False,
) -> Iterator["Spec"]:
    """Read a spec. Within the block, the user's modules are imported from one copy of them.

    If reading fails for want of a module, the error says where the store has a copy of it.
    """
    from orchestrator.experiments.code_notices import offering_copies
    from orchestrator.experiments.code_usage import looking_beside
    from orchestrator.lifecycle.submission import namesake, stored_overrides
    from orchestrator.spec.reader import read_spec
    from orchestrator.system.user_sources import pinned

    with ExitStack() as stack:
        unchecked: Spec | None = None

        def prepare(draft: "Spec") -> None:
            nonlocal unchecked
            unchecked = draft
            stack.enter_context(looking_beside(draft))
            stack.enter_context(pinned(draft.modules()))

        try:
            resolved = read_spec(
                source,
                name=name,
                seeds=seeds,
                changes=changes or [],
                before_import=prepare,
                extending=partial(stored_overrides, open_store(store)) if extend else None,
            )
        except BadInput:
            if not (unchecked and unchecked.modules()):
                raise
            with offering_copies(namesake(open_store(store), unchecked)):
                raise
        yield resolved


def _launch_options(
    executor: ExecutorName | None,
    workers: int | None,
    retries: int | None,
    stall_seconds: float | None,
    no_wait: bool,
    port: int | None,
) -> "Options":
    """The command line's options, with the defaults for those that were not given."""
    from orchestrator.scheduling.coordinator import RetryPolicy
    from workers.commands.launch import Options

    retry_policy = RetryPolicy(
        retries=RetryPolicy.retries if retries is None else retries,
        stall_seconds=stall_seconds or RetryPolicy.stall_seconds,
        for_people=not no_wait,
    )
    return Options(executor or ExecutorName.ray, workers, retry_policy, port)


def _run_here(
    submitting: AbstractContextManager["Submission"], options: "Options", as_json: bool
) -> NoReturn:
    """Coordinate the experiment in this process, say how it ended, and exit."""
    from workers.commands import briefing
    from workers.commands.launch import launch

    console = console_for(as_json)
    with redirect_stdout(console.file):  # Users' own parts may print.
        outcome = launch(submitting, options, console)
    briefing.tell(console, outcome.experiment, outcome.status, curves=outcome.curves)
    if as_json:
        print(json.dumps(briefing.record(outcome.experiment, outcome.status)))
    if outcome.interrupted:
        raise typer.Exit(_INTERRUPTED)
    raise typer.Exit(_FAILED if outcome.status.has_failures else 0)


def _run_on_cluster(
    experiment: "Experiment", jobs: "Jobs", options: "JobOptions", *, wait: bool, as_json: bool
) -> NoReturn:
    """Hand the experiment to a cluster, and exit. With `wait`, first stay until its job stops."""
    from orchestrator.experiments import code_notices
    from orchestrator.experiments.status import read_status
    from workers.commands import briefing
    from workers.executors import cluster_jobs

    console = console_for(as_json)
    said = list(experiment.spec.warnings)
    if changed := code_notices.changed(experiment):
        said.append(changed)
        if not options.modules and cluster_jobs.last_submission(experiment):
            said.append("The job runs the modules last submitted; `pbrl submit` sends those here.")
    for notice in said:
        console.print(notice)

    def say_if_new(text: str) -> None:
        if text not in said:  # The job's coordinator compares the code too.
            console.print(text)

    job = None
    if not (wait and cluster_jobs.left_to_the_user(experiment)):
        job = cluster_jobs.hand_over(experiment, jobs, options, say_if_new, wait=wait)
        console.print(briefing.submitted(experiment, jobs.address, job))
        if wait:
            cluster_jobs.await_end(experiment, jobs, job)
    status = read_status(experiment)
    exit_code = 0
    if wait:
        briefing.tell(console, experiment, status)
        exit_code = {"failed": _FAILED, "interrupted": _INTERRUPTED}.get(status.state, 0)
    if as_json:
        print(json.dumps(briefing.record(experiment, status) | {"job": job}))
    raise typer.Exit(exit_code)
