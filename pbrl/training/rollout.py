"""Collecting experience and evaluating a policy."""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from pbrl.agents.policies import Policy
from pbrl.compute.streams import Streams
from pbrl.data.transitions import Transitions
from pbrl.envs.suite import DmControlEnv, open_environment
from pbrl.plugins import Unusable
from pbrl.settings import Settings


class Collector(Protocol):
    """What a learner needs of a rollout, be it in this process or in another."""

    def begin(self, task: str, settings: Settings, streams: Streams, step: int) -> np.ndarray: ...

    def collect(self, policy: Policy | None, decisions: int) -> Transitions: ...

    def evaluate(self, policy: Policy, episode: int) -> float: ...


def rewards_under(task: str, action_repeat: int, rows: Transitions) -> Iterator[float]:
    """What each row earns in another task on the same body, found by doing it again."""
    environment = DmControlEnv(task, action_repeat)
    for index, action in enumerate(rows.action):
        if rows.row[index] == rows.episode[index]:
            environment.reset(int(rows.episode_seed[index]))
        yield environment.step(action)[1]


class Rollout:
    _observation: np.ndarray
    _seed: int

    def begin(self, task: str, settings: Settings, streams: Streams, step: int) -> np.ndarray:
        """Start a new episode at `step`, leaving nothing of before. Gives the actions' bounds."""
        self.close()
        self._environment = open_environment(task, settings.action_repeat)
        self._task, self._needs_reward = task, settings.needs_reward
        self._episode_rows = settings.decisions(settings.episode_steps)
        self._streams = streams
        self._noise = streams.numpy("actions", step)
        self._row = settings.decisions(step)
        self._reset()
        return self._environment.bounds

    def close(self) -> None:
        if environment := vars(self).pop("_environment", None):
            environment.close()

    def collect(self, policy: Policy | None, decisions: int) -> Transitions:
        """The next rows, under `policy` or, without one, under uniformly random actions."""
        shape = (decisions, self._environment.action_size)
        draws = self._noise.standard_normal(shape) if policy else self._noise.uniform(-1, 1, shape)
        rows = []
        for draw in draws.astype(np.float32):
            rows.append(self._step(policy.act(self._observation, draw) if policy else draw))
            if self._ended:
                self._reset()
        return _table(rows)

    def evaluate(self, policy: Policy, episode: int) -> float:
        return float(sum(self.play(policy, episode).true_reward))

    def play(self, policy: Policy, episode: int) -> Transitions:
        """One episode without action noise. Collecting ends with this."""
        self._row, rows = 0, []
        self._reset(self._streams.short("evaluation", episode))
        while not self._ended:
            rows.append(self._step(policy.act(self._observation)))
        return _table(rows)

    def _step(self, action: np.ndarray) -> tuple[object, ...]:
        """Gives the row."""
        before, pose = self._observation, self._environment.pose()
        after, reward, terminal = self._environment.step(action)
        if not math.isfinite(reward):
            if self._needs_reward:
                raise Unusable(
                    f"{self._task} gave no finite reward; only people, or a teacher of your own, "
                    "can label a task that has none"
                )
            reward = 0.0
        where = (self._row, self._episode, self._seed)
        self._observation, self._row = after, self._row + 1
        late = bool(self._environment.truncated) or self._row - self._episode == self._episode_rows
        self._ended = terminal or late
        return *where, before, action, after, reward, terminal, late, pose

    def _reset(self, seed: int | None = None) -> None:
        self._episode, self._ended = self._row, False
        self._seed = self._streams.short("episode", self._row) if seed is None else seed
        self._observation = self._environment.reset(self._seed)


def _table(rows: list[tuple[object, ...]]) -> Transitions:
    return Transitions(*(np.array(column) for column in zip(*rows, strict=True)))
