"""A run as one stage finds it. Each piece of its state is read from the store when it is needed."""

from collections.abc import Mapping
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from orchestrator.datasets import stored
from orchestrator.experiments import checkpoints
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.ledger import Ledger
from orchestrator.labelling import sealed
from orchestrator.spec.plan import Stage
from orchestrator.store import migrations, tables
from orchestrator.store.layout import (
    DRAWN,
    GIVEN_DATA,
    GIVEN_LABELS,
    GIVEN_REPLAY,
    POLICY,
    REPLAY,
    REWARD,
    TRAINING,
)
from orchestrator.store.schemas import LabelSummary, RewardSummary, RunSummary
from pbrl.data.dataset import Dataset
from pbrl.data.pairs import LabelledPairs
from pbrl.data.transitions import Transitions
from pbrl.labellers.scale import Scale
from pbrl.rewards import learner_kind
from pbrl.settings.declaring import FITTING, LEARNING
from pbrl.training.run import Accuracy, Experience, Run, Shape
from workers.stages.context import StageContext

if TYPE_CHECKING:
    from pbrl.agents.part import AgentPart
    from pbrl.rewards.model import RewardModel


@lru_cache(maxsize=1)
def memory_of(ledger: Ledger, run: str) -> dict[str, Any]:
    """The experience that this process has read of its latest run, for that run's next stage."""
    return {}


def _read_replay(experiment: Experiment, stage: Stage, task: str) -> Transitions:
    return Transitions(**experiment.tables.read(stage.id, REPLAY, task))


class StoredRun(Run):
    """Finds each piece of the run's state among the files of the stage's ancestors."""

    def __init__(self, context: StageContext) -> None:
        super().__init__(
            context.task, context.settings, context.streams_in, context.logger, context.rollout
        )
        self._context = context
        self._stage = stage = context.stage
        self._memory = memory_of(context.experiment.ledger, stage.runs[0])
        self._plan = plan = context.experiment.plan
        # A label or a reward stage may know of its run's training only through its round's pairs.
        knowing = (
            stage if stage.kind == "explore" or plan.parent(stage, *LEARNING) else context.source
        )
        self._training = list(plan.lineage(knowing, *LEARNING))[::-1]
        self._fits = list(plan.lineage(stage, "reward"))[::-1]

    @cached_property
    def shape(self) -> Shape:
        return checkpoints.shape_of(self._context.experiment, self._training[-1])

    @cached_property
    def agent(self) -> "AgentPart":
        with self.logger.timing("load"):
            stage = self._training[-1]
            saved = checkpoints.tensors(self._context.experiment, stage, POLICY, TRAINING)
            return checkpoints.load_agent(self.agent_setup(), saved)

    @cached_property
    def learner(self) -> "RewardModel | None":
        # With a lag, proposals and fits do not take turns.
        proposed, fitted = (self._plan.parent(self._stage, kind) for kind in FITTING)
        is_fit_later = not proposed or (fitted and proposed.id in fitted.parents)
        return self._load_learner(fitted if is_fit_later else proposed, REWARD, TRAINING)

    @cached_property
    def reward_model(self) -> "RewardModel | None":
        return self._load_learner(self._fits[-1] if self._fits else None, REWARD)

    @cached_property
    def experience(self) -> list[Experience]:
        if dataset := self.dataset:
            begun = self._memory.setdefault("data rows", Experience(0, cache(dataset.transitions)))
            return [begun] if self._training else []
        found, experiment = [], self._context.experiment
        oldest = self._stage.start - self.settings.sac.replay_steps
        for stage in self._training:
            key = experiment.ledger.file_key(stage.id, REPLAY)
            if key not in self._memory or stage.end <= oldest:
                read = partial(_read_replay, experiment, stage, self.task)
                self._memory[key] = Experience(stage.end, cache(read))
            found.append(self._memory[key])
        return found

    @cached_property
    def rounds(self) -> list[LabelledPairs]:
        context, found = self._context, []
        for fit in (each for each in self._fits if each.round):
            drawn = context.read_table(fit, DRAWN)
            with self.logger.timing("load"):
                pairs = sealed.pairs(context.experiment, context.parent("label", of=fit), self.task)
            numbers = np.full(len(drawn["pair"]), fit.round)
            found.append(LabelledPairs(pairs[drawn["pair"]], drawn["label"], numbers))
        return found

    @cached_property
    def accuracies(self) -> list[Accuracy | None]:
        return [self._context.summary_of(fit, RewardSummary).new_pairs for fit in self._fits]

    @cached_property
    def alarms(self) -> dict[str, str]:
        before = self._plan.parent(self._stage, self._stage.kind)
        standing = self._context.summary_of(before, RunSummary).alarms if before else {}
        return {name: text for name, text in standing.items() if name != migrations.FORMER_ALARM}

    @cached_property
    def dataset(self) -> Dataset | None:
        if self.settings.data and GIVEN_DATA not in self._memory:
            with self.logger.timing("load"):
                self._memory[GIVEN_DATA] = stored.load(self._context.read_copy)
        return self._memory.get(GIVEN_DATA)

    @cached_property
    def imported(self) -> Experience | None:
        if self.settings.start.replay and self._training and GIVEN_REPLAY not in self._memory:
            rows = Transitions.of_episodes(**tables.decode(self._context.read_copy(GIVEN_REPLAY)))
            self._memory[GIVEN_REPLAY] = Experience(0, lambda: rows)
        return self._memory.get(GIVEN_REPLAY)

    @cached_property
    def imported_labels(self) -> Mapping[str, np.ndarray] | None:
        read = self._context.read_copy
        return tables.decode(read(GIVEN_LABELS)) if self.settings.start.labels else None

    @cached_property
    def scale(self) -> Scale | None:
        fits = [*self._fits, self._stage] if self._stage.kind == "reward" else self._fits
        labelled = self._plan.parent(fits[-1], "label") if fits else None
        scale = self._context.summary_of(labelled, LabelSummary).scale if labelled else None
        return Scale(*scale) if scale else None

    def _load_learner(self, stage: Stage | None, *files: str) -> "RewardModel | None":
        if not stage or not learner_kind(self.settings).path:
            return None
        with self.logger.timing("load"):
            saved = checkpoints.tensors(self._context.experiment, stage, *files)
            return checkpoints.load_learner(self.learner_setup(), saved)
