"""The training loop: collect a chunk, reward it, make as many updates.

The loops are generators that yield between pieces of work, so that whoever drives them can
report progress or stop. Nothing in them depends on timing.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from pbrl.agents.replay import Replay
from pbrl.agents.sac import Sac
from pbrl.compute.logger import MetricsLogger
from pbrl.compute.streams import Streams
from pbrl.data.transitions import Transitions
from pbrl.rewards.ensemble import RewardModel
from pbrl.settings import Settings
from pbrl.training.exploration import StateEntropy
from pbrl.training.rollout import Collector

_SAMPLED_ROWS = 2**14  # Batches are drawn ahead, up to this many rows at a time.
_RANDOM_DECISIONS = 1000


class PolicyTrainer:
    """Trains from `journal.step` to `end`, on the reward model if given, else the task's reward."""

    sac: Sac
    replay: Replay

    def __init__(
        self,
        task: str,
        settings: Settings,
        streams: Streams,
        *,
        end: int,
        rollout: Collector,
        device: torch.device,
        logger: MetricsLogger,
        reward_model: RewardModel | None = None,
    ) -> None:
        self._settings, self._streams, self._end = settings, streams, end
        self._rollout, self._device, self._logger = rollout, device, logger
        self._reward_model = reward_model
        self._generator = streams.torch("updates", logger.step, device)
        # Both are fixed for the stage, as the rewards in the replay are.
        reward, rounds = settings.reward, settings.round_steps
        self._bonus = reward.bonus * (1 - reward.bonus_decay) ** logger.step
        asking = bool(rounds) and rounds[0] <= logger.step < rounds[-1]
        self._recent = asking * round(settings.rounds.recent_replay * settings.sac.batch)
        self._chunks: list[Transitions] = []
        self._remembered: list[tuple[np.ndarray, np.ndarray, np.ndarray, Tensor]] = []
        self._learned: list[np.ndarray] = []
        self._returns = np.zeros(2)  # True and learned, of the episode in progress.
        with logger.timing("load"):
            self.bounds = rollout.begin(task, settings, streams, logger.step)

    def build(self, observations: int, actions: int) -> None:
        """Make an untrained SAC and an empty replay."""
        settings = self._settings
        capacity = settings.decisions(min(settings.sac.replay_steps, self._end))
        self.sac = Sac(observations, actions, settings.sac, self._device, settings.precision)
        self.replay = Replay(observations, actions, capacity, self._device)

    def explore(self) -> Iterator[None]:
        """Random steps, then SAC on state entropy."""
        settings, logger = self._settings, self._logger
        while left := settings.decisions(settings.explore.random_steps - logger.step):
            self._record(self._collect(min(left, _RANDOM_DECISIONS), randomly=True))
            yield
        first = self.collected()
        size = first.observation.shape[1]
        with logger.timing("load"):
            self.build(size, first.action.shape[1])
            self.sac.initialise(self._streams.torch("networks"))
        if logger.step == self._end:
            return
        entropy = StateEntropy(
            size, self.replay.capacity, settings.explore.neighbours, self._device
        )

        def absorb(rows: Transitions) -> None:
            with logger.timing("neighbours"):
                self.replay.add(rows, torch.zeros(len(rows)))
                entropy.add(torch.tensor(rows.observation, device=self._device))
                rewards = entropy.rewards()
                self.replay.reward[: len(rewards)] = rewards

        for start in range(0, len(first), _RANDOM_DECISIONS):
            absorb(first[start : start + _RANDOM_DECISIONS])
            yield
        yield from self._alternate(absorb)

    def remember(self, rows: Transitions) -> Tensor:
        """Put rows into the replay under the current reward, and return it without RUNE's bonus."""
        with self._logger.timing("relabel"):
            if self._reward_model is None:
                members = torch.tensor(rows.true_reward)[None]
            else:
                members = self._reward_model.predict(rows.observation, rows.action)
            reward = members.mean(0)
            bonus = self._bonus * members.std(0, correction=0) if self._bonus else 0
            self.replay.add(rows, reward + bonus)
        ends = rows.terminal | rows.truncated
        self._remembered.append((rows.episode, ends, rows.true_reward, reward))
        return reward

    def episodes(self) -> np.ndarray:
        """(3, whole episodes remembered): the length, the true return, and the current model's."""
        *columns, rewards = zip(*self._remembered, strict=True)
        episode, ends, true = map(np.concatenate, columns)
        place = np.unique(episode, return_inverse=True)[1]
        weights = None, true, torch.cat(rewards).cpu().numpy()
        return np.stack([np.bincount(place, each) for each in weights])[:, place[ends]]

    def improve(self) -> Iterator[None]:
        """SAC on the reward. The first stretch after exploration starts with new critics."""
        if self._logger.step == self._settings.explore.steps:
            self.sac.reset_critics(self._streams.torch("critic reset"))
            yield from self._update(self._settings.sac.reset_updates)
        yield from self._alternate(self.remember)
        if whole := [p.value for p in self._logger.points if p.key == "return/true"]:
            self._logger.log("return/per_stage", sum(whole) / len(whole))
        if self._learned:
            true, learned = self.collected().true_reward, np.concatenate(self._learned)
            if np.ptp(true) > 0 and np.ptp(learned) > 0:
                self._logger.log("reward/correlation", np.corrcoef(true, learned)[0, 1])

    def evaluate(self) -> Iterator[None]:
        policy, returns = self.sac.acting_policy(), []
        for episode in range(self._settings.eval_episodes):
            with self._logger.timing("evaluate"):
                returns.append(self._rollout.evaluate(policy, episode))
            yield
        self._logger.log("return/final", sum(returns) / len(returns))

    def collected(self) -> Transitions:
        """The rows that this learner added to the run."""
        return Transitions.join(self._chunks)

    def _alternate(self, absorb: Callable[[Transitions], Tensor | None]) -> Iterator[None]:
        settings, logger = self._settings, self._logger
        while left := settings.decisions(self._end - logger.step):
            episodes = logger.step // settings.episode_steps
            rows = self._collect(min(left, settings.decisions(settings.chunk_steps)))
            reward = absorb(rows)
            yield from self._update(len(rows))
            learned = None if self._reward_model is None or reward is None else reward.cpu().numpy()
            self._record(rows, learned)
            if logger.step // settings.episode_steps > episodes or logger.step == self._end:
                for name, value in self.sac.statistics().items():
                    logger.log(f"sac/{name}", value)

    def _collect(self, decisions: int, *, randomly: bool = False) -> Transitions:
        with self._logger.timing("update"):  # A GPU finishes its updates when asked for this.
            policy = None if randomly else self.sac.acting_policy()
        with self._logger.timing("rollout"):
            return self._rollout.collect(policy, decisions)

    def _update(self, count: int) -> Iterator[None]:
        batch, episodes = self._settings.sac.batch, self._settings.rounds.recent_episodes
        most = _SAMPLED_ROWS // batch
        for done in range(0, count, most):
            with self._logger.timing("update"):
                size = min(most, count - done), batch
                self.sac.update(
                    self.replay.sample(
                        *size, self._generator, recent=self._recent, episodes=episodes
                    )
                )
            yield

    def _record(self, rows: Transitions, learned: np.ndarray | None = None) -> None:
        """Keep the rows, and log the returns of the episodes that they complete."""
        settings, logger = self._settings, self._logger
        self._chunks.append(rows)
        rewards = np.zeros((len(rows), 2))
        rewards[:, 0] = rows.true_reward
        if learned is not None:
            self._learned.append(learned)
            rewards[:, 1] = learned
        start = 0
        for stop in (np.flatnonzero(rows.truncated | rows.terminal) + 1).tolist():
            true_return, learned_return = self._returns + rewards[start:stop].sum(0)
            step = logger.step + stop * settings.action_repeat
            logger.log("return/true", true_return, step)
            if learned is not None:
                logger.log("return/learned", learned_return, step)
            self._returns, start = np.zeros(2), stop
        self._returns += rewards[start:].sum(0)
        logger.step += len(rows) * settings.action_repeat
