"""Reading a file with the columns state, action and rating."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.bandit.files import STATE_COLUMN, ArmName, ArmNumbering, open_table
from orchestrator.errors import BadInput, quoted
from orchestrator.labelling.vote_files import LARGEST_RATING
from orchestrator.user_files.user_tables import Table, decimal
from pbrl.bandit.data import Ratings

_COLUMNS = {**STATE_COLUMN, "action": ("action", "actionid", "arm"), "rating": ("rating", "score")}
_MAYBE_THOUSANDS = re.compile(r"[+\u2212-]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class RatingsFile:
    """A file's ratings, with its arms numbered as they first appear."""

    arms: list[ArmName]
    ratings: Ratings


def read_ratings(path: str, allowed_actions: Sequence[str] | None) -> RatingsFile:
    """Read the file, or say which of its lines is wrong."""
    arms = array("q")
    ratings = array("d")
    with open_table(path, _COLUMNS) as source:
        numbering = ArmNumbering(source, allowed_actions)
        parser = _RatingParser(source)
        state_at, action_at, rating_at = (source.header.columns[name] for name in _COLUMNS)
        width = len(source.header.words)
        known_arms: dict[ArmName, int] = {}  # By their cells as they are written, spaces and all.
        decimal_mark = ""
        for row in source.rows:
            # A million rows take a second only if most take this short cut: a known arm, and a
            # plain number with a decimal mark that the file is known to use.
            arm = known_arms.get((row[state_at], row[action_at])) if len(row) == width else None
            if arm is not None:
                text = row[rating_at]
                if text.removeprefix("-").replace(decimal_mark, "", 1).isdecimal():
                    rating = float(text.replace(",", "."))
                    if abs(rating) <= LARGEST_RATING:
                        arms.append(arm)
                        ratings.append(rating)
                        continue
            if cells := source.tidy(row):
                arm = numbering.number(cells[state_at], cells[action_at], row)
                arms.append(arm)
                ratings.append(parser.parse(cells[rating_at], row))
                known_arms[row[state_at], row[action_at]] = arm
                decimal_mark = min(parser.decimal_marks, default="")
        parser.refuse_ambiguous()
    if not arms:
        raise BadInput(f"{path}: holds no ratings")
    return RatingsFile(numbering.names, Ratings(np.array(arms), np.array(ratings)))


class _RatingParser:
    """Reads 3.5 and 3,5. Whether 1,250 is a fraction is left for the rest of the file to show."""

    def __init__(self, source: Table) -> None:
        self._table = source
        self.decimal_marks: set[str] = set()  # Those seen where they cannot stand for thousands.
        self._first_ambiguous: dict[str, str] = {}  # By mark, where a message should point.

    def parse(self, text: str, row: Sequence[str]) -> float:
        """The rating, with any mark read as a decimal one."""
        value = decimal(text)
        if value is None:
            problem = f"{quoted(text)} is not a number like 3.5 or 3,5" if text else "is empty"
            raise BadInput(f"{self._table.where(row)}: the rating {problem}")
        if abs(value) > LARGEST_RATING:
            raise BadInput(
                f"{self._table.where(row)}: the rating is beyond the limit of {LARGEST_RATING:g}"
            )
        for mark in ".,":
            if mark not in text:
                continue
            if not _MAYBE_THOUSANDS.fullmatch(text):
                self.decimal_marks.add(mark)
            elif mark not in self._first_ambiguous:
                self._first_ambiguous[mark] = f"{self._table.where(row)}: the rating {quoted(text)}"
        return value

    def refuse_ambiguous(self) -> None:
        """At the end of the file, refuse a mark that could still stand for thousands."""
        usual_mark = "," if self._table.header.separator == ";" else "."
        all_marks = self.decimal_marks | self._first_ambiguous.keys()
        for mark, place in self._first_ambiguous.items():
            if mark not in self.decimal_marks and all_marks != {usual_mark}:
                raise BadInput(
                    f"{place} could be thousands or a fraction; leave out marks for thousands, "
                    "or add a 0 to the fraction"
                )
