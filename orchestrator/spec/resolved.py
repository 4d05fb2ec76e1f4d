"""A resolved spec: every setting of every condition, with nothing left to a preset."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter

from orchestrator.errors import BadInput, quoted
from orchestrator.spec import history
from orchestrator.spec.usage import changes
from orchestrator.store.migrations import STORED_DEFAULTS, stored_settings
from orchestrator.store.schemas import SpecRecord
from pbrl.envs import FAMILIES
from pbrl.envs.base import TaskFamily
from pbrl.parts import plugin_paths
from pbrl.settings import Settings
from pbrl.settings.declaring import Role
from pbrl.settings.keys import declaration_of, flatten, unflatten, with_value

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,79}")


@dataclass(frozen=True)
class Spec:
    """A grid of tasks, conditions, seeds and replicates. Each point of it is one run."""

    name: str
    tasks: tuple[str, ...]
    seeds: tuple[int, ...]
    conditions: Mapping[str, Settings]
    replicates: int = 1
    share_start: bool = False
    reuse: str | None = None  # An earlier experiment, whose shared start this one takes over.
    # The rest are known only when it has just been read, and are not stored.
    preset: str | None = field(default=None, compare=False)
    # The conditions that were not swept over some setting, since they ignore it.
    unswept: frozenset[str] = field(default=frozenset(), compare=False)
    spread: frozenset[str] = field(default=frozenset(), compare=False)  # No `rounds.every` given.
    warnings: tuple[str, ...] = field(default=(), compare=False)

    @property
    def families(self) -> dict[str, TaskFamily]:
        """The family of each task that is an environment."""
        return {
            task: next(family for family in FAMILIES.values() if family.has(task))
            for task in self.tasks
            if any(family.has(task) for family in FAMILIES.values())
        }

    def all_settings(self) -> list[Settings]:
        """Each condition's, with those that it had before it was made longer or forked."""
        return [each for settings in self.conditions.values() for each in settings.history()]

    def modules(self) -> list[str]:
        """The user's modules that its import paths name."""
        names = {family.module(task) for task, family in self.families.items()}
        for settings in self.all_settings():
            names.update(path.partition(":")[0] for path in plugin_paths(settings).values())
        return sorted(filter(None, names))

    def to_record(self) -> SpecRecord:
        """As it is stored, and as `pbrl plan --json` shows it."""
        record = SpecRecord(
            name=self.name,
            tasks=self.tasks,
            seeds=self.seeds,
            conditions={name: flatten(each) for name, each in self.conditions.items()},
            replicates=self.replicates,
            share_start=self.share_start,
            reuse=self.reuse,
        )
        if earlier := {k: history.to_records(v) for k, v in self.conditions.items() if v.earlier}:
            record["earlier"] = earlier
        return record

    @staticmethod
    def from_record(record: SpecRecord) -> "Spec":
        """Read it back. A setting that the record lacks has the stored format's default."""
        earlier = record.get("earlier", {})
        return Spec(
            name=record["name"],
            tasks=tuple(record["tasks"]),
            seeds=tuple(record["seeds"]),
            conditions={
                name: history.with_records(stored_settings(flat), earlier.get(name, ()))
                for name, flat in record["conditions"].items()
            },
            replicates=record.get("replicates", 1),
            share_start=record.get("share_start", False),
            reuse=record.get("reuse"),
        )

    def joined(self, other: "Spec") -> "Spec":
        """With what `other` adds, which comes last so that the lead seed stays.

        A condition that both have takes only its reservations from `other`.
        """
        conditions = {**self.conditions, **other.conditions}
        for name, ours in self.conditions.items():
            moved = {k: v for k, v in flatten(conditions[name]).items() if not _is_fixed(k)}
            conditions[name] = history.with_records(
                unflatten(flatten(ours) | moved), history.to_records(ours)
            )
        return replace(
            self,
            tasks=tuple(dict.fromkeys(self.tasks + other.tasks)),
            seeds=tuple(dict.fromkeys(self.seeds + other.seeds)),
            conditions=conditions,
            replicates=max(self.replicates, other.replicates),
            preset=other.preset,
        )

    def as_spaced_in(self, stored: "Spec") -> "Spec":
        """Where the rounds were left to spread, with the interval that `stored` has for them.

        A longer run keeps its interval, and a new condition gets that of those like it.
        """
        size_of = attrgetter("steps", "rounds.count")
        intervals = {
            size_of(self.conditions.get(name, each)): each.rounds.every
            for name, each in stored.conditions.items()
        }
        conditions = dict(self.conditions)
        for name in self.spread:
            asked, ran = conditions[name], stored.conditions.get(name)
            every = ran.rounds.every if ran else intervals.get(size_of(asked), asked.rounds.every)
            conditions[name] = with_value(asked, "rounds.every", every)
        return replace(self, conditions=conditions, spread=frozenset())

    def as_swept_in(self, stored: "Spec") -> "Spec":
        """With the stored conditions in place of each that they are but copies of.

        A stored sweep may have a condition for each value of a setting that makes no difference.
        """
        others = {k: v for k, v in stored.conditions.items() if k not in self.conditions}
        conditions: dict[str, Settings] = {}
        for name, settings in self.conditions.items():
            copies = {}
            if others and name in self.unswept and name not in stored.conditions:
                copies = {
                    k: v
                    for k, v in others.items()
                    if not changes(v, self._as_it_ran(settings, [v]), self._counts)
                }
            conditions |= copies or {name: settings}
        return replace(self, conditions=conditions)

    def as_begun_in(self, reused: "Spec") -> "Spec":
        """With the former defaults that `reused` ran with, so that its start can be taken over."""
        ran = reused.conditions.values()
        conditions = {name: self._as_it_ran(each, ran) for name, each in self.conditions.items()}
        return replace(self, conditions=conditions)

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
        for name in sorted(self.conditions.keys() & other.conditions.keys()):
            where = f"conditions.{name}." if len(self.conditions) > 1 else ""
            ours = self.conditions[name]
            found = changes(ours, self._as_it_ran(other.conditions[name], [ours]), self._counts)
            lines += [where + line for line in found]
        return lines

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
