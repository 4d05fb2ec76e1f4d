"""What a stage function is handed, and how it reads and writes tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from orchestrator.experiments.experiment import Experiment, given_name
from orchestrator.experiments.ledger import Attempt
from orchestrator.spec.plan import Stage
from orchestrator.store import tables
from orchestrator.store.layout import PAIRS, REPLAY
from orchestrator.store.schemas import Summary
from pbrl.compute.logger import MetricsLogger
from pbrl.compute.streams import Streams
from pbrl.data.pairs import Pairs
from pbrl.data.transitions import Transitions
from pbrl.settings import Settings
from pbrl.settings.declaring import StageKind
from pbrl.training.rollout import Rollout

AnySummary = TypeVar("AnySummary", bound=Summary)


@dataclass(frozen=True)
class StageContext:
    """One attempt at one stage: where it stands in the plan, and its way to the store."""

    experiment: Experiment
    stage: Stage
    attempt: Attempt
    logger: MetricsLogger
    rollout: Rollout

    @property
    def task(self) -> str:
        """The task of the stage's first run."""
        return self.experiment.run_of(self.stage).task

    @property
    def settings(self) -> Settings:
        """The settings of the stage's first run."""
        return self.experiment.settings_of(self.stage)

    def streams_in(self, scope: str) -> Streams:
        """The streams of this run's seed and replicate, within any scope."""
        run = self.experiment.run_of(self.stage)
        return Streams(run.seed, run.scope(scope))

    @property
    def source(self) -> Stage:
        """Of a render, label or reward stage: the one that has chosen its pairs."""
        return self.experiment.plan.stages[self.stage.parents[0]]

    def parent(self, *kinds: StageKind, of: Stage | None = None) -> Stage:
        """The parent of these kinds that the plan is known to give."""
        return next(self.experiment.plan.lineage(of or self.stage, *kinds))

    def summary_of(self, stage: Stage, kind: type[AnySummary]) -> AnySummary:
        """What a committed stage has told of itself."""
        return self.experiment.ledger.summary(stage.id, kind)

    def read_table(
        self, stage: Stage, name: str, *, every_task: bool = False
    ) -> dict[str, np.ndarray]:
        """A stage's table, with this task's true reward, or else with every task's by its name."""
        with self.logger.timing("load"):
            return self.experiment.tables.read(stage.id, name, None if every_task else self.task)

    def read_copy(self, key: str) -> bytes:
        """The store's copy of a file that a setting of this run has named."""
        name = given_name(self.task, self.experiment.run_of(self.stage).condition, key)
        with self.logger.timing("load"):
            return self.experiment.read_given(name)

    def write_table(self, name: str, columns: Mapping[str, np.ndarray]) -> None:
        """The true reward's column is named for its task: it alone depends on one."""
        named = {
            f"{key}/{self.task}" if key == "true_reward" else key: column
            for key, column in columns.items()
        }
        with self.logger.timing("save"):
            self.attempt.write(name, tables.encode_file(name, named))

    def pairs_of(self, stage: Stage) -> Pairs:
        """The pairs that a stage has written."""
        return Pairs(**self.read_table(stage, PAIRS))

    def replay_of(self, stage: Stage) -> Transitions:
        """The rows that one learning stage has collected."""
        return Transitions(**self.read_table(stage, REPLAY))


def columns_of(rows: Sequence[NamedTuple]) -> dict[str, np.ndarray]:
    """The table that has these rows, of which there is at least one."""
    return {name: np.array([getattr(row, name) for row in rows]) for name in rows[0]._fields}
