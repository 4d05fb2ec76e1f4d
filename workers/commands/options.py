"""The arguments and options that commands of several topics share."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from orchestrator.storage.store import open_store

if TYPE_CHECKING:
    from orchestrator.experiments.experiment import Experiment

NameArgument = Annotated[str, typer.Argument(help="The experiment.")]
NewestArgument = Annotated[str | None, typer.Argument(help="Default: the newest experiment.")]
StoreOption = Annotated[
    str, Option("--store", envvar="PBRL_STORE", metavar="URI", help="A folder, or s3://BUCKET/...")
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
PortOption = Annotated[
    int | None, Option("--port", min=1, max=65535, help="Of the labelling service. It is kept.")
]
RunOption = Annotated[str, Option("--run", help="Only runs like seed-1 or walker-walk/oracle.")]


def open_named(store: str, name: str | None) -> "Experiment":
    """The experiment that a command's arguments name. Without a name, it is the newest."""
    from orchestrator.experiments.experiment import newest, open_experiment

    return newest(open_store(store)) if name is None else open_experiment(open_store(store), name)
