"""Labels that refer to the rows of a data set: a vote file whose pairs are named by their rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orchestrator.datasets.episodes import Episodes
from orchestrator.errors import BadInput, quoted
from orchestrator.labelling.vote_files import UNNAMED, Row, read_votes
from orchestrator.system.terminal import counted
from orchestrator.system.user_tables import decimal
from pbrl.data.pairs import LabelledPairs, Pairs
from pbrl.feedback import feedback_of
from pbrl.feedback.votes import CHOICES, Votes, mirrored
from pbrl.settings import Settings

_PAIR_COLUMNS = {
    "left_start": ("leftstart", "inputleftstart"),
    "right_start": ("rightstart", "inputrightstart"),
    "length": ("length", "inputlength", "segmentlength"),
}
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class RowLabels:
    """One label for each pair of a file that can have one."""

    labelled: LabelledPairs
    left_out: Sequence[str]  # How many pairs, and why, for the user.


def read(path: Path, episodes: Episodes, settings: Settings) -> RowLabels:
    """Votes on one pair, on whichever sides, are aggregated as the `settings` say."""
    feedback = feedback_of(settings)
    if not feedback.is_comparison:
        raise BadInput(f"{path}: its labels compare pairs, so set feedback to preference")
    rows = read_votes(str(path), UNNAMED, pair_columns=_PAIR_COLUMNS).rows
    starts, length, votes = _votes(rows, episodes)
    label = feedback.aggregate(votes, settings.aggregation)

    file_rows, episode = episodes.file_rows, episodes.dataset.rows.episode
    first = np.searchsorted(file_rows, starts).clip(max=len(file_rows) - 1)
    last = (first + length - 1).clip(max=len(file_rows) - 1)
    is_ours = (file_rows[first] == starts).all(1)
    is_whole = ((file_rows[last] == starts + length - 1) & (episode[first] == episode[last])).all(1)
    reasons = {
        "whose rows are of another task": ~is_ours,
        "with a segment that crosses the end of an episode": is_ours & ~is_whole,
        'whose answer is "cannot tell"': is_ours & is_whole & np.isnan(label),
    }
    left_out = [
        f"{path}: left out {which.sum():,} of {counted(len(label), 'pair')}, {why}"
        for why, which in reasons.items()
        if which.any()
    ]
    kept = is_ours & is_whole & ~np.isnan(label)
    if not feedback.tells_apart(label[kept]):
        raise BadInput("\n".join([*left_out, f"{path}: its labels tell no two segments apart"]))
    pairs = Pairs.cut(episodes.dataset.rows, first[kept], length)
    return RowLabels(LabelledPairs(pairs, label[kept], np.zeros(len(pairs), int)), left_out)


def _votes(rows: Sequence[Row], episodes: Episodes) -> tuple[np.ndarray, int, Votes]:
    """The starts of each pair as it first appears, (pairs, 2), their length, and the votes."""
    pairs: dict[tuple[int, int], int] = {}
    cast, length, last_row = [], _numbers(rows[0])[2], int(episodes.file_rows[-1])
    for row in rows:
        left, right, own_length = _numbers(row)
        if not 0 < own_length <= last_row + 1:
            raise BadInput(f"{row.where}: length must be from 1 to {last_row + 1:,} rows")
        if own_length != length:
            raise BadInput(
                f"{row.where}: length is {own_length:,}, and {length:,} before; all segments must "
                "be equally long"
            )
        if max(left, right) > last_row:
            raise BadInput(
                f"{row.where}: there is no row {max(left, right):,}; those of {episodes.path} are "
                f"counted from 0 to {last_row:,}"
            )
        if row.choice not in CHOICES:
            raise BadInput(
                f"{row.where}: the choice {quoted(row.choice)} could stand for either side; write "
                "left, right, equal or cannot tell"
            )
        if left != right and (right, left) in pairs:
            cast.append((pairs[right, left], row.annotator, mirrored(row.choice)))
        else:
            cast.append((pairs.setdefault((left, right), len(pairs)), row.annotator, row.choice))
    return np.array(list(pairs)), length, Votes.of(len(pairs), cast)


def _numbers(row: Row) -> list[int]:
    numbers = []
    for name, text in zip(_PAIR_COLUMNS, row.pair_id.split("\n", 2), strict=True):
        number = None if _MAY_BE_THOUSANDS.fullmatch(text) else decimal(text)
        if number is None or number < 0 or not number.is_integer():
            raise BadInput(
                f"{row.where}: {name} is {quoted(text)}; write a whole number from 0, in digits"
            )
        numbers.append(int(number))
    return numbers
