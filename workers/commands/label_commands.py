"""The commands for rounds that people label: `pbrl label ...` and `pbrl agreement`."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from orchestrator.errors import BadInput
from orchestrator.store.base import DEFAULT_STORE
from workers.commands.options import (
    JsonOption,
    NameArgument,
    PortOption,
    RunOption,
    StoreOption,
    open_named,
    show,
)

if TYPE_CHECKING:
    from orchestrator.experiments.experiment import Experiment

app = typer.Typer(help="Rounds that people label.", no_args_is_help=True, rich_markup_mode=None)

FileArgument = Annotated[str, typer.Argument(help="Votes: pair_id, annotator, choice.")]


@app.command()
def serve(
    name: NameArgument,
    host: Annotated[str | None, Option(help="Where to listen. Default: 127.0.0.1.")] = None,
    port: PortOption = None,
    url: Annotated[str | None, Option(help="A proxy's address, which links then carry.")] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Take votes, whether or not anything is training.

    Example: pbrl label serve study --url https://labels.example.org
    """
    from workers.commands import hosting

    hosting.serve(_open_with_people(store, name), typer.echo, host, port, url)


@app.command()
def invite(
    name: NameArgument,
    people: Annotated[
        list[str] | None,
        typer.Argument(help="A name for each link. With none, it lists the links."),
    ] = None,
    crowd: Annotated[bool, Option("--crowd", help="One link for Prolific's participants.")] = False,
    code: Annotated[str | None, Option(help="The crowd's completion code.")] = None,
    pairs: Annotated[
        int | None, Option(min=1, help="The pairs that each participant is given.")
    ] = None,
    return_code: Annotated[
        str | None, Option(help="The code for participants who find no work.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Make personal links, or a crowd link.

    Example: pbrl label invite study --crowd --pairs 40 --code C1A2B3C4
    """
    from orchestrator.labelling import annotators, text
    from workers.service.address import recorded

    experiment = _open_with_people(store, name)
    if (code or pairs or return_code) and not crowd:
        raise BadInput("--code, --return-code and --pairs belong to a crowd link; add --crowd")
    if crowd:
        made = annotators.invite(experiment, "crowd", people or ["crowd"], code, pairs, return_code)
    else:
        made = annotators.invite(experiment, "personal", people or [], code, pairs)
    service_url = recorded(experiment).url
    links = [link.shown(service_url) for link in made or annotators.links(experiment)]
    print(json.dumps({"links": links}) if as_json else text.links(links))


@app.command()
def people(
    name: NameArgument, store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False
) -> None:
    """Show each person's answers, time and completion codes, over all rounds.

    Example: pbrl label people study
    """
    from orchestrator.labelling import annotators, losses, participants, text
    from orchestrator.labelling.rounds import read_rounds

    experiment = _open_with_people(store, name)
    rounds = read_rounds(experiment, sealed_too=True)
    for gap in losses.gaps(experiment, rounds):
        typer.echo(f"warning: {gap}", err=True)
    totals = participants.totals(
        rounds, participants.completions(experiment), annotators.excluded(experiment)
    )
    show(as_json, {"people": totals}, text.people(totals))


@app.command()
def revoke(
    name: NameArgument,
    link: Annotated[str, typer.Argument(help="The link's name.")],
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """End the link of that name, keeping its votes.

    Example: pbrl label revoke study crowd
    """
    from orchestrator.labelling import annotators

    annotators.revoke(_open_with_people(store, name), link)
    print(f"Revoked the link of {link}. Its votes stay; `pbrl label exclude` sets them aside.")


@app.command()
def exclude(
    name: NameArgument,
    annotator: Annotated[str, typer.Argument(help="Their name or Prolific id.")],
    undo: Annotated[bool, Option("--undo", help="Count them again.")] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Set an annotator's votes aside in the open rounds, and give their pairs to others.

    Example: pbrl label exclude study annotator-7
    """
    from workers.service import sealing

    found = sealing.exclude(_open_with_people(store, name), annotator, undo=undo)
    print(f"The votes of {found} {'count again' if undo else 'are kept, and do not count'}.")


@app.command()
def close(name: NameArgument, only: RunOption = "", store: StoreOption = DEFAULT_STORE) -> None:
    """End the open rounds with the votes that they have.

    A round without any is ended only if --run names its run.

    Example: pbrl label close study
    """
    from workers.commands import briefing
    from workers.service import sealing

    experiment = _open_with_people(store, name)
    print(*sealing.close(experiment, only), briefing.how_to_go_on(experiment), sep="\n")


@app.command()
def export(
    name: NameArgument,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    base_url: Annotated[str, Option(help="Where that folder will be published.")] = "",
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write the open rounds for a sheet or a crowd platform.

    Example: pbrl label export study --out round-1
    """
    from orchestrator.labelling import exports, text

    experiment = _open_with_people(store, name)
    counts = exports.export(experiment, out, base_url, partial(typer.echo, err=True))
    said = text.EXPORTED_TO_PUBLISH if base_url else text.EXPORTED
    print(json.dumps(counts) if as_json else said.format(out=out, **counts))


@app.command("import")
def import_(
    name: NameArgument,
    file: FileArgument,
    annotator: Annotated[
        str | None, Option(help="Whose votes they are, if the file does not say.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Add the votes in a file, or refuse it whole.

    Example: pbrl label import study answers.csv --annotator annotator-7
    """
    from orchestrator.labelling import imports, text
    from workers.commands import briefing

    experiment = _open_with_people(store, name)
    counts = imports.import_votes(experiment, file, annotator, partial(typer.echo, err=True))
    said = text.imported(counts, briefing.how_to_go_on(experiment))
    print(json.dumps(counts) if as_json else said)


def agreement(
    file: FileArgument,
    against: Annotated[str | None, Option(help="Other votes or labels on the same pairs.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show how far the annotators of a vote file agree.

    Example: pbrl agreement votes.csv --against oracle.csv
    """
    from orchestrator.labelling import imports, text

    figures = imports.agreement_in(file, against)
    print(json.dumps(figures) if as_json else text.agreement(figures))


def _open_with_people(store: str, name: str) -> "Experiment":
    """The named experiment, which must have rounds that people label."""
    experiment = open_named(store, name)
    if not experiment.asks_people:
        raise BadInput(f"{name} has no condition with `labeller: human`")
    return experiment
