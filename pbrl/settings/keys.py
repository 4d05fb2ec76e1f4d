"""Settings by their dotted keys, such as `sac.lr`, as specs and the store have them."""

from collections.abc import Iterator, Mapping
from dataclasses import Field, fields, is_dataclass, replace
from operator import attrgetter
from typing import Any

from pbrl.settings.condition import Settings
from pbrl.settings.declaring import Declaration


def _leaves(group: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    for field in fields(group):
        if is_dataclass(field.type):
            yield from _leaves(field.type, f"{field.name}.")
        else:
            yield prefix + field.name, field


TYPES: dict[str, Any] = {key: field.type for key, field in _leaves(Settings)}
DECLARATIONS: dict[str, Declaration] = {
    key: field.metadata["declaration"] for key, field in _leaves(Settings)
}
GROUPS = {key.partition(".")[0] for key in TYPES if "." in key}

_all_values = attrgetter(*TYPES)


def flatten(settings: Settings) -> dict[str, Any]:
    """Every value, by its key."""
    return dict(zip(TYPES, _all_values(settings), strict=True))


def unflatten(flat: Mapping[str, Any]) -> Settings:
    """The settings with these values, and with the defaults for the rest."""
    defaults = Settings()
    groups: dict[str, dict[str, Any]] = {"": {}}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        groups.setdefault(group, {})[name] = tuple(value) if isinstance(value, list) else value
    top = groups.pop("")
    inner = {name: replace(getattr(defaults, name), **values) for name, values in groups.items()}
    return replace(defaults, **top, **inner)
