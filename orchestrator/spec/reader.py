"""From a preset's name or a YAML file, and the command line's changes, to a resolved spec."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from itertools import islice, product
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.spec import idle, values, yaml_text
from orchestrator.spec.checks import (
    check_sharing,
    condition_warnings,
    refuse_foreign_keys,
    refuse_idle_labels,
)
from orchestrator.spec.kinds import kind_of_task
from orchestrator.spec.resolved import Spec, checked_name
from orchestrator.spec.sweeps import MOST_CONDITIONS, Crossed, cross
from orchestrator.spec.usage import settings_from, uses
from orchestrator.spec.yaml_text import Value
from pbrl.parts import CHOICES, OFF, displaced_switches, query_lacks_model
from pbrl.queries.schedule import spread_interval
from pbrl.settings import Settings
from pbrl.settings.keys import GROUPS, TYPES, flatten, is_argument, unflatten

DEFAULT_PRESET = "laptop"

_PRESETS = files("orchestrator.spec") / "presets"
_SHARING_KEYS = ("replicates", "share_start", "reuse")
_GRID_KEYS = ("name", "preset", "tasks", "seeds", "conditions", "sweep", *_SHARING_KEYS)

Layer = dict[str, Value]


def presets() -> list[str]:
    """The names of the presets."""
    return sorted(entry.name.removesuffix(".yaml") for entry in _PRESETS.iterdir())


def preset_purpose(name: str) -> str:
    """What a preset is for, as the first line of its file says."""
    return (_PRESETS / f"{name}.yaml").read_text().partition("\n")[0].removeprefix("# ")


def read_spec(
    source: str,
    *,
    name: str | None = None,
    seeds: str | None = None,
    changes: Sequence[str] = (),
    before_import: Callable[[Spec], object] | None = None,
) -> Spec:
    """Raises BadInput, naming the field, for all that can be known without training.

    The user's agent and reward learner are imported, to see which settings they use.
    `before_import` is called first, with an unchecked spec that has the right name and modules.
    """
    if source.lower() in presets():
        draft = _Draft(source.lower())
        draft.start_from(source)
    else:
        stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", Path(source).stem).strip("-._")[:80]
        draft = _Draft(stem or "experiment")
        layer = _file(source)
        draft.start_from(layer.get("preset", DEFAULT_PRESET))
        draft.apply(layer)
    for change in changes:
        draft.change(change)
    if name is not None:
        draft.name = checked_name(name, "--name")
    if seeds is not None:
        draft.seeds = values.seeds([seeds.strip().removeprefix("[").removesuffix("]")])
    if before_import:
        before_import(draft.unchecked())
    return draft.resolve()


def read_change(change: str) -> dict[str, Any]:
    """The settings that one `--set KEY=VALUE` gives, by their dotted keys."""
    key, _, text = change.partition("=")
    return _settings({key.strip(): yaml_text.parse(text, f"--set {key[:100]}")}, "")


def changed_conditions(spec: Spec, changes: Sequence[str]) -> dict[str, Settings]:
    """A stored spec's conditions after some `--set KEY=VALUE`, yet to be checked as a whole."""
    draft = _Draft(spec.name, spec.tasks)
    draft.start_from_stored(spec.conditions)
    for change in changes:
        key = _spelled(change.partition("=")[0].strip())
        if key.partition(".")[0] in _GRID_KEYS and not key.startswith("conditions."):
            raise BadInput(f"{key}: would alter the past; a fork has the same runs as its parent")
        draft.change(change)
    refuse_foreign_keys(
        kind_of_task(spec.tasks[0]), draft.typed.union(*draft.conditions.values()), {}
    )
    draft.refuse_idle()
    changed = {}
    for name, own in draft.conditions.items():
        stored, given = draft.stored[name], draft.shared | own
        before, after = spec.conditions[name], settings_from(stored | given)
        # A switch that the parent had no use for is not turned on by a change of learner.
        asleep = {k: off for k, off in OFF.items() if uses(after, k) and not uses(before, k)}
        if query_lacks_model(after):
            asleep["rounds.query"] = "uniform"
        changed[name] = _without_idle_arguments(settings_from(stored | asleep | given))
    return changed


def refuse_idle_changes(settings: Settings, changes: Sequence[str]) -> None:
    """Raises BadInput for a `--set KEY=VALUE` that would do nothing to these stored settings."""
    draft = _Draft("")
    draft.start_from_stored({"": settings})
    for change in changes:
        draft.change(change)
    draft.refuse_idle()


