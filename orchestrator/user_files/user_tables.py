"""Tables as people save them: any usual separator, a title above the header, empty rows."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

from orchestrator.errors import BadInput, quoted

MOST_BYTES = 256 * 2**20
_MOST_TITLE_LINES = 100
_SEPARATORS = ",;\t|"
# A strict reader refuses these, so they are taken out first.
_SPACES_AFTER_A_QUOTE = re.compile(rf'" +(?=[{_SEPARATORS}\r\n]|$)')
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.I)

# For each role that a column can have: its names, the likeliest first, as `word` spells them.
Names = Mapping[str, Sequence[str]]


def read_text(path: str) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32, or raise BadInput."""
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise BadInput(f"{path}: larger than {MOST_BYTES // 2**20} MB, the limit; split it")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise BadInput(f"cannot read {quoted(path)}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path}: not text in UTF-8; save it as CSV in UTF-8") from None


def word(text: str) -> str:
    """Return text in lower case with only its letters and digits, so `Pair ID` is `pairid`."""
    return re.sub(r"[\W_]+", "", text.lower())


def decimal(text: str) -> float | None:
    """Read a number with a decimal point or comma and perhaps a typeset minus, or return None."""
    text = text.replace("\u2212", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


class Header:
    """A line read as the header of a table, which it may turn out not to be."""

    def __init__(self, line: str, separator: str, names: Names) -> None:
        self.separator = separator
        self.cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        self.words = [word(cell) for cell in self.cells]
        self.columns: dict[str, int] = {}  # The place of each role's column, if it has one.
        for role, known in names.items():
            present = [name for name in known if name in self.words]
            if present:
                self.columns[role] = self.words.index(present[0])


class Table:
    """The `lines` after a header, which is line `header_line` of its file.

    Its `rows` are as they were read, so that a caller in a hurry need not `tidy` them all.
    """

    def __init__(self, path: str, lines: Iterator[str], header: Header, header_line: int) -> None:
        self.path = path
        self.header = header
        self.header_line = header_line
        self.rows = csv.reader(
            lines, delimiter=header.separator, skipinitialspace=True, strict=True
        )

    def where(self, row: Sequence[str] = ()) -> str:
        """Return the file and the first line of the `row` that was read last, for a message."""
        last_line = self.header_line + self.rows.line_num
        line_breaks = "".join(row).rstrip().count("\n")
        return f"{self.path}, line {last_line - line_breaks}"

    def tidy(self, row: Sequence[str]) -> list[str] | None:
        """Return a stripped cell for each column, or None for an empty row or the header again."""
        cells = [cell.strip() for cell in row]
        words = self.header.words
        if any(cells[len(words) :]):
            raise BadInput(
                f"{self.where(row)}: more values than columns; "
                f"quote any that holds {self.header.separator!r}"
            )
        cells += [""] * (len(words) - len(cells))
        is_header = all(
            word(cells[place]) == words[place] for place in self.header.columns.values()
        )
        return cells if any(cells) and not is_header else None


@contextmanager
def table(
    text: str, path: str, names: Names, usable: Callable[[Header], bool], wanted: str
) -> Iterator[Table]:
    """Yield what follows the first line that is a `usable` header.

    `wanted` names the columns of such a header, for the message if there is none. Faulty CSV that
    is met inside the block becomes BadInput too.
    """
    lines = io.StringIO(_SPACES_AFTER_A_QUOTE.sub('"', text), newline=None)
    found = _find_table(lines, path, names, usable)
    if found is None:
        raise BadInput(f"{path}: found no header with the columns {wanted}")
    words = found.header.words
    for place in found.header.columns.values():
        if words.count(words[place]) > 1:
            raise BadInput(f"{found.where()}: two columns are named {words[place]}")
    try:
        yield found
    except csv.Error as error:
        raise _not_a_table(path, _first_faulty_line(lines, found), error) from None


def _find_table(
    lines: io.StringIO, path: str, names: Names, usable: Callable[[Header], bool]
) -> Table | None:
    for number, line in enumerate(islice(lines, _MOST_TITLE_LINES), 1):
        for separator in _SEPARATORS:
            try:
                header = Header(line, separator, names)
            except csv.Error as error:
                raise _not_a_table(path, number, error) from None
            if usable(header):
                return Table(path, lines, header, number)
    return None


def _first_faulty_line(lines: io.StringIO, found: Table) -> int:
    """Read the table again, since an open quote takes the reader far past the row at fault."""
    lines.seek(0)
    body = islice(lines, found.header_line, None)
    rows = Table(found.path, body, found.header, found.header_line).rows
    good_lines = 0
    with suppress(csv.Error):
        for _ in rows:
            good_lines = rows.line_num
    return found.header_line + good_lines + 1


def _not_a_table(path: str, line: int, error: csv.Error) -> BadInput:
    return BadInput(f"{path}, line {line}: not a table ({error}); is a quote left open?")
