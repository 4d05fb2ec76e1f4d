"""A resolved spec: every setting of every run, with nothing left to a preset."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput, quoted
from orchestrator.spec import history
from orchestrator.spec.plan import Run
from orchestrator.spec.usage import changes
from orchestrator.store.migrations import STORED_DEFAULTS, stored_settings
from orchestrator.store.schemas import Overrides, SpecRecord, TaskRecord
from pbrl.envs import FAMILIES
from pbrl.envs.base import TaskFamily
from pbrl.parts import plugin_paths
from pbrl.settings import Settings
from pbrl.settings.declaring import Role
from pbrl.settings.keys import declaration_of, flatten, unflatten, with_value

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,79}")

Cell = tuple[str, str]  # A task and a condition.


@dataclass(frozen=True)
class Spec:
    """A grid of tasks, conditions, seeds and replicates. Each point of it is one run.

    A task may have settings of its own, so a condition has settings only together with a task.
    """

    name: str
    seeds: tuple[int, ...]
    settings: Mapping[Cell, Settings]  # Only a comparison of experiments may lack some cells.
    replicates: int = 1
    share_start: bool = False
    reuse: str | None = None  # An earlier experiment, whose shared start this one takes over.
    overrides: Overrides | None = field(default=None, compare=False)  # For the next `--extend`.
    # The rest are known only when it has just been read, and are not stored.
    preset: str | None = field(default=None, compare=False)
    folders: tuple[Path, ...] = field(default=(), compare=False)  # Of its file, then of its bases.
    # The conditions that were not swept over some setting, since they ignore it.
    unswept: frozenset[str] = field(default=frozenset(), compare=False)
    spread: frozenset[Cell] = field(default=frozenset(), compare=False)  # No `rounds.every` given.
    has_task_settings: bool = field(default=False, compare=False)  # Some task was given its own.
    has_action_repeat: bool = field(default=True, compare=False)  # The user has given one.
    warnings: tuple[str, ...] = field(default=(), compare=False)

    @cached_property
    def tasks(self) -> tuple[str, ...]:
        """In order."""
        return tuple(dict.fromkeys(task for task, _ in self.settings))

    @cached_property
    def conditions(self) -> tuple[str, ...]:
        """Their names alone, in order. `of`, `on` and `across_tasks` give their settings."""
        return tuple(dict.fromkeys(name for _, name in self.settings))

    def of(self, run: Run) -> Settings:
        """The settings of a run."""
        return self.settings[run.task, run.condition]

    def on(self, task: str) -> dict[str, Settings]:
        """Each condition's settings on one task."""
        return {name: each for (own, name), each in self.settings.items() if own == task}

    def across_tasks(self, condition: str) -> dict[str, Settings]:
        """One condition's settings on each task."""
        return {
            k: self.settings[k, condition] for k in self.tasks if (k, condition) in self.settings
        }

    @cached_property
    def tasks_differ(self) -> bool:
        """Whether some condition's settings depend on the task."""
        first: dict[str, Settings] = {}
        return any(first.setdefault(name, v) != v for (_, name), v in self.settings.items())

    def named(self, cell: Cell) -> str:
        """For a message: the condition, and the task if that matters."""
        return f"{cell[1]} on {cell[0]}" if self.tasks_differ else cell[1]

    @property
    def families(self) -> dict[str, TaskFamily]:
        """The family of each task that is an environment."""
        return {
            task: next(family for family in FAMILIES.values() if family.has(task))
            for task in self.tasks
            if any(family.has(task) for family in FAMILIES.values())
        }

    def all_settings(self) -> list[Settings]:
        """Each cell's, with its judge's and those from before it was made longer or forked."""
        own = [each for settings in self.settings.values() for each in settings.history()]
        return own + [each.of_judge() for each in self.settings.values() if each.judging.pairs]

    def modules(self) -> list[str]:
        """The user's modules that its import paths name."""
        names = {family.module(task) for task, family in self.families.items()}
        for settings in self.all_settings():
            names.update(path.partition(":")[0] for path in plugin_paths(settings).values())
        return sorted(filter(None, names))

    def to_record(self) -> SpecRecord:
        """As it is stored, and as `pbrl plan --json` shows it."""
        conditions, earlier = {}, {}
        by_task = {task: TaskRecord(conditions={}, earlier={}) for task in self.tasks}
        for name in self.conditions:
            cells = self.across_tasks(name)
            flat = {task: flatten(each) for task, each in cells.items()}
            pasts = {task: history.to_records(each) for task, each in cells.items()}
            conditions[name] = shared = in_common(flat.values())
            first, *others = pasts.values()
            if first and all(each == first for each in others):
                earlier[name] = first
            for task in cells:
                if own := {key: value for key, value in flat[task].items() if key not in shared}:
                    by_task[task]["conditions"][name] = own
                if pasts[task] and name not in earlier:
                    by_task[task]["earlier"][name] = pasts[task]
        record = SpecRecord(
            name=self.name,
            tasks=self.tasks,
            seeds=self.seeds,
            conditions=conditions,
            replicates=self.replicates,
            share_start=self.share_start,
            reuse=self.reuse,
        )
        if earlier:
            record["earlier"] = earlier
        if self.tasks_differ:
            record["by_task"] = by_task
        return record

    @staticmethod
    def from_record(record: SpecRecord) -> "Spec":
        """Read it back. A setting that the record lacks has the stored format's default."""

        def read(own: TaskRecord) -> dict[str, Settings]:
            earlier = {**record.get("earlier", {}), **own["earlier"]}
            return {
                name: history.with_records(
                    stored_settings({**flat, **own["conditions"].get(name, {})}),
                    earlier.get(name, ()),
                )
                for name, flat in record["conditions"].items()
            }

        if "by_task" in record:
            on = {task: read(own) for task, own in record["by_task"].items()}
        else:
            on = dict.fromkeys(record["tasks"], read(TaskRecord(conditions={}, earlier={})))
        return Spec(
            name=record["name"],
            seeds=tuple(record["seeds"]),
            settings={(task, k): each for task in record["tasks"] for k, each in on[task].items()},
            replicates=record.get("replicates", 1),
            share_start=record.get("share_start", False),
            reuse=record.get("reuse"),
        )

    def only(self, tasks: Iterable[str], conditions: Iterable[str]) -> "Spec":
        """A part of the grid."""
        return replace(self, settings={k: self.settings[k] for k in product(tasks, conditions)})

    def twin(self, task: str, among: Iterable[str]) -> str | None:
        """The first of these tasks that has the same settings in every condition."""
        return next((each for each in among if self.on(each) == self.on(task)), None)

    def joined(self, other: "Spec") -> "Spec":
        """With what `other` adds, which comes last so that the lead seed stays.

        A cell that both have takes only its reservations from `other`. A new task that is given
        the settings of a stored one also gets its past, and the conditions that `other` leaves out.
        """
        cells = {**self.settings, **other.settings}
        for cell, ours in self.settings.items():
            moved = {k: v for k, v in flatten(cells[cell]).items() if not _is_fixed(k)}
            cells[cell] = history.with_records(
                unflatten(flatten(ours) | moved), history.to_records(ours)
            )
        for task in other.tasks:
            if task not in self.tasks and (twin := other.twin(task, self.tasks)):
                cells |= {(task, name): cells[twin, name] for name in self.conditions}
        grid = product(self.tasks + other.tasks, self.conditions + other.conditions)
        return replace(
            self,
            seeds=tuple(dict.fromkeys(self.seeds + other.seeds)),
            settings={cell: cells[cell] for cell in grid},
            replicates=max(self.replicates, other.replicates),
            overrides=other.overrides,
            preset=other.preset,
        )

    def with_tasks_of(self, stored: "Spec") -> "Spec":
        """If no task has settings of its own, what it asks holds for the stored tasks too."""
        if self.has_task_settings or stored.tasks_differ:
            return self
        first, tasks = self.tasks[0], self.tasks + stored.tasks
        return replace(
            self,
            settings={(task, k): each for task in tasks for k, each in self.on(first).items()},
            spread=frozenset((task, name) for task in tasks for _, name in self.spread),
        )

    def as_spaced_in(self, stored: "Spec") -> "Spec":
        """Where the rounds were left to spread, with the interval that `stored` has for them.

        A longer run keeps its interval, and a new condition or task gets that of those like it.
        So stays an `action_repeat` that was taken from a data set, which may be gone by now.
        """
        size_of = attrgetter("steps", "rounds.count")
        intervals = {
            (cell[0], size_of(self.settings.get(cell, each))): each.rounds.every
            for cell, each in stored.settings.items()
        }
        like = {k: k if k in stored.tasks else self.twin(k, stored.tasks) or k for k in self.tasks}
        cells = dict(self.settings)
        for task, name in self.spread:
            asked, ran = cells[task, name], stored.settings.get((like[task], name))
            every = intervals.get((like[task], size_of(asked)), asked.rounds.every)
            cells[task, name] = with_value(
                asked, "rounds.every", ran.rounds.every if ran else every
            )
        for cell, ran in stored.settings.items():
            if cell in cells and ran.data and not self.has_action_repeat:
                cells[cell] = replace(cells[cell], action_repeat=ran.action_repeat)
        return replace(self, settings=cells, spread=frozenset())

    def as_swept_in(self, stored: "Spec") -> "Spec":
        """With the stored conditions in place of each that they are but copies of.

        A stored sweep may have a condition for each value of a setting that makes no difference.
        """
        tasks = [task for task in self.tasks if task in stored.tasks]
        others = [name for name in stored.conditions if name not in self.conditions]
        cells: dict[Cell, Settings] = {}
        for (task, name), settings in self.settings.items():
            copies = []
            if tasks and name in self.unswept and name not in stored.conditions:
                copies = [
                    other
                    for other in others
                    if not any(
                        self._changes(stored.settings[k, other], self.settings[k, name])
                        for k in tasks
                    )
                ]
            like = self.twin(task, tasks) if copies and task not in tasks else task
            found = {(task, k): stored.settings.get((like or task, k), settings) for k in copies}
            cells |= found or {(task, name): settings}
        return replace(self, settings=cells)

    def as_begun_in(self, reused: "Spec") -> "Spec":
        """With the former defaults that `reused` ran with, so that its start can be taken over."""
        ran = reused.settings.values()
        return replace(
            self, settings={k: self._as_it_ran(v, ran) for k, v in self.settings.items()}
        )

    def grid_differences(self, other: "Spec") -> list[str]:
        """One line for each side of the grid that `other` has otherwise."""
        lines = []
        for part in ("tasks", "seeds", "conditions"):
            ours, theirs = sorted(getattr(self, part)), sorted(getattr(other, part))
            if ours != theirs:
                lines.append(f"{part}: {ours} -> {theirs}")
        return lines + self._changed(other, "replicates")

    def differences(self, other: "Spec") -> list[str]:
        """One line for each value that `other` has otherwise, of those that count and are fixed."""
        lines = self._changed(other, "share_start", "reuse")
        for name in sorted(set(self.conditions).intersection(other.conditions)):
            where = f"conditions.{name}." if len(self.conditions) > 1 else ""
            by_task = {
                task: self._changes(self.settings[task, name], theirs)
                for task, theirs in other.across_tasks(name).items()
                if task in self.tasks
            }
            for task, found in by_task.items():
                for line in found:
                    is_of_all = all(line in each for each in by_task.values())
                    lines.append(("" if is_of_all else f"tasks.{task}.") + where + line)
        return list(dict.fromkeys(lines))

    def _changes(self, stored: Settings, asked: Settings) -> list[str]:
        return changes(stored, self._as_it_ran(asked, [stored]), self._counts)

    def _changed(self, other: "Spec", *keys: str) -> list[str]:
        old, new = vars(self), vars(other)
        return [f"{key}: {old[key]} -> {new[key]}" for key in keys if old[key] != new[key]]

    def _as_it_ran(self, asked: Settings, stored: Collection[Settings]) -> Settings:
        """A value that the spec leaves open may have been stored as the default of its day."""
        for key, former in STORED_DEFAULTS.items():
            value_in = attrgetter(key)
            if value_in(asked) is None:
                ran = list(map(value_in, stored))
                if former in ran and None not in ran:
                    asked = with_value(asked, key, former)
        return asked

    def _counts(self, key: str) -> bool:
        """Whether a stored experiment is bound to a setting. A bandit reads only its own."""
        return _is_fixed(key) and bool(self.families or "simulate" in declaration_of(key).affects)


def in_common(mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The items that all of them have."""
    first, *others = mappings
    return {k: v for k, v in first.items() if all(k in each and each[k] == v for each in others)}


def _is_fixed(key: str) -> bool:
    return declaration_of(key).role is not Role.RESERVATION


def checked_name(name: object, where: str) -> str:
    """Names become folders and parts of commands, so they are kept plain."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise BadInput(
            f"{where}: {quoted(name or '')} is not a usable name; use up to 80 letters, digits, "
            "'-', '_' and '.', starting with a letter or digit"
        )
    return str(name)
