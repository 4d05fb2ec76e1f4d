"""Reading votes from a plain table, or from the results of MTurk, Toloka or Label Studio.

Every value stays the text that it is, so an id such as `007` or `NA` is never changed.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from orchestrator.errors import BadInput, quoted
from orchestrator.labelling.annotators import annotator_name, name_key
from orchestrator.system.user_tables import (
    Header,
    Names,
    decimal,
    read_sheets,
    table,
    unguarded,
    word,
    yes_or_no,
)

LARGEST_RATING = 1e15
UNNAMED = "(unnamed)"

_COLUMNS = {
    "pair": ("pairid", "inputpairid", "pair", "segmentid", "segment"),
    "annotator": (
        "annotator",
        "annotatorid",
        "workerid",
        "assignmentworkerid",
        "worker",
        "rater",
        "prolificpid",
        "participantid",
        "participant",
    ),
    "choice": ("choice", "answerchoice", "outputchoice", "outputresult", "answer", "vote"),
    "rating": ("rating", "answerrating", "outputrating"),
    "answers": ("answertaskanswers",),  # MTurk's crowd-form puts them all in one cell, as JSON.
    "state": ("state",),
    "action": ("action",),
    "status": ("assignmentstatus",),
    "counted": ("counted",),  # This and the next are of our own export.
    "time": ("time",),
    "seconds": ("seconds", "worktimeinseconds"),
}
# Our spelling of each choice, by the ways in which people write it.
CHOICES = {
    "left": "left",
    "right": "right",
    **dict.fromkeys(["equal", "tie", "tied", "same", "draw"], "equal"),
    **dict.fromkeys(["cannottell", "canttell", "unsure", "notsure"], "cannot_tell"),
}
_NO_TIME = ("", "na", "nan", "none", "null")  # As `word` spells them, so "-" and "N/A" too.
_REFUSED = ("rejected", "skipped", "expired")  # States of a platform's assignment.


class Row(NamedTuple):
    """One vote of a file, checked, with its choice in our own spelling."""

    where: str  # The file and the line, for a message.
    pair_id: str
    annotator: str
    choice: str
    seconds: float | None
    under_rating: bool  # A number in any other column could also be a code for a side.
    time: str  # When it was given, as the file has it.


class _RawVote(NamedTuple):
    """One vote as the file has it. What it lacks is empty."""

    where: str
    pair_id: str
    annotator: str
    choice: str
    seconds: str
    under_rating: bool = False
    time: str = ""


class VoteFile(NamedTuple):
    """The votes in a file."""

    rows: list[Row]
    repeats: int  # Rows that are left out, since they say again what the same person has said.


def read_votes(
    path: str,
    annotator: str | None = None,
    *,
    lower_ids: bool = False,
    pair_columns: Names | None = None,
) -> VoteFile:
    """Return each person's vote on each pair, or raise BadInput.

    `annotator` stands in where the file names none. With `UNNAMED`, each such row is a vote.
    Our own pairs' ids are in lower case, and `lower_ids` reads them so however they were typed.
    Given `pair_columns`, a pair's id is its cells in those, with a line break between them.
    """
    sheets = read_sheets(path)
    text = sheets.get(path, "")
    is_json_list = not pair_columns and re.match(r"\s*\[\s*[{\]]", text)
    found = _label_studio_votes(text, path) if is_json_list else _table_votes(sheets, pair_columns)
    rows = [_checked(vote, annotator) for vote in found]
    if not rows:
        raise BadInput(f"{path}: holds no votes")
    if lower_ids:
        rows = [row._replace(pair_id=row.pair_id.lower()) for row in rows]
    distinct = list(_without_repeats(_with_one_spelling(rows)))
    return VoteFile(distinct, len(rows) - len(distinct))


def written_time(time: float) -> str:
    """Return a vote's time as our own export writes it."""
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")


