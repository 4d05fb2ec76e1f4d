"""Reading ratings and comparisons of named actions in named states."""

import re
from array import array
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from orchestrator.errors import BadInput, quoted
from orchestrator.labelling.vote_files import CHOICES, LARGEST_RATING
from orchestrator.user_files.user_tables import Names, Table, decimal, read_text, table, word
from pbrl.bandit.data import Comparisons, Ratings

_STATE: Names = {"state": ("state", "stateid", "context")}
_RATINGS = {**_STATE, "action": ("action", "actionid", "arm"), "rating": ("rating", "score")}
_COMPARISONS = {**_STATE, "left": ("left",), "right": ("right",), "choice": ("choice", "winner")}
_WINS = {"left": 1.0, "right": 0.0, "equal": 0.5}
_THOUSANDS = re.compile(r"[+\u2212-]?[1-9]\d{0,2}[.,]\d{3}")

Arm = tuple[str, str]  # A state and an action.


class Seen:
    """The arms of a file, numbered as they first appear."""

    def __init__(self, found: Table, allowed: Sequence[str] | None) -> None:
        self.arms: dict[Arm, int] = {}
        self._table, self._allowed = found, allowed and frozenset(allowed)

    def number(self, state: str, action: str, row: Sequence[str]) -> int:
        if (state, action) not in self.arms:
            where = self._table.where(row)
            if not (state and action):
                raise BadInput(f"{where}: the {'action' if state else 'state'} is empty")
            if self._allowed and action not in self._allowed:
                raise BadInput(f"{where}: the action {quoted(action)} is not among --actions")
            self.arms[state, action] = len(self.arms)
        return self.arms[state, action]


class _Numbers:
    """Reads 3.5 and 3,5. Whether 1,250 is above a thousand is left to the rest of the file."""

    def __init__(self, found: Table) -> None:
        self._table, self.decimal = found, set[str]()
        self._doubtful: dict[str, str] = {}

    def read(self, text: str, row: Sequence[str]) -> float:
        if (value := decimal(text)) is None or abs(value) > LARGEST_RATING:
            problem = "is empty" if not text else f"{quoted(text)} is not a number like 3.5 or 3,5"
            problem = problem if value is None else f"is beyond the limit of {LARGEST_RATING:g}"
            raise BadInput(f"{self._table.where(row)}: the rating {problem}")
        for mark in (mark for mark in ".," if mark in text):
            if not _THOUSANDS.fullmatch(text):
                self.decimal.add(mark)
            elif mark not in self._doubtful:
                self._doubtful[mark] = f"{self._table.where(row)}: the rating {quoted(text)}"
        return value

    def settle(self) -> None:
        for mark, place in self._doubtful.items():
            usual = mark == ("," if self._table.header.separator == ";" else ".")
            if mark not in self.decimal and (self.decimal or len(self._doubtful) > 1 or not usual):
                raise BadInput(
                    f"{place} could be thousands or a fraction; leave out marks for thousands, "
                    "or add a 0 to the fraction"
                )


def read_ratings(path: str, actions: Sequence[str] | None) -> tuple[list[Arm], Ratings]:
    arms, ratings = array("q"), array("d")
    with _table(path, _RATINGS) as found:
        seen, numbers = Seen(found, actions), _Numbers(found)
        s, a, r = (found.header.columns[name] for name in _RATINGS)
        width, known, mark = len(found.header.words), dict[Arm, int](), ""
        for row in found.rows:
            # A million rows take a second only if most are spared the tidying.
            if len(row) == width and (arm := known.get((row[s], row[a]))) is not None:
                digits = row[r].removeprefix("-").replace(mark, "", 1)
                if (
                    digits.isdecimal()
                    and abs(x := float(row[r].replace(",", "."))) <= LARGEST_RATING
                ):
                    arms.append(arm)
                    ratings.append(x)
                    continue
            if cells := found.tidy(row):
                arms.append(seen.number(cells[s], cells[a], row))
                ratings.append(numbers.read(cells[r], row))
                known[row[s], row[a]], mark = arms[-1], min(numbers.decimal, default="")
        numbers.settle()
    if not arms:
        raise BadInput(f"{path}: holds no ratings")
    return list(seen.arms), Ratings(np.array(arms), np.array(ratings))


@dataclass(frozen=True)
class _Answer:
    left: int
    right: int
    by_side: float | None  # Left's wins, if the choice is read as a side; NaN for "cannot tell".
    by_name: float | None  # The same, if it is read as the winner's name.


def read_comparisons(
    path: str, actions: Sequence[str] | None
) -> tuple[list[Arm], Comparisons, list[str]]:
    """The last is warnings. Its entries are not yet merged."""
    answers: dict[tuple[str, ...], _Answer] = {}
    counts: Counter[tuple[str, ...]] = Counter()
    with _table(path, _COMPARISONS) as found:
        seen, columns = Seen(found, actions), [found.header.columns[k] for k in _COMPARISONS]
        for row in found.rows:
            if cells := found.tidy(row):
                if (key := tuple(cells[column] for column in columns)) not in answers:
                    answers[key] = _answer(key, seen, found.where(row), row)
                counts[key] += 1
    given, warnings = list(answers.values()), []
    # Actions may themselves be called left and right. Then the other rows say what is meant.
    named = any(each.by_side is None for each in given)
    if any(len({a.by_side, a.by_name} & {0.0, 1.0}) > 1 for a in given):
        if named and any(each.by_name is None for each in given):
            raise BadInput(f"{path}: left and right are both sides and actions; use sides only")
        if not named and all(each.by_name is not None for each in given):
            warnings.append('"left" and "right" as choices were read as columns, not as actions')
    readings = [(a.by_name, a.by_side) if named else (a.by_side, a.by_name) for a in given]
    wins = np.array([second if first is None else first for first, second in readings], float)
    left, right = np.array([(each.left, each.right) for each in given], int).reshape(-1, 2).T
    count = np.array(list(counts.values()), float)
    usable = ~np.isnan(wins) & (left != right)
    if not usable.any():
        raise BadInput(f"{path}: holds no comparison of two different actions")
    if skipped := int(count[~usable].sum()):
        warnings.append(f"left out, as 'cannot tell' or of an action with itself: {skipped:,}")
    data = Comparisons(left[usable], right[usable], count[usable], (wins * count)[usable])
    return list(seen.arms), data, warnings


def _answer(cells: Sequence[str], seen: Seen, where: str, row: Sequence[str]) -> _Answer:
    state, left, right, choice = cells
    arms = [seen.number(state, action, row) for action in (left, right)]
    side = CHOICES.get(word(choice))
    if choice in (left, right) and side not in ("left", "right"):  # An action may be called "draw".
        side = None
    by_side = _WINS.get(side, np.nan) if side else None
    by_name = {right: 0.0, left: 1.0}.get(choice, None if side in ("left", "right") else by_side)
    if by_side is None and by_name is None:
        raise BadInput(
            f"{where}: the choice {quoted(choice)} is not left, right, equal, cannot tell, "
            "or one of the row's two actions"
        )
    return _Answer(arms[0], arms[1], by_side, by_name)


def _table(path: str, names: Names) -> AbstractContextManager[Table]:
    return table(
        read_text(path), path, names, lambda h: len(h.columns) == len(names), ", ".join(names)
    )
