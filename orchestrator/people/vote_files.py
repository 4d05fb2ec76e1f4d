"""Reading votes from a plain table, or from the results of MTurk, Toloka or Label Studio.

Every value stays the text that it is, so an id such as `007` or `NA` is never changed.
"""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from orchestrator.errors import BadInput, quoted
from orchestrator.people.annotators import annotator_name
from orchestrator.people.sheets import unguarded

MOST_BYTES = 256 * 2**20
_MOST_TITLE_LINES = 100
_SEPARATORS = ",;\t|"

# A column's names, the likeliest first, as `_word` spells them.
_COLUMNS = {
    "pair": ("pairid", "inputpairid", "pair"),
    "annotator": ("annotator", "annotatorid", "workerid", "assignmentworkerid", "worker", "rater"),
    "choice": ("choice", "answerchoice", "outputchoice", "outputresult", "answer", "vote"),
    "status": ("assignmentstatus",),
    "counted": ("counted",),  # Of our own export.
    "seconds": ("seconds", "worktimeinseconds"),
}
_CHOICES = {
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


def read_votes(path: str, annotator: str | None = None) -> list[Row]:
    """All the votes in the file, or BadInput. `annotator` stands in where the file names none."""
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise BadInput(f"{path}: larger than {MOST_BYTES // 2**20} MB, the limit; split it")
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise BadInput(f"cannot read {quoted(path)}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path}: not text in UTF-8; save it as CSV in UTF-8") from None
    found = _label_studio if re.match(r"\s*\[\s*[{\]]", text) else _table
    rows = [_row(where, cells, annotator) for where, cells in found(text, path)]
    if not rows:
        raise BadInput(f"{path}: holds no votes")
    return rows


def _word(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.lower())


def _row(where: str, cells: Mapping[str, str], annotator: str | None) -> Row:
    if not cells["pair"]:
        raise BadInput(f"{where}: the pair_id is empty")
    if not (name := unguarded(cells.get("annotator", "")) or annotator):
        raise BadInput(f"{where}: no annotator; fill that column, or name one with --annotator")
    if not cells["choice"]:
        raise BadInput(f"{where}: the choice is empty; fill it in, or clear the annotator too")
    if not (choice := _CHOICES.get(_word(cells["choice"]))):
        raise BadInput(
            f"{where}: the choice {quoted(cells['choice'])} is not "
            "left, right, equal or cannot tell"
        )
    timed = re.fullmatch(r"\d{1,9}([.,]\d+)?", cells.get("seconds", ""))
    seconds = float(timed[0].replace(",", ".")) if timed else None
    return Row(where, cells["pair"], annotator_name(name, where), choice, seconds)


class _Header:
    def __init__(self, cells: list[str]) -> None:
        self.words = words = [_word(cell) for cell in cells]
        self.columns = {
            role: words.index(found[0])
            for role, names in _COLUMNS.items()
            if (found := [name for name in names if name in words])
        }
        # MTurk may write a radio group as one True/False column for each option.
        options = {
            i: re.fullmatch(r"answer\..+\.(.+)", c.strip(), re.I) for i, c in enumerate(cells)
        }
        self._options = {i: m[1] for i, m in options.items() if m and _word(m[1]) in _CHOICES}
        self._golden = [i for i, cell in enumerate(cells) if cell.lower().startswith("golden:")]
        self.usable = "pair" in self.columns and ("choice" in self.columns or bool(self._options))

    def read(self, cells: list[str]) -> dict[str, str] | None:
        """None for a row that is no vote: refused or uncounted, a control task, or left blank."""
        cells += [""] * (len(self.words) - len(cells))
        row = {role: cells[column] for role, column in self.columns.items()}
        if "choice" not in row:
            chosen = (name for i, name in self._options.items() if cells[i].lower() == "true")
            row["choice"] = " and ".join(chosen)
        if row.get("status", "").lower() in _LEFT_OUT or any(cells[i] for i in self._golden):
            return None
        if row.get("counted", "").lower() == "false":
            return None
        again = all(_word(cells[column]) == self.words[column] for column in self.columns.values())
        return row if (row["choice"] or row.get("annotator")) and not again else None


def _table(text: str, path: str) -> Iterator[tuple[str, dict[str, str]]]:
    lines = io.StringIO(text, newline=None)
    number = 0
    try:
        for number, line in enumerate(islice(lines, _MOST_TITLE_LINES), 1):  # noqa: B007
            tried = (
                (s, _Header(next(csv.reader([line], delimiter=s, skipinitialspace=True), [])))
                for s in _SEPARATORS
            )
            if found := next((each for each in tried if each[1].usable), None):
                break
        else:
            raise BadInput(f"{path}: found no header with the columns pair_id, annotator, choice")
        separator, header = found
        for column in header.columns.values():
            if header.words.count(header.words[column]) > 1:
                raise BadInput(
                    f"{path}, line {number}: two columns are named {header.words[column]}"
                )
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        above = number
        for raw in reader:
            cells, where = [cell.strip() for cell in raw], f"{path}, line {number + 1}"
            number = above + reader.line_num
            if any(cells[len(header.words) :]):
                raise BadInput(
                    f"{where}: more values than columns; quote any that holds {separator!r}"
                )
            if row := header.read(cells):
                yield where, row
    except csv.Error as error:
        raise BadInput(f"{path}, line {number + 1}: not a table ({error})") from None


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
        chosen += [value["selected"]] if "selected" in value else value.get("choices", [])
    return {
        "pair": str(task["data"]["pair_id"]).strip(),
        "annotator": "" if who is None else str(who),
        "choice": " and ".join(chosen),
        "seconds": str(annotation.get("lead_time")),
    }
