"""Lists in a spec, be they YAML's or one line with separators."""

import re
from collections import Counter
from collections.abc import Sequence

from orchestrator.errors import BadInput
from orchestrator.spec.yaml_text import Value


def entries(value: Value, where: str, separator: str) -> list[str]:
    """The entries as text, of which there must be some. `separator` is a regular expression."""
    found = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, list | dict):
            raise BadInput(f"{where}: expected a plain list; found a {shape_of(item)}")
        found += [part.strip() for part in re.split(separator, item or "") if part.strip()]
    if not found:
        raise BadInput(f"{where}: give at least one")
    return found


def refuse_repeats(items: Sequence[object], where: str) -> None:
    """Raise BadInput if any is there twice."""
    item, count = Counter(map(str, items)).most_common(1)[0]
    if count > 1:
        raise BadInput(f"{where}: {item} is given twice")


def shape_of(value: Value) -> str:
    """What a value that is not text is called, for a message."""
    return "list" if isinstance(value, list) else "mapping"
