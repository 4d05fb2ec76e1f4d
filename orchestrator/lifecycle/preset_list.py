"""`pbrl presets`: what each preset is for, and what it costs."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from rich.console import Group, RenderableType

from orchestrator.lifecycle.forecast import estimates
from orchestrator.spec.files import preset_purpose
from orchestrator.spec.kinds import kind_of, method_of
from orchestrator.spec.reader import read_spec
from orchestrator.system.terminal import duration, table
from pbrl.labellers import labeller_of
from pbrl.queries.schedule import round_sizes

GROUPS = {
    "To learn in minutes": ("fast", "fast-100-labels", "teach", "laptop-metaworld"),
    "From stored episodes": ("offline",),
    "For experiments on a CPU": ("laptop", "quickstart", "laptop-study"),
    "The published experiments, at full size": (
        *("pebble", "bpref-walker", "bpref-quadruped", "bpref-button-press", "bpref-sweep-into"),
        *("paper", "paper-table2", "paper-table3", "pixels-walker"),
    ),
    "Bandits": ("bandit", "bandit-paper"),
    "To check an installation": ("smoke", "smoke-human", "smoke-study"),
}
COLUMNS = ("runs", "steps", "pairs", "time")
LEGEND = (
    "Steps and pairs are those of the largest run. The time is a rough estimate for all the runs "
    "on one CPU core, without start-up, videos or waits for people. `pbrl plan NAME` has more."
)


class Entry(TypedDict):
    """One preset, as `pbrl presets --json` prints it. A bandit has no steps or pairs."""

    name: str
    group: str
    purpose: str
    method: str
    runs: int
    steps: int | None
    pairs: int | None
    needs_people: bool
    core_hours: float


def entries() -> list[Entry]:
    """All the presets, the cheapest first."""
    found = (_entry(name, group) for group, names in GROUPS.items() for name in names)
    return sorted(found, key=lambda entry: entry["core_hours"])


def grouped(found: Sequence[Entry]) -> Iterator[tuple[str, list[Entry]]]:
    """Each group's title, with its presets."""
    by_name = {entry["name"]: entry for entry in found}
    return ((group, [by_name[name] for name in names]) for group, names in GROUPS.items())


def cells(entry: Entry) -> list[str]:
    """What is shown under `COLUMNS`."""
    counts = (entry["runs"], entry["steps"], entry["pairs"])
    shown = ["-" if count is None else f"{count:,}" for count in counts]
    return [*shown, duration(3600 * entry["core_hours"])]


def describe(found: Sequence[Entry]) -> Group:
    """A table for each group, for a terminal."""
    shown: list[RenderableType] = []
    for group, listed in grouped(found):
        rows = ([e["name"], f"{e['purpose']}\n{e['method']}", *cells(e)] for e in listed)
        made = table(["preset", "purpose and method"], COLUMNS, rows)
        made.columns[0].no_wrap = True
        shown += [group, made, ""]
    return Group(*shown, LEGEND)


def _entry(name: str, group: str) -> Entry:
    spec = read_spec(name)
    conditions, trains = spec.settings.values(), kind_of(spec).has_policies
    seconds = [each.seconds for each in estimates(spec)]
    return Entry(
        name=name,
        group=group,
        purpose=preset_purpose(name),
        method=method_of(spec),
        runs=len(seconds),
        steps=max(each.steps for each in conditions) if trains else None,
        pairs=max(sum(round_sizes(each)) for each in conditions) if trains else None,
        needs_people=any(labeller_of(each).is_waited_for for each in conditions),
        core_hours=round(sum(seconds) / 3600, 4),
    )
