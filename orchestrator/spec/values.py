"""Reading a spec's values from text: settings, tasks, seeds and the arguments of users' parts.

A setting is read by pydantic, with the type and the bounds that it declares.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.spec.kinds import KINDS, kind_of_task
from orchestrator.spec.resolved import checked_name
from orchestrator.spec.yaml_text import Quoted, Value
from pbrl.envs import FAMILIES, listed_tasks
from pbrl.envs.gym_family import GYM
from pbrl.envs.suite_tasks import canonical
from pbrl.labellers.chat import KEY_VARIABLE
from pbrl.parts import CHOICES, Choice
from pbrl.plugins import import_path
from pbrl.queries.schedule import SCHEDULES
from pbrl.settings.bandit import MOST_ANSWERS
from pbrl.settings.keys import ARGUMENT_KINDS, DECLARATIONS, GROUPS, TYPES, is_argument
from pbrl.settings.labelling import MOST_ROUNDS

LONGEST_INSTRUCTIONS = 10_000
MOST_SEEDS = 1000
LARGEST_SEED = 2**32 - 1
LONGEST_PATH = 80  # Tasks and teachers name folders and conditions.

_TASK_HINT = "; a task is as in walker-walk, gym:Pendulum-v1 or my_module:MyEnv"
_SEEDS = re.compile(r"(\d{1,20})(?:-(\d{1,20}))?")
_RANGE_DASH = re.compile(r" ?(?:[-\u2013]|\.\.) ?")
_LONGEST_LINE = 4096
# Their case matters.
_VERBATIM = ("data", "start.labels", "start.replay", "page.example", "model.name")
_EXPONENT = re.compile(r"\d{1,20}(\.\d{0,20})?e\+?\d{1,2}")
_ARGUMENT = re.compile(r"[A-Za-z_]\w{0,79}", re.ASCII)
_WHOLE = re.compile(r"[+-]?(0|[1-9](_?\d){0,30})", re.ASCII)
_NUMBER = re.compile(r"[+-]?(\d+\.\d*|\.\d+|\d+(?=e))(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_EXAMPLE = "as in `args: {loss: {beta: 0.3}}`"
_OTHER_TYPES: dict[str, Any] = {
    "replicates": Annotated[int, Field(ge=1, le=1000)],
    "share_start": bool,
    "bandit.n": Annotated[int, Field(ge=2, le=MOST_ANSWERS)],  # Of each entry.
}


def setting(key: str, value: Value, where: str) -> Any:
    """The value of a setting, or of a key of the grid. `where` names it in a message."""
    if is_argument(key):
        return _argument(value, where)
    if key == "instructions":
        return _instructions(value, where)
    if key == "rounds.schedule":
        return _schedule(value, where)
    if key == "bandit.n":
        sizes = [_checked(adapter(key), text, where) for text in _entries(value, where, ", |;")]
        _refuse_repeats(sizes, where)
        return tuple(sorted(sizes))
    if isinstance(value, list | dict):
        raise BadInput(f"{where}: expected one value, not a {_shape_of(value)}")
    if key in ("rounds.match", "reuse"):
        return checked_name(value, where) if value else None
    if key in _VERBATIM:
        return _one_line(value, where)
    if key == "model.url":
        return _endpoint(_one_line(value, where), where)
    if key == "judging.labeller" and value is None:
        return None
    if key in CHOICES:
        return _chosen(CHOICES[key], value, where)
    return _checked(adapter(key), value, where)


def swept(key: str, value: Value, where: str) -> list[Any]:
    """The values that a sweep gives a setting."""
    if key == "instructions":
        raise BadInput(f"{where}: a text cannot name a condition; write the conditions out")
    if key == "bandit.n":
        raise BadInput(f"{where}: every run goes through all of bandit.n; set it outside the sweep")
    given = value if isinstance(value, list) and value else _entries(value, where, ", |;")
    values = [setting(key, entry, where) for entry in given]
    _refuse_repeats(values, where)
    return values


def unknown_key(key: str, where: str, also: Sequence[str] = ()) -> BadInput:
    """The error for a key that is no setting, with the likeliest that was meant."""
    last = key.rpartition(".")[2]
    if same := [f'"{known}"' for known in TYPES if known.rpartition(".")[2] == last]:
        return BadInput(f"{where}: unknown key; did you mean {' or '.join(same)}?")
    hint = did_you_mean(key, [*TYPES, *GROUPS, "args", *also], "; docs/spec.md lists the keys")
    return BadInput(f"{where}: unknown key{hint}")


@cache
def adapter(key: str) -> TypeAdapter[Any]:
    """What checks a setting's value, words its faults and gives its JSON Schema."""
    if key in _OTHER_TYPES:
        return TypeAdapter(_OTHER_TYPES[key])
    bounds: dict[str, Any] = dict(DECLARATIONS[key].bounds)
    bounded: Any = Annotated[TYPES[key], Field(**bounds)]
    return TypeAdapter(bounded, config=ConfigDict(allow_inf_nan=False))


