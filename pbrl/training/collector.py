"""Collecting a run's next transitions a chunk at a time, and logging what they earn."""

from collections.abc import Iterator

import numpy as np

from pbrl.compute.streams import Streams
from pbrl.data.transitions import Transitions
from pbrl.plugins import metrics
from pbrl.training.returns import ReturnLog
from pbrl.training.run import Experience, Run, Shape

RANDOM_CHUNK = 1000  # Transitions. With no updates between them, more can be collected at a time.


class Collector:
    """It serves the exploration or one interval after it, and begins with new episodes."""

    def __init__(self, run: Run, streams: Streams, until: int) -> None:
        self._run = run
        self._until = until
        with run.logger.timing("load"):
            self.actions = run.rollout.begin(run.task, run.settings, streams, run.step, until)
        self.returns = ReturnLog(run.logger, run.settings.action_repeat)
        self.chunks: list[Transitions] = []

    @property
    def shape(self) -> Shape:
        """The task's, once there is a chunk."""
        return Shape.of(self.chunks[0], self.actions, self._run.rollout.pictures)

    def take_random_steps(self, until: int) -> Iterator[None]:
        """Collect and record, with uniformly random actions."""
        run = self._run
        while left := run.settings.agent_steps(until - run.step):
            with run.logger.timing("rollout"):
                self.chunks.append(run.rollout.collect(None, min(left, RANDOM_CHUNK)))
            self.returns.add(self.chunks[-1], None, run.rollout.take_successes())
            yield
        run.log(metrics.take_means())

    def collect_chunk(self) -> Transitions:
        """The agent's next chunk, or as many steps as are left."""
        run, settings = self._run, self._run.settings
        with run.logger.timing("update"):  # A GPU finishes its updates when asked for this.
            policy = run.agent.acting_policy()
        rows = min(settings.chunk_rows(), settings.agent_steps(self._until - run.step))
        with run.logger.timing("rollout"):
            return run.rollout.collect(policy, rows)

    def record(self, chunk: Transitions, learned_rewards: np.ndarray | None) -> None:
        """Move the run's step past a chunk. The parts' metrics are logged about once an episode."""
        run = self._run
        self.chunks.append(chunk)
        self.returns.add(chunk, learned_rewards, run.rollout.take_successes())
        if self.has_just_passed(run.settings.time_limit()) or run.step == self._until:
            run.log(run.agent.latest_metrics() | metrics.take_means())

    def has_just_passed(self, interval: int) -> bool:
        """Whether the latest chunk has reached a multiple of so many steps."""
        return self._run.step % interval < len(self.chunks[-1]) * self._run.settings.action_repeat

    def finish(self) -> None:
        """Add all the chunks to the run's experience."""
        transitions = Transitions.join(self.chunks).in_order()
        self._run.experience.append(Experience(self._run.step, lambda: transitions))
