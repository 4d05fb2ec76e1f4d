"""Reading the single values of a spec from text: settings, tasks and seeds."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter, ValidationError

from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.plan.spec import checked_name
from orchestrator.spec.yaml_text import Value
from pbrl.envs.suite_tasks import GYM, TASKS, canonical
from pbrl.plugins import import_path
from pbrl.settings import Settings
from pbrl.settings.bandit import MOST_ANSWERS
from pbrl.settings.bandit import TASK as BANDIT

MOST_SEEDS = 1000
LONGEST_INSTRUCTIONS = 10_000
LARGEST_SEED = 2**32 - 1

_LONGEST_PATH = 80  # Tasks and teachers name folders and conditions.
_OWN = ("labeller", "rounds.query", "reward.network")
_GYM_ID = re.compile(r"(?:[A-Za-z_][\w.]*:)?(?:\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_EXPONENT = re.compile(r"\d{1,20}(\.\d{0,20})?e\+?\d{1,2}")
_TASK_HINT = "; a task is as in walker-walk, gym:Pendulum-v1 or my_module:MyEnv"
_SEEDS = re.compile(r"(\d{1,20})(?:-(\d{1,20}))?")
_RANGE_DASH = re.compile(r" ?(?:[-\u2013]|\.\.) ?")


def _leaves(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field in fields(group):
        if is_dataclass(field.type):
            yield from _leaves(field.type, f"{field.name}.")
        else:
            yield prefix + field.name, field


SETTINGS = dict(_leaves(Settings))
GROUPS = {key.partition(".")[0] for key in SETTINGS if "." in key}
_GRID: dict[str, Any] = {"replicates": Annotated[int, Field(ge=1, le=1000)], "share_start": bool}
_GRID["n"] = Annotated[int, Field(ge=2, le=MOST_ANSWERS)]


@cache
def _reader(key: str) -> TypeAdapter[Any]:
    if key in _GRID:
        return TypeAdapter(_GRID[key])
    field = SETTINGS[key]
    finite: dict[str, Any] = {"allow_inf_nan": False} if field.type is float else {}
    kind = get_args(field.type)[0] if key in _OWN else field.type
    bounded: Any = Annotated[kind, Field(**field.metadata, **finite)]
    return TypeAdapter(bounded)


def setting(key: str, value: Value, where: str) -> Any:
    if key == "instructions":
        return _instructions(value, where)
    if key == "bandit.n":
        sizes = [setting("n", text, where) for text in _items(value, where, ", |;")]
        _refuse_repeats(sizes, where)
        return tuple(sorted(sizes))
    if isinstance(value, list | dict):
        raise BadInput(f"{where}: expected one value, not a {_kind(value)}")
    if key in ("rounds.match", "reuse"):
        return checked_name(value, where) if value else None
    if key in _OWN and value and (path := import_path(value)):
        return _short(path, where)
    if key == "reward.network":
        if value:
            raise BadInput(f"{where}: expected an import path, module:name; got {quoted(value)}")
        return None
    text = value and value.lower()
    if text and text[0].isalpha():  # `simulated_crowd` is `simulated-crowd`.
        text = canonical(text)
    read: object = float(text) if text and _EXPONENT.fullmatch(text) else text
    try:
        return _reader(key).validate_python(read)
    except ValidationError as error:
        wanted = error.errors()[0]["msg"].removeprefix("Input ").split(", unable")[0]
        hint = "; write numbers as 0.5, 500000 or 5e5" if text and text[0].isdigit() else ""
        hint = hint if "valid" in wanted else ""
        wanted += ", or an import path (module:name)" * (key in _OWN)
        raise BadInput(
            f"{where}: {wanted}; got {quoted(value) if value else 'nothing'}{hint}"
        ) from None


def swept(key: str, value: Value, where: str) -> list[Any]:
    if key == "instructions":
        raise BadInput(f"{where}: a text cannot name a condition; write the conditions out")
    if key == "bandit.n":
        raise BadInput(f"{where}: every run goes through all of bandit.n; set it outside the sweep")
    entries = value if isinstance(value, list) and value else _items(value, where, ", |;")
    _refuse_repeats(values := [setting(key, entry, where) for entry in entries], where)
    return values


def _instructions(value: Value, where: str) -> str | dict[str, str] | None:
    by_task = value if isinstance(value, dict) else {}
    for task in by_task:
        if not _task(task, where):
            hint = did_you_mean(task, TASKS, "; put text that holds a colon in quotes")
            raise BadInput(f"{where}: no task {quoted(task)}{hint}")
    for text in by_task.values() if by_task else [value or ""]:
        if not isinstance(text, str) or len(text) > LONGEST_INSTRUCTIONS:
            raise BadInput(
                f"{where}: expected text of up to {LONGEST_INSTRUCTIONS:,} characters, "
                "or such a text for each task"
            )
        if re.search(r"[\0\ud800-\udfff]", text):
            raise BadInput(f"{where}: holds a character that is not text")
    if by_task:
        return {str(_task(task, where)): str(text) for task, text in by_task.items()}
    return str(value) if value else None


def unknown_key(key: str, where: str, also: Sequence[str] = ()) -> BadInput:
    last = key.rpartition(".")[2]
    if same := [f'"{known}"' for known in SETTINGS if known.rpartition(".")[2] == last]:
        return BadInput(f"{where}: unknown key; did you mean {' or '.join(same)}?")
    hint = did_you_mean(key, [*SETTINGS, *GROUPS, *also], "; docs/spec.md lists the keys")
    return BadInput(f"{where}: unknown key{hint}")


def _short(path: str, where: str) -> str:
    if len(path) > _LONGEST_PATH:
        raise BadInput(f"{where}: {quoted(path)} is longer than {_LONGEST_PATH} characters")
    return path


def _task(text: str, where: str) -> str | None:
    if (name := canonical(text.replace(".", "-"))) in TASKS or name == BANDIT:
        return name
    if text.lower().startswith(GYM):
        name = text[len(GYM) :].strip()
        return _short(GYM + name, where) if _GYM_ID.fullmatch(name) else None
    if ":" not in text and any(
        task.startswith(canonical(text.split(".")[0]) + "-") for task in TASKS
    ):
        return None  # More likely a slip for one of the suite's.
    return _short(path, where) if (path := import_path(text)) else None


def tasks(value: Value) -> tuple[str, ...]:
    names = []
    for index, text in enumerate(_items(value, "tasks", "[,;]")):
        if not (name := _task(text, f"tasks[{index}]")):
            hint = did_you_mean(canonical(text), [*TASKS, BANDIT], _TASK_HINT)
            hint = f'; did you mean "{GYM}{text}"?' if re.fullmatch(r"\w+-v\d+", text) else hint
            raise BadInput(f"tasks[{index}]: no task {quoted(text)}{hint}")
        names.append(name)
    _refuse_repeats(names, "tasks")
    if BANDIT in names and len(names) > 1:
        raise BadInput(f"tasks: {BANDIT} goes with no other task; make two experiments")
    return tuple(names)


def seeds(value: Value) -> tuple[int, ...]:
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,19}", value):
        raise BadInput(
            f"seeds: {value} could be one seed or a count; write [{value}] for that seed, "
            f"or 0-{int(value) - 1} for that many (at most {MOST_SEEDS:,})"
        )
    found: list[int] = []
    for text in _items(value, "seeds", "[,;]"):
        for word in _RANGE_DASH.sub("-", " ".join(text.split())).split():
            if not (match := _SEEDS.fullmatch(word)):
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


def _items(value: Value, where: str, separator: str) -> list[str]:
    """The entries of a list, or of one line that has them separated."""
    items = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, list | dict):
            raise BadInput(f"{where}: expected a plain list; found a {_kind(item)}")
        items += [part.strip() for part in re.split(separator, item or "") if part.strip()]
    if not items:
        raise BadInput(f"{where}: give at least one")
    return items


def _refuse_repeats(items: Sequence[object], where: str) -> None:
    item, count = Counter(items).most_common(1)[0]
    if count > 1:
        raise BadInput(f"{where}: {item} is given twice")


def _kind(value: Value) -> str:
    return "list" if isinstance(value, list) else "mapping"
