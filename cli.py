"""The `pbrl` command. Heavy imports are made inside the commands, so that it answers at once."""

import json
import os
import shlex
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.errors import PbrlError

if TYPE_CHECKING:
    from orchestrator.experiment import Experiment
    from orchestrator.terms import Stop

DEFAULT_STORE = "./pbrl-runs"
INTERRUPTED = 130

app = typer.Typer(
    help="Preference-based RL experiments: many seeds on Ray, watched in MLflow, resumed exactly.",
    epilog="Start with: pbrl run quickstart",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class ExecutorName(StrEnum):
    ray = "ray"
    inline = "inline"


Option = typer.Option
SpecArgument = Annotated[
    str, typer.Argument(help="A YAML file, or a preset: smoke, quickstart, laptop, paper.")
]
NameArgument = Annotated[str, typer.Argument(help="The experiment.")]
StoreOption = Annotated[
    str, Option("--store", envvar="PBRL_STORE", metavar="URI", help="The folder of experiments.")
]
NameOption = Annotated[str | None, Option("--name", help="The experiment's name.")]
SeedsOption = Annotated[
    str | None, Option("--seeds", help="Which seeds (not how many): 0-4, or 1,5,9, or 7.")
]
SetOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting: sac.lr=3e-4.")
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
ExecutorOption = Annotated[
    ExecutorName, Option("--executor", help="inline runs stages in this process, for debugging.")
]
WorkersOption = Annotated[
    int | None,
    Option("--workers", min=1, help="Runs at once. Default: what cores and memory allow."),
]
RetriesOption = Annotated[
    int, Option("--retries", min=0, help="New attempts at a stage whose worker died or hung.")
]
StallOption = Annotated[
    float, Option("--stall-seconds", min=1, help="End an attempt after this long without progress.")
]
NoWaitOption = Annotated[
    bool, Option("--no-wait", help="Return when only people are awaited; teachers never are.")
]


@app.command()
def run(
    spec: SpecArgument,
    name: NameOption = None,
    seeds: SeedsOption = None,
    changes: SetOption = None,
    store: StoreOption = DEFAULT_STORE,
    executor: ExecutorOption = ExecutorName.ray,
    workers: WorkersOption = None,
    retries: RetriesOption = 3,
    stall_seconds: StallOption = 900,
    no_wait: NoWaitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run an experiment, or go on with it if it exists."""
    from orchestrator.experiment import submit
    from orchestrator.spec_reader import read_spec
    from orchestrator.store import open_store

    resolved = read_spec(spec, name=name, seeds=seeds, changes=changes or [])
    _drive(submit(open_store(store), resolved), executor, workers, retries, stall_seconds, as_json)


@app.command()
def resume(
    name: NameArgument,
    store: StoreOption = DEFAULT_STORE,
    executor: ExecutorOption = ExecutorName.ray,
    workers: WorkersOption = None,
    retries: RetriesOption = 3,
    stall_seconds: StallOption = 900,
    no_wait: NoWaitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Go on from the last commits, and retry what failed."""
    _drive(_open(store, name), executor, workers, retries, stall_seconds, as_json)


@app.command()
def plan(
    spec: SpecArgument,
    name: NameOption = None,
    seeds: SeedsOption = None,
    changes: SetOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Check a spec and estimate its work, starting nothing."""
    from orchestrator.forecast import describe, forecast
    from orchestrator.spec_reader import read_spec

    resolved = read_spec(spec, name=name, seeds=seeds, changes=changes or [])
    counts = forecast(resolved)
    print(json.dumps(counts) if as_json else describe(resolved, counts))


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(help="Default: every experiment.")] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Show how far an experiment and its runs are."""
    from orchestrator import display
    from orchestrator.experiment import experiment_names, open_experiment
    from orchestrator.status import read_status
    from orchestrator.store import open_store

    where = open_store(store)
    found = [open_experiment(where, n) for n in ([name] if name else experiment_names(where))]
    statuses = [read_status(each) for each in sorted(found, key=lambda each: each.created)]
    if as_json:
        records = [each.to_record() for each in statuses]
        newest = records[-1] if records else {}
        print(json.dumps(newest if name else newest | {"experiments": records}))
    elif statuses:
        console = display.make_console()
        for older in statuses[:-1]:
            console.print(display.headline(older))
        console.print(display.overview(statuses[-1]))
        if statuses[-1].state not in ("running", "done"):
            console.print(f"To go on: {_command(where.uri, 'resume', statuses[-1].name)}")
    else:
        print(f"No experiment in {where.uri}. Start one with: pbrl run quickstart")


@app.command()
def pause(name: NameArgument, store: StoreOption = DEFAULT_STORE) -> None:
    """Stop when the stages in flight have committed, losing no work."""
    _stop(_open(store, name), "paused")


@app.command()
def cancel(name: NameArgument, store: StoreOption = DEFAULT_STORE) -> None:
    """Stop now, keeping what has been committed."""
    _stop(_open(store, name), "cancelled")


@app.command()
def logs(
    name: NameArgument,
    only: Annotated[str, Option("--run", help="Only runs like seed-1 or walker-walk/oracle.")] = "",
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until it stops.")] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Show what happened: commits, warnings, retries and tracebacks."""
    from orchestrator import history

    for line in history.lines(_open(store, name), run=only, follow=follow):
        print(line, flush=True)


@app.command()
def ui(
    name: Annotated[str | None, typer.Argument(help="Default: the newest experiment.")] = None,
    port: Annotated[int, Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Open MLflow on an experiment's runs."""
    from orchestrator import viewer
    from orchestrator.store import open_store

    viewer.show(open_store(store), name, port, typer.echo, browser=browser)


@app.command()
def doctor(store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """Try each part on this machine, and give the remedy for what fails."""
    from orchestrator.store import open_store
    from workers.doctor import examine

    findings = []
    for finding in examine(open_store(store)):
        findings.append(finding)
        if not as_json:
            verdict = "ok" if finding.works else "FAILED" if finding.needed else "absent"
            print(f"{verdict:7}{finding.part:10}{finding.detail}", flush=True)
            if finding.remedy:
                print(f"{'':17}-> {finding.remedy}", flush=True)
    healthy = all(finding.works for finding in findings if finding.needed)
    if as_json:
        print(json.dumps({"ok": healthy, "checks": [vars(finding) for finding in findings]}))
    raise typer.Exit(0 if healthy else 1)


def _open(store: str, name: str) -> "Experiment":
    from orchestrator.experiment import open_experiment
    from orchestrator.store import open_store

    return open_experiment(open_store(store), name)


def _command(store: str, *words: str) -> str:
    """A command to paste into this same shell."""
    import shutil

    program = "pbrl" if shutil.which("pbrl") else os.path.relpath(sys.argv[0])
    usual = os.path.abspath(os.environ.get("PBRL_STORE") or DEFAULT_STORE)
    return shlex.join([program, *words, *([] if store == usual else ["--store", store])])


def _drive(
    experiment: "Experiment",
    executor: ExecutorName,
    workers: int | None,
    retries: int,
    stall_seconds: float,
    as_json: bool,
) -> None:
    from orchestrator import display
    from orchestrator.coordinator import Patience
    from workers.launch import Options, launch

    console, name, store = (
        display.make_console(stderr=as_json),
        experiment.name,
        experiment.store.uri,
    )
    runs = display.counted(len(experiment.plan.runs), "run")
    console.print(f"{name}: {runs} in {store}. To watch in MLflow: {_command(store, 'ui', name)}")
    options = Options(executor == ExecutorName.inline, workers, Patience(retries, stall_seconds))
    outcome = launch(experiment, options, console)
    console.print(display.overview(outcome))
    if outcome.state in ("done", "failed") and (results := display.results(outcome)):
        from orchestrator.curves import write_curves

        console.print("", results, "", sep="\n")
        console.print(f"Learning curves: {write_curves(experiment)}")
        console.print(f"MLflow: {_command(store, 'ui', name)}")
    if failed := any(each.state == "failed" for each in outcome.runs):
        console.print(f"For the details: {_command(store, 'logs', name)}")
    if outcome.state != "done":
        console.print(f"To go on: {_command(store, 'resume', name)}")
    if as_json:
        print(json.dumps(outcome.to_record()))
    raise typer.Exit(INTERRUPTED if outcome.state == "interrupted" else int(failed))


def _stop(experiment: "Experiment", state: "Stop") -> None:
    from workers.launch import stop

    now = stop(experiment, state, print).state
    if now == "running":
        print(f"{experiment.name} will be {state} when the stages in flight have ended.")
    else:
        print(f"{experiment.name} is {now}.")


def main() -> None:
    try:
        app(prog_name="pbrl")
    except PbrlError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main()
