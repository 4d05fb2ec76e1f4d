"""Reading a file with the columns state, left, right and choice.

A choice is a side or the winner's name. Actions may themselves be called "left" and "right", so
each row is read both ways, and the file as a whole then shows which is meant.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.bandit.files import STATE_COLUMN, ArmName, ArmNumbering, open_table
from orchestrator.errors import BadInput, quoted
from orchestrator.labelling.vote_files import CHOICES
from orchestrator.user_files.user_tables import word
from pbrl.bandit.data import Comparisons

_COLUMNS = {**STATE_COLUMN, "left": ("left",), "right": ("right",), "choice": ("choice", "winner")}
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
    with open_table(path, _COLUMNS) as source:
        numbering = ArmNumbering(source, allowed_actions)
        columns = [source.header.columns[name] for name in _COLUMNS]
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
