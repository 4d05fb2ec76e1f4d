"""A run's reward learner: making it, calling it, checking what it gives, and its state."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pbrl.compute.tensors import modules_of
from pbrl.data.effects import Effects
from pbrl.data.pairs import LabelledPairs
from pbrl.data.pictures import flat
from pbrl.data.transitions import Transitions
from pbrl.feedback import feedback_of
from pbrl.plugins import Part, state
from pbrl.plugins.part import apart
from pbrl.rewards import learner_kind
from pbrl.rewards.base import LearnerSetup, RewardLearner, segment_inputs

_BLOCK = 1024  # Rows predicted at a time: the activations stay in the cache.
_BLOCK_NUMBERS = 2**22  # Fewer rows, if their observations have more than this.
_LONGEST_HISTORY = 1000


class RewardModel:
    """The only caller of a `RewardLearner`, be it ours or a user's."""

    def __init__(self, setup: LearnerSetup, seed: int) -> None:
        self.setup = setup
        with apart(seed):
            self.part = Part("reward.learner", setup.settings, learner_kind(setup.settings).path)
            methods = ("fit", "predict", "state_dict", "load_state_dict")
            self.learner: RewardLearner = self.part.make(setup, methods=methods)
        modules_of(self.learner).eval()
        self.history: int | None = getattr(self.learner, "history", None)
        if type(self.history) is not int:  # Such as a list of past losses.
            self.history = None
        elif not 1 <= self.history <= _LONGEST_HISTORY:
            raise self.part.fault(
                f"needs a history of 1 to {_LONGEST_HISTORY:,}; got {self.history}"
            )
        numbers = setup.observation_size * (self.history or 1)
        self._block = min(_BLOCK, -(-_BLOCK_NUMBERS // numbers))
        self.training_only: tuple[str, ...] = getattr(self.learner, "training_only", ())

    @classmethod
    def load(cls, setup: LearnerSetup, saved: Mapping[str, Tensor]) -> Self:
        """The learner with this `model_state`, and with the `training_state` if that is there."""
        loaded = cls(setup, seed=0)
        with apart(seed=0), loaded.part.running():
            found = state.unpack(saved, "learner", setup.device)
            if state.has(saved, "training"):
                found |= state.unpack(saved, "training", setup.device)
            elif loaded.training_only:
                fresh = loaded.learner.state_dict()
                found |= {key: fresh[key] for key in filter(loaded._only_trains, fresh)}
            loaded.learner.load_state_dict(found)
        return loaded

    def copy(self, *, to_train: bool) -> Self:
        """Another that is just the same, as a store would give it back."""
        return self.load(
            self.setup, self.model_state() | (self.training_state() if to_train else {})
        )

    def model_state(self) -> dict[str, Tensor]:
        """What it takes to predict rewards. It is kept for each round."""
        keeps = (lambda key: not self._only_trains(key)) if self.training_only else None
        return self.part.packed(self.learner, "learner", self.setup.device, keeps)

    def training_state(self) -> dict[str, Tensor]:
        """What only further training needs. It is kept until the next round."""
        if not self.training_only:
            return {}
        return self.part.packed(self.learner, "training", self.setup.device, self._only_trains)

    def has(self, method: str) -> bool:
        """Whether the learner has one of the optional methods."""
        return callable(getattr(self.learner, method, None))

    def learn(self, method: str, given: object) -> Iterator[None]:
        """Call `fit`, `before_round` or `observe`, in training mode."""
        modules_of(self.learner).train()
        yield from self.part.steps(self.learner, method, given)
        modules_of(self.learner).eval()

    def latest_metrics(self) -> dict[str, float]:
        """Its metrics of the latest fit or pretraining, if it has any."""
        with self.part.running():
            return dict(getattr(self.learner, "latest_metrics", dict)())

    def effects(self) -> Effects | None:
        """After a fit: how the reward depends on each input, if the learner can tell."""
        found = getattr(self.learner, "effects", None)
        return found if isinstance(found, Effects) else None

    @torch.no_grad()
    def of_rows(
        self, rows: Transitions, *, only: np.ndarray | None = None, beliefs: bool = False
    ) -> Tensor:
        """(members, steps): the rewards of `rows.with_rests()`.

        Given the numbers of `only` some rows, the others serve as their history. With `beliefs`, a
        learner's `predict_for_queries` is used if it has one.
        """
        steps = rows.with_rests()
        columns = steps.observation, steps.action
        wanted = np.arange(len(steps))
        if only is not None:
            wanted = wanted[np.isin(steps.row, only)]  # A rest has its last row's number.
        method = "predict_for_queries" if beliefs and self.has("predict_for_queries") else "predict"

        found = []
        for start in range(0, len(wanted), self._block):
            chosen = wanted[start : start + self._block]
            if self.history:
                window, real = _windows(rows, chosen, self.history)
                inputs = [*(flat(column[window]) * real[..., None] for column in columns), real]
            else:
                inputs = [flat(column[chosen]) for column in columns]
            found.append(self.rewards(*map(self._tensor, inputs), method=method))
        return torch.cat(found, 1)

    @torch.no_grad()
    def of_segments(
        self, observation: np.ndarray, action: np.ndarray, method: str = "predict"
    ) -> Tensor:
        """From (..., length, size) to (members, ..., length)."""
        length = action.shape[-2]
        columns = [each.reshape(-1, length, each.shape[-1]) for each in (observation, action)]
        size = -(-self._block // length)
        blocks = (
            [self._tensor(each[start : start + size]) for each in columns]
            for start in range(0, len(columns[0]), size)
        )
        inputs = (segment_inputs(seen, done, self.history) for seen, done in blocks)
        found = [
            self.rewards(*(each.flatten(0, 1) for each in block), method=method) for block in inputs
        ]
        return torch.cat(found, 1).view(-1, *action.shape[:-1])

    def accuracy(self, data: LabelledPairs) -> float | None:
        """How often it orders segments as these labels do, if they order any."""
        returns = self.of_segments(data.pairs.observation, data.pairs.action).sum(-1)
        return feedback_of(self.setup.settings).accuracy(data.label, returns.cpu().numpy())

    def rewards(self, *inputs: Tensor, method: str = "predict") -> Tensor:
        """(members, rows): what the learner predicts, once it has been checked."""
        predict: Callable[..., Any] = getattr(self.learner, method)
        with self.part.running():
            rewards = predict(*inputs)
        rows = inputs[0].shape[0]
        if not isinstance(rewards, Tensor) or rewards.dim() > 2 or rewards.shape[-1:] != (rows,):
            given = tuple(rewards.shape) if isinstance(rewards, Tensor) else type(rewards).__name__
            raise self.part.fault(
                f"must predict a tensor of ({rows},) or (members, {rows}) for {rows} rows; "
                f"got {given}",
                predict,
            )
        rewards = (rewards if rewards.dim() == 2 else rewards[None]).float()
        if not torch.compiler.is_exporting() and not math.isfinite(rewards.detach().sum()):
            raise self.part.fault("predicted a reward of NaN or infinity", predict)
        return rewards

    def _only_trains(self, key: str) -> bool:
        return key.partition(".")[0] in self.training_only

    def _tensor(self, array: np.ndarray) -> Tensor:
        kind = torch.float32 if array.dtype.kind in "fu" else None
        return torch.tensor(array, dtype=kind, device=self.setup.device).contiguous()


def _windows(rows: Transitions, chosen: np.ndarray, history: int) -> tuple[np.ndarray, np.ndarray]:
    """(chosen, history): the indices in `rows.with_rests()` up to each, and which are real."""
    is_rest = chosen >= len(rows)
    last = chosen.copy()  # The last row that was played.
    last[is_rest] = np.flatnonzero(rows.terminal)[chosen[is_rest] - len(rows)]
    window = (last + is_rest)[:, None] + np.arange(1 - history, 1)
    real = (window >= 0) & (rows.episode.take(window, mode="clip") == rows.episode[last, None])
    window[:, -1], real[:, -1] = chosen, True
    return window.clip(0), real