def _checked(reader: TypeAdapter[Any], value: str | None, where: str, or_else: str = "") -> Any:
    text = value and value.lower()
    if text and text[0].isalpha():  # `simulated_crowd` is `simulated-crowd`.
        text = canonical(text)
    try:
        return reader.validate_python(float(text) if text and _EXPONENT.fullmatch(text) else text)
    except ValidationError as error:
        wanted = error.errors()[0]["msg"].removeprefix("Input ").split(", unable")[0]
        message = f"{where}: {wanted}{or_else}; got {quoted(value) if value else 'nothing'}"
        if text and text[0].isdigit() and "valid" in wanted:
            message += "; write numbers as 0.5, 500000 or 5e5"
        raise BadInput(message) from None


def _chosen(choice: Choice, value: str | None, where: str) -> str | None:
    path = import_path(value or "")
    if path and choice.takes_plugins:
        return _short_enough(path, where)
    if not choice.ours:
        if value:
            raise BadInput(f"{where}: expected an import path, module:name; got {quoted(value)}")
        return None
    names: Any = Literal[tuple(choice.ours)]
    or_else = ", or an import path (module:name)" if choice.takes_plugins else ""
    return str(_checked(TypeAdapter(names), value, where, or_else))


def _endpoint(url: str | None, where: str) -> str | None:
    """It is stored, so it may hold no password and no query. Nor is it quoted, in case it does."""
    if url and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#@]*)?", url, re.IGNORECASE):
        raise BadInput(
            f"{where}: expected an address such as http://127.0.0.1:8000/v1, with no password or "
            f"query; a key goes in {KEY_VARIABLE}"
        )
    return url and url.rstrip("/").removesuffix("/chat/completions")


def _one_line(value: str | None, where: str) -> str | None:
    if value and (len(value) > _LONGEST_LINE or not value.isprintable()):
        raise BadInput(f"{where}: expected one line of up to {_LONGEST_LINE:,} characters")
    return value or None


def _schedule(value: Value, where: str) -> str | tuple[int, ...]:
    if not isinstance(value, list | dict):
        names: Any = Literal[tuple(SCHEDULES)]
        or_else = ", or a list of each round's pairs, as in [100, 50, 50]"
        return str(_checked(TypeAdapter(names), value, where, or_else))
    sizes = _entries(value, where, ", |;")
    if len(sizes) > MOST_ROUNDS:
        raise BadInput(f"{where}: lists more than {MOST_ROUNDS:,} rounds, which is the limit")
    return tuple(_checked(adapter("rounds.pairs"), text, where) for text in sizes)


def _instructions(value: Value, where: str) -> str | dict[str, str] | None:
    if not isinstance(value, dict) or not value:
        return _text(value or "", where) or None
    by_task = {}
    for written, text in value.items():
        task = _task_named(written, where)
        if not task:
            hint = did_you_mean(written, listed_tasks(), "; put text that holds a colon in quotes")
            raise BadInput(f"{where}: no task {quoted(written)}{hint}")
        by_task[task] = _text(text, where)
    return by_task


def _text(value: Value, where: str) -> str:
    if not isinstance(value, str) or len(value) > LONGEST_INSTRUCTIONS:
        raise BadInput(
            f"{where}: expected text of up to {LONGEST_INSTRUCTIONS:,} characters, "
            "or such a text for each task"
        )
    if re.search(r"[\0\ud800-\udfff]", value):
        raise BadInput(f"{where}: holds a character that is not text")
    return str(value)


def _short_enough(path: str, where: str) -> str:
    """An import path, if it can be part of a folder's name."""
    if len(path) > LONGEST_PATH:
        raise BadInput(f"{where}: {quoted(path)} is longer than {LONGEST_PATH} characters")
    return path


def _task_named(text: str, where: str) -> str | None:
    """The one spelling of the task that the text names, if it names one."""
    listed = _listed_tasks()
    if canonical(text.replace(".", "-")) in listed:
        return canonical(text.replace(".", "-"))
    domain = canonical(text.split(".")[0]) + "-"
    if ":" not in text and any(task.startswith(domain) for task in listed):
        return None  # More likely a slip for a listed task than an import path.
    for family in FAMILIES.values():
        if name := family.parse(text):
            return _short_enough(name, where)
    return None


