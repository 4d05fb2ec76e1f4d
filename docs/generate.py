"""Write the parts of the manual that come from the code. `make docs` runs it, and a test checks.

A page marks such a part with `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import typer

import cli
from orchestrator.lifecycle import preset_list
from orchestrator.spec import schema
from pbrl.settings import Settings
from pbrl.settings.keys import DECLARATIONS, TYPES, flatten

DOCS = Path(__file__).parent

_UNGROUPED = "### The run\n\nThese keys belong to no group."
_MORE_ON = {  # Where each group of settings is explained.
    "": "[the method](method.md)",
    "rollout": "[many copies of the environment](clusters.md#many-copies-of-the-environment)",
    "cpus": "[scheduling](clusters.md#scheduling)",
    "gpus": "[scheduling](clusters.md#scheduling)",
    "start": "[starting from labels](going-on.md#starting-from-labels)",
    "explore": "[the method](method.md)",
    "sac": "[agents](method.md#agents)",
    "ppo": "[agents](method.md#agents)",
    "drq": "[pictures](pictures.md)",
    "pixels": "[pictures](pictures.md)",
    "iql": "[stored episodes](offline.md)",
    "bc": "[stored episodes](offline.md)",
    "rounds": "[queries](method.md#queries), [schedules](method.md#schedules) and "
    "[sharing](studies.md#sharing-stages)",
    "reward": "[the switches](few-labels.md#switches-for-the-neural-ensemble) and "
    "[your own method](own-methods.md)",
    "bayesian": "[the Bayesian learner](few-labels.md#the-bayesian-learner)",
    "reed": "[the method](method.md)",
    "teacher": "[teachers](method.md#teachers)",
    "rating": "[ratings](ratings.md)",
    "page": "[labelling by people](labelling.md)",
    "model": "[labels from a model](labelling.md#labels-from-a-model)",
    "crowd": "[votes](method.md#votes)",
    "judging": "[judging](judging.md)",
    "bandit": "[bandit sweeps](bandits.md#sweeps)",
    "mixture": "[bandit sweeps](bandits.md#sweeps)",
}
_MORE_ON_COMMAND = {
    "submit": "[clusters](clusters.md#jobs)",
    "ui": "[metrics](metrics.md)",
    "report": "[the report](report.md)",
    "export": "[exports](exports.md)",
    "play": "[watching a policy](exports.md#watching-a-policy)",
    "fit": "[a reward model offline](exports.md#a-reward-model-offline)",
    "fork": "[forking](going-on.md#forking)",
    "repair": "[repairing](going-on.md#repairing)",
    "delete": "[deleting](going-on.md#deleting)",
    "agreement": "[vote files](labelling.md#files)",
    "label serve": "[labelling by people](labelling.md)",
    "label invite": "[paid participants](labelling.md#paid-participants)",
    "label export": "[vote files](labelling.md#files)",
    "bandit lcb": "[bandits](bandits.md)",
    "bandit budget": "[the budget](bandits.md#the-budget)",
}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _grid() -> str:
    return _table(["Key", "Meaning"], ((f"`{k}`", v) for k, v in schema.GRID_MEANINGS.items()))


def _presets() -> str:
    header = ["Preset", "Purpose", *(name.capitalize() for name in preset_list.COLUMNS)]
    sections = []
    for group, listed in preset_list.grouped(preset_list.entries()):
        rows = ((f"`{e['name']}`", e["purpose"], *preset_list.cells(e)) for e in listed)
        sections.append(f"### {group}\n\n{_table(header, rows)}")
    return "\n\n".join([preset_list.LEGEND, *sections])


def _settings() -> str:
    rows = defaultdict(list)
    defaults = flatten(Settings())
    for key in TYPES:
        default = defaults[key]
        shown = default if isinstance(default, str) else json.dumps(default)
        values = ", ".join(filter(None, map(_in_words, schema.values_of(key))))
        row = f"`{key}`", f"`{shown}`", values, DECLARATIONS[key].meaning
        rows[key.rpartition(".")[0]].append(row)
    about = {each.name: each.type.__doc__ for each in fields(Settings)}
    sections = []
    for group, listed in rows.items():
        title = f"### `{group}`\n\n{about[group]}" if group else _UNGROUPED
        table = _table(["Key", "Default", "Values", "Meaning"], listed)
        sections.append(f"{title} See {_MORE_ON[group]}.\n\n{table}")
    return "\n\n".join(sections)


def _in_words(values: schema.Schema) -> str:
    if "enum" in values:
        return ", ".join(f"`{name}`" for name in values["enum"])
    if "pattern" in values:
        return "`module:name`"
    if "minimum" in values or "exclusiveMinimum" in values:
        low = _bound(values, "minimum", "exclusiveMinimum", "over")
        return f"{low} to {_bound(values, 'maximum', 'exclusiveMaximum', 'under')}"
    words = {"boolean": "`true`, `false`", "string": "text", "array": "a list"}
    return words.get(values["type"], "")


def _bound(values: schema.Schema, closed: str, open_: str, word: str) -> str:
    number = values.get(closed, values.get(open_))
    shown = f"{number:,.10g}".replace("e+", "e")
    return shown if closed in values else f"{word} {shown}"


def every_command() -> dict[str, Any]:
    """Click's commands, by their words after `pbrl`, such as "label export"."""

    def within(words: str, group: Any) -> Iterator[tuple[str, Any]]:
        for name, command in group.commands.items():
            if hasattr(command, "commands"):
                yield from within(f"{words}{name} ", command)
            else:
                yield words + name, command

    return dict(within("", typer.main.get_command(cli.app)))


