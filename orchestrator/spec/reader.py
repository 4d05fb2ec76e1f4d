"""From a preset's name or a YAML file, and the command line's changes, to a resolved spec."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.spec import files, yaml_text
from orchestrator.spec.checks import (
    refuse_foreign_keys,
)
from orchestrator.spec.draft import GRID_KEYS, Draft, key_of, read_settings, without_idle_arguments
from orchestrator.spec.kinds import kind_of_task
from orchestrator.spec.resolved import Cell, Spec, checked_name
from orchestrator.spec.usage import settings_from, uses
from orchestrator.store.schemas import Overrides
from pbrl.parts import OFF, query_lacks_model
from pbrl.settings import Settings
from pbrl.settings.keys import unflatten


def read_spec(
    source: str | bytes,
    *,
    name: str | None = None,
    seeds: str | None = None,
    changes: Sequence[str] = (),
    before_import: Callable[[Spec], object] | None = None,
    extending: Callable[[str], Overrides | None] | None = None,
) -> Spec:
    """Raises BadInput, naming the field, for all that can be known without training.

    `source` is as `files.chain` takes it. The user's agent and reward learner are imported, to see
    which settings they use. `before_import` is called first, with an unchecked spec that has the
    right name, modules and folders. `extending` gives, for the experiment's name, what earlier
    command lines have changed. That holds again, under this one's changes.
    """
    preset, chain = files.chain(source)
    draft = Draft(files.default_name(source) if chain else preset)
    draft.start_from(preset)
    for file in chain:
        draft.apply_file(file, is_base=file is not chain[-1])
    for change in (change for change in changes if key_of(change) == "name"):
        draft.change(change)
    if name is not None:
        draft.name = checked_name(name, "--name")

    written = draft.state()
    if earlier := extending and extending(draft.name):
        draft = _going_on(draft, earlier, changes, seeds)
    else:
        draft.command_line(changes, seeds)

    if before_import:
        folders = tuple(file.folder for file in reversed(chain))
        before_import(replace(draft.unchecked(), folders=folders))
    changed = draft.state()
    overrides = None if changed == written else Overrides(spec=written, changed=changed)
    return replace(draft.resolve(), overrides=overrides)


def _going_on(
    draft: "Draft", earlier: Overrides, changes: Sequence[str], seeds: str | None
) -> "Draft":
    """The draft with what earlier command lines have changed, and then with this one's changes."""

    def carried(each: Draft) -> dict[str, Any]:
        return dict(_merged(earlier["spec"], earlier["changed"], each.state()))

    with suppress(BadInput):  # One that repeats them all is read just as it was then.
        (repeated := deepcopy(draft)).command_line(changes, seeds)
        if carried(repeated) == repeated.state():
            return repeated
    kept, first = draft.restore(carried(draft)), len(draft.layers)
    draft.command_line(changes, seeds)
    again = {given.key for new, _ in draft.layers[first:] for given in new}
    again |= {*map(key_of, changes), "" if seeds is None else "seeds"}
    if kept := [key for key in kept if key not in again]:
        draft.notes[f"note: as in the earlier command: {', '.join(kept)}"] = None
    return draft


def read_change(change: str) -> dict[str, Any]:
    """The settings that one `--set KEY=VALUE` gives, by their dotted keys."""
    key, _, text = change.partition("=")
    return read_settings({key.strip(): yaml_text.parse(text, f"--set {key[:100]}")}, "")


def changed_settings(spec: Spec, changes: Sequence[str]) -> dict[Cell, Settings]:
    """A stored spec's settings after some `--set KEY=VALUE`, yet to be checked as a whole."""
    draft = Draft(spec.name)
    draft.start_from_stored(spec.settings)
    for change in changes:
        key = key_of(change)
        if key.partition(".")[0] in GRID_KEYS and not key.startswith(("conditions.", "tasks.")):
            raise BadInput(f"{key}: would alter the past; a fork has the same runs as its parent")
        draft.change(change)
    refuse_foreign_keys(kind_of_task(spec.tasks[0]), draft.written_keys(), {})
    draft.refuse_ambiguity()
    draft.refuse_idle()
    changed = {}
    for (task, name), before in spec.settings.items():
        stored, given = draft.stored[task, name], draft.shared | draft.own(task, name)
        given |= kind_of_task(task).fixed(unflatten(stored | given))
        after = settings_from(stored | given)
        # A switch that the parent had no use for is not turned on by a change of learner.
        asleep = {k: off for k, off in OFF.items() if uses(after, k) and not uses(before, k)}
        if query_lacks_model(after):
            asleep["rounds.query"] = "uniform"
        changed[task, name] = without_idle_arguments(settings_from(stored | asleep | given))
    return changed


def refuse_idle_changes(settings: Settings, changes: Sequence[str]) -> None:
    """Raises BadInput for a `--set KEY=VALUE` that would do nothing to these stored settings."""
    draft = Draft("")
    draft.start_from_stored({("", ""): settings})
    for change in changes:
        draft.change(change)
    draft.refuse_idle()


def _merged(then: Any, changed: Any, now: Any) -> Any:
    """`now`, with what turned `then` into `changed`, wherever it is still as it was then."""
    if not all(isinstance(each, dict) for each in (then, changed, now)) or now == then:
        return changed if now == then else now
    found = {
        k: _merged(then.get(k, ...), changed.get(k, ...), now.get(k, ...)) for k in now | changed
    }
    return {key: value for key, value in found.items() if value is not ...}
