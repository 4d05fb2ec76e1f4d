"""A resolved spec: every setting of every condition, with nothing left to a preset."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from orchestrator.errors import BadInput, quoted
from pbrl.envs.suite_tasks import GYM
from pbrl.settings import Settings
from pbrl.settings.bandit import TASK as BANDIT

RESERVATIONS = ("cpus.", "gpus.")  # They say where a run goes, and not what comes of it.

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,79}")


@dataclass(frozen=True)
class Spec:
    name: str
    tasks: tuple[str, ...]
    seeds: tuple[int, ...]
    conditions: Mapping[str, Settings]
    replicates: int = 1
    share_start: bool = False
    reuse: str | None = None  # An earlier experiment, whose shared start this one takes over.

    @property
    def is_bandit(self) -> bool:
        return BANDIT in self.tasks

    @property
    def gym_tasks(self) -> list[str]:
        return [task for task in self.tasks if ":" in task]

    def modules(self) -> list[str]:
        """Those that its import paths name."""
        paths = [task.removeprefix(GYM) for task in self.gym_tasks]
        paths += [path for each in self.conditions.values() for path in each.own_parts().values()]
        return sorted({path.partition(":")[0] for path in paths if ":" in path})

    def settings_in_use(self, condition: str) -> dict[str, Any]:
        """Flat: those that can change a result of this kind of experiment."""
        flat = flatten(self.conditions[condition]).items()
        return {
            k: v for k, v in flat if applies(k, self.is_bandit) and not k.startswith(RESERVATIONS)
        }

    def to_record(self) -> dict[str, Any]:
        conditions = {name: flatten(settings) for name, settings in self.conditions.items()}
        return vars(self) | {"conditions": conditions}

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> "Spec":
        conditions = {name: unflatten(flat) for name, flat in record["conditions"].items()}
        grid: dict[str, Any] = {part: tuple(record[part]) for part in ("tasks", "seeds")}
        return Spec(**{**record, **grid, "conditions": conditions})

    def joined(self, other: "Spec") -> "Spec":
        """With what `other` adds, which comes last so that the lead seed stays."""
        return replace(
            self,
            tasks=tuple(dict.fromkeys(self.tasks + other.tasks)),
            seeds=tuple(dict.fromkeys(self.seeds + other.seeds)),
            conditions={**self.conditions, **other.conditions},
            replicates=max(self.replicates, other.replicates),
        )

    def grid_differences(self, other: "Spec") -> list[str]:
        lines = []
        for part in ("tasks", "seeds", "conditions"):
            ours, theirs = sorted(getattr(self, part)), sorted(getattr(other, part))
            if ours != theirs:
                lines.append(f"{part}: {ours} -> {theirs}")
        return lines + self._changed(other, "replicates")

    def differences(self, other: "Spec") -> list[str]:
        """One line for each value that `other` has otherwise, and that can change a result."""
        lines = self._changed(other, "share_start", "reuse")
        for name in sorted(self.conditions.keys() & other.conditions.keys()):
            old, new = flatten(self.conditions[name]), flatten(other.conditions[name])
            where = f"conditions.{name}." if len(self.conditions) > 1 else ""
            changed = (k for k in old if old[k] != new[k] and not k.startswith(RESERVATIONS))
            lines += [f"{where}{k}: {old[k]} -> {new[k]}" for k in changed]
        return lines

    def _changed(self, other: "Spec", *keys: str) -> list[str]:
        old, new = vars(self), vars(other)
        return [f"{key}: {old[key]} -> {new[key]}" for key in keys if old[key] != new[key]]


def applies(key: str, to_bandit: bool) -> bool:
    return (
        key in ("feedback", "cpus.learner", "device")
        or key.startswith(("bandit.", "mixture.")) == to_bandit
    )


def flatten(settings: Any) -> dict[str, Any]:
    """Settings by their dotted keys, such as `sac.lr`."""
    flat: dict[str, Any] = {}
    for field in fields(settings):
        value = getattr(settings, field.name)
        if is_dataclass(value):
            flat |= {f"{field.name}.{key}": inner for key, inner in flatten(value).items()}
        else:
            flat[field.name] = value
    return flat


def unflatten(flat: Mapping[str, Any]) -> Settings:
    defaults = Settings()
    groups: dict[str, dict[str, Any]] = {"": {}}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        groups.setdefault(group, {})[name] = tuple(value) if isinstance(value, list) else value
    top = groups.pop("")
    inner = {name: replace(getattr(defaults, name), **values) for name, values in groups.items()}
    return replace(defaults, **top, **inner)


def checked_name(name: object, where: str) -> str:
    """Names become folders and parts of commands, so they are kept plain."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise BadInput(
            f"{where}: {quoted(name or '')} is not a usable name; use up to 80 letters, digits, "
            "'-', '_' and '.', starting with a letter or digit"
        )
    return name
