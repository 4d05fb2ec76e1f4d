"""Reading votes from a plain table, or from the results of MTurk, Toloka or Label Studio.

Every value stays the text that it is, so an id such as `007` or `NA` is never changed.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from orchestrator.errors import BadInput, quoted
from orchestrator.labelling.annotators import annotator_name
from orchestrator.user_files.sheets import unguarded
from orchestrator.user_files.user_tables import Header, decimal, read_text, table, word

LARGEST_RATING = 1e15

_COLUMNS = {
    "pair": ("pairid", "inputpairid", "pair", "segmentid", "segment"),
    "annotator": ("annotator", "annotatorid", "workerid", "assignmentworkerid", "worker", "rater"),
    "choice": ("choice", "answerchoice", "outputchoice", "outputresult", "answer", "vote"),
    "rating": ("rating", "answerrating", "outputrating"),
    "state": ("state",),
    "action": ("action",),
    "status": ("assignmentstatus",),
    "counted": ("counted",),  # Of our own export.
    "seconds": ("seconds", "worktimeinseconds"),
}
CHOICES = {
    "left": "left",
    "right": "right",
    **dict.fromkeys(["equal", "tie", "tied", "same", "draw"], "equal"),
    **dict.fromkeys(["cannottell", "canttell", "unsure", "notsure"], "cannot_tell"),
}
_LEFT_OUT = ("rejected", "skipped", "expired")


class Row(NamedTuple):
    where: str
    pair_id: str
    annotator: str
    choice: str
    seconds: float | None
    under_rating: bool  # A number in any other column could also be a code for a side.


def read_votes(path: str, annotator: str | None = None) -> list[Row]:
    """All the votes in the file, or BadInput. `annotator` stands in where the file names none."""
    text = read_text(path)
    found = _label_studio if re.match(r"\s*\[\s*[{\]]", text) else _table
    rows = [_row(where, cells, annotator) for where, cells in found(text, path)]
    if not rows:
        raise BadInput(f"{path}: holds no votes")
    return rows


def _choice(text: str) -> str | None:
    if (number := decimal(text)) is not None:
        return f"{number:.15g}" if abs(number) <= LARGEST_RATING else None
    return CHOICES.get(word(text))


def _compares(choices: Iterable[str]) -> bool:
    """Then any number beside them answers another question, such as how sure one is."""
    return any(_choice(each) in ("left", "right", "equal") for each in choices)


def _row(where: str, cells: Mapping[str, str], annotator: str | None) -> Row:
    if not cells["pair"]:
        raise BadInput(f"{where}: the pair_id is empty")
    if not (name := unguarded(cells.get("annotator", "")) or annotator):
        raise BadInput(f"{where}: no annotator; fill that column, or name one with --annotator")
    if not cells["choice"]:
        raise BadInput(f"{where}: the choice is empty; fill it in, or clear the annotator too")
    if not (choice := _choice(cells["choice"])):
        allowed = "a number" if "rating" in cells else "left, right, equal"
        raise BadInput(
            f"{where}: the choice {quoted(cells['choice'])} is not {allowed} or cannot tell"
        )
    timed = re.fullmatch(r"\d{1,9}([.,]\d+)?", cells.get("seconds", ""))
    seconds = float(timed[0].replace(",", ".")) if timed else None
    return Row(
        where, cells["pair"], annotator_name(name, where), choice, seconds, "rating" in cells
    )


def _options(header: Header) -> dict[int, str]:
    """MTurk may write a radio group as one True/False column for each option."""
    found = (re.fullmatch(r"answer\..+\.(.+)", cell.strip(), re.I) for cell in header.cells)
    options = {i: m[1] for i, m in enumerate(found) if m and _choice(m[1])}
    if _compares(options.values()):
        return {i: name for i, name in options.items() if decimal(name) is None}
    return options


def _usable(header: Header) -> bool:
    has = header.columns.keys()
    named = "pair" in has or has >= {"state", "action", "rating"}
    return named and bool(has & {"choice", "rating"} or _options(header))


def _table(text: str, path: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Leaves out the rows that are no vote: refused or uncounted, control tasks, or left blank."""
    with table(text, path, _COLUMNS, _usable, "pair_id, annotator, choice") as found:
        header, options = found.header, _options(found.header)
        rates = "choice" not in header.columns and not _compares(options.values())
        golden = [i for i, cell in enumerate(header.cells) if cell.lower().startswith("golden:")]
        for raw in found.rows:
            if not (cells := found.tidy(raw)) or any(cells[i] for i in golden):
                continue
            row = {role: cells[column] for role, column in header.columns.items()}
            if "pair" not in row:  # A bandit's ratings.
                row["pair"] = row["action"] and repr((row["state"], row["action"]))
            if not rates:  # Then `rating` is of something else.
                row.pop("rating", None)
            if "choice" not in row:
                chosen = (name for i, name in options.items() if cells[i].lower() == "true")
                row["choice"] = row.get("rating") or " and ".join(chosen)
            refused = row.get("status", "").lower() in _LEFT_OUT
            uncounted = row.get("counted", "").lower() == "false"
            if (row["choice"] or row.get("annotator")) and not refused and not uncounted:
                yield found.where(raw), row


def _label_studio(text: str, path: str) -> Iterator[tuple[str, dict[str, str]]]:
    try:
        tasks = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not valid JSON: {error}") from None
    for number, task in enumerate(tasks, 1):
        where = f"{path}, task {number}"
        try:
            for annotation in task["annotations"]:
                if not annotation.get("was_cancelled"):
                    yield where, _annotation(task, annotation)
        except (KeyError, TypeError, AttributeError):
            raise BadInput(
                f"{where}: expected Label Studio's full JSON export, with data.pair_id, "
                "and annotations that have completed_by and a result"
            ) from None


def _annotation(task: Mapping[str, Any], annotation: Mapping[str, Any]) -> dict[str, str]:
    who = annotation["completed_by"]
    chosen: list[str] = []
    if isinstance(who, dict):
        who = who.get("email") or who["id"]
    for result in annotation["result"]:
        value = result["value"]
        single = [str(value[key]) for key in ("selected", "rating") if key in value]
        chosen += single or value.get("choices", [])
    if _compares(chosen):
        chosen = [each for each in chosen if decimal(each) is None]
    return {
        "pair": str(task["data"]["pair_id"]).strip(),
        "annotator": "" if who is None else str(who),
        "choice": " and ".join(chosen),
        "seconds": str(annotation.get("lead_time")),
    }
