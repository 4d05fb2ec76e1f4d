"""Declaring a setting with its bounds."""

from dataclasses import field
from typing import Any


def within(default: float | None, **bounds: float) -> Any:
    """A field with bounds (`ge`, `gt`, `le`, `lt`), which the spec reader enforces."""
    return field(default=default, metadata=bounds)
