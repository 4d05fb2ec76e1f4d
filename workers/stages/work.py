"""What a stage function is handed, and how it reads and writes tables."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from orchestrator import tables
from orchestrator.experiment import Experiment
from orchestrator.ledger import Attempt
from orchestrator.plan import LEARNING, Kind, Stage
from pbrl.journal import Journal
from pbrl.pairs import Pairs
from pbrl.rollout import Collector
from pbrl.settings import Settings
from pbrl.streams import Streams
from pbrl.tasks import TASKS
from pbrl.transitions import Transitions

REPLAY, PAIRS, LABELS = "replay.parquet", "pairs.parquet", "labels.parquet"
POSES = "poses.parquet"  # What it takes to draw the pairs.


@dataclass(frozen=True)
class Work:
    experiment: Experiment
    stage: Stage
    attempt: Attempt
    journal: Journal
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
        scope = TASKS[self.task][0] if self.stage.kind == "explore" else self.task
        return Streams(self.experiment.run_of(self.stage).seed, scope)

    def parent(self, *kinds: Kind, of: Stage | None = None) -> Stage:
        """The parent of these kinds that the plan is known to give."""
        return next(self.experiment.plan.lineage(of or self.stage, *kinds))

    def summary_of(self, stage: Stage) -> dict[str, Any]:
        return dict(self.experiment.ledger.commit(stage.id).summary)

    def read_table(self, stage: Stage, name: str) -> dict[str, np.ndarray]:
        with self.journal.timing("load"):
            columns = tables.decode(self.experiment.ledger.read(stage.id, name))
        return {key.removesuffix(f"/{self.task}"): column for key, column in columns.items()}

    def write_table(self, name: str, columns: dict[str, np.ndarray]) -> None:
        """The true reward's column is named for its task: it alone depends on one."""
        named = {k + f"/{self.task}" * (k == "true_reward"): v for k, v in columns.items()}
        with self.journal.timing("save"):
            self.attempt.write(name, tables.encode(named))

    def replay_stages(self, of: Stage | None = None) -> list[Stage]:
        """The stages that wrote rows which the replay still holds, the newest first."""
        oldest = self.stage.start - self.settings.sac.replay_steps
        lineage = self.experiment.plan.lineage(of or self.stage, *LEARNING)
        return [stage for stage in lineage if stage.end > oldest]

    def replay_of(self, stage: Stage) -> Transitions:
        return Transitions(**self.read_table(stage, REPLAY))

    def read_replay(self, episodes: int | None, of: Stage | None = None) -> Transitions:
        """The replay's last episodes, or all of it."""
        parts: list[Transitions] = []
        found = 0
        for stage in self.replay_stages(of):
            parts.append(self.replay_of(stage))
            found += len(np.unique(parts[-1].episode))
            if episodes is not None and found >= episodes:
                break
        rows = Transitions.join(parts[::-1])[
            -self.settings.decisions(self.settings.sac.replay_steps) :
        ]
        return rows if episodes is None else rows.last_episodes(episodes)

    def read_round(self, reward: Stage) -> tuple[Pairs, np.ndarray]:
        """All the pairs that were asked for a reward stage, and their labels."""
        propose, label = self.parent("propose", of=reward), self.parent("label", of=reward)
        askers = [propose] + [label] * (PAIRS in self.experiment.ledger.commit(label.id).files)
        pairs = Pairs.join([Pairs(**self.read_table(stage, PAIRS)) for stage in askers])
        return pairs, self.read_table(label, LABELS)["label"]


Steps = Iterator[None]
"""A stage function yields whenever it has made progress."""
