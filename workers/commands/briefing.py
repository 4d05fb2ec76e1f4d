"""What a command says of an experiment: how it stands, and what to type next."""

import os
import shlex
import shutil
import sys
from dataclasses import replace
from typing import Any

from rich.console import Console

from orchestrator.console import display
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.status import Status, read_status
from orchestrator.storage.store import DEFAULT_STORE


def command(experiment: Experiment, verb: str) -> str:
    """A command to paste into this same shell."""
    program = "pbrl" if shutil.which("pbrl") else os.path.relpath(sys.argv[0])
    store, usual = experiment.store.uri, os.environ.get("PBRL_STORE") or DEFAULT_STORE
    option = [] if store in (os.path.abspath(usual), usual.rstrip("/")) else ["--store", store]
    return shlex.join([program, *verb.split(), experiment.name, *option])


def opening(experiment: Experiment) -> str:
    runs = display.counted(len(experiment.plan.runs), "run")
    watch = command(experiment, "ui")
    return f"{experiment.name}: {runs} in {experiment.store.uri}. To watch in MLflow: {watch}"


def submitted(experiment: Experiment, address: str, job: str) -> str:
    lines = [f"{experiment.name} is the job {job} at {address}, and needs this machine no more."]
    lines.append(f"To watch: {command(experiment, 'status')}")
    if experiment.asks_people:
        lines.append(f"To take votes: {command(experiment, 'label serve')}")
    return "\n".join(lines)


def how_to_go_on(experiment: Experiment) -> str:
    if read_status(experiment).coordinated:
        return "Training goes on by itself."
    return f"To go on: {command(experiment, 'resume')}"


def record(experiment: Experiment, status: Status) -> dict[str, Any]:
    status, labelling = _with_votes(experiment, status)
    return status.to_record() | {"labelling": labelling}


def tell(
    console: Console, experiment: Experiment, status: Status, *, with_results: bool = False
) -> None:
    status, labelling = _with_votes(experiment, status)
    console.print(display.overview(status))
    if with_results and status.state in ("done", "failed") and (results := display.results(status)):
        from orchestrator.report.return_figures import write_curves

        console.print("", results, "", sep="\n")
        if picture := write_curves(experiment):
            console.print(f"Learning curves: {picture}")
        console.print(f"Report: {command(experiment, 'report')}")
        console.print(f"MLflow: {command(experiment, 'ui')}")
    if labelling and labelling["rounds"]:
        from orchestrator.labelling import text

        console.print(text.overview(labelling))
        if not status.coordinated and not all(each["complete"] for each in labelling["rounds"]):
            console.print(f"To take votes meanwhile: {command(experiment, 'label serve')}")
    if any(run.state == "failed" for run in status.runs):
        console.print(f"For the details: {command(experiment, 'logs')}")
    if status.state != "done" and not status.coordinated:
        console.print(f"To go on: {command(experiment, 'resume')}")


def _with_votes(experiment: Experiment, status: Status) -> tuple[Status, dict[str, Any] | None]:
    """Votes are counted from the store, since they come in with or without a coordinator."""
    if not experiment.asks_people:
        return status, None
    from orchestrator.labelling.annotators import excluded
    from orchestrator.labelling.overview import overview
    from orchestrator.labelling.rounds import read_rounds

    labelling = overview(rounds := read_rounds(experiment), excluded(experiment))
    both = zip(rounds, labelling["rounds"], strict=True)
    missing = {run: seen["missing"] for asked, seen in both for run in asked.stage.runs}
    runs = [run._replace(votes_missing=missing.get(run.id)) for run in status.runs]
    return replace(status, runs=runs), labelling
