"""The base of every typed record that is stored as JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True)
class Record:
    """A stored record. The name of each field is its key in the store, so none may be renamed.

    A field that is added later needs a default, which is what older records are read as.
    """

    def to_json(self) -> dict[str, Any]:
        """The record as it is stored."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read a record back. Keys that this class does not know are passed over."""
        known = (field.name for field in fields(cls))
        return cls(**{name: stored[name] for name in known if name in stored})
