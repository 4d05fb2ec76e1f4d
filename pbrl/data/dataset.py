"""Stored episodes, which an offline run has in the place of an environment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pbrl.data.pictures import Pictures
from pbrl.data.transitions import Transitions

NO_SIMULATOR = "data"  # The task of a run that has only `data`.


@dataclass(frozen=True)
class Videos:
    """The videos of a data set. A row's `pose` is the number of one, and the seconds into it."""

    read: Callable[[int], bytes]
    formats: Sequence[str]  # Of each, as FFmpeg names them.
    row_seconds: float  # The usual time from one row to the next.


@dataclass(frozen=True)
class Dataset:
    """What `data` names, once it has been checked."""

    # Counted from 0, with actions scaled as an agent has them, and NaN where there is no reward.
    rows: Transitions
    bounds: np.ndarray  # (2, size): the lowest action and the highest, in the set's own units.
    discrete: bool
    input_names: Sequence[str]  # Of each number in an observation, and then in an action.
    episode_names: Sequence[str]  # What the user's file calls each episode, in order.
    # Whether the set says what the last action of each episode led to. If it does not, the last
    # row's `next_observation` is its own observation, which is no transition: see `transitions`.
    has_last_observations: bool = True
    # The task that draws its rows, or else its videos, or else the pictures that it observes.
    shown_by: str | Videos | Pictures | None = None
    pictures: Pictures | None = None  # If its observations hold any.

    def transitions(self) -> Transitions:
        """The rows that an agent may learn from, counted anew. Segments are cut from all `rows`.

        Where an episode is cut off and the set lacks its last observation, the last row goes. To
        bootstrap from it would be a false transition, and not to bootstrap a false end. A true end
        stays, since nothing is bootstrapped there.
        """
        rows = self.rows
        if self.has_last_observations:
            return rows
        goes = rows.truncated & ~rows.terminal
        kept = replace(rows, truncated=np.roll(goes, -1) & ~rows.terminal)[~goes]
        gone_before = goes.cumsum()[~goes]
        return replace(kept, row=kept.row - gone_before, episode=kept.episode - gone_before)
