"""The `pbrl` command. Its subcommands are declared in `workers/commands/`."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from orchestrator.errors import PbrlError
from workers.commands import (
    bandit_commands,
    label_commands,
    result_commands,
    run_commands,
    spec_commands,
    status_commands,
    upkeep_commands,
)

app = typer.Typer(
    help="Preference-based RL experiments: many seeds on Ray, watched in MLflow, resumed exactly.",
    epilog="Start with `pbrl run fast`. `pbrl COMMAND --help` has an example of each command.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (  # In the order of `pbrl --help`.
    spec_commands.init,
    spec_commands.presets,
    run_commands.run,
    run_commands.submit,
    run_commands.resume,
    run_commands.plan,
    upkeep_commands.list_,
    status_commands.status,
    run_commands.pause,
    run_commands.cancel,
    status_commands.logs,
    status_commands.ui,
    result_commands.report,
    result_commands.export,
    result_commands.play,
    result_commands.fit,
    upkeep_commands.fork,
    upkeep_commands.repair,
    upkeep_commands.delete,
    status_commands.doctor,
    spec_commands.spec,
    spec_commands.schema,
    label_commands.agreement,
):
    app.command(command.__name__.removesuffix("_"))(command)
app.add_typer(label_commands.app, name="label")
app.add_typer(bandit_commands.app, name="bandit")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pbrl {version('pbrl')}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Print the version."
)


@app.callback()
def _options(_version: Annotated[bool, _VERSION] = False) -> None:
    pass


def main() -> None:
    """Run the command line. One of our own errors is shown as its message, with no traceback."""
    try:
        app(prog_name="pbrl")
    except PbrlError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main()
