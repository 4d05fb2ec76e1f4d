"""The commands that list, fork, repair and delete stored experiments."""

import json
import sys
from typing import Annotated

import typer
from typer import Option

from orchestrator.errors import BadInput, PbrlError
from orchestrator.store.base import DEFAULT_STORE, open_store
from workers.commands.options import (
    JsonOption,
    NameArgument,
    SetOption,
    StoreOption,
    console_for,
    open_named,
    show,
)

YesOption = Annotated[bool, Option("--yes", "-y", help="Go ahead without asking.")]


def list_(store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """List the experiments, with their states, results and sizes.

    Example: pbrl list --store s3://lab/runs
    """
    from orchestrator.lifecycle import listing

    opened = open_store(store)
    found = listing.entries(opened)
    none = f"No experiment in {opened.uri}. Start one with: pbrl run fast"
    show(as_json, {"experiments": found}, listing.describe(found) if found else none)


def fork(
    name: NameArgument,
    new: Annotated[str, typer.Argument(help="The fork's name.")],
    number: Annotated[
        int, Option("--round", min=0, help="The last round whose labels it takes. 0: exploration.")
    ],
    changes: SetOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Store a new experiment that goes on from a round of this one.

    Example: pbrl fork noisy refit --round 5 --set reward.epochs=200
    """
    from orchestrator.experiments import code_notices
    from orchestrator.experiments.checkpoints import recomputing_notice
    from orchestrator.lifecycle import forks
    from workers.commands import briefing

    parent = open_named(store, name)
    say = console_for(as_json).print
    with code_notices.offering_copies(parent):
        forked = forks.fork(parent, new, number, changes or [])
    point = f"the labels of round {number}" if number else "exploration"
    say(f"{new} has the work of {name} through {point}.")
    code_notices.tell_changes(forked, say)
    for notice in (*forks.of_runs_behind(forked), *recomputing_notice(forked)):
        say(notice)
    say(f"To run it: {briefing.command(forked, 'resume')}")
    if as_json:
        from orchestrator.experiments.status import read_status

        print(json.dumps(briefing.record(forked, read_status(forked))))


def repair(name: NameArgument, yes: YesOption = False, store: StoreOption = DEFAULT_STORE) -> None:
    """Verify every file, restore what has a copy, and set aside the rest for `resume` to redo.

    Example: pbrl repair noisy --yes
    """
    from orchestrator.experiments.locks import holding
    from orchestrator.experiments.sessions import require_vacant
    from orchestrator.lifecycle import repairs
    from orchestrator.results.tracking import location, tracker
    from orchestrator.store import backups
    from workers.commands import briefing

    opened = open_store(store)
    experiment = repairs.open_to_repair(opened, name)
    last_session = require_vacant(experiment).number
    found, bad_database = repairs.examine(experiment), location.is_corrupt(opened)
    if not found and not bad_database:
        print(f"Every file of {name} is as it was written.")
        if yes:
            with holding(opened, name):
                backups.complete(opened, experiment.folder)
        return
    lost = repairs.lost(experiment, found)
    if found:
        print(*repairs.describe(experiment, found), *lost, sep="\n")
    if bad_database:
        print(f"{location.database(experiment.store)} is damaged, and can be rebuilt.")
    if not _agreed("Repair it?", yes):
        raise PbrlError(
            f"nothing was changed; to repair: {briefing.command(experiment, 'repair')} --yes"
        )
    if found:
        with holding(opened, name):  # Anything may have happened while we were asking.
            now = repairs.open_to_repair(opened, name)
            if now != experiment or require_vacant(now).number != last_session:
                raise BadInput(f"nothing was repaired, since {name} has changed meanwhile")
            aside = repairs.repair(experiment, found)
            backups.complete(opened, experiment.folder)
        outcome = "Not all could be recovered: what is lost is named above" if lost else "Repaired"
        print(f"{outcome}. Any damaged files are now in {aside}")
    if bad_database:
        with tracker.tracked(experiment, print):
            print("Rebuilding MLflow. `pbrl ui` adds the store's other experiments.")
    if found:
        print(f"To go on: {briefing.command(experiment, 'resume')}")
    if lost:
        raise typer.Exit(PbrlError.exit_code)


def delete(name: NameArgument, yes: YesOption = False, store: StoreOption = DEFAULT_STORE) -> None:
    """Delete an experiment from the store and from MLflow, for good.

    Example: pbrl delete refit
    """
    from orchestrator.experiments.locks import holding
    from orchestrator.lifecycle import deletion
    from workers.service.address import require_unserved

    opened = open_store(store)
    experiment = deletion.find(opened, name)
    require_unserved(experiment)
    print(*deletion.describe(opened, name), sep="\n", flush=True)
    if not _agreed("Delete it?", yes):
        raise BadInput("nothing was deleted; say --yes to delete it")
    with holding(opened, name):  # Anything may have happened while we were asking.
        if deletion.find(opened, name).id != experiment.id:
            raise BadInput(f"nothing was deleted, since {name} has been replaced meanwhile")
        require_unserved(experiment)
        deletion.delete(opened, name)
    print(f"Deleted {name}.")
    try:
        from orchestrator.results.tracking import projection

        projection.forget(opened, name, experiment.id or None)
    except Exception as error:  # Its message may quote a URI with a password.
        print(
            f"warning: MLflow may still have its runs ({type(error).__name__}); delete them there"
        )


def _agreed(question: str, yes: bool) -> bool:
    return yes or (sys.stdin.isatty() and typer.confirm(question))
