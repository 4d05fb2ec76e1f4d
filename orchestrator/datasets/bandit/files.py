"""Reading a user's file of ratings or of comparisons."""

import re
from array import array
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from orchestrator.errors import BadInput, quoted
from orchestrator.labelling.vote_files import CHOICES, LARGEST_RATING
from orchestrator.system.user_tables import Header, Names, Table, decimal, read_sheets, table, word
from pbrl.bandit.data import Comparisons, Ratings

STATE_COLUMN: Names = {"state": ("state", "stateid", "context")}

ArmName = tuple[str, str]  # (state, action)


def open_table(path: str, columns: Names) -> AbstractContextManager[Table]:
    """Open a user's table, which must have all these columns."""

    def has_all(header: Header) -> bool:
        return len(header.columns) == len(columns)

    return table(read_sheets(path), columns, has_all, ", ".join(columns))


class ArmNumbering:
    """Numbers a file's arms in the order in which they first appear."""

    def __init__(self, source: Table, allowed_actions: Sequence[str] | None) -> None:
        self._table = source
        self._allowed = frozenset(allowed_actions or ())
        self._numbers: dict[ArmName, int] = {}

    @property
    def names(self) -> list[ArmName]:
        """The arms so far, by their numbers."""
        return list(self._numbers)

    def number(self, state: str, action: str, row: Sequence[str]) -> int:
        """The arm's number. A new arm is checked first, and `row` is named if it is refused."""
        if (state, action) not in self._numbers:
            where = self._table.where(row)
            if not (state and action):
                raise BadInput(f"{where}: the {'action' if state else 'state'} is empty")
            if self._allowed and action not in self._allowed:
                raise BadInput(f"{where}: the action {quoted(action)} is not among --actions")
            self._numbers[state, action] = len(self._numbers)
        return self._numbers[state, action]


# Reading a file with the columns state, action and rating.

_RATING_COLUMNS = {
    **STATE_COLUMN,
    "action": ("action", "actionid", "arm"),
    "rating": ("rating", "score"),
}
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
    with open_table(path, _RATING_COLUMNS) as source:
        numbering = ArmNumbering(source, allowed_actions)
        parser = _RatingParser(source)
        state_at, action_at, rating_at = (source.header.columns[name] for name in _RATING_COLUMNS)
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


# Reading a file with the columns state, left, right and choice.
#
# A choice is a side or the winner's name. Actions may themselves be called "left" and "right", so
# each row is read both ways, and the file as a whole then shows which is meant.

_COMPARISON_COLUMNS = {
    **STATE_COLUMN,
    "left": ("left",),
    "right": ("right",),
    "choice": ("choice", "winner"),
}
_LEFT_WINS = {"left": 1.0, "right": 0.0, "equal": 0.5}


@dataclass(frozen=True)
class ComparisonsFile:
    """A file's comparisons, with its arms numbered as they first appear."""

    arms: list[ArmName]
    comparisons: Comparisons  # One entry for each distinct row, so two arms may have several.
    warnings: list[str]


@dataclass(frozen=True)
class _Answer:
    """A row's arms, and what the left one wins under each reading of the choice.

    A reading is None where it is impossible, and NaN for "cannot tell".
    """

    left: int
    right: int
    by_side: float | None
    by_name: float | None

    @property
    def is_ambiguous(self) -> bool:
        return {self.by_side, self.by_name} == {0.0, 1.0}

    def left_wins(self, *, prefer_names: bool) -> float | None:
        if self.by_side is None or (prefer_names and self.by_name is not None):
            return self.by_name
        return self.by_side


def read_comparisons(path: str, allowed_actions: Sequence[str] | None) -> ComparisonsFile:
    """Read the file, or say which of its lines is wrong."""
    distinct: dict[tuple[str, ...], _Answer] = {}
    repeats: Counter[tuple[str, ...]] = Counter()
    with open_table(path, _COMPARISON_COLUMNS) as source:
        numbering = ArmNumbering(source, allowed_actions)
        columns = [source.header.columns[name] for name in _COMPARISON_COLUMNS]
        for row in source.rows:
            if cells := source.tidy(row):
                key = tuple(cells[column] for column in columns)
                if key not in distinct:
                    distinct[key] = _read_answer(key, numbering, source.where(row), row)
                repeats[key] += 1
    answers = list(distinct.values())

    warnings = []
    uses_names = any(answer.by_side is None for answer in answers)
    uses_sides = any(answer.by_name is None for answer in answers)
    if any(answer.is_ambiguous for answer in answers):
        if uses_names and uses_sides:
            raise BadInput(f"{path}: left and right are both sides and actions; use sides only")
        if not uses_names and not uses_sides:
            warnings.append('"left" and "right" as choices were read as columns, not as actions')

    left = np.array([answer.left for answer in answers], int)
    right = np.array([answer.right for answer in answers], int)
    wins = np.array([answer.left_wins(prefer_names=uses_names) for answer in answers], float)
    count = np.array(list(repeats.values()), float)
    usable = ~np.isnan(wins) & (left != right)
    if not usable.any():
        raise BadInput(f"{path}: holds no comparison of two different actions")
    if skipped := int(count[~usable].sum()):
        warnings.append(f"left out, as 'cannot tell' or of an action with itself: {skipped:,}")
    comparisons = Comparisons(left[usable], right[usable], count[usable], (wins * count)[usable])
    return ComparisonsFile(numbering.names, comparisons, warnings)


def _read_answer(
    cells: Sequence[str], numbering: ArmNumbering, where: str, row: Sequence[str]
) -> _Answer:
    state, left, right, choice = cells
    left_arm = numbering.number(state, left, row)
    right_arm = numbering.number(state, right, row)

    meaning = CHOICES.get(word(choice))
    is_a_side = meaning in ("left", "right")
    if choice in (left, right) and not is_a_side:  # An action may be called "draw".
        meaning = None
    by_side = _LEFT_WINS.get(meaning, np.nan) if meaning else None

    by_name: float | None
    if choice in (left, right):
        by_name = 1.0 if choice == left else 0.0
    else:  # "Equal" and "cannot tell" mean the same under both readings.
        by_name = None if is_a_side else by_side

    if by_side is None and by_name is None:
        raise BadInput(
            f"{where}: the choice {quoted(choice)} is not left, right, equal, cannot tell, "
            "or one of the row's two actions"
        )
    return _Answer(left_arm, right_arm, by_side, by_name)
