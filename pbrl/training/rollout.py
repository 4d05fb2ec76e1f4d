"""Collecting experience and evaluating a policy."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pbrl.agents.acting import Policy
from pbrl.compute.streams import Streams
from pbrl.data.transitions import Transitions
from pbrl.envs import family_of, make_env
from pbrl.envs.actions import ActionSpace
from pbrl.envs.base import Env
from pbrl.labellers import labeller_of
from pbrl.plugins import Unusable
from pbrl.settings import Settings


class Outcome(NamedTuple):
    """How an episode went."""

    true_return: float  # NaN if the task has no reward.
    success: bool | None  # Whether the task was solved at any step. None if it does not say.


class _Row(NamedTuple):
    """One row of `Transitions`."""

    row: int
    episode: int
    episode_seed: int
    observation: np.ndarray
    action: np.ndarray
    next_observation: np.ndarray
    true_reward: float
    terminal: bool
    truncated: bool
    pose: np.ndarray


class Rollout:
    """Steps an environment. It may serve one run after another."""

    _env: Env
    _observation: np.ndarray
    _aside: "Rollout | None" = None
    _made_from: object = None  # What decided the environment that it has.
    succeeded: bool | None = None  # Of the latest episode, so far.

    def begin(self, task: str, settings: Settings, streams: Streams, step: int) -> ActionSpace:
        """Start a new episode at `step`, leaving nothing of before. Gives the task's actions."""
        # Making one takes up to a second. Ours are known to keep nothing from episode to episode.
        made_from = task, settings.action_repeat, settings.arguments("task")
        if not (family_of(task).is_built_in and made_from == self._made_from):
            self.close()
            self._env = make_env(task, settings)
            self._made_from = made_from
        self._task = task
        self._settings = settings
        self._successes: list[bool | None] = []
        self._needs_reward = labeller_of(settings).needs_task_reward and not settings.data
        self._episode_rows = settings.agent_steps(settings.time_limit(self._env.has_time_limit))
        self._streams = streams
        self._noise = streams.numpy("actions", step)
        self._row = settings.agent_steps(step)
        self._reset(streams.short("episode", self._row))
        return self._env.actions

    def close(self) -> None:
        """Close the environment, if there is one."""
        self._made_from = None
        if env := vars(self).pop("_env", None):
            env.close()
        if aside := vars(self).pop("_aside", None):
            aside.close()

    def input_names(self) -> list[str]:
        """What each number of an observation is called, and then each of an action."""
        return self._env.input_names()

    def collect(self, policy: Policy | None, agent_steps: int) -> Transitions:
        """The next rows, under `policy` or, without one, under uniformly random actions."""
        if policy:
            draws = policy.sample_noise((agent_steps, self._env.actions.size), self._noise)
        elif correlation := self._settings.explore.correlation:
            draws = self._env.actions.wander(agent_steps, self._noise, correlation)
        else:
            draws = self._env.actions.sample(agent_steps, self._noise)
        rows = []
        for draw in draws:
            rows.append(self._step(self._act(policy, draw) if policy else draw))
            if self._ended:
                self._successes.append(self.succeeded)
                self._reset(self._streams.short("episode", self._row))
        return _table(rows)

    def take_successes(self) -> list[bool | None]:
        """Of each episode that has ended since the last call."""
        taken, self._successes = self._successes, []
        return taken

    def evaluate(self, policy: Policy, episode: int) -> Outcome:
        """One episode without action noise. Collecting ends with this."""
        rows = self.play(policy, episode)
        return Outcome(float(sum(rows.true_reward)), self.succeeded)

    def aside(self) -> "Rollout":
        """A second one, in which to evaluate without disturbing the training episode."""
        self._aside = self._aside or Rollout()
        return self._aside

    def play(self, policy: Policy, episode: int) -> Transitions:
        """The rows of the episode that `evaluate` sums."""
        self._row = 0
        self._reset(self._streams.short("evaluation", episode))
        rows = []
        while not self._ended:
            rows.append(self._step(self._act(policy, None)))
        return _table(rows)

    def _act(self, policy: Policy, noise: np.ndarray | None) -> np.ndarray:
        return self._env.actions.nearest(policy.act(self._observation, noise))

    def _step(self, action: np.ndarray) -> _Row:
        pose = self._env.pose()
        step = self._env.step(action)
        has_reward = math.isfinite(step.reward)
        if self._needs_reward and not has_reward:
            raise Unusable(
                f"{self._task} gave no finite reward; only people, or a teacher of your own, "
                "can label a task that has none"
            )
        out_of_time = self._row + 1 - self._episode == self._episode_rows
        row = _Row(
            row=self._row,
            episode=self._episode,
            episode_seed=self._seed,
            observation=self._observation,
            action=action,
            next_observation=step.observation,
            true_reward=step.reward if has_reward else math.nan,
            terminal=step.terminal,
            truncated=step.truncated or out_of_time,
            pose=pose,
        )
        self._observation = step.observation
        self._row += 1
        if step.success is not None:
            self.succeeded = self.succeeded or step.success
        self._ended = row.terminal or row.truncated
        return row

    def _reset(self, seed: int) -> None:
        self._episode = self._row
        self._seed = seed
        self._ended = False
        self.succeeded = None
        self._observation = self._env.reset(seed)


def rewards_under(task: str, settings: Settings, rows: Transitions) -> Iterator[float]:
    """What each row earns in a task that differs in its reward alone, found by doing it again."""
    env = make_env(task, settings)
    for index, action in enumerate(rows.action):
        if rows.row[index] == rows.episode[index]:
            env.reset(int(rows.episode_seed[index]))
        yield env.step(action).reward


def _table(rows: list[_Row]) -> Transitions:
    return Transitions(*(np.array(column) for column in zip(*rows, strict=True)))
