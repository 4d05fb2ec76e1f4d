"""The commands that show how an experiment, or this machine, is doing."""

import json
from dataclasses import asdict
from typing import Annotated

import typer
from typer import Option

from orchestrator.store.base import DEFAULT_STORE, open_store
from orchestrator.system import processes
from workers.commands.options import (
    JsonOption,
    NameArgument,
    NewestArgument,
    RunOption,
    StoreOption,
    open_named,
    stored_names,
)


def status(
    name: Annotated[
        str | None, typer.Argument(help="Default: every experiment.", autocompletion=stored_names)
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Show how far an experiment and its runs are.

    Example: pbrl status noisy --json
    """
    from workers.commands import briefing

    with processes.paused():
        briefing.show_status(open_store(store), name, as_json=as_json)


def logs(
    name: NameArgument,
    only: RunOption = "",
    follow: Annotated[
        bool, Option("--follow", "-f", help="Keep printing until the experiment stops.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Show what happened: finished stages, warnings, retries and tracebacks.

    Example: pbrl logs noisy --run seed-1 --follow
    """
    from orchestrator.experiments.logs import lines

    for line in lines(open_named(store, name), run=only, follow=follow):
        print(line, flush=True)


def ui(
    name: NewestArgument = None,
    port: Annotated[
        int, Option(min=1, max=65535, help="The port to serve on, at 127.0.0.1.")
    ] = 5000,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
    rebuild: Annotated[
        bool, Option("--rebuild", help="Send MLflow all that the store has, afresh.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Open MLflow on an experiment's runs.

    Example: pbrl ui noisy --port 5001
    """
    from orchestrator.experiments import code_notices
    from orchestrator.experiments.experiment import all_experiments, open_experiment
    from orchestrator.results.tracking import viewer

    opened = open_store(store)
    experiments = [open_experiment(opened, name)] if name else all_experiments(opened)[0]
    for experiment in experiments:
        code_notices.tell_changes(experiment, typer.echo)
        code_notices.offer_for_pictures(experiment, typer.echo)
    viewer.show(opened, experiments, port, typer.echo, browser=browser, rebuild=rebuild)


def doctor(store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """Try each part on this machine, and give the remedy for what fails.

    Example: pbrl doctor --store s3://lab/runs
    """
    from workers.commands.doctor import examine

    findings = []
    for finding in examine(open_store(store)):
        findings.append(finding)
        if not as_json:
            print(finding.describe(), flush=True)
    healthy = all(finding.works for finding in findings if finding.needed)
    if as_json:
        print(json.dumps({"ok": healthy, "checks": [asdict(finding) for finding in findings]}))
    raise typer.Exit(0 if healthy else 1)
