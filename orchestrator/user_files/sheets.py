"""Tables for spreadsheets, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA = r"'*\s*[=+\-@]"


def guarded(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA, cell) else cell


def unguarded(cell: str) -> str:
    """Take away the apostrophe that `guarded` put there, and no other."""
    return cell[1:] if re.match(f"'{_FORMULA}", cell) else cell


def sheet(columns: Sequence[str], rows: Iterable[Sequence[object]], separator: str = ",") -> bytes:
    """Return a CSV file in UTF-8, with a header and with every cell guarded."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(columns)
    writer.writerows(map(guarded, row) for row in rows)
    return text.getvalue().encode()