def tasks(value: Value) -> tuple[str, ...]:
    """A list of tasks, all of one kind of experiment."""
    names = []
    for index, text in enumerate(_entries(value, "tasks", "[,;]")):
        name = _task_named(text, f"tasks[{index}]")
        if not name:
            hint = did_you_mean(canonical(text), _listed_tasks(), _TASK_HINT)
            if re.fullmatch(r"\w+-v\d+", text):
                hint = f'; did you mean "{GYM}{text}"?'
            raise BadInput(f"tasks[{index}]: no task {quoted(text)}{hint}")
        names.append(name)
    _refuse_repeats(names, "tasks")
    if len({kind_of_task(name) for name in names}) > 1:
        odd = next(name for name in names if name in kind_of_task(name).tasks)
        raise BadInput(f"tasks: {odd} goes with no other task; make two experiments")
    return tuple(names)


def seeds(value: Value) -> tuple[int, ...]:
    """Single seeds and ranges of them, as in `0-4, 9`."""
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,19}", value):
        raise BadInput(
            f"seeds: {value} could be one seed or a count; write [{value}] for that seed, "
            f"or 0-{int(value) - 1} for that many (at most {MOST_SEEDS:,})"
        )
    found: list[int] = []
    for text in _entries(value, "seeds", "[,;]"):
        for word in _RANGE_DASH.sub("-", " ".join(text.split())).split():
            match = _SEEDS.fullmatch(word)
            if not match:
                raise BadInput(f"seeds: cannot read {quoted(word)}; write 0-4 or [1, 5, 9]")
            first, last = int(match[1]), int(match[2] or match[1])
            if last < first:
                raise BadInput(f"seeds: {word} counts down; write {last}-{first}")
            if len(found) + last - first >= MOST_SEEDS:
                raise BadInput(f"seeds: more than {MOST_SEEDS:,} seeds, which is the limit")
            if last > LARGEST_SEED:
                raise BadInput(f"seeds: {last} is above the largest seed, {LARGEST_SEED}")
            found += range(first, last + 1)
    _refuse_repeats(found, "seeds")
    return tuple(found)


def _listed_tasks() -> list[str]:
    return listed_tasks() + [task for kind in KINDS.values() for task in kind.tasks]


def is_whole_argument(key: str, value: Value, where: str) -> bool:
    """True for `args.KIND.NAME`, and False for a start of one whose value has the rest."""
    _, *parts = key.split(".")
    if parts and parts[0] not in ARGUMENT_KINDS:
        hint = did_you_mean(
            parts[0], ARGUMENT_KINDS, f"; the kinds are {', '.join(ARGUMENT_KINDS)}"
        )
        raise BadInput(f"{where}args: no kind of part {quoted(parts[0])}{hint}")
    if len(parts) < 2:
        if not isinstance(value, dict):
            raise BadInput(f"{where}{key}: expected names with values, {_EXAMPLE}")
        return False
    name = ".".join(parts[1:])
    if not _ARGUMENT.fullmatch(name):
        raise BadInput(f"{where}args.{parts[0]}: {quoted(name)} is not the name of an argument")
    return True


def _argument(value: Value, where: str) -> Any:
    """Numbers, true and false are read as such, in lists and mappings too, unless in quotes."""
    if isinstance(value, list):
        return [_argument(each, where) for each in value]
    if isinstance(value, dict):
        return {name: _argument(each, where) for name, each in value.items()}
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


def _entries(value: Value, where: str, separator: str) -> list[str]:
    """The entries as text, of which there must be some. `separator` is a regular expression."""
    found = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, list | dict):
            raise BadInput(f"{where}: expected a plain list; found a {_shape_of(item)}")
        found += [part.strip() for part in re.split(separator, item or "") if part.strip()]
    if not found:
        raise BadInput(f"{where}: give at least one")
    return found


def _refuse_repeats(items: Sequence[object], where: str) -> None:
    """Raise BadInput if any is there twice."""
    item, count = Counter(map(str, items)).most_common(1)[0]
    if count > 1:
        raise BadInput(f"{where}: {item} is given twice")


def _shape_of(value: Value) -> str:
    """What a value that is not text is called, for a message."""
    return "list" if isinstance(value, list) else "mapping"


def once(items: Iterable[tuple[str, Any]], where: str) -> dict[str, Any]:
    """The items as a dictionary. Raises BadInput if a key is there twice."""
    found = {}
    for key, value in items:
        if key in found:
            raise BadInput(f"{where}{key}: is given twice")
        found[key] = value
    return found


def spelled(key: str) -> str:
    """Any letter case will do, but for the name of an argument, which is Python's."""
    key = "_".join(key.replace("-", " ").split())
    argument = re.fullmatch(r"((?:sweep\.)?args\.[^.]*\.)(.*)", key, re.IGNORECASE)
    return argument[1].lower() + argument[2] if argument else key.lower()
