"""`pbrl spec`: a stored experiment as a spec that runs it again.

It has every setting that a run uses, so it rests on no preset and no default. A spec has no past,
so for a fork or a longer run it has the first settings, and its comments have the later commands.
"""

import math
import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import yaml

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle import extension, start_files
from orchestrator.spec.kinds import kind_of, make_plan
from orchestrator.spec.plan import Plan
from orchestrator.spec.resolved import Cell, Spec
from orchestrator.spec.sweeps import Values
from orchestrator.spec.usage import affects, uses
from orchestrator.spec.yaml_text import Quoted
from orchestrator.store.redaction import HIDDEN, without_secrets
from pbrl.settings import Settings
from pbrl.settings.declaring import Role
from pbrl.settings.keys import FOUND, declaration_of, flatten, is_argument

_WIDTH = 100
_DEFAULTS = flatten(Settings())


class Printed(NamedTuple):
    """A spec, and the commands that must follow its run to arrive at the stored experiment."""

    text: str
    commands: list[str]


def printed(experiment: Experiment) -> Printed:
    """Its comments say what else the same results depend on."""
    stored, name = experiment.spec, experiment.name
    stages = [replace(stored, settings={k: _unbroken(v) for k, v in stored.settings.items()})]
    while before := _before(stages[0]):
        stages.insert(0, before)
    first = stages[0]
    commands = list(_commands(stages, f"{name}.yaml"))
    lines = [f"The experiment {name}, with every setting that its runs use."]
    if origin := experiment.forked_from:
        lines += [f"It is a fork of {origin['name']} at round {origin['round']}."]
    if commands:
        lines += [
            "Its settings changed on the way, and THIS FILE HAS ONLY THE FIRST. To arrive at "
            f"its results, save the file as {name}.yaml, and let each of these finish in turn:"
        ]
    comments = _comments(lines)
    comments += [f"#   {each}" for each in [f"pbrl run {name}.yaml"] * bool(commands) + commands]
    comments += _comments(list(_caveats(experiment)))
    body = _yaml(_document(first), default_flow_style=None, width=_WIDTH)
    return Printed("\n".join([*comments, body]), commands)


