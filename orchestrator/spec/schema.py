"""The JSON Schema of a spec, for editors. It is made of the settings' declarations.

It knows the usual spelling of each key and value. `pbrl plan` takes more, and checks more.
"""

import json
from typing import Any

from orchestrator.spec.files import DEFAULT_PRESET, presets
from orchestrator.spec.values import adapter
from pbrl.envs import listed_tasks
from pbrl.parts import CHOICES
from pbrl.queries.schedule import SCHEDULES
from pbrl.settings import Settings
from pbrl.settings.keys import ARGUMENT_KINDS, DECLARATIONS, GROUPS, TYPES, flatten

Schema = dict[str, Any]

# The two versions of YAML disagree on whether 120_000 and 3e-4 are numbers or text.
_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^[-+]?[\d_]*\.?\d[\d_]*([eE][-+]?\d+)?$"}
_IMPORT_PATH = {"type": "string", "pattern": r"^[A-Za-z_][\w.]*[:.][A-Za-z_]\w*$"}
_ARGUMENT = rf"^args\.({'|'.join(ARGUMENT_KINDS)})(\..+)?$"

GRID_MEANINGS = {
    "name": "The experiment's name, of up to 80 letters, digits, `-`, `_` and `.`. "
    "By default, the file's name.",
    "preset": "The preset, or the other spec file, whose values this one starts from. "
    f"By default, `{DEFAULT_PRESET}`, which changes no setting.",
    "tasks": "dm_control's tasks, as in `walker-walk`; Meta-World's, as in "
    "`metaworld-window-open`; your own, as `gym:ID` or `module:name`; `data`, for stored episodes "
    "with no simulator; or `bandit` alone. It is a list, or a mapping from each task to its own "
    "settings.",
    "seeds": "Which seeds to run: `0-4`, `[1, 5, 9]` or `[3]`. "
    "A bare `3` is refused, since it could be a count.",
    "conditions": "The variants to compare, by name, each with the settings in which it differs. "
    "By default there is one, which is named for its labeller.",
    "sweep": "Settings, each with a list of values. Each combination becomes a condition.",
    "share_start": "Whether runs share their exploration and their first round. By default, not.",
    "replicates": "Independent repeats of the whole grid, from the default of 1 to 1,000.",
    "args": "Keyword arguments for tasks and for your plugins, as `args.KIND.NAME`.",
    "reuse": "An earlier experiment in the store, whose shared start this one takes over.",
}


def schema_text() -> str:
    """The schema as a file holds it."""
    return json.dumps(spec_schema(), indent=1) + "\n"


def spec_schema() -> Schema:
    """The schema of a whole spec."""
    defaults = flatten(Settings())
    definitions = {
        key: {
            "description": DECLARATIONS[key].meaning,
            "default": defaults[key],
            "anyOf": _with_numbers_as_text(values_of(key)),
        }
        for key in TYPES
    }
    task = {"anyOf": [{"enum": [*listed_tasks(), "bandit"]}, {"type": "string"}]}
    lists = {key: {"type": ["array", "string"], "items": _reference(key)} for key in TYPES}
    settings = _settings({key: _reference(key) for key in TYPES})
    of_all = [key for key in GRID_MEANINGS if key not in ("conditions", "args")] + ["labeller"]
    own = {"allOf": [{"$ref": "#"}], "propertyNames": {"not": {"enum": of_all}}}
    by_task = {"type": "object", "additionalProperties": {"anyOf": [own, {"type": "null"}]}}
    grid: dict[str, Schema] = {
        "name": {"type": ["string", "number"]},
        "preset": {"anyOf": [{"enum": presets()}, {"type": "string", "pattern": "[./]"}]},
        "tasks": {"anyOf": [task, {"type": "array", "items": task}, by_task]},
        "seeds": {"anyOf": [{"type": ["array", "string"]}, {"const": 0}]},
        "conditions": {"type": "object", "additionalProperties": settings},
        "sweep": _settings(lists),
        "share_start": adapter("share_start").json_schema(),
        "replicates": adapter("replicates").json_schema(),
        "args": settings["properties"]["args"],
        "reuse": {"type": ["string", "null"]},
    }
    described = {key: {"description": GRID_MEANINGS[key], **each} for key, each in grid.items()}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A pbrl spec",
        **settings,
        "properties": settings["properties"] | described,
        "patternProperties": {_ARGUMENT: {}, r"^sweep\.": {"type": ["array", "string"]}},
        "definitions": definitions,
    }


def values_of(key: str) -> list[Schema]:
    """The alternatives that a setting's value may be."""
    if choice := CHOICES.get(key):
        ours: Schema = {"enum": list(choice.ours)} if choice.ours else {"type": "null"}
        if key == "judging.labeller":
            return [ours, _IMPORT_PATH, {"type": "null"}]
        return [ours, _IMPORT_PATH] if choice.takes_plugins else [ours]
    if key == "rounds.schedule":
        return [{"enum": list(SCHEDULES)}, {"type": "array", "items": _reference("rounds.pairs")}]
    if key == "bandit.n":
        return [{"type": "array"}, {"type": "integer"}]
    made = adapter(key).json_schema()
    return list(made.get("anyOf", [made]))


def _with_numbers_as_text(alternatives: list[Schema]) -> list[Schema]:
    is_number = any(each.get("type") in ("integer", "number") for each in alternatives)
    return [*alternatives, _NUMBER_AS_TEXT] if is_number else alternatives


def _reference(key: str) -> Schema:
    return {"$ref": f"#/definitions/{key}"}


def _settings(by_key: dict[str, Schema]) -> Schema:
    """A mapping in which each setting may be written with a dot, or inside its group."""
    groups = {
        group: _closed(
            {key.split(".")[1]: each for key, each in by_key.items() if key.startswith(f"{group}.")}
        )
        for group in sorted(GROUPS)
    }
    kinds = {"type": "object", "propertyNames": {"pattern": _ARGUMENT.replace(r"args\.", "")}}
    return _closed(by_key | groups | {"args": kinds}) | {"patternProperties": {_ARGUMENT: {}}}


def _closed(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}