class _Given(NamedTuple):
    """A setting that the user has written, and where."""

    key: str
    condition: str | None = None  # Whose own it is.
    is_swept: bool = False

    def __str__(self) -> str:
        if self.condition:
            return f"conditions.{self.condition}.{self.key}"
        return f"sweep.{self.key}" if self.is_swept else self.key


@dataclass
class _Draft:
    """Layers go on in turn: presets, the file, the command line. A condition's own values win."""

    name: str
    tasks: tuple[str, ...] = ()
    seeds: tuple[int, ...] = ()
    preset: str | None = None
    shared: dict[str, Any] = field(default_factory=dict)
    conditions: dict[str, dict[str, Any]] = field(default_factory=dict)
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    sharing: dict[str, Any] = field(default_factory=dict)
    typed: set[str] = field(default_factory=set)  # The keys that are the user's, and no preset's.
    stored: dict[str, dict[str, Any]] = field(default_factory=dict)  # Under all else, in a fork.
    # Each condition's values before the user's layers, and under "" those of any other.
    original: dict[str, dict[str, Any]] = field(default_factory=dict)
    # For each of the user's layers: what it gives, and the draft as it then was.
    layers: list[tuple[list[_Given], "_Draft"]] = field(default_factory=list)

    def start_from(self, preset: Value) -> None:
        """Lay on a preset. The layers after it are the user's."""
        self.apply_preset(preset)
        self.preset = str(preset).lower()
        self.typed.clear()
        shared = flatten(unflatten(self.shared))
        self.original = {name: shared | own for name, own in {"": {}, **self.conditions}.items()}

    def start_from_stored(self, conditions: Mapping[str, Settings]) -> None:
        """Begin with stored conditions, whose values the user's layers replace."""
        self.conditions = {name: {} for name in conditions}
        self.original = self.stored = {name: flatten(each) for name, each in conditions.items()}

    def apply_preset(self, name: Value) -> None:
        """Lay on a preset, after the one that it starts from."""
        if not isinstance(name, str) or name.lower() not in presets():
            raise BadInput(f"preset: no preset {quoted(name or '')}{_preset_hint(str(name))}")
        layer = _preset(name.lower())
        if "preset" in layer:
            self.apply_preset(layer["preset"])
        self.apply(layer)

    def apply(self, layer: Layer) -> None:
        """Lay on the keys of one file."""
        own = {k: v for k, v in layer.items() if k not in _GRID_KEYS and not k.startswith("sweep.")}
        settings = _settings(own, "")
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
            self.tasks = values.tasks(layer["tasks"])
        if "seeds" in layer:
            self.seeds = values.seeds(layer["seeds"])
        if "conditions" in layer:
            self.conditions = _conditions(layer["conditions"])
            given += [_Given(key, name) for name, own in self.conditions.items() for key in own]
        self._track(given)
        if "conditions" in layer:
            return
        for key in settings:
            if self.conditions and all(key in own for own in self.conditions.values()):
                raise BadInput(
                    f"{key}: would change nothing, since each condition "
                    f"({', '.join(self.conditions)}) sets its own; set conditions.NAME.{key}"
                )

    def change(self, change: str) -> None:
        """Lay on one `--set KEY=VALUE`."""
        key, equals, text = change.partition("=")
        if not equals:
            raise BadInput(f"--set: expected key=value, as in sac.lr=3e-4; got {quoted(change)}")
        key = key.strip()
        prose = _spelled(key).endswith("instructions") and not text.startswith(("{", "'", '"'))
        value = text if prose else yaml_text.parse(text, f"--set {key[:100]}")
        if _spelled(key) == "preset":
            raise BadInput("--set preset: give the preset in place of the spec, or in the file")
        if not _spelled(key).startswith("conditions."):
            self.apply({_spelled(key): value})
            return
        rest = key.partition(".")[2]
        known = list(self.conditions) or [self._only_condition()]
        names = [name for name in known if rest.startswith(f"{name}.")]
        if not names:
            raise BadInput(
                f"--set {key[:100]}: expected conditions.NAME.KEY, for a NAME of {', '.join(known)}"
            )
        name = max(names, key=len)
        own = _settings({rest[len(name) + 1 :]: value}, f"conditions.{name}.")
        self.conditions.setdefault(name, {}).update(own)
        self._track(_Given(key, name) for key in own)

    def refuse_idle(self) -> None:
        """Refuse a setting that the user has changed, and that no run it is given to uses.

        One that only a later layer makes idle is let through, so that `--set` can replace a part.
        """
        for place, (new, _) in enumerate(self.layers):
            for given in new:
                if all(draft._is_idle(given) for _, draft in reversed(self.layers[place:])):
                    runs = (settings_from(flat) for _, flat in self._runs_with(given))
                    raise idle.refusal(str(given), given.key, runs)

    def _track(self, new: Iterable[_Given]) -> None:
        if self.original:  # Until then the layers are presets.
            self.layers.append((list(new), deepcopy(replace(self, layers=[]))))

    def _is_idle(self, given: _Given) -> bool:
        key, is_changed = given.key, False
        for name, flat in islice(self._runs_with(given), MOST_CONDITIONS):  # More are refused.
            if uses(settings_from(flat), key):
                return False
            original = self.original.get(name) or self.original[""]
            is_same = key in original and flat[key] == original[key]
            is_changed |= not is_same and (key, flat[key]) not in OFF.items()
        return is_changed

    def _runs_with(self, given: _Given) -> Iterator[tuple[str, dict[str, Any]]]:
        """The name and the values of each condition that has the setting from that place."""
        key = given.key
        conditions = self.conditions or {"": {}}
        if given.condition:
            names = [given.condition] if key in conditions.get(given.condition, ()) else []
        elif given.is_swept == (key in self.sweep):
            names = [name for name, own in conditions.items() if key not in own]
        else:  # A later layer has replaced it.
            names = []
        for name in names:
            for each in product(*self.sweep.values()):
                swept = dict(zip(self.sweep, each, strict=True))
                yield name, self.stored.get(name, {}) | self.shared | swept | conditions[name]

    def unchecked(self) -> Spec:
        """With each value of each part somewhere among its conditions, and nothing imported."""
        swept = {key: each for key, each in self.sweep.items() if key in CHOICES}
        runs = (
            self.shared | dict(zip(swept, each, strict=True)) | own
            for own in self.conditions.values() or [{}]
            for each in product(*swept.values())
        )
        conditions = enumerate(map(unflatten, islice(runs, MOST_CONDITIONS)))
        return Spec(self.name, self.tasks, self.seeds, {str(k): v for k, v in conditions})

    def resolve(self) -> Spec:
        """The spec that the layers come to, checked."""
        kind = kind_of_task(self.tasks[0])
        crossed = Crossed(self.conditions)
        if self.sweep:
            crossed = cross(kind, self.conditions, self.sweep, self.shared)
        named = crossed.conditions
        refuse_foreign_keys(kind, self.typed.union(self.sweep, *named.values()), self.sharing)
        conditions, spread = {}, set()
        notes: dict[str, None] = {}
        for name, own in (named or {self._only_condition(): {}}).items():
            asked, fitted = settings_from(self.shared | own), dict[str, Any]()
            if "checkpoint_steps" not in self.typed.union(own):  # A checkpoint ends the episode.
                fitted["checkpoint_steps"] = max(asked.checkpoint_steps, asked.time_limit())
            if "rounds.every" not in self.shared | own:
                fitted["rounds.every"] = spread_interval(asked)
                spread.add(name)
            for key, switch in displaced_switches(asked):
                if switch.key not in self.typed and switch.key not in own:
                    fitted[switch.key] = switch.off
                    path = attrgetter(key)(asked)
                    notes[f"note: {switch.name} is turned off wherever {key} is {path}"] = None
            if query_lacks_model(asked) and "rounds.query" not in self.typed.union(own):
                fitted["rounds.query"] = "uniform"
            conditions[name] = _without_idle_arguments(settings_from(self.shared | own | fitted))
            if problem := next(kind.problems(conditions[name]), None):
                raise BadInput(f"{problem} (in condition {name})" if named else problem)
        spec = Spec(
            self.name,
            self.tasks,
            self.seeds,
            conditions,
            **self.sharing,
            preset=self.preset,
            unswept=frozenset(crossed.unswept),
            spread=frozenset(spread),
            warnings=(*notes, *condition_warnings(kind, conditions)),
        )
        check_sharing(spec)
        refuse_idle_labels(spec)
        self.refuse_idle()
        return spec

    def _only_condition(self) -> str:
        return kind_of_task(self.tasks[0]).condition_name(unflatten(self.shared))