def _with_one_spelling(rows: Iterable[Row]) -> Iterator[Row]:
    """Spell each person's name as it first appears."""
    first: dict[str, str] = {}
    for row in rows:
        yield row._replace(annotator=first.setdefault(name_key(row.annotator), row.annotator))


def _without_repeats(rows: Iterable[Row]) -> Iterator[Row]:
    seen: dict[tuple[str, str], Row] = {}
    for row in rows:
        first = (
            row if row.annotator == UNNAMED else seen.setdefault((row.pair_id, row.annotator), row)
        )
        if first.choice != row.choice:
            raise BadInput(
                f"{row.where}: {quoted(row.annotator)} answers this pair otherwise at {first.where}"
            )
        if first is row:
            yield row


def _choice(text: str) -> str | None:
    """Return a choice or a rating in our own spelling, or None if the text is neither."""
    number = decimal(text)
    if number is None:
        return CHOICES.get(word(text))
    return f"{number:.15g}" if abs(number) <= LARGEST_RATING else None


def _compares(choices: Iterable[str]) -> bool:
    """Return whether any of these compares a pair.

    If one does, a number beside them answers another question, such as how sure the person is.
    """
    return any(_choice(each) in ("left", "right", "equal") for each in choices)


def _checked(vote: _RawVote, default_annotator: str | None) -> Row:
    where = vote.where
    if not vote.pair_id:
        raise BadInput(f"{where}: the pair_id is empty")
    name = unguarded(vote.annotator) or default_annotator
    if not name:
        raise BadInput(f"{where}: no annotator; fill that column, or name one with --annotator")
    if not vote.choice:
        raise BadInput(f"{where}: the choice is empty; fill it in, or clear the annotator too")
    choice = _choice(vote.choice)
    if not choice:
        allowed = "a number" if vote.under_rating else "left, right, equal"
        raise BadInput(f"{where}: the choice {quoted(vote.choice)} is not {allowed} or cannot tell")
    seconds = _seconds(vote.seconds, where)
    name = annotator_name(name, where)
    return Row(where, vote.pair_id, name, choice, seconds, vote.under_rating, vote.time)


def _seconds(text: str, where: str) -> float | None:
    """People may be paid by their time, so one that cannot be read is not taken for none."""
    seconds = decimal(text)
    if seconds is not None and 0 <= seconds < 1e9:
        return seconds
    if word(text) in _NO_TIME:
        return None
    raise BadInput(f"{where}: {quoted(text)} is not a number of seconds; write one, or nothing")


def _radio_options(header: Header) -> dict[int, str]:
    """Return the options by column, where MTurk has written one True/False column for each."""
    options = {}
    for place, cell in enumerate(header.cells):
        match = re.fullmatch(r"answer\..+\.(.+)", cell.strip(), re.I)
        if match and _choice(match[1]):
            options[place] = match[1]
    if _compares(options.values()):
        return {place: name for place, name in options.items() if decimal(name) is None}
    return options


def _usable(pair_columns: Names | None, header: Header) -> bool:
    roles = header.columns.keys()
    names_the_pair = "pair" in roles or roles >= {"state", "action", "rating"}
    if pair_columns:
        names_the_pair = roles >= pair_columns.keys()
    return names_the_pair and bool(
        roles & {"choice", "rating", "answers"} or _radio_options(header)
    )