def _comments(paragraphs: Sequence[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return [f"# {line}" for each in paragraphs for line in wrapper.wrap(each)]


def _caveats(experiment: Experiment) -> Iterator[str]:
    spec, status = experiment.spec, read_status(experiment)
    committed = experiment.ledger.verified()
    last = [done[-1] for run in status.runs if (done := experiment.plan.done(run.id, committed))]
    versions = [experiment.ledger.commit(stage.id).versions for stage in last]
    ran_on = [
        f"{name} {' and '.join(sorted(found))}"
        for name in ("pbrl", "torch", "numpy", "mujoco")
        if (found := {each[name] for each in versions if name in each})
    ]
    yield (
        "The same digests take the same versions and type of CPU"
        + (f". It ran with {', '.join(ran_on)}." if ran_on else ".")
    )
    if any(run.device not in (None, "cpu") for run in status.runs):
        yield "It ran on a GPU, where no two runs are equal bit for bit."
    if experiment.has_stored_votes:
        yield "People or a model gave its votes. They are asked anew, and may answer otherwise."
    if _shapes(make_plan(spec)) != _shapes(experiment.plan):
        yield "Runs were added after others had shared their stages, so a new start will differ."
    if spec.reuse:
        yield f"It needs the experiment {spec.reuse} in the store, whose start it takes over."
    if modules := spec.modules():
        yield f"It needs the modules {', '.join(modules)}. The store has copies, under code/."
    if status.mixed:
        yield "Those changed during the runs, so no one version gives the same results."
    if keys := dict.fromkeys(each.key for each in start_files.wanted(spec)):
        yield f"It needs the files that are named by {', '.join(keys)}."
    values = (item for each in spec.all_settings() for item in flatten(each).items())
    if keys := dict.fromkeys(k for k, v in values if without_secrets(k, v) != v):
        yield f"Secrets are left out. Replace {HIDDEN} in {', '.join(keys)}."


def _shapes(plan: Plan) -> dict[str, list[object]]:
    """What each run's stages do, whatever they are called."""
    return {
        run: [(s.kind, s.end, s.pairs, plan.runs[s.runs[0]].seed) for s in stages]
        for run, stages in plan.stages_of.items()
    }


# The way from the first settings to the present ones.


def _was_lengthened(settings: Settings) -> bool:
    """Whether its latest change came at its former end. A fork begins before that."""
    return bool(settings.earlier and settings.earlier.step == settings.earlier.settings.steps)


def _unbroken(settings: Settings) -> Settings:
    """Without the part of its past that has left no mark on the results."""
    if not settings.earlier:
        return settings
    old, whole = _unbroken(settings.earlier.settings), replace(settings, earlier=None)
    if _was_lengthened(settings):
        is_same = not old.earlier and not any(extension.departures(old, settings, whole))
    else:
        is_same = old == whole
    return whole if is_same else replace(settings, earlier=replace(settings.earlier, settings=old))


def _before(spec: Spec) -> Spec | None:
    """As it was before its latest extension or fork, if it has had one."""
    cells = spec.settings
    longer = [cell for cell, each in cells.items() if _was_lengthened(each)]
    past = {k: earlier.settings for k in longer or cells if (earlier := cells[k].earlier)}
    if not past:
        return None
    name = spec.name if longer else f"{spec.name[-73:].lstrip('-._')}-parent"
    return replace(spec, name=name, settings={**cells, **past})


def _commands(stages: Sequence[Spec], file: str) -> Iterator[str]:
    for place, spec in enumerate(stages[1:]):
        before = stages[place]
        if spec.name == before.name:
            words = ["run", file, "--name", spec.name, "--extend", *_changes(stages[0], spec)]
        else:
            number = max(each.earlier.rounds for each in spec.settings.values() if each.earlier)
            words = ["fork", before.name, spec.name, f"--round={number}", *_changes(before, spec)]
        yield shlex.join(["pbrl", *words])
        if words[0] == "fork":
            yield f"pbrl resume {spec.name}"


def _changes(old: Spec, new: Spec) -> Iterator[str]:
    """The `--set`s that lead from one to the other."""
    before, after = _used(old), _used(new)
    for key in dict.fromkeys(key for each in after.values() for key in each):
        was, now = (
            {cell: each.get(key, ...) for cell, each in used.items()} for used in (before, after)
        )
        found = {}
        for task, name in (cell for cell in now if key in after[cell] and now[cell] != was[cell]):
            where = f"conditions.{name}." * (len(new.conditions) > 1)
            if not (_goes_by(was, 1) and _goes_by(now, 1)):
                where = f"tasks.{task}.conditions.{name}."
            found[where + key] = _written(key, now[task, name])
        for where, value in found.items():
            text = _yaml([value], default_flow_style=True, width=math.inf)
            yield from ("--set", f"{where}={text.strip()[1:-1]}")


# Each value once, in the most general place where it holds.


def _used(spec: Spec) -> dict[Cell, Values]:
    stages = kind_of(spec).stages
    return {
        cell: {
            key: value
            for key, value in flatten(settings).items()
            if key not in FOUND and affects(key, stages, *Role) and uses(settings, key)
        }
        for cell, settings in spec.settings.items()
    }


def _goes_by(values: Mapping[Cell, Any], side: int) -> bool:
    """Whether the task (0) or the condition (1) alone decides the value."""
    first: dict[str, Any] = {}
    return all(first.setdefault(cell[side], value) == value for cell, value in values.items())


def _document(spec: Spec) -> dict[str, Any]:
    used, flat = _used(spec), {cell: flatten(each) for cell, each in spec.settings.items()}
    shared: Values = {}
    conditions: dict[str, Values] = {name: {} for name in spec.conditions}
    tasks: dict[str, Values] = {task: {} for task in spec.tasks}
    keys = dict.fromkeys(key for cell in flat for key in flat[cell])
    for key in keys:
        values = {cell: each.get(key, ...) for cell, each in flat.items()}
        own = {cell: values[cell] for cell in flat if key in used[cell]}
        is_mere_default = not is_argument(key) and (
            _DEFAULTS[key] is None or declaration_of(key).role is Role.RESERVATION
        )
        if not own or (is_mere_default and all(v == _DEFAULTS[key] for v in own.values())):
            continue
        # A cell that ignores a setting cannot be given its own, and so must agree with the rest.
        listed = list(own.values())
        usual = max(listed, key=listed.count)
        suits_all = all(v == usual for k, v in values.items() if k not in own)
        if suits_all and 2 * listed.count(usual) > len(listed):
            shared[key] = usual
            own = {cell: value for cell, value in own.items() if value != usual}
        by_condition, by_task = _goes_by(values, 1), _goes_by(values, 0)
        for (task, name), value in own.items():
            place = conditions[name] if by_condition else tasks[task]
            if not (by_condition or by_task):
                place = place.setdefault("conditions", {}).setdefault(name, {})
            place[key] = _written(key, value)

    seeds = list(spec.seeds)
    is_range = len(seeds) > 1 and seeds == list(range(seeds[0], seeds[0] + len(seeds)))
    document = {
        "name": spec.name,
        "tasks": tasks if any(tasks.values()) else list(tasks),
        "seeds": f"{seeds[0]}-{seeds[-1]}" if is_range else seeds,
        **({"replicates": spec.replicates} if spec.replicates > 1 else {}),
        **{key: value for key in ("share_start", "reuse") if (value := getattr(spec, key))},
        "conditions": conditions,
    }
    for key, value in shared.items():
        group, _, name = key.partition(".")
        into = document.setdefault(group, {}) if name else document
        into[name or key] = _written(key, value)
    return document


def _written(key: str, value: Any) -> Any:
    """An argument's text stands in quotes, or `3e-4` and `none` would be read as something else."""

    def quoting(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: quoting(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(quoting, value))
        if isinstance(value, str):
            return Quoted(value) if is_argument(key) or key == "instructions" else str(value)
        return value

    return quoting(without_secrets(key, value))


def _yaml(value: Any, **options: Any) -> str:
    return str(yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, **options))


class _Dumper(yaml.SafeDumper):
    """It also knows `Quoted`."""


_Dumper.add_representer(
    Quoted, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"')
)