def _without_idle_arguments(settings: Settings) -> Settings:
    """An argument for all conditions is meant for those that have such a part of the user's."""
    flat = flatten(settings)
    return unflatten({k: v for k, v in flat.items() if not is_argument(k) or uses(settings, k)})


@cache
def _preset(name: str) -> Layer:
    return _layer((_PRESETS / f"{name}.yaml").read_bytes(), name)


def _preset_hint(name: str) -> str:
    if name.lower() == "few-labels":
        return "; use fast-100-labels, which has replaced it and learns more from as many labels"
    return did_you_mean(name, presets(), f"; the presets are {', '.join(presets())}")


def _file(source: str) -> Layer:
    try:
        with open(source, "rb") as file:
            return _layer(file.read(yaml_text.MOST_BYTES + 1), source)
    except FileNotFoundError:
        raise BadInput(f"spec: no preset or file {quoted(source)}{_preset_hint(source)}") from None
    except OSError as error:
        raise BadInput(f"spec: cannot read {quoted(source)}: {error.strerror}") from None


def _layer(text: bytes, origin: str) -> Layer:
    value = yaml_text.parse(text, origin)
    if not isinstance(value, dict):
        raise BadInput(f"{origin}: a spec is lines of `key: value`, such as `preset: quickstart`")
    return _once(((_spelled(key), inner) for key, inner in value.items()), "")


