"""Status for people: a live table on a terminal, plain lines anywhere else."""

import math
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from orchestrator.experiments.metrics import Spread
from orchestrator.experiments.snapshot import Status
from orchestrator.spec.kinds import kind_of_task
from orchestrator.store.schemas import ConditionCode, JudgingStatus, RunStatus
from orchestrator.system.terminal import counted, duration, table

MIXED_MARK = "(mixed code)"  # Follows the name of a condition that mixes versions of users' code.

_LINE_SECONDS = 10  # The least between two plain lines about one run.
_COLOURS = {"running": "cyan", "done": "green", "failed": "red"}
_WITHOUT_REWARD = {"answers predicted": ("accuracy", ".0%"), "agreement": ("agreement", "z.2f")}
_JUDGING_PHASES = {"play": "playing", "render": "filming", "label": "asking"}


class _Cells(NamedTuple):
    """What is shown of one run."""

    phase: str
    step: str
    score: str
    labels: str
    time_left: str


def _score(value: float, task: str) -> str:
    return f"{value:.{kind_of_task(task).return_decimals}f}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _any_success(status: Status) -> bool:
    """Whether the tables need columns for the success rate."""
    return any(run.final_success is not None for run in status.runs)


def _of_labels(status: Status) -> dict[str, Callable[[Sequence[RunStatus]], str]]:
    """Where some task has no return: the columns that the labels give, each as a mean over runs."""

    def mean_of(field: str, form: str, runs: Sequence[RunStatus]) -> str:
        values = [value for run in runs if (value := getattr(run, field)) is not None]
        return format(statistics.fmean(values), form) if values else "-"

    unscored = set(status.unscored)
    runs = [run for run in status.runs if run.task in unscored]
    return {
        heading: partial(mean_of, field, form)
        for heading, (field, form) in _WITHOUT_REWARD.items()
        if mean_of(field, form, runs) != "-"
    }


def _any_return(status: Status) -> bool:
    return any(run.last_return is not None or run.final_return is not None for run in status.runs)


def _phase(run: RunStatus) -> str:
    if run.votes_missing and not run.phase:  # With a lag, it trains while a round is open.
        return f"waiting for {counted(run.votes_missing, 'vote')}"
    if run.phase:
        return run.phase
    return "waiting for a node" if run.blocked else run.state


def _cells(run: RunStatus) -> _Cells:
    score = run.last_return if run.final_return is None else run.final_return
    return _Cells(
        phase=_phase(run),
        step=f"{run.step:,}/{run.steps:,}",
        score="-" if score is None else _score(score, run.task),
        labels=f"{run.labels:,}",
        time_left="-" if run.seconds_left is None else duration(run.seconds_left),
    )


def headline(status: Status) -> str:
    """Return the whole experiment's status in one line."""
    states = Counter(run.state for run in status.runs)
    runs = ", ".join(f"{count:,} {state}" for state, count in states.items())
    stages = f"{status.stages['done']:,} of {status.stages['total']:,} stages"
    return f"{status.name}: {status.state}, {stages}; runs: {runs}"


def overview(status: Status, most: int | None = None) -> RenderableType:
    """Return the headline, a row for each run, and the errors and warnings.

    To fit a screen, give the `most` rows. Then busy runs go first, and failed ones next, and the
    errors and warnings are left out.
    """
    runs = list(status.runs)
    if most is not None and len(runs) > most:
        runs = sorted(runs, key=lambda run: (not run.phase, run.state != "failed"))[:most]
    with_success, of_labels = _any_success(status), _of_labels(status)
    with_return = _any_return(status) or not of_labels
    rows: list[list[str | Text]] = []
    for run in runs:
        cells = _cells(run)
        phase = Text(cells.phase, _COLOURS.get(run.state, "yellow"))
        scores = [cells.score] * with_return + [_percent(run.final_success)] * with_success
        scores += [cell([run]) for cell in of_labels.values()]
        rows.append([run.id, phase, cells.step, *scores, cells.labels, cells.time_left])
    notes = [*map(_judging_note, status.judging), *_placement_notes(status.runs)]
    if most is None:
        notes = [*_errors(runs), *notes, *_warnings(runs), *_mixed_code(status)]
    score_names = ["return"] * with_return + ["success"] * with_success + list(of_labels)
    columns = table(["run", "phase"], ["step", *score_names, "labels", "left"], rows)
    return Group(Text(headline(status)), columns, *notes)


def _errors(runs: Sequence[RunStatus]) -> list[Text]:
    return [Text(f"{run.id}: {run.error}", "red") for run in runs if run.error]


def _judging_note(judging: JudgingStatus) -> Text:
    state, phase = judging["state"], judging["phase"]
    words = {"pending": "follows the runs", "waiting": "waiting for votes"}.get(state, state)
    if state == "running" and phase:
        words = _JUDGING_PHASES[phase]
    line = f"Judging of {judging['task']}, {counted(judging['pairs'], 'pair')}: {words}"
    return Text(": ".join(filter(None, [line, judging["error"]])), _COLOURS.get(state, "yellow"))


