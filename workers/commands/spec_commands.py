"""The commands that help with writing a spec."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.store.base import DEFAULT_STORE
from workers.commands.options import JsonOption, NewestArgument, StoreOption, open_named, show


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="It is made if need be.")],
) -> None:
    """Start a project: a commented spec, and a file of your own plugins.

    They run as they are. No file is overwritten.

    Example: pbrl init my-project
    """
    from orchestrator.spec.starter import start_project

    print(start_project(folder))


def presets(as_json: JsonOption = False) -> None:
    """List the presets by purpose, with each one's method and cost.

    Example: pbrl presets
    """
    from orchestrator.lifecycle import preset_list

    found = preset_list.entries()
    show(as_json, {"presets": found}, preset_list.describe(found))


def spec(name: NewestArgument = None, store: StoreOption = DEFAULT_STORE) -> None:
    """Print a spec that runs a stored experiment again.

    It has every setting that the runs use, and no secret. Its comments say what else it needs.

    Example: pbrl spec noisy > noisy.yaml
    """
    from orchestrator.lifecycle.spec_text import printed

    text, commands = printed(open_named(store, name))
    sys.stdout.buffer.write(text.encode())  # A spec is UTF-8, whatever the locale.
    if commands:
        print("note: the spec alone has only the first settings; see its comments", file=sys.stderr)


def schema() -> None:
    """Print the JSON Schema of a spec, with which an editor can complete and check one.

    Example: pbrl schema > spec.schema.json
    """
    from orchestrator.spec.schema import schema_text

    print(schema_text(), end="")
