"""Collecting experience and evaluating a policy."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pbrl.agents.acting import Policy
from pbrl.compute.streams import Streams
from pbrl.data.pictures import Pictures
from pbrl.data.transitions import Transitions
from pbrl.envs import make_env
from pbrl.envs.actions import ActionSpace
from pbrl.envs.copies import Copies, LocalCopies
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


@dataclass
class _Episode:
    """The one that a copy of the environment is in."""

    first: int  # The row on which it began.
    seed: int
    row: int  # Its next.
    observation: np.ndarray
    succeeded: bool | None = None


def order_of_play(rows: int, copies: int) -> np.ndarray:
    """The rows of a stretch of training, counted from its first, in the order that they are played.

    The copies take turns, but each has a block of consecutive rows. So a stored episode lies in one
    piece, however many others were played beside it.
    """
    step, copy = np.divmod(np.arange(rows), copies)
    return np.asarray(copy * (rows // copies) + np.minimum(copy, rows % copies) + step)


def oldest_first(rows: Transitions, copies: int) -> Transitions:
    """The episodes of a stretch of training, each in one piece, in the order that they began."""
    if copies == 1:
        return rows
    turn = np.argsort(order_of_play(len(rows), copies))
    return rows[np.argsort(turn[rows.episode - rows.row[0]], kind="stable")]


class Rollout:
    """Plays episodes in copies of an environment. It may serve one run after another."""

    def __init__(self, remote: Callable[[], Copies] | None = None) -> None:
        """`remote` makes what steps the copies of a run that has `rollout.workers`."""
        self._here = LocalCopies()
        self._remote = remote
        self._elsewhere = remote() if remote else None
        self._aside: Rollout | None = None
        self.pictures: Pictures | None = None  # Of the task that it has begun.
        self.succeeded: bool | None = None  # Of the episode that `play` has given last.

    def begin(
        self, task: str, settings: Settings, streams: Streams, step: int, until: int | None = None
    ) -> ActionSpace:
        """Start new episodes at `step`, leaving nothing of before. Gives the task's actions.

        It takes `rollout.envs` copies to collect up to `until`, and otherwise one.
        """
        first = settings.agent_steps(step)
        rows = settings.agent_steps(until - step) if until else 1
        count = min(settings.rollout.envs, rows)
        self._copies = (self._elsewhere if settings.rollout.workers else None) or self._here
        self._facts = self._copies.make(task, settings, range(count))
        self.pictures = Pictures.of(self._facts.parts, settings.pixels.frames)
        self._task = task
        self._settings = settings
        self._successes: list[bool | None] = []
        self._needs_reward = labeller_of(settings).needs_task_reward and not settings.data
        self._episode_rows = settings.agent_steps(settings.time_limit(self._facts.has_time_limit))
        self._streams = streams
        self._noise = streams.numpy("actions", step)
        self._turn = 0  # The copy that is next.
        self._episodes: dict[int, _Episode] = {}
        self._reset(dict(enumerate((first + order_of_play(rows, count)[:count]).tolist())))
        return self._facts.actions

    def close(self) -> None:
        """Close the environments."""
        for each in (self._here, self._elsewhere, self._aside):
            if each:
                each.close()

    def aside(self) -> "Rollout":
        """A second one, in which to evaluate without disturbing the training episodes."""
        self._aside = self._aside or Rollout(self._remote)
        return self._aside

    def input_names(self) -> list[str]:
        """What each number of an observation is called, and then each of an action."""
        return self._facts.input_names

    def collect(self, policy: Policy | None, agent_steps: int) -> Transitions:
        """The next rows in their order of play, under `policy` or else under random actions."""
        draws, count = self._draws(policy, agent_steps), len(self._episodes)
        rows: list[_Row] = []
        while left := agent_steps - len(rows):
            copies = range(self._turn, min(count, self._turn + left))
            drawn = draws[len(rows) : len(rows) + len(copies)]
            played = self._step(copies, self._act(policy, copies, drawn) if policy else drawn)
            rows += played.values()
            self._turn = copies.stop % count
            if ended := {n: r.row + 1 for n, r in played.items() if r.terminal or r.truncated}:
                self._successes += [self._episodes[copy].succeeded for copy in ended]
                self._reset(ended)
        return _table(rows)

    def take_successes(self) -> list[bool | None]:
        """Of each episode that has ended since the last call."""
        taken, self._successes = self._successes, []
        return taken

    def evaluate(self, policy: Policy, episode: int) -> Outcome:
        """One episode without action noise. Collecting ends with this."""
        rows = self.play(policy, episode)
        return Outcome(float(sum(rows.true_reward)), self.succeeded)

    def play(self, policy: Policy, episode: int) -> Transitions:
        """The rows of the episode that `evaluate` sums."""
        seed, alone = self._streams.short("evaluation", episode), range(1)
        self._episodes[0] = _Episode(0, seed, 0, self._seen(self._copies.reset({0: seed})[0]))
        rows: list[_Row] = []
        while not (rows and (rows[-1].terminal or rows[-1].truncated)):
            rows += self._step(alone, self._act(policy, alone, None)).values()
        self.succeeded = self._episodes[0].succeeded
        return _table(rows)

    def _draws(self, policy: Policy | None, count: int) -> np.ndarray:
        """A row for each step: the policy's noise, or else the action itself."""
        actions, copies = self._facts.actions, len(self._episodes)
        if policy:
            return policy.sample_noise((count, actions.size), self._noise)
        if not (correlation := self._settings.explore.correlation):
            return actions.sample(count, self._noise)
        draws = np.empty((count, actions.size), np.float32)
        for own in (draws[copy::copies] for copy in range(min(copies, count))):
            own[:] = actions.wander(len(own), self._noise, correlation)
        return draws

    def _act(self, policy: Policy, copies: range, noise: np.ndarray | None) -> np.ndarray:
        observations = np.array([self._episodes[copy].observation for copy in copies])
        return self._facts.actions.nearest(policy.act(observations, noise))

    def _step(self, copies: range, actions: np.ndarray) -> dict[int, _Row]:
        moved, played = self._copies.step(dict(zip(copies, actions, strict=True))), {}
        for copy, action in zip(copies, actions, strict=True):
            (pose, step), episode = moved[copy], self._episodes[copy]
            has_reward = math.isfinite(step.reward)
            if self._needs_reward and not has_reward:
                raise Unusable(
                    f"{self._task} gave no finite reward; only people, or a teacher of your own, "
                    "can label a task that has none"
                )
            following = self._seen(step.observation, episode.observation)
            out_of_time = episode.row + 1 - episode.first == self._episode_rows
            played[copy] = _Row(
                row=episode.row,
                episode=episode.first,
                episode_seed=episode.seed,
                observation=episode.observation,
                action=action,
                next_observation=following,
                true_reward=step.reward if has_reward else math.nan,
                terminal=step.terminal,
                truncated=step.truncated or out_of_time,
                pose=pose,
            )
            episode.observation = following
            episode.row += 1
            if step.success is not None:
                episode.succeeded = episode.succeeded or step.success
        return played

    def _reset(self, rows: dict[int, int]) -> None:
        """Begin an episode in each of these copies, on its row."""
        seeds = {copy: self._streams.short("episode", row) for copy, row in rows.items()}
        found = self._copies.reset(seeds)
        for copy, row in rows.items():
            self._episodes[copy] = _Episode(row, seeds[copy], row, self._seen(found[copy]))

    def _seen(self, moment: np.ndarray, before: np.ndarray | None = None) -> np.ndarray:
        return self.pictures.stacked(moment, before) if self.pictures else moment


def rewards_under(task: str, settings: Settings, rows: Transitions) -> Iterator[float]:
    """What each row earns in a task that differs in its reward alone, found by doing it again."""
    env = make_env(task, replace(settings, observation="state"))
    for index, action in enumerate(rows.action):
        if rows.row[index] == rows.episode[index]:
            env.reset(int(rows.episode_seed[index]))
        yield env.step(action).reward


def _table(rows: list[_Row]) -> Transitions:
    return Transitions(*(np.array(column) for column in zip(*rows, strict=True)))
