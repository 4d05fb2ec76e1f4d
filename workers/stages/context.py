"""What a stage function is handed, and how it reads and writes tables."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from orchestrator.experiments.experiment import Experiment, given_name
from orchestrator.formats import tables
from orchestrator.formats.files import PAIRS, REPLAY
from orchestrator.formats.summaries import RunSummary, Summary
from orchestrator.plan.graph import Stage
from orchestrator.storage.ledger import Attempt
from pbrl.compute.logger import MetricsLogger
from pbrl.compute.streams import Streams
from pbrl.data.pairs import Pairs
from pbrl.data.transitions import Transitions
from pbrl.envs import family_of
from pbrl.queries.schedule import recent_window
from pbrl.settings import Settings
from pbrl.settings.declaring import LEARNING, StageKind
from pbrl.training.rollout import Collector

Result = TypeVar("Result")
AnySummary = TypeVar("AnySummary", bound=Summary)

Working = Generator[None, None, Result]  # It yields whenever it has made progress.


@dataclass(frozen=True)
class StageContext:
    """One attempt at one stage: where it stands in the plan, and its way to the store."""

    experiment: Experiment
    stage: Stage
    attempt: Attempt
    logger: MetricsLogger
    rollout: Collector
    _replay_parts: dict[str, Transitions] = field(default_factory=dict)  # By stage, once read.

    @property
    def task(self) -> str:
        """The task of the stage's first run."""
        return self.experiment.run_of(self.stage).task

    @property
    def settings(self) -> Settings:
        """The settings of the stage's first run."""
        return self.experiment.settings_of(self.stage)

    @property
    def streams(self) -> Streams:
        """Conditions share their streams, so that they differ only by what was set.

        Exploration knows no reward, so the tasks of one domain share it too.
        """
        if self.stage.kind in ("explore", "gather"):
            return self.streams_in(family_of(self.task).domain(self.task))
        return self.streams_in(self.task)

    def streams_in(self, scope: str) -> Streams:
        """The streams of this run's seed and replicate, within any scope."""
        run = self.experiment.run_of(self.stage)
        return Streams(run.seed, run.scope(scope))

    @property
    def source(self) -> Stage:
        """Of a render or label stage: the one that has its pairs."""
        return self.experiment.plan.stages[self.stage.parents[0]]

    def parent(self, *kinds: StageKind, of: Stage | None = None) -> Stage:
        """The parent of these kinds that the plan is known to give."""
        return next(self.experiment.plan.lineage(of or self.stage, *kinds))

    def summary_of(self, stage: Stage, kind: type[AnySummary]) -> AnySummary:
        """What a committed stage has told of itself."""
        return self.experiment.ledger.summary(stage.id, kind)

    def raise_alarms(self, found: Mapping[str, str | None], before: Stage | None) -> dict[str, str]:
        """Give the alarms that have a text, and warn of those that did not stand `before`."""
        standing = self.summary_of(before, RunSummary).alarms if before else {}
        alarms = {name: text for name, text in found.items() if text}
        self.logger.warnings += [text for name, text in alarms.items() if name not in standing]
        return alarms

    def read_table(
        self, stage: Stage, name: str, *, every_task: bool = False
    ) -> dict[str, np.ndarray]:
        """A stage's table, with this task's true reward, or else with every task's by its name."""
        with self.logger.timing("load"):
            return self.experiment.tables.read(stage.id, name, None if every_task else self.task)

    def read_given(self, setting: str) -> dict[str, np.ndarray]:
        """The store's copy of what `start.labels` or `start.replay` has named for this run."""
        name = given_name(self.task, self.experiment.run_of(self.stage).condition, setting)
        with self.logger.timing("load"):
            return tables.decode(self.experiment.read_given(name))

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

    def replay_stages(self, of: Stage | None = None) -> list[Stage]:
        """The stages that wrote rows which the replay still holds, the newest first."""
        oldest = self.stage.start - self.settings.sac.replay_steps
        lineage = self.experiment.plan.lineage(of or self.stage, *LEARNING)
        return [stage for stage in lineage if stage.end > oldest]

    def read_recent(self, of: Stage | None = None) -> Transitions:
        """The episodes that pairs are cut from."""
        return self.read_replay(*recent_window(self.settings), of=of)

    def read_replay(
        self, episodes: int | None = None, least_rows: int = 1, *, of: Stage | None = None
    ) -> Transitions:
        """The replay's last episodes, or all of it, as this stage or the stage `of` has it."""
        parts: list[Transitions] = []
        found = 0
        for stage in self.replay_stages(of):
            if stage.id not in self._replay_parts:
                self._replay_parts[stage.id] = self.replay_of(stage)
            parts.append(self._replay_parts[stage.id])
            found += len(np.unique(parts[-1].episode))
            if episodes is not None and found >= episodes and sum(map(len, parts)) >= least_rows:
                break
        rows = Transitions.join(parts[::-1])
        held = self.settings.decisions(self.settings.sac.replay_steps)
        if family_of(self.task).draws_from_poses:
            rows = rows[-held:]
        else:  # A clip will need its episode from the start.
            rows = rows.last_episodes(1, held)
        return rows if episodes is None else rows.last_episodes(episodes, least_rows)
