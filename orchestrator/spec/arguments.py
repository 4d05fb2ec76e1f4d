"""Reading `args.KIND.NAME` from a spec. Whether a part takes them is for its trial to find."""

import math
import re
from typing import Any

from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.spec.yaml_text import Quoted, Value
from pbrl.settings.arguments import KINDS

_NAME = re.compile(r"[A-Za-z_]\w{0,79}", re.ASCII)
_WHOLE = re.compile(r"[+-]?(0|[1-9](_?\d){0,30})", re.ASCII)
_NUMBER = re.compile(r"[+-]?(\d+\.\d*|\.\d+|\d+(?=e))(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_EXAMPLE = "as in `args: {loss: {beta: 0.3}}`"


def is_whole_key(key: str, value: Value, where: str) -> bool:
    """True for `args.KIND.NAME`, and False for a start of one whose value has the rest."""
    _, *parts = key.split(".")
    if parts and parts[0] not in KINDS:
        hint = did_you_mean(parts[0], KINDS, f"; the kinds are {', '.join(KINDS)}")
        raise BadInput(f"{where}args: no kind of part {quoted(parts[0])}{hint}")
    if len(parts) < 2:
        if not isinstance(value, dict):
            raise BadInput(f"{where}{key}: expected names with values, {_EXAMPLE}")
        return False
    name = ".".join(parts[1:])
    if not _NAME.fullmatch(name):
        raise BadInput(f"{where}args.{parts[0]}: {quoted(name)} is not the name of an argument")
    return True


def argument(value: Value, where: str) -> Any:
    """Numbers, true and false are read as such, in lists and mappings too, unless in quotes."""
    if isinstance(value, list):
        return [argument(each, where) for each in value]
    if isinstance(value, dict):
        return {name: argument(each, where) for name, each in value.items()}
    if value is None:
        return None
    if re.search(r"[\0\ud800-\udfff]", value):
        raise BadInput(f"{where}: holds a character that is not text")
    if isinstance(value, Quoted):
        return str(value)
    if _WHOLE.fullmatch(value):
        return int(value)
    if _NUMBER.fullmatch(value):
        if not math.isfinite(float(value)):
            raise BadInput(f"{where}: {quoted(value)} is too large a number")
        return float(value)
    return {"true": True, "false": False, "none": None}.get(value.lower(), value)
