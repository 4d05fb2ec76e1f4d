"""The `pbrl` command. Heavy imports are made inside the commands, so that it answers at once."""

import json
import os
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.errors import BadInput, PbrlError
from orchestrator.storage.store import DEFAULT_STORE, open_store

if TYPE_CHECKING:
    from orchestrator.experiments.experiment import Experiment
    from orchestrator.experiments.sessions import Stop
    from workers.cluster.jobs import Jobs
    from workers.commands.launch import Options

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
label = typer.Typer(help="Rounds that people label.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(label, name="label")
bandit = typer.Typer(
    help="Policies from your own ratings or comparisons, and how many to collect.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.add_typer(bandit, name="bandit")


class ExecutorName(StrEnum):
    ray = "ray"
    inline = "inline"
    cluster = "cluster"


Option = typer.Option
SpecArgument = Annotated[
    str, typer.Argument(help="A YAML file, or a preset such as smoke, quickstart, laptop or paper.")
]
NameArgument = Annotated[str, typer.Argument(help="The experiment.")]
NewestArgument = Annotated[str | None, typer.Argument(help="Default: the newest experiment.")]
FileArgument = Annotated[str, typer.Argument(help="Votes: pair_id, annotator, choice.")]
StoreOption = Annotated[
    str, Option("--store", envvar="PBRL_STORE", metavar="URI", help="A folder, or s3://BUCKET/...")
]
NameOption = Annotated[str | None, Option("--name", help="The experiment's name.")]
SeedsOption = Annotated[
    str | None, Option("--seeds", help="Which seeds (not how many): 0-4, or 1,5,9, or 7.")
]
SetOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting: sac.lr=3e-4.")
]
ExtendOption = Annotated[
    bool, Option("--extend", help="Add its new seeds, tasks and conditions to the stored one.")
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
ExecutorOption = Annotated[
    ExecutorName | None,
    Option("--executor", help="A private Ray (the default), this process, or this node's cluster."),
]
WorkersOption = Annotated[
    int | None,
    Option("--workers", min=1, help="Runs at once. Default: what cores and memory allow."),
]
RetriesOption = Annotated[
    int | None, Option("--retries", min=0, help="New attempts after a worker died or hung (3).")
]
StallOption = Annotated[
    float | None, Option("--stall-seconds", min=1, help="End an attempt stuck this long (900).")
]
_ADDRESS = Option("--address", metavar="URL", help="A Ray cluster's dashboard: http://HEAD:8265.")
NoWaitOption = Annotated[bool, Option("--no-wait", help="Return when only people are awaited.")]
PortOption = Annotated[
    int | None, Option("--port", min=1, max=65535, help="Of the labelling service. It is kept.")
]
RunOption = Annotated[str, Option("--run", help="Only runs like seed-1 or walker-walk/oracle.")]
DeltaOption = Annotated[float, Option(help="The chance that a bound may fail.")]
WeightsOption = Annotated[
    str | None, Option(help="As in s0=0.7,s1=0.3. Default: each state's share of the data.")
]
ActionsOption = Annotated[
    str | None, Option(help="Those of every state, as in a0,a1. Default: each state's in the file.")
]


@app.command()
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
    """Run an experiment, or go on with it if it exists."""
    from orchestrator.spec.reader import read_spec
    from orchestrator.submitting.storing import submit

    resolved = read_spec(spec, name=name, seeds=seeds, changes=changes or [])
    options = _options(executor, workers, retries, stall_seconds, no_wait, port)
    _drive(submit(open_store(store), resolved, extend=extend), options, as_json)


@app.command("submit")
def submit_(
    spec: SpecArgument,
    address: Annotated[str, _ADDRESS],
    name: NameOption = None,
    seeds: SeedsOption = None,
    changes: SetOption = None,
    extend: ExtendOption = False,
    store: StoreOption = DEFAULT_STORE,
    code: Annotated[Path, Option(metavar="DIR", help="Whose modules travel along.")] = Path(),
    workers: WorkersOption = None,
    retries: RetriesOption = None,
    stall_seconds: StallOption = None,
    wait: Annotated[bool, Option("--wait", help="Stay until its coordinator stops.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Hand an experiment to a Ray cluster, and return."""
    from orchestrator.console.display import make_console
    from orchestrator.spec.reader import read_spec
    from orchestrator.submitting.storing import submit
    from pbrl import plugins
    from workers.cluster import shipping
    from workers.cluster.jobs import Jobs

    resolved = read_spec(spec, name=name, seeds=seeds, changes=changes or [])
    where, jobs = open_store(store), Jobs(address)
    os.environ[plugins.CODE] = str(code.resolve())
    modules = shipping.pack(code, make_console(stderr=as_json).print)
    flags = {"workers": workers, "retries": retries, "stall-seconds": stall_seconds}
    _hand_over(submit(where, resolved, extend=extend), jobs, flags, modules, wait, as_json)


@app.command()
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
    """Go on from the last commits, and retry what failed. What was submitted is so again."""
    from workers.cluster import jobs, submission

    jobs.adopt_settings()
    experiment = _open(store, name)
    if address and executor:
        raise BadInput(
            "--executor runs it from this machine, and --address hands it over; pick one"
        )
    if not executor and (address := address or submission.remembered(experiment).get("address")):
        flags = {"workers": workers, "retries": retries, "stall-seconds": stall_seconds}
        _hand_over(experiment, jobs.Jobs(address), flags, None, False, as_json)
    _drive(experiment, _options(executor, workers, retries, stall_seconds, no_wait, port), as_json)


@app.command()
def plan(
    spec: SpecArgument,
    name: NameOption = None,
    seeds: SeedsOption = None,
    changes: SetOption = None,
    price_per_vote: Annotated[float | None, Option(help="In any currency.")] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Check a spec and estimate its work, starting nothing."""
    from orchestrator.spec.reader import read_spec
    from orchestrator.submitting.forecast import describe, forecast
    from orchestrator.submitting.storing import draft

    resolved = read_spec(spec, name=name, seeds=seeds, changes=changes or [])
    counts = forecast(draft(open_store(store), resolved), price_per_vote)
    print(json.dumps(counts) if as_json else describe(resolved, counts))


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(help="Default: every experiment.")] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Show how far an experiment and its runs are."""
    from orchestrator.console import display
    from orchestrator.experiments.experiment import experiment_names, open_experiment
    from orchestrator.experiments.status import read_status
    from workers.commands import briefing

    where = open_store(store)
    found = [open_experiment(where, n) for n in ([name] if name else experiment_names(where))]
    found.sort(key=lambda each: each.created)
    statuses = [read_status(each) for each in found]
    if as_json:
        records = [briefing.record(*both) for both in zip(found, statuses, strict=True)]
        newest = records[-1] if records else {}
        print(json.dumps(newest if name else newest | {"experiments": records}))
    elif statuses:
        console = display.make_console()
        for older in statuses[:-1]:
            console.print(display.headline(older))
        briefing.tell(console, found[-1], statuses[-1])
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
    only: RunOption = "",
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until it stops.")] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Show what happened: commits, warnings, retries and tracebacks."""
    from orchestrator.console import history

    for line in history.lines(_open(store, name), run=only, follow=follow):
        print(line, flush=True)


@app.command()
def ui(
    name: NewestArgument = None,
    port: Annotated[int, Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    rebuild: Annotated[bool, Option("--rebuild", help="Send all that the store has.")] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Open MLflow on an experiment's runs."""
    from orchestrator.tracking import viewer

    viewer.show(open_store(store), name, port, typer.echo, browser=browser, rebuild=rebuild)


@app.command()
def report(
    name: NewestArgument = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: NAME-report.")] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write the results so far as one page, with its tables and figures as files."""
    from orchestrator.console.display import make_console
    from orchestrator.report.publishing import publish

    experiment = _open(store, name)
    folder = out or Path(f"{experiment.name}-report")
    written = publish(experiment, folder, make_console(stderr=as_json).print)
    if as_json:
        print(json.dumps(written))


@app.command("export")
def export_(
    name: NewestArgument = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: NAME-export.")] = None,
    only: RunOption = "",
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write the policies, reward models and preference data, for use without pbrl."""
    experiment = _open(store, name)
    from orchestrator.export import writing

    index = writing.export(experiment, folder := out or Path(f"{experiment.name}-export"), only)
    print(json.dumps(index) if as_json else writing.describe(index, folder))


@app.command()
def play(
    name: NewestArgument = None,
    only: RunOption = "",
    number: Annotated[
        int | None, Option("--round", min=0, help="0 is after exploration. Default: the latest.")
    ] = None,
    episodes: Annotated[int | None, Option(min=1, max=10_000, help="Default: the spec's.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: NAME.mp4.")] = None,
    size: Annotated[int, Option(min=32, max=2048, help="The video's pixels, each way.")] = 480,
    video: Annotated[bool, Option(help="Film the first episode.")] = True,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Evaluate a run's policy at any round, and write a video of it."""
    from orchestrator.export import playing

    experiment = _open(store, name)
    file = (out or Path(f"{experiment.name}.mp4")) if video else None
    played = playing.play(experiment, only, number, episodes, file, size)
    print(json.dumps(played) if as_json else playing.describe(played))


@app.command()
def fit(
    data: Annotated[Path, typer.Argument(help="A folder that `pbrl export` wrote.")],
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")] = Path("reward.pt2"),
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="As in reward.epochs=100.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Of the networks and their batches.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Fit a reward model to exported preference data."""
    from orchestrator.export import fitting

    fitted = fitting.fit(data, out, changes or [], seed)
    print(json.dumps(fitted) if as_json else fitting.describe(fitted))


@app.command()
def doctor(store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """Try each part on this machine, and give the remedy for what fails."""
    from workers.commands.doctor import examine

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


@app.command()
def agreement(
    file: FileArgument,
    against: Annotated[str | None, Option(help="Other votes or labels on the same pairs.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show how far the annotators of a vote file agree."""
    from orchestrator.labelling import importing, text

    figures = importing.agreement_in(file, against)
    print(json.dumps(figures) if as_json else text.agreement(figures))


@label.command()
def serve(
    name: NameArgument,
    host: Annotated[str | None, Option(help="Default: 127.0.0.1, for this machine only.")] = None,
    port: PortOption = None,
    url: Annotated[str | None, Option(help="A proxy's address, for links. It is kept.")] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Take votes, whether or not anything is training."""
    from workers.commands import launch

    launch.serve(_with_people(store, name), host, port, url, typer.echo)


@label.command()
def invite(
    name: NameArgument,
    people: Annotated[list[str] | None, typer.Argument(help="None: list the links.")] = None,
    crowd: Annotated[bool, Option("--crowd", help="One link for Prolific's participants.")] = False,
    code: Annotated[str | None, Option(help="The crowd's completion code.")] = None,
    pairs: Annotated[int | None, Option(min=1, help="Pairs for each of the crowd.")] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Make personal links, or a crowd link."""
    from orchestrator.labelling import annotators, text
    from workers.service.address import recorded

    experiment = _with_people(store, name)
    if (code or pairs) and not crowd:
        raise BadInput("--code and --pairs belong to a crowd link; add --crowd")
    names = people or ["crowd"] * crowd
    made = annotators.invite(experiment, "crowd" if crowd else "personal", names, code, pairs)
    links = [link.shown(recorded(experiment).url) for link in made or annotators.links(experiment)]
    print(json.dumps({"links": links}) if as_json else text.links(links))


@label.command()
def revoke(name: NameArgument, link: str, store: StoreOption = DEFAULT_STORE) -> None:
    """End the link of that name, keeping its votes."""
    from orchestrator.labelling import annotators

    annotators.revoke(_with_people(store, name), link)
    print(f"Revoked the link of {link}. Its votes stay; `pbrl label exclude` sets them aside.")


@label.command()
def exclude(
    name: NameArgument,
    annotator: str,
    undo: Annotated[bool, Option("--undo", help="Count them again.")] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Set an annotator's votes aside in unsealed rounds."""
    from workers.service import sealing

    sealing.exclude(_with_people(store, name), annotator, undo=undo)
    print(f"The votes of {annotator} {'count again' if undo else 'are kept, and do not count'}.")


@label.command()
def close(name: NameArgument, only: RunOption = "", store: StoreOption = DEFAULT_STORE) -> None:
    """Seal the open rounds with the votes that they have."""
    from workers.commands import briefing
    from workers.service import sealing

    experiment = _with_people(store, name)
    print(*sealing.close(experiment, only), briefing.how_to_go_on(experiment), sep="\n")


@label.command()
def export(
    name: NameArgument,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    base_url: Annotated[str, Option(help="Where that folder will be published.")] = "",
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write the open rounds for a sheet or a crowd platform."""
    from orchestrator.labelling import exporting, text

    counts = exporting.export(_with_people(store, name), out, base_url)
    print(json.dumps(counts) if as_json else text.EXPORTED.format(out=out, **counts))


@label.command("import")
def import_(
    name: NameArgument,
    file: FileArgument,
    annotator: Annotated[
        str | None, Option(help="Whose they are, where the file names none.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Add the votes in a file, or refuse it whole."""
    from orchestrator.labelling import importing, text
    from workers.commands import briefing

    counts = importing.import_votes(experiment := _with_people(store, name), file, annotator)
    said = text.imported(counts, briefing.how_to_go_on(experiment))
    print(json.dumps(counts) if as_json else said)


@bandit.command()
def lcb(
    file: Annotated[str, typer.Argument(help="Ratings: state, action, rating.")],
    c_b: Annotated[float, Option(help="The penalty's constant. 0 is greedy.")] = 1.0,
    variance: Annotated[float | None, Option(help="Of a rating. Default: the file's.")] = None,
    delta: DeltaOption = 0.1,
    state_weights: WeightsOption = None,
    actions: ActionsOption = None,
    as_json: JsonOption = False,
) -> None:
    """The policy with the best lower confidence bounds on its ratings."""
    from orchestrator.bandit import commands

    _show_solution(commands.lcb(file, c_b, variance, delta, state_weights, actions), as_json)


@bandit.command()
def pmle(
    file: Annotated[str, typer.Argument(help="Comparisons: state, left, right, choice.")],
    max_reward: Annotated[float, Option(help="Rewards lie within this of 0, in logits.")] = 2.0,
    radius: Annotated[
        str | None, Option(help="Of the confidence set, or paper. Default: from --delta.")
    ] = None,
    delta: DeltaOption = 0.1,
    state_weights: WeightsOption = None,
    actions: ActionsOption = None,
    as_json: JsonOption = False,
) -> None:
    """The policy with the best worst case, over the rewards that fit its comparisons."""
    from orchestrator.bandit import commands

    _show_solution(commands.pmle(file, max_reward, radius, delta, state_weights, actions), as_json)


@bandit.command()
def budget(
    gap: Annotated[float, Option(help="Between two actions' rewards, which lie in 0 to 1.")] = 0.2,
    worse: Annotated[float, Option(help="The worse one's reward.")] = 0.0,
    noise: Annotated[float, Option(help="A rating's standard deviation.")] = 1.0,
    bias: Annotated[float, Option(help="People feel a reward to this power. 1 is none.")] = 1.0,
    comparison_bias: Annotated[float | None, Option(help="If comparing has another.")] = None,
    rationality: Annotated[float, Option(help="A comparison's logits for a gap of 1.")] = 1.0,
    confidence: Annotated[float, Option(help="Of picking the better action.")] = 0.95,
    rating_price: Annotated[float, Option(help="In any currency.")] = 1.0,
    comparison_price: Annotated[float, Option(help="In the same.")] = 1.0,
    as_json: JsonOption = False,
) -> None:
    """How many ratings or comparisons tell two actions apart, and which is cheaper."""
    from orchestrator.bandit import commands, text
    from orchestrator.console.display import make_console

    biases = bias, bias if comparison_bias is None else comparison_bias
    prices = rating_price, comparison_price
    found = commands.budget(gap, worse, noise, biases, rationality, confidence, prices)
    make_console().print(json.dumps(found) if as_json else text.budget(found, confidence))


def _show_solution(found: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        print(json.dumps(found))
        return
    from orchestrator.bandit import text
    from orchestrator.console.display import make_console

    make_console().print(text.solution(found))


def _open(store: str, name: str | None) -> "Experiment":
    from orchestrator.experiments.experiment import newest, open_experiment

    return newest(open_store(store)) if name is None else open_experiment(open_store(store), name)


def _with_people(store: str, name: str) -> "Experiment":
    if not (experiment := _open(store, name)).asks_people:
        raise BadInput(f"{name} has no condition with `labeller: human`")
    return experiment


def _options(
    executor: ExecutorName | None,
    workers: int | None,
    retries: int | None,
    stall: float | None,
    no_wait: bool,
    port: int | None,
) -> "Options":
    from orchestrator.scheduling.coordinator import RetryPolicy
    from workers.commands.launch import Options

    retries = RetryPolicy.retries if retries is None else retries
    patience = RetryPolicy(retries, stall or RetryPolicy.stall_seconds, not no_wait)
    return Options(executor or "ray", workers, patience, port)


def _hand_over(
    experiment: "Experiment",
    jobs: "Jobs",
    flags: Mapping[str, object],
    modules: bytes | None,
    wait: bool,
    as_json: bool,
) -> None:
    from orchestrator.console import display
    from orchestrator.experiments.status import read_status
    from workers.cluster import submission
    from workers.commands import briefing

    console = display.make_console(stderr=as_json)
    job = None
    if not (wait and submission.left_to_the_user(experiment)):
        job = submission.hand_over(experiment, jobs, flags, modules, console.print, wait=wait)
        console.print(briefing.submitted(experiment, jobs.address, job))
        if wait:
            submission.outlast(experiment, jobs, job)
    now = read_status(experiment)
    if wait:
        briefing.tell(console, experiment, now)
    if as_json:
        print(json.dumps(briefing.record(experiment, now) | {"job": job}))
    raise typer.Exit({"failed": 1, "interrupted": INTERRUPTED}.get(now.state, 0) * wait)


def _drive(experiment: "Experiment", options: "Options", as_json: bool) -> None:
    from orchestrator.console import display
    from workers.commands import briefing
    from workers.commands.launch import launch

    console = display.make_console(stderr=as_json)
    console.print(briefing.opening(experiment))
    with redirect_stdout(console.file):  # Users' own parts may print.
        outcome, interrupted = launch(experiment, options, console)
    briefing.tell(console, experiment, outcome, with_results=True)
    if as_json:
        print(json.dumps(briefing.record(experiment, outcome)))
    failed = any(each.state == "failed" for each in outcome.runs)
    raise typer.Exit(INTERRUPTED if interrupted else int(failed))


def _stop(experiment: "Experiment", state: "Stop") -> None:
    from workers.commands.launch import stop

    if (now := stop(experiment, state, print)).coordinated:
        print(f"{experiment.name} will be {state} when the stages in flight have ended.")
    else:
        print(f"{experiment.name} is {now.state}.")


def main() -> None:
    try:
        app(prog_name="pbrl")
    except PbrlError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main()
