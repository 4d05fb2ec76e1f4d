"""A spec while its layers go on: presets, files and the command line, and what they come to."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import islice, product
from operator import attrgetter
from typing import Any, NamedTuple

from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.spec import files, idle, values, yaml_text
from orchestrator.spec.checks import (
    check_sharing,
    condition_warnings,
    refuse_foreign_keys,
    refuse_hidden,
    refuse_idle_labels,
    refuse_mixed_labellers,
    refuse_nothing_to_learn_from,
)
from orchestrator.spec.files import Layer
from orchestrator.spec.kinds import kind_of_task
from orchestrator.spec.resolved import Cell, Spec, checked_name
from orchestrator.spec.sweeps import MOST_CONDITIONS, Crossed, Values, cross
from orchestrator.spec.usage import settings_from, uses
from orchestrator.spec.values import once, spelled
from orchestrator.spec.yaml_text import Value
from pbrl.parts import CHOICES, OFF, displaced_switches, query_lacks_model
from pbrl.queries.schedule import spread_interval
from pbrl.settings import Settings
from pbrl.settings.keys import GROUPS, TYPES, flatten, is_argument, unflatten

_SHARING_KEYS = ("replicates", "share_start", "reuse")
GRID_KEYS = ("name", "preset", "tasks", "seeds", "conditions", "sweep", *_SHARING_KEYS)
# The fields of a draft that a command line can change, each with its key if it has only one.
_CHANGEABLE = {
    "tasks": "tasks",
    "of_tasks": "tasks",
    "seeds": "seeds",
    "conditions": "conditions",
    "sweep": "sweep",
    "shared": None,
    "sharing": None,
}


class _Given(NamedTuple):
    """A setting that the user has written, and where."""

    key: str
    condition: str = ""  # Whose own it is.
    task: str = ""
    is_swept: bool = False

    def __str__(self) -> str:
        places = {
            f"tasks.{self.task}.": self.task,
            f"conditions.{self.condition}.": self.condition,
            "sweep.": self.is_swept,
        }
        return "".join(words for words, holds in places.items() if holds) + self.key


@dataclass
class Draft:
    """Layers go on in turn: presets, the file, the command line. A later one replaces a value.

    Whatever their layer, a task's and a condition's own values win over the shared ones, and those
    of one condition on one task win over all.
    """

    name: str
    tasks: tuple[str, ...] = ()
    seeds: tuple[int, ...] = ()
    preset: str | None = None
    shared: Values = field(default_factory=dict)
    conditions: dict[str, Values] = field(default_factory=dict)
    # What tasks have of their own: under "" in all conditions, and under its name in one.
    of_tasks: dict[str, dict[str, Values]] = field(default_factory=dict)
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    sharing: dict[str, Any] = field(default_factory=dict)
    typed: set[str] = field(default_factory=set)  # The keys that are the user's, and no preset's.
    stored: dict[Cell, Values] = field(default_factory=dict)  # Under all else, in a fork.
    # Each condition's values before the user's layers, and under "" those of any other.
    original: dict[str, Values] = field(default_factory=dict)
    bases: list[str] = field(default_factory=list)  # The files of the user's first layers.
    notes: dict[str, None] = field(default_factory=dict)  # Each once, in order.
    # For each of the user's layers: what it gives, and the draft as it then was.
    layers: list[tuple[list[_Given], "Draft"]] = field(default_factory=list)

    def start_from(self, preset: str) -> None:
        """Lay on a preset. The layers after it are the user's."""
        self.apply_preset(preset)
        self.preset = preset
        self.typed.clear()
        self._set_original()

    def _set_original(self) -> None:
        shared = flatten(unflatten(self.shared))
        self.original = {name: shared | own for name, own in {"": {}, **self.conditions}.items()}

    def start_from_stored(self, cells: Mapping[Cell, Settings]) -> None:
        """Begin with stored settings, whose values the user's layers replace."""
        self.tasks = tuple(dict.fromkeys(task for task, _ in cells))
        self.conditions = {name: {} for _, name in cells}
        self.stored = {cell: flatten(each) for cell, each in cells.items()}

    def apply_preset(self, name: str) -> None:
        """Lay on a preset, after the one that it starts from."""
        layer = files.preset_layer(name)
        if "preset" in layer:
            self.apply_preset(str(layer["preset"]))
        self.apply(layer)

    def apply_file(self, file: files.SpecFile, *, is_base: bool) -> None:
        """A base may serve several specs, so it names none, and need not be used whole by each."""
        try:
            self.apply({k: v for k, v in file.layer.items() if k != "name" or not is_base})
        except BadInput as error:
            raise BadInput(f"{file.shown}: {error}" if is_base else str(error)) from None
        for given in self.layers[-1][0]:
            place = self.shared
            if given.is_swept:
                self.sweep[given.key] = [file.locate(given.key, v) for v in self.sweep[given.key]]
                continue
            if given.task:
                place = self.of_tasks[given.task][given.condition]
            elif given.condition:
                place = self.conditions[given.condition]
            place[given.key] = file.locate(given.key, place[given.key])
        if is_base:
            self.bases.append(file.shown)

    def state(self) -> dict[str, Any]:
        """All that a command line can change but the name, as it would come back from JSON."""
        state = {key: getattr(self, key) for key in _CHANGEABLE}
        return dict(json.loads(json.dumps(state | {"typed": dict.fromkeys(sorted(self.typed))})))

    def restore(self, state: Mapping[str, Any]) -> list[str]:
        """Take on what `state` has given. Returns the keys, as users know them, that changed."""
        before, keys = self.state(), []
        for part, group in _CHANGEABLE.items():
            if state[part] != before[part]:
                keys += (
                    [group]
                    if group
                    else [k for k, v in state[part].items() if v != before[part].get(k, ...)]
                )
                value = deepcopy(state[part])
                setattr(self, part, tuple(value) if isinstance(value, list) else value)
        self.typed = set(state["typed"])
        self._set_original()  # To repeat one of these values is no change.
        self._track([])
        return list(dict.fromkeys(keys))

    def apply(self, layer: Layer) -> None:
        """Lay on the keys of one file."""
        own = {k: v for k, v in layer.items() if k not in GRID_KEYS and not k.startswith("sweep.")}
        settings = read_settings(own, "")
        self.shared |= settings
        self.typed |= settings.keys()
        self.sweep = {key: each for key, each in self.sweep.items() if key not in settings}
        self.sharing |= {k: values.setting(k, layer[k], k) for k in _SHARING_KEYS if k in layer}
        given = [_Given(key) for key in settings]
        if "sweep" in layer:
            self.sweep = _sweep(layer["sweep"])
            given += [_Given(key, is_swept=True) for key in self.sweep]
        dotted = {k.removeprefix("sweep."): v for k, v in layer.items() if k.startswith("sweep.")}
        self.sweep |= (swept := _sweep(dotted))
        given += [_Given(key, is_swept=True) for key in swept]
        if "name" in layer:
            self.name = checked_name(layer["name"], "name")
        if "tasks" in layer:
            given += self._set_tasks(layer["tasks"])
        if "seeds" in layer:
            self.seeds = values.seeds(layer["seeds"])
        if "conditions" in layer:
            self.conditions = _conditions(layer["conditions"], "conditions")
            given += [_Given(key, name) for name, own in self.conditions.items() for key in own]
        self._track(given)
        of_tasks = {task: self.of_tasks.get(task, {}).get("", {}) for task in self.tasks}
        for key in settings:
            for group, owners in {"conditions": self.conditions, "tasks": of_tasks}.items():
                if group not in layer and owners and all(key in own for own in owners.values()):
                    raise BadInput(
                        f"{key}: would change nothing, since each {group[:-1]} "
                        f"({', '.join(owners)}) sets its own; set {group}.NAME.{key}"
                    )
            if "tasks" not in layer and (keeping := [k for k in of_tasks if key in of_tasks[k]]):
                self.notes[f"note: {key} stays the task's own on {', '.join(keeping)}"] = None

    def _set_tasks(self, value: Value) -> list[_Given]:
        """A mapping replaces what tasks have of their own. A list only chooses among them."""
        if not isinstance(value, dict):
            self.tasks = values.tasks(value)
            return []
        self.tasks, self.of_tasks = values.tasks(list(value)), {}
        if len(self.tasks) != len(value):
            raise BadInput("tasks: give each task a key of its own, as in `walker-walk: {}`")
        pairs = zip(self.tasks, value.values(), strict=True)
        return [given for task, own in pairs for given in self._give_task(task, own)]

    def _give_task(self, task: str, value: Value) -> list[_Given]:
        where = f"tasks.{task}"
        if not isinstance(layer := value or {}, dict):
            raise BadInput(f"{where}: expected settings, as in {{steps: 500000}}, or {{}} for none")
        in_all = {key: each for key, each in layer.items() if key.lower() != "conditions"}
        found = {"": read_settings(in_all, f"{where}.")}
        for key in (key for key in layer if key.lower() == "conditions"):
            found |= _conditions(layer[key], f"{where}.conditions")
        given = [_Given(key, name, task) for name, own in found.items() for key in own]
        for each in given:
            if each.key == "labeller":
                raise BadInput(
                    f"{each}: a condition has one labeller on all tasks, since the report compares "
                    "it across them; make two conditions, or two experiments"
                )
            own = self.of_tasks.setdefault(task, {}).setdefault(each.condition, {})
            own[each.key] = found[each.condition][each.key]
        return given

    def command_line(self, changes: Sequence[str], seeds: str | None) -> None:
        """Lay on `--set` and `--seeds`. The name has been settled before."""
        for change in (change for change in changes if key_of(change) != "name"):
            self.change(change)
        if seeds is not None:
            self.seeds = values.seeds([seeds.strip().removeprefix("[").removesuffix("]")])

    def change(self, change: str) -> None:
        """Lay on one `--set KEY=VALUE`."""
        key, equals, text = change.partition("=")
        if not equals:
            raise BadInput(f"--set: expected key=value, as in sac.lr=3e-4; got {quoted(change)}")
        key = key.strip()
        prose = spelled(key).endswith("instructions") and not text.startswith(("{", "'", '"'))
        value = text if prose else yaml_text.parse(text, f"--set {key[:100]}")
        if spelled(key) == "preset":
            raise BadInput("--set preset: give the preset in place of the spec, or in the file")
        task, rest, where = "", key, f"--set {key[:100]}"
        if spelled(rest).startswith("tasks."):
            task, rest = _owner(rest, self.tasks, where)
        name = ""
        if spelled(rest).startswith("conditions."):
            name, rest = _owner(rest, list(self.conditions) or [self._only_condition()], where)
        own: Layer = {rest: value}
        if task:
            self._track(self._give_task(task, {"conditions": {name: own}} if name else own))
        elif name:
            settings = read_settings(own, f"conditions.{name}.")
            self.conditions.setdefault(name, {}).update(settings)
            self._track(_Given(key, name) for key in settings)
        else:
            self.apply({spelled(key): value})

    def own(self, task: str, condition: str, swept: Values | None = None) -> Values:
        """What a written condition has on a task, in the place of shared values."""
        of_task = self.of_tasks.get(task, {})
        own = of_task.get("", {}) | (swept or {}) | self.conditions.get(condition, {})
        return own | of_task.get(condition, {})

    def written_keys(self) -> set[str]:
        """Those of the user's shared values, of the sweep, and of all conditions and tasks."""
        keys = (given.key for given in self._given_to_tasks())
        return self.typed.union(self.sweep, keys, *self.conditions.values())

    def _given_to_tasks(self) -> Iterator[_Given]:
        for task in self.tasks:
            for name, own in self.of_tasks.get(task, {}).items():
                yield from (_Given(key, name, task) for key in own)

    def _unlike_tasks(self) -> dict[str, str]:
        """For each task, the first whose settings are written as its own are."""
        written = [self.of_tasks.get(task, {}) for task in self.tasks]
        if self.stored or "data" in self.written_keys():  # Each may have a data set of its own.
            return {task: task for task in self.tasks}
        return {
            k: self.tasks[written.index(own)] for k, own in zip(self.tasks, written, strict=True)
        }

    def refuse_ambiguity(self) -> None:
        """Refuse a task's value that a condition or the sweep contradicts."""
        names = self._written_conditions()
        for given in self._given_to_tasks():
            key, of_task = given.key, self.of_tasks[given.task]
            if given.condition and given.condition not in names:
                hint = did_you_mean(given.condition, names, "; name it under `conditions` too")
                raise BadInput(f"{given}: no condition {quoted(given.condition)}{hint}")
            if key in self.sweep and key not in self.conditions.get(given.condition, ()):
                raise BadInput(f"{given}: is swept too; leave it out of the task or of the sweep")
            for name, own in () if given.condition else self.conditions.items():
                is_settled = key not in own or key in of_task.get(name, ())
                if not is_settled and own[key] != of_task[""][key]:
                    raise BadInput(
                        f"{given}: conditions.{name} sets it too; say which value holds where they "
                        f"meet, as {given._replace(condition=name)}"
                    )

    def refuse_idle(self) -> None:
        """Refuse a setting that the user has changed, and that no run it is given to uses.

        One that only a later layer makes idle is let through, so that `--set` can replace a part.
        """
        for place, (new, _) in enumerate(self.layers):
            for given in new:
                if all(draft._is_idle(given) for _, draft in reversed(self.layers[place:])):
                    runs = (settings_from(flat) for _, flat in self._runs_with(given))
                    refusal = idle.refusal(str(given), given.key, runs)
                    if place >= len(self.bases):
                        raise refusal
                    self.notes[f"note: {self.bases[place]}: {refusal}"] = None

    def _track(self, new: Iterable[_Given]) -> None:
        if self.original or self.stored:  # Until then the layers are presets.
            self.layers.append((list(new), deepcopy(replace(self, layers=[]))))

    def _is_idle(self, given: _Given) -> bool:
        key, is_changed = given.key, False
        most = MOST_CONDITIONS * len(self.tasks)  # More are refused.
        for cell, flat in islice(self._runs_with(given), most):
            if uses(settings_from(flat), key):
                return False
            original = self.stored.get(cell) or self.original.get(cell[1]) or self.original[""]
            is_same = key in original and flat[key] == original[key]
            is_changed |= not is_same and (key, flat[key]) not in OFF.items()
        return is_changed

    def _runs_with(self, given: _Given) -> Iterator[tuple[Cell, Values]]:
        """Each task and written condition that has the setting from that place, with its values."""
        tasks = dict.fromkeys(self._unlike_tasks().values())
        names = self._written_conditions()
        for task, name in product([given.task] if given.task in self.tasks else tasks, names):
            if self._source(given.key, task, name) == given:
                below = self.stored.get((task, name), {}) | self.shared
                for each in product(*self.sweep.values()):
                    swept = dict(zip(self.sweep, each, strict=True))
                    yield (task, name), below | self.own(task, name, swept)

    def _source(self, key: str, task: str, name: str) -> _Given:
        """The place from which a written condition has a setting, on a task."""
        of_task = self.of_tasks.get(task, {})
        if key in of_task.get(name, ()):
            return _Given(key, name, task)
        if key in self.conditions.get(name, ()):
            return _Given(key, name)
        if key in of_task.get("", ()):
            return _Given(key, task=task)
        return _Given(key, is_swept=key in self.sweep)

    def unchecked(self) -> Spec:
        """With each value of each part somewhere among its conditions, and nothing imported."""
        swept = {key: each for key, each in self.sweep.items() if key in CHOICES}
        names = self._written_conditions()
        cells = {}
        for task, like in self._unlike_tasks().items():
            runs = islice(product(names, *swept.values()), MOST_CONDITIONS if task == like else 1)
            for place, (name, *each) in enumerate(runs):
                own = self.own(task, name, dict(zip(swept, each, strict=True)))
                cells[task, str(place)] = unflatten(self.shared | own)
        return Spec(self.name, self.seeds, cells)

    def resolve(self) -> Spec:
        """The spec that the layers come to, checked."""
        self.refuse_ambiguity()
        kind, like = kind_of_task(self.tasks[0]), self._unlike_tasks()
        unlike = list(dict.fromkeys(like.values()))
        crossed = Crossed({name: (name, {}) for name in self._written_conditions()})
        if self.sweep:

            def on_tasks(name: str, swept: Values) -> list[Settings]:
                cells = (self.shared | self.own(task, name, swept) for task in unlike)
                return [settings_from(each | kind.fixed(unflatten(each))) for each in cells]

            crossed = cross(kind, self.conditions, self.sweep, on_tasks)
        refuse_foreign_keys(kind, self.written_keys(), self.sharing)
        found, spread = {}, set()
        for task, (title, (name, swept)) in product(unlike, crossed.conditions.items()):
            own = self.own(task, name, swept)
            found[task, title] = self._fitted(task, own)
            if "rounds.every" not in self.shared | own:
                spread.add((task, title))
            if problem := next(kind.problems(found[task, title]), None):
                place = [f"in condition {title}"] * bool(self.conditions or self.sweep)
                place += [f"on {task}"] * (len(unlike) > 1)
                raise BadInput(f"{problem} ({' '.join(place)})" if place else problem)
        cells = list(product(self.tasks, crossed.conditions))
        spec = Spec(
            self.name,
            self.seeds,
            {(task, title): found[like[task], title] for task, title in cells},
            **self.sharing,
            preset=self.preset,
            unswept=frozenset(crossed.unswept),
            spread=frozenset(
                (task, title) for task, title in cells if (like[task], title) in spread
            ),
            has_task_settings=bool(self.of_tasks),
            has_action_repeat="action_repeat" in self.written_keys(),
        )
        check_sharing(spec)
        refuse_idle_labels(spec)
        refuse_hidden(spec)
        refuse_mixed_labellers(spec)
        refuse_nothing_to_learn_from(spec)
        self.refuse_idle()
        return replace(spec, warnings=(*self.notes, *condition_warnings(kind, spec)))

    def _fitted(self, task: str, own: Values) -> Settings:
        """The settings of one task and condition, with those that follow from the others."""
        kind, written, typed = kind_of_task(task), self.shared | own, self.typed.union(own)
        fitted = {k: v for k, v in kind.implied(task, unflatten(written)).items() if k not in typed}
        for key, value in kind.fixed(unflatten(written)).items():
            fitted[key] = value
            if key in typed and written.get(key, value) != value:
                self.notes[f"note: {key} is ignored wherever agent is {written['agent']}"] = None
        asked = settings_from(self.shared | own | fitted)
        if "checkpoint_steps" not in typed:  # A checkpoint ends the episode.
            fitted["checkpoint_steps"] = max(asked.checkpoint_steps, asked.whole_episodes())
        if "rounds.every" not in self.shared | own | fitted:
            fitted["rounds.every"] = spread_interval(asked)
        for key, switch in displaced_switches(asked):
            if switch.key not in self.typed and switch.key not in own:
                fitted[switch.key] = switch.off
                path = attrgetter(key)(asked)
                self.notes[f"note: {switch.name} is turned off wherever {key} is {path}"] = None
        if query_lacks_model(asked) and "rounds.query" not in typed:
            fitted["rounds.query"] = "uniform"
        return without_idle_arguments(settings_from(self.shared | own | fitted))

    def _written_conditions(self) -> list[str]:
        """A sweep alone is crossed with one that has no name."""
        return list(self.conditions) or ["" if self.sweep else self._only_condition()]

    def _only_condition(self) -> str:
        return kind_of_task(self.tasks[0]).condition_name(unflatten(self.shared))


