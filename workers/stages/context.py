"""What a stage function is handed, and how it reads and writes tables."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from orchestrator.experiments.experiment import Experiment
from orchestrator.formats import tables
from orchestrator.formats.files import REPLAY
from orchestrator.plan.graph import LEARNING, Kind, Stage
from orchestrator.storage.ledger import Attempt
from pbrl.compute.logger import MetricsLogger
from pbrl.compute.streams import Streams
from pbrl.data.transitions import Transitions
from pbrl.envs.suite_tasks import TASKS, domain_of
from pbrl.settings import Settings
from pbrl.training.rollout import Collector


@dataclass(frozen=True)
class StageContext:
    experiment: Experiment
    stage: Stage
    attempt: Attempt
    logger: MetricsLogger
    rollout: Collector
    summary: dict[str, Any] = field(default_factory=dict)

    @property
    def task(self) -> str:
        return self.experiment.run_of(self.stage).task

    @property
    def settings(self) -> Settings:
        return self.experiment.settings_of(self.stage)

    @property
    def streams(self) -> Streams:
        """Conditions share their streams, so that they differ only by what was set.

        Exploration knows no task, so the tasks of one body share it too.
        """
        taskless = self.stage.kind in ("explore", "gather")
        return self.streams_in(domain_of(self.task) if taskless else self.task)

    def streams_in(self, scope: str) -> Streams:
        run = self.experiment.run_of(self.stage)
        return Streams(run.seed, run.scope(scope))

    @property
    def source(self) -> Stage:
        """Of a render or label stage: the one that has its pairs."""
        return self.experiment.plan.stages[self.stage.parents[0]]

    def parent(self, *kinds: Kind, of: Stage | None = None) -> Stage:
        """The parent of these kinds that the plan is known to give."""
        return next(self.experiment.plan.lineage(of or self.stage, *kinds))

    def summary_of(self, stage: Stage) -> dict[str, Any]:
        return dict(self.experiment.ledger.commit(stage.id).summary)

    def sound(self, alarms: dict[str, str | None], before: Stage | None) -> None:
        """Those with a text stand until the next stage of this kind. A new one is also said."""
        standing = self.summary_of(before).get("alarms", {}) if before else {}
        self.summary["alarms"] = {name: text for name, text in alarms.items() if text}
        self.logger.warnings += [v for k, v in alarms.items() if v and k not in standing]

    def read_table(
        self, stage: Stage, name: str, *, every_task: bool = False
    ) -> dict[str, np.ndarray]:
        with self.logger.timing("load"):
            data = self.experiment.ledger.read(stage.id, name)
            return tables.decode(data, None if every_task else self.task)

    def write_table(self, name: str, columns: dict[str, np.ndarray]) -> None:
        """The true reward's column is named for its task: it alone depends on one."""
        named = {k + f"/{self.task}" * (k == "true_reward"): v for k, v in columns.items()}
        with self.logger.timing("save"):
            self.attempt.write(name, tables.encode(named))

    def replay_stages(self, of: Stage | None = None) -> list[Stage]:
        """The stages that wrote rows which the replay still holds, the newest first."""
        oldest = self.stage.start - self.settings.sac.replay_steps
        lineage = self.experiment.plan.lineage(of or self.stage, *LEARNING)
        return [stage for stage in lineage if stage.end > oldest]

    def replay_of(self, stage: Stage) -> Transitions:
        return Transitions(**self.read_table(stage, REPLAY))

    def read_replay(
        self, episodes: int | None = None, least_rows: int = 1, *, of: Stage | None = None
    ) -> Transitions:
        """The replay's last episodes, or all of it."""
        parts: list[Transitions] = []
        found = 0
        for stage in self.replay_stages(of):
            parts.append(self.replay_of(stage))
            found += len(np.unique(parts[-1].episode))
            if episodes is not None and found >= episodes and sum(map(len, parts)) >= least_rows:
                break
        rows = Transitions.join(parts[::-1])
        held = self.settings.decisions(self.settings.sac.replay_steps)
        # A Gymnasium task's clips need their episodes from the start.
        rows = rows[-held:] if self.task in TASKS else rows.last_episodes(1, held)
        return rows if episodes is None else rows.last_episodes(episodes, least_rows)


Steps = Iterator[None]
"""A stage function yields whenever it has made progress."""
