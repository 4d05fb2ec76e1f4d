"""`pbrl list`: a line for each experiment in a store."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from rich.table import Table

from orchestrator.errors import first_few
from orchestrator.experiments.experiment import Experiment, all_experiments
from orchestrator.experiments.metrics import Spread
from orchestrator.experiments.sessions import latest_session
from orchestrator.experiments.snapshot import Status
from orchestrator.experiments.status import read_status
from orchestrator.spec.kinds import kind_of_task
from orchestrator.store import layout
from orchestrator.store.base import Store
from orchestrator.system.terminal import size, table

_MOST_RESULTS = 5  # In the table, for one experiment.


def entries(store: Store) -> list[dict[str, Any]]:
    """As `--json` prints them, the oldest first."""
    experiments, unreadable = all_experiments(store)
    found = list(map(_entry, experiments))
    for name, error in unreadable.items():
        stored = store.size(layout.experiment_folder(name))
        found.append({"name": name, "state": "damaged", "bytes": stored, "error": error})
    return found


def describe(found: list[dict[str, Any]]) -> Table:
    """The entries, for people."""
    words = ["name", "state", "created", "last run", "tasks", "final return ± standard error"]
    return table(words, ["runs done", "size"], map(_row, found))


def _row(entry: dict[str, Any]) -> list[str]:
    if "error" in entry:
        return [entry["name"], entry["state"], "", "", "", entry["error"], "", size(entry["bytes"])]
    return [
        entry["name"],
        entry["state"],
        *(f"{datetime.fromisoformat(entry[key]):%Y-%m-%d %H:%M}" for key in ("created", "updated")),
        _cell(entry["tasks"]),
        _cell([_in_words(each, entry) for each in entry["results"]]),
        f"{entry['runs_done']:,} of {entry['runs']:,}",
        size(entry["bytes"]),
    ]


def _entry(experiment: Experiment) -> dict[str, Any]:
    status, lease = read_status(experiment), latest_session(experiment).lease()
    return {
        "name": experiment.name,
        "state": status.state,
        "created": _date(experiment.created),
        "updated": _date(lease.heartbeat if lease else experiment.created),
        "tasks": list(experiment.spec.tasks),
        "conditions": list(experiment.spec.conditions),
        "runs": len(status.runs),
        "runs_done": sum(run.state == "done" for run in status.runs),
        "results": list(_results(status)),
        "bytes": experiment.store.size(experiment.folder),
        "forked_from": experiment.forked_from,
    }


def _results(status: Status) -> Iterator[dict[str, Any]]:
    for (task, condition), runs in status.by_condition().items():
        if finals := [run.final_return for run in runs if run.final_return is not None]:
            spread = Spread.of(finals)
            yield {
                "task": task,
                "condition": condition,
                "runs": len(finals),
                "final_return": spread.mean,
                "standard_error": spread.standard_error,
            }


def _in_words(result: dict[str, Any], entry: dict[str, Any]) -> str:
    decimals = kind_of_task(result["task"]).return_decimals
    text = f"{result['final_return']:.{decimals}f}"
    if result["standard_error"] is not None:
        text += f" ± {result['standard_error']:.{decimals}f}"
    which = f"{result['task']}/" if len(entry["tasks"]) > 1 else ""
    return f"{which}{result['condition']}: {text}"


def _cell(lines: list[str]) -> str:
    return "\n".join(first_few(lines, _MOST_RESULTS)) or "-"


def _date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")
