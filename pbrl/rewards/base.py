"""The interface of a reward learner, for ours and users' alike. See docs/own-methods.md."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pbrl.data.pairs import LabelledPairs
from pbrl.data.pictures import Pictures, flat
from pbrl.data.transitions import Transitions
from pbrl.plugins import metrics
from pbrl.settings import Settings

ReadRows = Callable[[], Transitions]  # Rows take time to load, so a learner asks if it needs them.


@dataclass(frozen=True)
class LearnerSetup:
    """What a reward learner is made from."""

    observation_size: int
    action_size: int
    feedback: str  # "preference" or "rating"
    device: torch.device
    settings: Settings = field(default_factory=Settings)  # The condition's.
    pictures: Pictures | None = None  # Where they lie in an observation, if it has any.

    log = staticmethod(metrics.log)


@dataclass(frozen=True)
class Labels:
    """All of a run's labels so far. A pair keeps its place as later rounds add to them.

    For a learner with a `history`, each step of a segment is a window of that many rows.
    Observations that are all pictures stay bytes here, since as floats they might not fit.
    """

    observation: Tensor  # (pairs, sides, length, observation size), or (..., history, size)
    action: Tensor  # (pairs, sides, length, action size), likewise
    label: Tensor  # (pairs,): the probability that left is better, or the rating
    round: Tensor  # (pairs,): the round that asked, counted from 1; 0 for `start.labels`
    mask: Tensor | None  # With a history, (pairs, sides, length, history): which rows are real.
    recent: ReadRows  # The recent episodes, without their true rewards.
    read_agent: Callable[[], Any]
    read_oracle_label: Callable[[], Tensor]

    @staticmethod
    def of(
        data: LabelledPairs,
        device: torch.device,
        recent: ReadRows,
        history: int | None = None,
        agent: Callable[[], Any] = lambda: None,
        oracle: Callable[[LabelledPairs], np.ndarray] = lambda data: np.full(len(data), np.nan),
    ) -> "Labels":
        """These labels as tensors. The functions are called only if a part asks."""

        def tensor(array: np.ndarray) -> Tensor:
            kind = torch.uint8 if array.dtype == np.uint8 else torch.float32
            return torch.tensor(array, dtype=kind, device=device)

        inputs = segment_inputs(tensor(data.pairs.observation), tensor(data.pairs.action), history)
        return Labels(
            observation=inputs[0],
            action=inputs[1],
            label=tensor(data.label),
            round=torch.tensor(data.round, device=device),
            mask=inputs[2] if history else None,
            recent=lambda: recent().unrewarded(),
            read_agent=cache(agent),
            read_oracle_label=cache(lambda: tensor(oracle(data))),
        )

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The arguments of `predict` for every step: observation, action and any mask."""
        return (self.observation, self.action, *([] if self.mask is None else [self.mask]))

    @property
    def agent(self) -> Any:
        """A copy of the agent as it is now, or None in `pbrl fit`, which has none."""
        return self.read_agent()

    def unlabelled(self) -> tuple[Tensor, Tensor]:
        """The observations and the actions of the recent episodes, each (rows, size)."""
        rows, like = self.recent(), self.label
        return like.new_tensor(flat(rows.observation)), like.new_tensor(rows.action)


class RewardLearner(Protocol):
    """What `reward.learner` names: a class that is made from a `LearnerSetup` and its arguments.

    It may also have any of these:

    - `history = N`. `predict` then gets each row with the N - 1 before it, (rows, N, size), and as
      a third argument a mask, (rows, N), which is false before the episode began;
    - `observe(replay)`, which is called after each chunk of the exploration;
    - `before_round(replay)`, which is called before each round's pairs are chosen, with a function
      that reads the run's `Transitions`;
    - `predict_for_queries(observation, action)`, which queries see in place of `predict`;
    - `effects`, the `Effects` of the latest fit;
    - `latest_metrics()`, which gives metrics of the latest fit or pretraining by their full names;
    - `training_only`, the attributes that only further training needs. They are neither kept for
      each round nor exported.
    """

    def fit(self, labels: Labels, /) -> Iterator[None] | None:
        """Learn from all the labels so far. It may yield now and then, to show progress."""

    def predict(self, observation: Tensor, action: Tensor, /) -> Tensor:
        """From (rows, size) to the rewards, (rows,), or to each member's, (members, rows)."""

    def state_dict(self) -> Mapping[str, Any]:
        """All that it must remember."""

    def load_state_dict(self, state: Any, /) -> object:
        """Take that back."""


def segment_inputs(observation: Tensor, action: Tensor, history: int | None) -> tuple[Tensor, ...]:
    """Segments, (..., length, size), as a learner takes them.

    A window reaches back no further than its segment, since the labeller has seen no more.
    """
    if not history:
        return observation, action
    real = torch.ones_like(action[..., :1], dtype=torch.bool)
    *windows, mask = (
        pad(each, (0, 0, history - 1, 0)).unfold(-2, history, 1).mT
        for each in (observation, action, real)
    )
    return *windows, mask[..., 0]