def _placement_notes(runs: Sequence[RunStatus]) -> list[Text]:
    reasons = Counter(run.blocked for run in runs if run.blocked)
    return [
        Text(f"{counted(count, 'run')} cannot be placed: each {why}", "yellow")
        for why, count in reasons.items()
    ]


def _warnings(runs: Sequence[RunStatus]) -> list[Text]:
    """Give each warning once, however many runs have it."""
    warned: defaultdict[str, list[str]] = defaultdict(list)
    for run in runs:
        for warning in run.warnings:
            warned[warning].append(run.id)
    notes = []
    for warning, names in warned.items():
        who = names[0] if len(names) == 1 else counted(len(names), "run")
        notes.append(Text(f"{who}: warning: {warning}", "yellow"))
    return notes


def _mixed_code(status: Status) -> list[Text]:
    return [
        Text(f"{each['task']}/{each['condition']}: warning: {mixture(each)}", "yellow")
        for each in status.mixed
    ]


def mixture(code: ConditionCode) -> str:
    """Return which versions of the user's code a condition mixes, in words."""
    versions = ", ".join(use["version"] or "one that has no copy" for use in code["uses"])
    return f"its runs mix {len(code['uses'])} versions of your code ({versions})"


def results(status: Status) -> Table | None:
    """Return a table of the final results over seeds, or None if no run has finished."""
    mixed = {(each["task"], each["condition"]) for each in status.mixed}
    with_success, of_labels = _any_success(status), _of_labels(status)
    with_return = _any_return(status) or not of_labels
    rows = []
    for (task, condition), runs in status.by_condition().items():
        finals = [run.final_return for run in runs if run.final_return is not None]
        finished = sum(run.state == "done" for run in runs)
        if not finished:
            continue
        spread = Spread.of(finals) if finals else None  # A task may have no reward.
        numbers = (spread.mean, spread.standard_error) if spread else (None, None)
        returns = ["-" if each is None else _score(each, task) for each in numbers]
        label = f"{condition} {MIXED_MARK}" if (task, condition) in mixed else condition
        success = [_success_cell(runs)] if with_success else []
        known = [cell([run for run in runs if run.state == "done"]) for cell in of_labels.values()]
        scores = [*returns * with_return, *success, *known]
        rows.append([task, label, f"{finished} of {len(runs)}", *scores])
    headings = ["seeds", *["mean final return", "standard error"] * with_return]
    headings += ["success ± standard error"] * with_success + list(of_labels)
    return table(["task", "condition"], headings, rows) if rows else None


def _success_cell(runs: Sequence[RunStatus]) -> str:
    """The runs' mean final success rate, with its standard error if there is one."""
    rates = [run.final_success for run in runs if run.final_success is not None]
    if not rates:
        return "-"
    spread = Spread.of(rates)
    text = _percent(spread.mean)
    if spread.standard_error is not None:
        text += f" ± {_percent(spread.standard_error)}"
    if len(rates) < sum(run.state == "done" for run in runs):
        text += f" (reported by {len(rates)})"
    return text


def _line(run: RunStatus) -> str:
    cells = _cells(run)
    score = f"return {cells.score}"
    if cells.score == "-" and run.accuracy is not None:
        score = f"answers predicted {run.accuracy:.0%}"
    return (
        f"{run.id}: {cells.phase}, step {cells.step}, {score}, "
        f"labels {cells.labels}, time left {cells.time_left}"
    )


class Watcher:
    """Shows each status that it is given, as often as suits the output."""

    def __init__(self, console: Console, live: Live | None) -> None:
        self._console = console
        self._live = live
        self._last_line: dict[str, str] = {}  # By run, as is the next.
        self._last_time: dict[str, float] = {}

    def show(self, status: Status) -> None:
        """Redraw the live table, or else print a line for each active run that is due one."""
        if self._live:
            self._live.update(
                overview(status, max(1, self._console.height - 4 - len(status.judging))),
                refresh=True,
            )
            return
        now = time.monotonic()
        for run in status.runs:
            active = run.phase or run.votes_missing or run.blocked
            if active and now - self._last_time.get(run.id, -math.inf) >= _LINE_SECONDS:
                self._last_time[run.id] = now
                self._print_if_changed(run.id, _line(run))
        for judging in status.judging:
            if judging["phase"]:
                self._print_if_changed(judging["stage"], _judging_note(judging).plain)
        self._console.file.flush()

    def _print_if_changed(self, name: str, line: str) -> None:
        if line != self._last_line.get(name):  # A wait for people may last for weeks.
            self._last_line[name] = line
            print(line, file=self._console.file)  # Rich takes too long over thousands.


@contextmanager
def watching(console: Console) -> Iterator[Watcher]:
    """Yield a watcher for this console. A live table is wiped at the end."""
    if not console.is_interactive:
        yield Watcher(console, None)
        return
    with Live(Text("Starting..."), console=console, auto_refresh=False, transient=True) as live:
        live.refresh()
        yield Watcher(console, live)
