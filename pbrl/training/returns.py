"""Keeping track of what a stage's episodes earn, under the true reward and the learned one."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from pbrl.compute.logger import MetricsLogger
from pbrl.data.transitions import Transitions
from pbrl.training.rollout import Outcome

Successes = Sequence[bool | None]  # Of each episode. None where the task did not say.

_LEAST_SPREAD = 1e-6  # Of the largest reward, or of 1 if that is more. Below it lies rounding.


def log_success_rate(logger: MetricsLogger, key: str, successes: Successes) -> None:
    """Log nothing of a task that never says. Some say so only when they have been solved."""
    if any(success is not None for success in successes):
        logger.log(key, sum(map(bool, successes)) / len(successes))


def log_return(logger: MetricsLogger, key: str, value: float, step: int | None = None) -> None:
    """Log nothing of a task that has no reward, whose returns are NaN."""
    if not np.isnan(value):
        logger.log(key, value, step)


def log_evaluation(logger: MetricsLogger, name: str, outcomes: Sequence[Outcome]) -> None:
    """Log the episodes' means as `return/NAME` and `success/NAME`."""
    returns, successes = zip(*outcomes, strict=True)
    log_return(logger, f"return/{name}", sum(returns) / len(returns))
    log_success_rate(logger, f"success/{name}", successes)


def _varies(rewards: np.ndarray) -> bool:
    return bool(np.ptp(rewards) > _LEAST_SPREAD * max(1, np.abs(rewards).max()))


class ReturnLog:
    """Logs each episode's returns as it ends, and moves the logger's step on."""

    def __init__(self, logger: MetricsLogger, action_repeat: int) -> None:
        self._logger = logger
        self._action_repeat = action_repeat
        # By episode in progress, its true and its learned return.
        self._so_far: defaultdict[int, np.ndarray] = defaultdict(lambda: np.zeros(2))
        self._true_returns: list[float] = []
        self._successes: list[bool | None] = []
        self._true_rewards: list[np.ndarray] = []
        self._learned_rewards: list[np.ndarray] = []

    def add(
        self, rows: Transitions, learned: np.ndarray | None = None, successes: Successes = ()
    ) -> None:
        """Take the next rows, with any learned reward of each, and how their episodes ended."""
        logger = self._logger
        rewards = np.zeros((len(rows), 2))
        rewards[:, 0] = rows.true_reward
        if learned is not None:
            rewards[:, 1] = learned
            self._true_rewards.append(rows.true_reward)
            self._learned_rewards.append(learned)
        for episode in set(rows.episode.tolist()):
            self._so_far[episode] += rewards[rows.episode == episode].sum(0)
        stops = (np.flatnonzero(rows.truncated | rows.terminal) + 1).tolist()
        self._successes += successes
        for stop, success in zip_longest(stops, successes):
            true_return, learned_return = self._so_far.pop(int(rows.episode[stop - 1]))
            step = logger.step + stop * self._action_repeat
            self._true_returns.append(float(true_return))
            log_return(logger, "return/true", true_return, step)
            if learned is not None:
                logger.log("return/learned", learned_return, step)
            if success is not None:
                logger.log("success/train", success, step)
        logger.step += len(rows) * self._action_repeat

    def log_stage(self) -> None:
        """Log the stage's mean return, and how the learned reward went with the true one."""
        if self._true_returns:
            mean = sum(self._true_returns) / len(self._true_returns)
            log_return(self._logger, "return/per_stage", mean)
        log_success_rate(self._logger, "success/per_stage", self._successes)
        if self._learned_rewards:
            true = np.concatenate(self._true_rewards)
            learned = np.concatenate(self._learned_rewards)
            if _varies(true) and _varies(learned):
                self._logger.log("reward/correlation", np.corrcoef(true, learned)[0, 1])