def _owner(key: str, names: Sequence[str], where: str) -> tuple[str, str]:
    """The NAME and the KEY of `tasks.NAME.KEY` or `conditions.NAME.KEY`. Either may have dots."""
    group, _, rest = key.partition(".")
    found = [name for name in names if rest.startswith(f"{name}.")]
    found = found or [k for k in names if spelled(rest[: len(k) + 1]) == spelled(f"{k}.")]
    if not found:
        raise BadInput(
            f"{where}: expected {group.lower()}.NAME.KEY, for a NAME of {', '.join(names)}"
        )
    name = max(found, key=len)
    return name, rest[len(name) + 1 :]


def without_idle_arguments(settings: Settings) -> Settings:
    """An argument for all conditions is meant for those that have such a part of the user's."""
    flat = flatten(settings)
    return unflatten({k: v for k, v in flat.items() if not is_argument(k) or uses(settings, k)})


def _conditions(value: Value, where: str) -> dict[str, Values]:
    if not isinstance(value, dict) or not value:
        raise BadInput(f"{where}: expected names with settings, as in `noisy: {{labeller: noisy}}`")
    if len(value) > MOST_CONDITIONS:
        raise BadInput(f"{where}: more than {MOST_CONDITIONS:,}, which is the limit")
    # Names become folders, and some file systems don't tell letter cases apart.
    once(((checked_name(name, where).lower(), None) for name in value), f"{where}.")
    conditions = {}
    for name, own in value.items():
        if not isinstance(own, dict):
            raise BadInput(
                f"{where}.{name}: expected settings, as in {{labeller: noisy}}, or {{}} for none"
            )
        conditions[name] = read_settings(own, f"{where}.{name}.")
    return conditions


