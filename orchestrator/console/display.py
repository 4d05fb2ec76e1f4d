"""Status for people: a live table on a terminal, plain lines anywhere else."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from orchestrator.experiments.metrics import Spread
from orchestrator.experiments.status import RunStatus, Status
from pbrl.settings.bandit import TASK as BANDIT

_LINE_SECONDS = 10
_COLOURS = {"running": "cyan", "done": "green", "failed": "red"}


def make_console(*, stderr: bool = False) -> Console:
    """Names and messages are printed as they are, never as markup."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 400  # A file has no edge at which to fold a table.
    return console


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(left: Sequence[str], right: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """The columns named in `left` are aligned so, and the numbers after them to the right."""
    made = Table(box=None, pad_edge=False, header_style="bold")
    for name in left:
        made.add_column(name, overflow="fold")
    for name in right:
        made.add_column(name, justify="right", no_wrap=True)
    for row in rows:
        made.add_row(*row)
    return made


def _score(value: float, task: str) -> str:
    return f"{value:.4f}" if task == BANDIT else f"{value:.1f}"


def _cells(run: RunStatus) -> tuple[str, str, str, str, str]:
    """Phase, step, return, labels and time left."""
    score = run.last_return if run.final_return is None else run.final_return
    phase = run.phase or ("waiting for a node" if run.blocked else run.state)
    return (
        f"waiting for {counted(run.votes_missing, 'vote')}" if run.votes_missing else phase,
        f"{run.step:,}/{run.steps:,}",
        "-" if score is None else _score(score, run.task),
        f"{run.labels:,}",
        "-" if run.seconds_left is None else duration(run.seconds_left),
    )


def headline(status: Status) -> str:
    runs = Counter(run.state for run in status.runs)
    return (
        f"{status.name}: {status.state}, {status.stages['done']:,} of {status.stages['total']:,} "
        f"stages; runs: {', '.join(f'{count:,} {state}' for state, count in runs.items())}"
    )


def overview(status: Status, most: int | None = None) -> RenderableType:
    """The headline, a row for each run, and the errors. Past `most` rows, busy runs go first."""
    runs = list(status.runs)
    if most is not None and len(runs) > most:
        runs = sorted(runs, key=lambda run: (not run.phase, run.state != "failed"))[:most]
    rows: list[list[str | Text]] = []
    for run in runs:
        phase, *numbers = _cells(run)
        rows.append([run.id, Text(phase, _COLOURS.get(run.state, "yellow")), *numbers])
    errors = [Text(f"{run.id}: {run.error}", "red") for run in runs if run.error and most is None]
    for why, count in Counter(run.blocked for run in status.runs if run.blocked).items():
        errors.append(Text(f"{counted(count, 'run')} cannot be placed: each {why}", "yellow"))
    warned: defaultdict[str, list[str]] = defaultdict(list)
    for run in runs if most is None else ():
        for text in run.warnings:
            warned[text].append(run.id)
    for text, names in warned.items():
        who = names[0] if len(names) == 1 else counted(len(names), "run")
        errors.append(Text(f"{who}: warning: {text}", "yellow"))
    columns = table(["run", "phase"], ["step", "return", "labels", "left"], rows)
    return Group(Text(headline(status)), columns, *errors)


def results(status: Status) -> Table | None:
    """The final returns of the finished runs, over seeds."""
    groups: defaultdict[tuple[str, str], list[RunStatus]] = defaultdict(list)
    for run in status.runs:
        groups[run.task, run.condition].append(run)
    rows = []
    for (task, condition), runs in groups.items():
        if finals := [run.final_return for run in runs if run.final_return is not None]:
            spread = Spread.of(finals)
            error = "-" if spread.standard_error is None else _score(spread.standard_error, task)
            rows.append(
                [task, condition, f"{len(finals)} of {len(runs)}", _score(spread.mean, task), error]
            )
    numbers = ["seeds", "mean final return", "standard error"]
    return table(["task", "condition"], numbers, rows) if rows else None


class Watcher:
    """Shows each status that it is given, as often as suits the output."""

    def __init__(self, console: Console, live: Live | None) -> None:
        self._console, self._live = console, live
        self._printed: dict[str, tuple[float, str]] = {}

    def show(self, status: Status) -> None:
        if self._live:
            self._live.update(overview(status, max(1, self._console.height - 4)), refresh=True)
            return
        now = time.monotonic()
        for run in status.runs:
            then, before = self._printed.get(run.id, (-math.inf, ""))
            if (run.phase or run.votes_missing or run.blocked) and now - then >= _LINE_SECONDS:
                line = "{}: {}, step {}, return {}, labels {}, time left {}".format(
                    run.id, *_cells(run)
                )
                self._printed[run.id] = now, line
                if line != before:  # A wait for people may last for weeks.
                    print(line, file=self._console.file)  # Rich takes too long over thousands.
        self._console.file.flush()


@contextmanager
def watching(console: Console) -> Iterator[Watcher]:
    if not console.is_interactive:
        yield Watcher(console, None)
        return
    with Live(Text("Starting..."), console=console, auto_refresh=False, transient=True) as live:
        live.refresh()
        yield Watcher(console, live)
