"""Stages that are done a second time: for their pruned scratch files, or after a repair."""

from dataclasses import replace
from functools import partial

from orchestrator.errors import Pruned
from orchestrator.experiments.checkpoints import chain, has_scratch
from orchestrator.experiments.ledger import Attempt, Ledger, new_attempt_id
from orchestrator.spec.plan import Stage
from orchestrator.store import layout
from orchestrator.store.schemas import Commit, LabelSummary, Summary
from pbrl.compute.logger import MetricsLogger
from pbrl.settings.declaring import ASKING
from pbrl.training.run import Working
from workers.stages import stage_function
from workers.stages.context import StageContext


class _ScratchOnly(Attempt):
    """Stores only the files that are wanted. The others stand as they were committed."""

    def __init__(self, ledger: Ledger, stage: str, wanted: list[str]) -> None:
        super().__init__(ledger, stage, new_attempt_id())
        self._wanted = wanted

    def write(self, name: str, data: bytes, *, scratch: bool = False) -> None:
        if name in self._wanted:
            super().write(name, data, scratch=True)


class Recomputer:
    """Makes again, from the stored labels, the pruned files that one attempt turns out to need."""

    def __init__(self) -> None:
        self._made: set[tuple[str, str]] = set()  # For which stage, and of which.
        self.warnings: set[str] = set()

    def make_good(self, pruned: Pruned, context: StageContext) -> Working[None]:
        """Each stage on the way is stored until the next is, so an interruption loses only one."""
        experiment, plan = context.experiment, context.experiment.plan
        if (context.stage.id, pruned.stage) in self._made:
            raise pruned
        self._made.add((context.stage.id, pruned.stage))
        last = plan.stages[pruned.stage]
        stages = [*chain(plan, [last], partial(has_scratch, experiment)), last]
        for place, stage in enumerate(stages):
            yield from self._recompute(context, stage)
            to_come = (*stages[place + 1 : place + 2], context.stage)
            needed = [source for each in to_come for source in plan.state_sources(each)]
            for source in plan.state_sources(stage):
                if source not in needed:
                    experiment.ledger.beside(layout.recomputed).drop(source.id)

    def _recompute(self, asking: StageContext, stage: Stage) -> Working[None]:
        ledger = asking.experiment.ledger
        again, wanted = ledger.beside(layout.recomputed), ledger.scratch_names(stage.id)
        again.drop(stage.id)  # What an interrupted try has left.
        attempt = _ScratchOnly(again, stage.id, wanted)
        while True:
            context = replace(
                asking, stage=stage, attempt=attempt, logger=MetricsLogger(stage.start)
            )
            try:
                yield from stage_function(stage.kind)(context)
                break
            except Pruned as pruned:  # A part has read another, as a query may read the agent.
                yield from self.make_good(pruned, context)
        attempt.commit(Commit())
        first, second = ledger.commit(stage.id).files, again.commit(stage.id).files
        if any(first[name] != second[name] for name in wanted):
            self.warnings.add(
                "its pruned critics or optimisers were computed again, and their files differ from "
                "the first, as with another CPU or version; the run may differ from an unbroken one"
            )


def keeping_answers(context: StageContext) -> Working[Summary]:
    """Do a stage, but let what people have already seen and said in it stand."""
    experiment, stage = context.experiment, context.stage
    perform, kept = stage_function(stage.kind), experiment.ledger.beside(layout.answered)
    asks = stage.kind in ASKING or stage.is_judging
    commit = kept.find(stage.id) if asks and experiment.has_stored_votes else None
    if not commit:
        return (yield from perform(context))
    if stage.kind in ("render", "label"):
        summary: Summary = LabelSummary.from_json(commit.summary)
    else:  # It has a reward model to train too.
        summary = yield from perform(context)
    for name, data in kept.read_all(stage.id).items():
        context.attempt.write(name, data)
    return summary
