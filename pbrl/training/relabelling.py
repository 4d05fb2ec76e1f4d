"""Giving the replay's rows the rewards that the agent learns from."""

from functools import cache
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from pbrl.agents.replay import Replay
from pbrl.compute.tensors import digest
from pbrl.data.dataset import Dataset
from pbrl.data.pairs import LabelledPairs
from pbrl.data.transitions import Transitions
from pbrl.labellers import labeller_of
from pbrl.plugins.part import apart
from pbrl.queries.schedule import boundaries, recent_window, round_steps
from pbrl.rewards.model import RewardModel
from pbrl.settings import Settings
from pbrl.training.fitting import as_tensors
from pbrl.training.rollout import order_of_play
from pbrl.training.run import Experience, Run, Working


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
        self._history: Transitions | None = None  # The open episodes' last rows, to look back on.
        self._added: list[np.ndarray] = []  # Episode, its end, true reward and learned reward.

    def add(self, rows: Transitions) -> np.ndarray | None:
        """Add the rows that have just been played. Gives their rewards, without RUNE's bonus."""
        order = np.argsort(rows.row)
        ordered = rows[order]
        predicted = _mean_and_spread(self._predict(self._model, ordered)) if self._model else None
        learned = self.add_stored(ordered, predicted, np.argsort(order), self.replay.rows_added)
        return None if learned is None else np.asarray(learned - self._rest_level)

    def add_stored(
        self, rows: Transitions, predicted: Tensor | None, order: np.ndarray, before: int | None
    ) -> np.ndarray | None:
        """Add sorted rows, which were played in this `order`. Gives their rewards in that order."""
        learned = self._add(rows.shifted(self._imported_rows), predicted, order, before)
        if learned is None:
            return None
        ends = rows.terminal | rows.truncated
        self._added.append(np.stack([rows.episode, ends, rows.true_reward, learned]))
        return np.asarray(learned[order])

    def add_imported(self, rows: Transitions, predicted: Tensor | None, after: int) -> None:
        """Add the rows of `start.replay`, as if they had been played after so many of the run's."""
        self._add(rows.shifted(after), predicted, np.arange(len(rows)), None)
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

    def _predict(self, model: RewardModel, rows: Transitions) -> Tensor:
        if not model.history:
            return model.of_rows(rows)
        known = Transitions.join([self._history, rows]).in_order() if self._history else rows
        lasts = np.searchsorted(known.episode, known.episode, side="right") - 1
        goes_on = ~(known.terminal | known.truncated)[lasts]
        self._history = known[goes_on & (known.row[lasts] - known.row < model.history)]
        return model.of_rows(known, only=rows.row)

    def _add(
        self, rows: Transitions, predicted: Tensor | None, order: np.ndarray, before: int | None
    ) -> np.ndarray | None:
        played = rows[order] if (np.diff(order) < 0).any() else rows
        if predicted is None:
            reward = played.true_reward if self._sees_true_reward else np.zeros(len(rows))
            self.replay.add(played, torch.tensor(np.nan_to_num(reward)), before)  # BC needs none.
            return None
        learned, spread = predicted
        paid = learned + self._bonus * spread - self._rest_level
        paid, resting = paid.tensor_split([len(rows)])
        if len(resting):
            paid[torch.tensor(rows.terminal, device=paid.device)] += self._rest_steps * resting
            self._rest_rewards += resting.tolist()
        self.replay.add(played, paid if played is rows else paid[order], before)
        return np.asarray(learned[: len(rows)].cpu())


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
    name = digest(model.model_state()) if model else ""

    def predicted(part: Experience) -> Tensor | None:
        """Only a new model is asked again, so a checkpoint costs no more as the replay grows."""
        if model and (not part.predicted or part.predicted[0] != name):
            with apart(run.streams.short("relabelling", part.end)):
                part.predicted = name, _mean_and_spread(model.of_rows(part.read()))
        return part.predicted[1] if model and part.predicted else None

    def add(part: Experience) -> None:
        order = order_of_play(len(rows := part.read()), settings.rollout.envs)
        relabeller.add_stored(rows, predicted(part), order, None)

    with run.logger.timing(relabeller.phase):
        if parts[0].end == settings.explored:
            add(parts.pop(0))
        if imported := run.imported:
            after = settings.agent_steps(settings.explored)
            relabeller.add_imported(imported.read(), predicted(imported), after)
        for part in parts:
            yield
            add(part)
    relabeller.make_rests_worth_nothing()
    return relabeller


def ranked_episodes(dataset: Dataset, model: RewardModel) -> dict[str, np.ndarray]:
    """A table of the set's episodes, the best first.

    They go by their mean reward, since no label says where a learned reward has its zero, and a
    sum would turn that into a liking for long episodes or for short ones.
    """
    rows = dataset.rows
    learned = model.of_rows(rows).mean(0)[: len(rows)].cpu().numpy().astype(float)
    firsts, lengths = np.unique(rows.episode, return_counts=True)
    returns = np.add.reduceat(learned, firsts)
    table = {
        "episode": np.array(dataset.episode_names),
        "first_row": firsts,
        "rows": lengths,
        "learned_return": returns,
        "learned_reward": returns / lengths,
        "true_return": np.add.reduceat(rows.true_reward, firsts),
    }
    order = np.argsort(-table["learned_reward"], kind="stable")
    return {name: column[order] for name, column in table.items()}


def _mean_and_spread(members: Tensor) -> Tensor:
    mean = members.mean(0)
    return torch.stack([mean, (members - mean).square().mean(0).sqrt()])


def _empty_replay(run: Run, until: int) -> Replay:
    settings, rounds = run.settings, round_steps(run.settings)
    rows = settings.agent_steps(until) + (len(run.imported.read()) if run.imported else 0)
    capacity = min(rows, settings.agent_steps(settings.sac.replay_steps))
    if run.dataset:
        capacity = len(run.experience[0].read())
    generator = run.streams.torch("updates", run.step, run.device)
    spare = 0
    if settings.rollout.envs > 1:  # The oldest interval is out of order, as is the newest.
        longest = settings.agent_steps(max(np.diff([0, *boundaries(settings)])))
        spare = min(rows - capacity, 2 * longest)
    replay = run.new_replay(capacity, generator, spare)
    if rounds and not run.dataset and rounds[0] <= run.step < rounds[-1]:
        replay.recent_share = settings.rounds.recent_replay
        replay.recent_episodes = recent_window(settings).episodes
    return replay


def _rest_steps(settings: Settings, discount: float) -> float:
    """What the endless rest after a true end comes to, in rewards of the step before it."""
    if settings.agent_steps(settings.rounds.segment_steps) == 1:
        return 0  # No segment reaches into a rest, so no label has told one from another.
    return (
        discount / (1 - discount) if discount < 1 else settings.agent_steps(settings.time_limit())
    )
