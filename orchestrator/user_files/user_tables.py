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
_SPACES_AFTER_A_QUOTE = re.compile(
    rf'" +(?=[{_SEPARATORS}\r\n]|$)'
)  # A strict reader refuses them.
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.I)

Names = Mapping[str, Sequence[str]]  # Each column's, the likeliest first, as `word` spells them.


def read_text(path: str) -> str:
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
    return re.sub(r"[\W_]+", "", text.lower())


def decimal(text: str) -> float | None:
    """With a decimal point or comma, and perhaps a typeset minus."""
    text = text.replace("\u2212", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


class Header:
    def __init__(self, line: str, separator: str, names: Names) -> None:
        self.separator = separator
        self.cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        self.words = words = [word(cell) for cell in self.cells]
        self.columns = {
            role: words.index(found[0])
            for role, known in names.items()
            if (found := [name for name in known if name in words])
        }


class Table:
    """Its `rows` are as they were read, so that a caller in a hurry need not `tidy` them all."""

    def __init__(self, path: str, lines: Iterator[str], header: Header, number: int) -> None:
        self.path, self.header, self._above = path, header, number
        self.rows = csv.reader(
            lines, delimiter=header.separator, skipinitialspace=True, strict=True
        )

    def where(self, row: Sequence[str] = ()) -> str:
        """Of the row that was read last."""
        last = self._above + self.rows.line_num
        return f"{self.path}, line {last - ''.join(row).rstrip().count(chr(10))}"

    def tidy(self, row: Sequence[str]) -> list[str] | None:
        """A cell for each column, without spaces; None for an empty row, or the header again."""
        cells, words = [cell.strip() for cell in row], self.header.words
        if any(cells[len(words) :]):
            raise BadInput(
                f"{self.where(row)}: more values than columns; "
                f"quote any that holds {self.header.separator!r}"
            )
        cells += [""] * (len(words) - len(cells))
        again = all(word(cells[n]) == words[n] for n in self.header.columns.values())
        return cells if any(cells) and not again else None


@contextmanager
def table(
    text: str, path: str, names: Names, usable: Callable[[Header], bool], wanted: str
) -> Iterator[Table]:
    """What follows the first line that is a `usable` header; `wanted` names the columns of one."""
    lines, found, number = io.StringIO(_SPACES_AFTER_A_QUOTE.sub('"', text), newline=None), None, 0
    try:
        for number, line in enumerate(islice(lines, _MOST_TITLE_LINES), 1):  # noqa: B007
            if header := next(filter(usable, (Header(line, s, names) for s in _SEPARATORS)), None):
                break
        else:
            raise BadInput(f"{path}: found no header with the columns {wanted}")
        found = Table(path, lines, header, number)
        for name in (header.words[column] for column in header.columns.values()):
            if header.words.count(name) > 1:
                raise BadInput(f"{found.where()}: two columns are named {name}")
        yield found
    except csv.Error as error:
        if found:  # The reader may have come far past the row at fault, so it reads again.
            lines.seek(0)
            rows, above = (
                Table(path, islice(lines, number, None), found.header, number).rows,
                number,
            )
            number += 1
            with suppress(csv.Error):
                for _ in rows:
                    number = above + rows.line_num + 1
        raise BadInput(
            f"{path}, line {number}: not a table ({error}); is a quote left open?"
        ) from None