def _table_votes(sheets: Mapping[str, str], pair_columns: Names | None) -> Iterator[_RawVote]:
    """Leaves out the rows that are no vote: refused or uncounted, control tasks, or left blank."""
    names, usable = {**_COLUMNS, **(pair_columns or {})}, partial(_usable, pair_columns)
    wanted = ", ".join([*(pair_columns or ["pair_id", "annotator"]), "choice"])
    with table(sheets, names, usable, wanted) as found:
        header = found.header
        options = _radio_options(header)
        # Beside a choice, a column named `rating` is about something else.
        compares = "choice" in header.columns or _compares(options.values())
        under_rating = "rating" in header.columns and not compares
        # Toloka fills these in for its control tasks.
        golden = [i for i, cell in enumerate(header.cells) if cell.lower().startswith("golden:")]
        for raw in found.rows:
            cells = found.tidy(raw)
            if not cells or any(cells[place] for place in golden):
                continue
            where = found.where(raw)
            row = {role: cells[place] for role, place in header.columns.items()}
            if "choice" in row:
                choice = row["choice"]
            elif under_rating and row["rating"]:
                choice = row["rating"]
            elif row.get("answers"):
                choice = _in_task_answers(row["answers"], where)
            else:
                boxes = {name: cells[place] for place, name in options.items()}
                choice = " and ".join(_ticked(boxes, where))
            annotator = row.get("annotator", "")
            refused = row.get("status", "").lower() in _REFUSED
            counts = yes_or_no(row.get("counted") or "true", f"{where}: counted")
            if (choice or annotator) and counts and not refused:
                yield _RawVote(
                    where=where,
                    pair_id=_pair_id(row, pair_columns),
                    annotator=annotator,
                    choice=choice,
                    seconds=row.get("seconds", ""),
                    under_rating=under_rating,
                    time=row.get("time", ""),
                )


def _in_task_answers(cell: str, where: str) -> str:
    """Return the choice in a cell such as `[{"choice": {"left": true, "right": false}}]`."""
    try:
        fields = [value for form in json.loads(cell) for value in form.values()]
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise BadInput(f"{where}: Answer.taskAnswers is not the JSON that MTurk writes") from None
    given = []
    for value in fields:
        options = (
            value if isinstance(value, dict) else {value if isinstance(value, str) else "": True}
        )
        given += _ticked(options, where)
    return _joined(given)


def _ticked(boxes: Mapping[str, object], where: str) -> list[str]:
    """Return the choices whose box says yes."""
    return [
        name
        for name, value in boxes.items()
        if _choice(name) and value and yes_or_no(str(value), f"{where}: the box for {quoted(name)}")
    ]


def _joined(chosen: list[str]) -> str:
    """Return all that was chosen as one text, which is no choice if there are several."""
    if _compares(chosen):
        chosen = [each for each in chosen if decimal(each) is None]
    return " and ".join(chosen)


def _pair_id(row: Mapping[str, str], pair_columns: Names | None) -> str:
    """A bandit's ratings have no pair, so there the state and the action name what was rated."""
    if pair_columns:
        return "\n".join(row[role] for role in pair_columns)
    if "pair" in row:
        return row["pair"]
    return repr((row["state"], row["action"])) if row["action"] else ""


def _label_studio_votes(text: str, path: str) -> Iterator[_RawVote]:
    try:
        tasks = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not valid JSON: {error}") from None
    for number, task in enumerate(tasks, 1):
        where = f"{path}, task {number}"
        try:
            for annotation in task["annotations"]:
                cancelled = str(annotation.get("was_cancelled") or False)
                if not yes_or_no(cancelled, f"{where}: was_cancelled") and annotation["result"]:
                    yield _annotation(where, task, annotation)
        except (KeyError, TypeError, AttributeError):
            raise BadInput(
                f"{where}: expected Label Studio's full JSON export, with data.pair_id, "
                "and annotations that have completed_by and a result"
            ) from None


def _annotation(where: str, task: Mapping[str, Any], annotation: Mapping[str, Any]) -> _RawVote:
    who = annotation["completed_by"]
    if isinstance(who, dict):
        who = who.get("email") or who["id"]
    chosen: list[str] = []
    for result in annotation["result"]:
        value = result["value"]
        single = [str(value[key]) for key in ("selected", "rating") if key in value]
        chosen += single or value.get("choices", [])
    return _RawVote(
        where=where,
        pair_id=str(task["data"]["pair_id"]).strip(),
        annotator="" if who is None else str(who),
        choice=_joined(chosen),
        seconds=str(annotation.get("lead_time")),
    )
