"""The base of every typed record that is stored as JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Self


@dataclass(frozen=True)
class Record:
    """A stored record. The name of each field is its key in the store, so none may be renamed.

    A field that is added later needs a default, which is what older records are read as.
    """

    def to_json(self) -> dict[str, Any]:
        """Return the record as it is stored."""
        return {key: getattr(self, key) for key in self.stored_keys()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read a record back. Keys that this class does not know are passed over."""
        return cls(**{key: stored[key] for key in cls.stored_keys() if key in stored})

    @classmethod
    @cache
    def stored_keys(cls) -> tuple[str, ...]:
        """Return the keys of this kind of record, in the order in which they are written."""
        return tuple(field.name for field in fields(cls))