def _sweep(value: Value) -> dict[str, list[Any]]:
    if not isinstance(value, dict):
        raise BadInput("sweep: expected settings with lists, as in `rounds.pairs: [10, 50]`")
    return read_settings(value, "sweep.", values.swept)


def read_settings(
    layer: Layer, where: str, read: Callable[[str, Value, str], Any] = values.setting
) -> dict[str, Any]:
    """The layer's settings by dotted key, whether it wrote them nested or dotted."""

    def walk(mapping: Layer, prefix: str) -> Iterator[tuple[str, Any]]:
        for written, value in mapping.items():
            key = spelled(prefix + written)
            if key.partition(".")[0] == "args":
                if values.is_whole_argument(key, value, where):
                    yield key, read(key, value, where + key)
                elif isinstance(value, dict):
                    yield from walk(value, f"{key}.")
            elif key in TYPES:
                yield key, read(key, value, where + key)
            elif key in GRID_KEYS:
                raise BadInput(f"{where}{key}: is the same for all runs; move it to the top")
            elif key not in GROUPS:
                shown = where + prefix + quoted(written)[1:-1]
                raise values.unknown_key(key, shown, GRID_KEYS)
            elif isinstance(value, dict):
                yield from walk(value, f"{key}.")
            else:
                example = next(known for known in TYPES if known.startswith(f"{key}."))
                raise BadInput(f"{where}{key}: is a group of settings, such as {example}")

    return once(walk(layer, ""), where)


def key_of(change: str) -> str:
    """Of one `--set KEY=VALUE`."""
    return spelled(change.partition("=")[0])
