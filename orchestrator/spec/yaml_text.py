"""YAML as mappings, lists and text.

Scalars stay text, for the spec to read by the type that it expects. YAML's own guesses would make
`3e-4` a string, `010` eight and a condition called `no` false.
"""

from typing import TypeAlias

import yaml

from orchestrator.errors import BadInput, quoted

Value: TypeAlias = "str | list[Value] | dict[str, Value] | None"

MOST_BYTES = 256 * 1024
MOST_VALUES = 100_000  # Counted with aliases expanded.
MOST_DEPTH = 20

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


class Quoted(str):
    """Text that stood in quotes, and so is no number even where nothing says what to expect."""


def parse(source: bytes | str, origin: str) -> Value:
    """Raises BadInput, naming `origin`, for what is not YAML or is past the limits."""
    if len(source) > MOST_BYTES:
        raise BadInput(f"{origin}: larger than {MOST_BYTES // 1024} KB, the limit for a spec")
    try:
        root = yaml.compose(source, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = f", line {mark.line + 1}" if mark else ""
        problem = " ".join(filter(None, [error.context, error.problem]))
        hint = "; use spaces, not tabs" if "'\\t'" in problem else ""
        raise BadInput(f"{origin}{line}: not valid YAML: {problem}{hint}") from None
    except yaml.YAMLError as error:
        problem = str(error).splitlines()[0]
        raise BadInput(f"{origin}: not text in UTF-8 ({problem}); save it as UTF-8") from None
    except RecursionError:
        raise BadInput(f"{origin}: nested more than {MOST_DEPTH} deep") from None
    return _Expansion(origin).value(root, ()) if root else None


class _Expansion:
    """Follows aliases within a budget, so that a small file cannot describe a vast value."""

    def __init__(self, origin: str) -> None:
        self._origin, self._left = origin, MOST_VALUES

    def value(self, node: yaml.Node, path: tuple[str, ...]) -> Value:
        self._left -= 1
        if self._left < 0:
            raise self._refusal(path[:1], f"its aliases expand to more than {MOST_VALUES:,} values")
        if len(path) > MOST_DEPTH:
            raise self._refusal(path[:1], f"nested more than {MOST_DEPTH} deep")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*path, str(i))) for i, item in enumerate(node.value)]
        if node.tag == _NULL:
            return None
        assert isinstance(node, yaml.ScalarNode)
        return Quoted(node.value.strip()) if node.style else str(node.value).strip()

    def _mapping(self, node: yaml.MappingNode, path: tuple[str, ...]) -> dict[str, Value]:
        inherited: dict[str, Value] = {}
        own: dict[str, Value] = {}
        for key, child in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise self._refusal(path, f"the key on line {line} is not a word")
            if key.value in own:
                raise self._refusal(path, f"{quoted(key.value)} is given again on line {line}")
            value = self.value(child, (*path, key.value))
            if key.tag != _MERGE:
                own[key.value] = value
                continue
            for merged in value if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise self._refusal(path, f"<< on line {line} must name a mapping")
                inherited = merged | inherited
        return inherited | own

    def _refusal(self, path: tuple[str, ...], problem: str) -> BadInput:
        return BadInput(": ".join(filter(None, [self._origin, ".".join(path)[:100], problem])))