def _conditions(value: Value) -> dict[str, dict[str, Any]]:
    if not isinstance(value, dict) or not value:
        raise BadInput("conditions: expected names with settings, as in `noisy: {labeller: noisy}`")
    if len(value) > MOST_CONDITIONS:
        raise BadInput(f"conditions: more than {MOST_CONDITIONS:,}, which is the limit")
    # Names become folders, and some file systems don't tell letter cases apart.
    _once(((checked_name(name, "conditions").lower(), None) for name in value), "conditions.")
    conditions = {}
    for name, own in value.items():
        if not isinstance(own, dict):
            raise BadInput(
                f"conditions.{name}: expected settings, as in {{labeller: noisy}}, or {{}} for none"
            )
        conditions[name] = _settings(own, f"conditions.{name}.")
    return conditions


def _sweep(value: Value) -> dict[str, list[Any]]:
    if not isinstance(value, dict):
        raise BadInput("sweep: expected settings with lists, as in `rounds.pairs: [10, 50]`")
    return _settings(value, "sweep.", values.swept)


def _settings(
    layer: Layer, where: str, read: Callable[[str, Value, str], Any] = values.setting
) -> dict[str, Any]:
    """The layer's settings by dotted key, whether it wrote them nested or dotted."""

    def walk(mapping: Layer, prefix: str) -> Iterator[tuple[str, Any]]:
        for written, value in mapping.items():
            key = _spelled(prefix + written)
            if key.partition(".")[0] == "args":
                if values.is_whole_argument(key, value, where):
                    yield key, read(key, value, where + key)
                elif isinstance(value, dict):
                    yield from walk(value, f"{key}.")
            elif key in TYPES:
                yield key, read(key, value, where + key)
            elif key in _GRID_KEYS:
                raise BadInput(f"{where}{key}: is the same for all conditions; move it to the top")
            elif key not in GROUPS:
                shown = where + prefix + quoted(written)[1:-1]
                raise values.unknown_key(key, shown, _GRID_KEYS)
            elif isinstance(value, dict):
                yield from walk(value, f"{key}.")
            else:
                example = next(known for known in TYPES if known.startswith(f"{key}."))
                raise BadInput(f"{where}{key}: is a group of settings, such as {example}")

    return _once(walk(layer, ""), where)


def _once(items: Iterable[tuple[str, Any]], where: str) -> dict[str, Any]:
    found = {}
    for key, value in items:
        if key in found:
            raise BadInput(f"{where}{key}: is given twice")
        found[key] = value
    return found


def _spelled(key: str) -> str:
    """Any letter case will do, but for the name of an argument, which is Python's."""
    key = "_".join(key.replace("-", " ").split())
    argument = re.fullmatch(r"((?:sweep\.)?args\.[^.]*\.)(.*)", key, re.IGNORECASE)
    return argument[1].lower() + argument[2] if argument else key.lower()
