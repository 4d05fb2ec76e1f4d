"""What to tell a user whose code differs from what made the stored runs, or is absent."""

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from orchestrator.errors import BadInput, listed
from orchestrator.experiments import code_history
from orchestrator.experiments.code_usage import task_module
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.snapshot import Status
from orchestrator.experiments.status import read_status
from orchestrator.store import layout
from orchestrator.system.terminal import Say
from orchestrator.system.user_sources import file_of, is_absent, read_sources
from pbrl import plugins


def changed(experiment: Experiment, status: Status | None = None) -> str | None:
    """Return a notice if the modules that would be imported now differ from those that ran.

    One that is absent has not changed.
    """
    modules = experiment.spec.modules()
    if not modules or not (conditions := (status or read_status(experiment)).code):
        return None
    try:
        code = read_sources(modules)
    except BadInput as error:
        return f"warning: your code cannot be compared with what made {experiment.name}: {error}"
    now = {name: code.needed_by(name) for name in modules if code.source(name)}
    edits = [
        (f"{each['task']}/{each['condition']}", version, now[name])
        for each in conditions
        for use in each["uses"]
        for name, then in use["modules"].items()
        if (version := use["version"]) and name in now and now[name].version != then
    ]
    if not edits:
        return None
    stored = code_history.stored(experiment)
    files: set[str] = set()
    for _, version, part in edits:
        then = stored[version].files if version in stored else {}
        edited = {file for file, checksum in part.checksums.items() if then.get(file) != checksum}
        # Where nothing was edited, a file that is still imported has gone.
        files |= edited or {f"{file} (missing)" for file in then.keys() - code.files.keys()}
    affected = dict.fromkeys(condition for condition, _, _ in edits)
    kept = dict.fromkeys(_address(experiment, version) for _, version, _ in edits)
    return (
        f"warning: your code differs from what made the stored runs of {experiment.name}.\n"
        f"  Changed: {listed(sorted(files))}. Affected: {listed(affected)}.\n"
        f"  The code that ran is kept in {listed(kept)}.\n"
        "  Stored results are not made again, and further stages would mix the versions. For a "
        "fresh result, run the spec with another --name."
    )


def tell_changes(experiment: Experiment, say: Say, status: Status | None = None) -> None:
    """Say that notice, if there is one."""
    if notice := changed(experiment, status):
        say(notice)


def offer_for_pictures(experiment: Experiment, say: Say) -> None:
    """Say where the copy is of any absent environment, without which nothing can be drawn."""
    if offer := _absent(experiment, filter(None, map(task_module, experiment.spec.tasks))):
        say(f"Pictures need the environment. {offer}")


@contextmanager
def offering_copies(experiment: Experiment | None) -> Iterator[None]:
    """To an error about an absent module, add how to use the experiment's stored copy of it."""
    try:
        yield
    except (BadInput, plugins.Unusable) as error:
        offer = experiment and absent_in(experiment, str(error))
        raise BadInput(f"{error}\n{offer}" if offer else str(error)) from None


def absent_in(experiment: Experiment, message: str) -> str | None:
    """Return how to use a stored copy of the absent modules that an error's message names."""
    words = {word.rstrip(".") for word in re.findall(r"[\w.-]+", message)}
    return _absent(experiment, words.intersection(experiment.spec.modules()))


def _absent(experiment: Experiment, needed: Iterable[str]) -> str | None:
    """How to use a stored copy, if some of the needed modules are absent and have one."""
    missing = sorted(filter(is_absent, set(needed)))
    stored = code_history.stored(experiment) if missing else {}
    held = {
        version: names
        for version, copy in stored.items()
        if (names := [name for name in missing if file_of(name, copy.files)])
    }
    if not held:
        return None
    last_used = {each["uses"][-1]["version"] for each in read_status(experiment).code}
    best = max(held, key=lambda each: (len(held[each]), each in last_used, stored[each].created))
    how = f"set {plugins.CODE}={shlex.quote(_address(experiment, best))}"
    if experiment.store.remote:
        how = f"download {_address(experiment, best)}/ and name that folder in {plugins.CODE}"
    return (
        f"The store has a copy of {listed(held[best])}, which is not here. "
        f"If you trust it, {how}, and repeat the command."
    )


def _address(experiment: Experiment, version: str) -> str:
    return f"{experiment.store.uri}/{layout.code_copy(experiment.folder, version)}"
