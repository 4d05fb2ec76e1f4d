"""The arguments and options that commands of several topics share, and what `--json` does."""

import json
import os
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from orchestrator.errors import PbrlError
from orchestrator.store.base import DEFAULT_STORE, open_store
from orchestrator.store.layout import EXPERIMENTS

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

    from orchestrator.experiments.experiment import Experiment


def stored_names(context: typer.Context, incomplete: str) -> list[str]:
    """For the shell's completion: the experiments whose names begin so."""
    uri = context.params.get("store") or os.environ.get("PBRL_STORE") or DEFAULT_STORE
    try:
        return [
            name for name in open_store(uri).folders(EXPERIMENTS) if name.startswith(incomplete)
        ]
    except PbrlError:
        return []


NameArgument = Annotated[str, typer.Argument(help="The experiment.", autocompletion=stored_names)]
NewestArgument = Annotated[
    str | None, typer.Argument(help="Default: the newest experiment.", autocompletion=stored_names)
]
SetOption = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting, as in sac.lr=3e-4. It may be given many times.",
    ),
]
StoreOption = Annotated[
    str,
    Option(
        "--store",
        envvar="PBRL_STORE",
        metavar="URI",
        help="Where experiments are kept: a folder, or s3://BUCKET/FOLDER.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
PortOption = Annotated[
    int | None,
    Option(
        "--port", min=1, max=65535, help="The port of the labelling page. The experiment keeps it."
    ),
]
RunOption = Annotated[
    str, Option("--run", help="Only the runs that match, such as seed-1 or walker-walk/oracle.")
]


def open_named(store: str, name: str | None) -> "Experiment":
    """The experiment that a command's arguments name. Without a name, it is the newest."""
    from orchestrator.experiments.experiment import newest, open_experiment

    return newest(open_store(store)) if name is None else open_experiment(open_store(store), name)


def console_for(as_json: bool) -> "Console":
    """The console for people. Under `--json` it leaves standard output to the JSON."""
    from orchestrator.system.terminal import make_console

    return make_console(stderr=as_json)


def show(as_json: bool, result: object, for_people: "RenderableType") -> None:
    """Print a command's result in the form that was asked for."""
    if as_json:
        print(json.dumps(result))
    else:
        console_for(as_json).print(for_people)
