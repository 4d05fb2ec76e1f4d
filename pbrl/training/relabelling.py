"""Giving the replay's rows the rewards that the agent learns from."""

from functools import cache
from statistics import fmean

import numpy as np
import torch

from pbrl.agents.replay import Replay
from pbrl.data.pairs import LabelledPairs
from pbrl.data.transitions import Transitions
from pbrl.labellers import labeller_of
from pbrl.plugins.part import seed_torch
from pbrl.queries.schedule import round_steps
from pbrl.rewards.model import RewardModel
from pbrl.settings import Settings
from pbrl.training.fitting import as_tensors
from pbrl.training.run import Run, Working


class Relabeller:
    """Adds rows to a replay under one and the same reward model.

    Without a model they have the task's reward, or none at all in a run that learns from labels.
    """

    phase = "relabel"  # What its time counts as.

    def __init__(
        self,
        replay: Replay,
        model: RewardModel | None,
        settings: Settings,
        step: int,
        discount: float,
    ) -> None:
        self.replay = replay
        self._model = model
        self._sees_true_reward = not labeller_of(settings).gives_labels
        # RUNE's weight is fixed from this step on, as the rewards in the replay are.
        self._bonus = settings.reward.bonus * (1 - settings.reward.bonus_decay) ** step
        self._rest_steps = _rest_steps(settings, discount)
        self._rest_rewards: list[float] = []  # Of a step in each rest that the replay has.
        self._rest_level = 0.0  # It is taken from every learned reward.
        self._imported_rows = 0  # In the replay, the run's own rows after exploration follow those.
        self._history: Transitions | None = None  # The last rows, for a learner that looks back.
        self._added: list[np.ndarray] = []  # Episode, its end, true reward and learned reward.

    def add(self, rows: Transitions) -> np.ndarray | None:
        """Add the run's next rows. Gives their learned rewards, without RUNE's bonus."""
        learned = self._add(rows.shifted(self._imported_rows))
        if learned is None:
            return None
        ends = rows.terminal | rows.truncated
        self._added.append(np.stack([rows.episode, ends, rows.true_reward, learned]))
        return np.asarray(learned - self._rest_level)

    def add_imported(self, rows: Transitions, after: int) -> None:
        """Add the rows of `start.replay`, as if they had been played after so many of the run's."""
        self._add(rows.shifted(after))
        self._imported_rows = len(rows)

    def make_rests_worth_nothing(self) -> None:
        """Shift all rewards, so that the replay's rests earn 0 on average.

        The shift changes no preference and no best policy. But a new critic starts near 0, and
        would take an end that pays for a whole rest at once to be far better than going on.
        """
        if self._rest_rewards:
            self._rest_level = level = fmean(self._rest_rewards)
            self.replay.lower_rewards(level, at_ends=self._rest_steps * level)

    def returns(self) -> tuple[np.ndarray, np.ndarray]:
        """The true and the learned return of each of the run's whole episodes in the replay."""
        episode, ends, true, learned = np.hstack([np.zeros((4, 0)), *self._added])
        number = np.unique(episode, return_inverse=True)[1]
        whole = number[ends > 0]
        learned = learned - self._rest_level
        return np.bincount(number, true)[whole], np.bincount(number, learned)[whole]

    def _add(self, rows: Transitions) -> np.ndarray | None:
        if self._model is None:
            reward = rows.true_reward if self._sees_true_reward else np.zeros(len(rows))
            self.replay.add(rows, torch.tensor(reward))
            return None
        known = Transitions.join([self._history, rows]) if self._history else rows
        members = self._model.of_rows(known, first=len(known) - len(rows))
        if self._model.history:
            self._history = known[-self._model.history :]
        learned = members.mean(0)
        bonus = self._bonus * members.std(0, correction=0) if self._bonus else 0
        paid, resting = (learned + bonus - self._rest_level).tensor_split([len(rows)])
        if len(resting):
            paid[torch.tensor(rows.terminal, device=paid.device)] += self._rest_steps * resting
            self._rest_rewards += resting.tolist()
        self.replay.add(rows, paid)
        return learned[: len(rows)].cpu().numpy()


def relabel(run: Run, until: int) -> Working[Relabeller]:
    """Fill a new replay, with room up to that step, under the run's current reward model."""
    settings, model, parts = run.settings, run.reward_model, run.held_experience()
    relabeller = Relabeller(
        _empty_replay(run, until), model, settings, run.step, run.agent.discount
    )
    relabeller.replay.read_learner = cache(lambda: model and model.copy(to_train=False).learner)
    relabeller.replay.read_labels = cache(
        lambda: as_tensors(run, LabelledPairs.join(run.labels())) if run.has_fitted else None
    )
    seed_torch(run.streams.short("relabelling", run.step))
    with run.logger.timing(relabeller.phase):
        if parts[0].end == settings.explore.steps:
            relabeller.add(parts.pop(0).read())
        if run.imported_rows:
            relabeller.add_imported(
                run.imported_rows, after=settings.agent_steps(settings.explore.steps)
            )
        for part in parts:
            yield
            relabeller.add(part.read())
    relabeller.make_rests_worth_nothing()
    return relabeller


def _empty_replay(run: Run, until: int) -> Replay:
    settings, rounds = run.settings, round_steps(run.settings)
    rows = settings.agent_steps(until) + len(run.imported_rows or ())
    capacity = min(rows, settings.agent_steps(settings.sac.replay_steps))
    generator = run.streams.torch("updates", run.step, run.device)
    replay = Replay(*run.shape[:2], capacity, run.device, generator)
    if rounds and rounds[0] <= run.step < rounds[-1]:
        replay.recent_share = settings.rounds.recent_replay
        replay.recent_episodes = settings.rounds.recent_episodes
    return replay


def _rest_steps(settings: Settings, discount: float) -> float:
    """What the endless rest after a true end comes to, in rewards of the step before it."""
    if settings.agent_steps(settings.rounds.segment_steps) == 1:
        return 0  # No segment reaches into a rest, so no label has told one from another.
    return (
        discount / (1 - discount) if discount < 1 else settings.agent_steps(settings.time_limit())
    )
