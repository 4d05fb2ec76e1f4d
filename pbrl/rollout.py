"""Collecting experience and evaluating a policy."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from pbrl.acting import Policy
from pbrl.environment import Environment
from pbrl.settings import Settings
from pbrl.streams import Streams
from pbrl.transitions import Transitions


class Collector(Protocol):
    """What a learner needs of a rollout, be it in this process or in another."""

    def begin(self, task: str, settings: Settings, streams: Streams, step: int) -> None: ...

    def collect(self, policy: Policy | None, decisions: int) -> Transitions: ...

    def evaluate(self, policy: Policy, episode: int) -> float: ...


def rewards_under(task: str, action_repeat: int, rows: Transitions) -> Iterator[float]:
    """What each row earns in another task on the same body, found by doing it again."""
    environment = Environment(task, action_repeat)
    for index, action in enumerate(rows.action):
        if rows.row[index] == rows.episode[index]:
            environment.reset(int(rows.episode_seed[index]))
        yield environment.step(action)[1]


class Rollout:
    _observation: np.ndarray

    def begin(self, task: str, settings: Settings, streams: Streams, step: int) -> None:
        """Start a new episode at `step`. Nothing of what came before is left."""
        self._environment = Environment(task, settings.action_repeat)
        self._episode_rows = settings.decisions(settings.episode_steps)
        self._streams = streams
        self._noise = streams.numpy("actions", step)
        self._row = settings.decisions(step)
        self._reset()

    def collect(self, policy: Policy | None, decisions: int) -> Transitions:
        """The next rows, under `policy` or, without one, under uniformly random actions."""
        shape = (decisions, self._environment.action_size)
        draws = self._noise.standard_normal(shape) if policy else self._noise.uniform(-1, 1, shape)
        rows = []
        for draw in draws.astype(np.float32):
            before, pose = self._observation, self._environment.pose()
            action = policy.act(before, draw) if policy else draw
            after, reward, terminal = self._environment.step(action)
            where = (self._row, self._episode, self._seed)
            rows.append((*where, before, action, after, reward, terminal, pose))
            self._observation = after
            self._row += 1
            if terminal or self._row - self._episode == self._episode_rows:
                self._reset()
        return Transitions(*(np.array(column) for column in zip(*rows, strict=True)))

    def evaluate(self, policy: Policy, episode: int) -> float:
        """The true return of one episode without action noise. Collecting ends with this."""
        observation = self._environment.reset(self._streams.short("evaluation", episode))
        total = 0.0
        for _ in range(self._episode_rows):
            observation, reward, terminal = self._environment.step(policy.act(observation))
            total += reward
            if terminal:
                break
        return total

    def _reset(self) -> None:
        self._episode = self._row
        self._seed = self._streams.short("episode", self._row)
        self._observation = self._environment.reset(self._seed)
