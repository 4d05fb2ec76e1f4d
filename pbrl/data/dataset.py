"""Stored episodes, which an offline run has in the place of an environment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pbrl.data.transitions import Transitions

NO_SIMULATOR = "data"  # The task of a run that has only `data`.


@dataclass(frozen=True)
class Dataset:
    """What `data` names, once it has been checked."""

    # Counted from 0, with actions scaled as an agent has them, and NaN where there is no reward.
    rows: Transitions
    bounds: np.ndarray  # (2, size): the lowest action and the highest, in the set's own units.
    discrete: bool
    input_names: Sequence[str]  # Of each number in an observation, and then in an action.
    episode_names: Sequence[str]  # What the user's file calls each episode, in order.
