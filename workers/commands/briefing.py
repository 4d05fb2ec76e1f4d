"""What a command says of an experiment: how it stands, and what to type next."""

import json
import os
import shlex
import shutil
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rich.console import Console

from orchestrator.errors import Damaged, StoreError
from orchestrator.experiments import code_notices, display
from orchestrator.experiments.experiment import Experiment, all_experiments, open_experiment
from orchestrator.experiments.snapshot import Status
from orchestrator.experiments.status import read_status
from orchestrator.spec.kinds import preset_and_method
from orchestrator.store.base import DEFAULT_STORE, Store
from orchestrator.system import processes
from orchestrator.system.terminal import counted, make_console

if TYPE_CHECKING:
    from orchestrator.labelling.overview import Overview


def command(experiment: Experiment, verb: str) -> str:
    """The command `pbrl VERB` for this experiment, ready to paste into this same shell."""
    script = sys.argv[0]
    if script.endswith(".py"):  # As `python -m cli`, from pbrl_api. That file cannot be run.
        script = os.path.join(os.path.dirname(sys.executable), "pbrl")
    program = "pbrl" if shutil.which("pbrl") else os.path.relpath(script)
    store = experiment.store.uri
    usual = os.environ.get("PBRL_STORE") or DEFAULT_STORE
    option = [] if store in (os.path.abspath(usual), usual.rstrip("/")) else ["--store", store]
    return shlex.join([program, *verb.split(), experiment.name, *option])


def opening(experiment: Experiment) -> str:
    """The first lines of `pbrl run`."""
    runs = counted(len(experiment.plan.runs), "run")
    watch = command(experiment, "ui")
    return (
        f"{experiment.name}: {runs} in {experiment.store.uri}. To watch in MLflow: {watch}\n"
        f"Method: {preset_and_method(experiment.spec)}"
    )


def submitted(experiment: Experiment, address: str, job: str) -> str:
    """What to say once a cluster has taken the experiment."""
    lines = [f"{experiment.name} is the job {job} at {address}, and needs this machine no more."]
    lines.append(f"To watch: {command(experiment, 'status')}")
    if experiment.asks_people:
        lines.append(f"To take votes: {command(experiment, 'label serve')}")
    return "\n".join(lines)


def how_to_go_on(experiment: Experiment) -> str:
    """What it takes for training to go on, now that a round may have its votes."""
    if read_status(experiment).coordinated:
        return "Training goes on by itself."
    return f"To go on: {command(experiment, 'resume')}"


def show_status(store: Store, name: str | None, *, as_json: bool) -> None:
    """Print how an experiment stands. Without a name: the newest, after a line for each other."""
    experiments, unreadable = (
        ([open_experiment(store, name)], {}) if name else all_experiments(store)
    )
    for message in unreadable.values():
        print(f"warning: {message}", file=sys.stderr)
    statuses = [read_status(each) for each in experiments]
    if as_json:
        records = [record(each, status) for each, status in zip(experiments, statuses, strict=True)]
        newest = records[-1] if records else {}
        print(json.dumps(newest if name else newest | {"experiments": records}))
    elif statuses:
        console = make_console()
        for older in statuses[:-1]:
            console.print(display.headline(older))
        tell(console, experiments[-1], statuses[-1])
    else:
        print(f"No experiment in {store.uri}. Start one with: pbrl run fast")
    for each, status in zip(experiments, statuses, strict=True):
        code_notices.tell_changes(each, make_console(stderr=as_json).print, status)


def record(experiment: Experiment, status: Status) -> dict[str, Any]:
    """The status as `--json` prints it."""
    status, labelling = _with_votes(experiment, status)
    return status.to_json() | {"labelling": labelling}


def draw_curves(experiment: Experiment, status: Status) -> str:
    """Store the learning curves, if the runs have ended. Gives a line that tells of them."""
    if not _has_results(status):
        return ""
    with processes.loading():  # Matplotlib is slow to import.
        from orchestrator.results.report.output import write_curves

    try:
        picture = write_curves(experiment)
    except Damaged as error:
        return f"warning: {error}"
    return f"Learning curves: {picture}" if picture else ""


def tell(
    console: Console, experiment: Experiment, status: Status, *, curves: str | None = None
) -> None:
    """Print the status, the open rounds, and the commands that may come next.

    Given the line of `draw_curves`, it prints any results too.
    """
    status, labelling = _with_votes(experiment, status)
    console.print(display.overview(status))
    if status.judging:
        from orchestrator.results import standings

        standings.tell(console, experiment, status)
    if curves is not None and _has_results(status):
        _tell_results(console, experiment, status, curves)
    if labelling and labelling["rounds"]:
        from orchestrator.labelling import text

        console.print(text.overview(labelling))
        if not status.coordinated and not all(each["complete"] for each in labelling["rounds"]):
            console.print(f"To take votes meanwhile: {command(experiment, 'label serve')}")
    if status.has_failures:
        console.print(f"For the details: {command(experiment, 'logs')}")
    if status.state != "done" and not status.coordinated:
        console.print(f"To go on: {command(experiment, 'resume')}")


def _has_results(status: Status) -> bool:
    return status.state in ("done", "failed") and bool(display.results(status))


def _tell_results(console: Console, experiment: Experiment, status: Status, curves: str) -> None:
    console.print("", display.results(status), "", sep="\n")
    if curves:
        console.print(curves)
    console.print(f"Report: {command(experiment, 'report')}")
    console.print(f"MLflow: {command(experiment, 'ui')}")


def _with_votes(experiment: Experiment, status: Status) -> tuple[Status, "Overview | None"]:
    """The status with each run's missing votes, and the overview of the open rounds, if any.

    Votes are counted from the store, since they come in with or without a coordinator.
    """
    if not experiment.asks_people:
        return status, None
    from orchestrator.labelling.annotators import excluded
    from orchestrator.labelling.overview import overview
    from orchestrator.labelling.rounds import read_rounds

    try:
        rounds = read_rounds(experiment)
    except StoreError as error:  # As when the votes are another user's.
        print(f"warning: {error}", file=sys.stderr)
        return status, None
    damage = [message for asked in rounds for message in asked.damage.values()]
    try:
        excluded_names = excluded(experiment)
    except StoreError as error:
        excluded_names, damage = frozenset(), [*damage, str(error)]
    for message in damage:
        print(f"warning: {message}", file=sys.stderr)
    labelling = overview(rounds, excluded_names)
    missing = {
        run: counts["missing"]
        for asked, counts in zip(rounds, labelling["rounds"], strict=True)
        for run in asked.stage.runs
        if not asked.stage.is_judging
    }
    runs = [run._replace(votes_missing=missing.get(run.id)) for run in status.runs]
    return replace(status, runs=runs), labelling