def _described(parameter: Any) -> tuple[str, str]:
    """An argument's or an option's name and meaning."""
    if parameter.param_type_name == "argument":
        return f"`{(parameter.metavar or parameter.name).upper()}`", parameter.help
    names = ", ".join(f"`{name}`" for name in (*parameter.opts, *parameter.secondary_opts))
    meaning = parameter.help
    if parameter.default not in (None, "") and not parameter.is_flag:
        first = f"`{parameter.envvar}`, or else " if parameter.envvar else ""
        meaning += f" Default: {first}`{parameter.default}`."
    return names, meaning


def _shared() -> dict[str, str]:
    """The commonest meaning of each argument and option that several commands have."""
    rows = (_described(each) for command in every_command().values() for each in command.params)
    shared: dict[str, str] = {}
    for (name, meaning), commands in Counter(rows).most_common():
        if commands > 1:
            shared.setdefault(name, meaning)
    return shared


def _shared_options() -> str:
    return _table(["Name", "Meaning"], sorted(_shared().items(), key=lambda row: row[0].strip("`")))


def _overview() -> str:
    return ", ".join(f"[`{words}`](#pbrl-{words.replace(' ', '-')})" for words in every_command())


def _commands() -> str:
    shared, sections = _shared().items(), []
    for words, command in every_command().items():
        about, _, example = command.help.partition("Example: ")
        rows = [_described(each) for each in command.params]
        if more := _MORE_ON_COMMAND.get(words):
            about += f" See {more}."
        parts = [f"### pbrl {words}", " ".join(about.split()), f"```sh\n{example.strip()}\n```"]
        listed = [f"- {name}: {meaning}" for name, meaning in rows if (name, meaning) not in shared]
        if common := [row[0] for row in rows if row in shared]:
            listed.insert(0, f"- [Common](#options): {', '.join(common)}")
        sections.append("\n\n".join([*parts, "\n".join(listed)]).strip())
    return "\n\n".join(sections)


_PARTS: dict[str, Callable[[], str]] = {
    "grid": _grid,
    "presets": _presets,
    "settings": _settings,
    "overview": _overview,
    "options": _shared_options,
    "commands": _commands,
}


def current_files() -> dict[Path, str]:
    """What each file with generated parts should hold."""
    marked = r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)"
    files = {DOCS / "spec.schema.json": schema.schema_text()}
    for page in (DOCS / "spec.md", DOCS / "commands.md"):
        files[page] = re.sub(
            marked,
            lambda part: f"{part[1]}\n{_PARTS[part[2]]()}\n\n{part[3]}",
            page.read_text(),
            flags=re.DOTALL,
        )
    return files


if __name__ == "__main__":
    for path, text in current_files().items():
        path.write_text(text)
