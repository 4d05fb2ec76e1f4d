"""Stages that are done a second time: for their pruned scratch files, or after a repair."""

from collections.abc import Callable
from functools import partial

from orchestrator.experiments import recomputing
from orchestrator.formats import layout
from orchestrator.formats.summaries import LabelSummary, Summary
from orchestrator.plan.graph import Stage
from orchestrator.storage.ledger import Attempt, Ledger, new_attempt_id
from pbrl.compute.logger import MetricsLogger
from pbrl.settings.declaring import ASKING
from workers.stages.context import StageContext, Working

Perform = Callable[[StageContext], Working[Summary]]


class _ScratchOnly(Attempt):
    """Stores only the files that are wanted. The others stand as they were committed."""

    def __init__(self, ledger: Ledger, stage: str, wanted: list[str]) -> None:
        super().__init__(ledger, stage, new_attempt_id())
        self._wanted = wanted

    def write(self, name: str, data: bytes, *, scratch: bool = False) -> None:
        if name in self._wanted:
            super().write(name, data, scratch=True)


def recompute_sources(context: StageContext, perform: Perform) -> Working[list[str]]:
    """Make again the pruned files that a stage needs, from the stored labels. Gives warnings.

    Each stage on the way is stored until the next ones are, so an interruption loses only one.
    """
    experiment, plan = context.experiment, context.experiment.plan
    stages = recomputing.chain(plan, [context.stage], partial(recomputing.has_scratch, experiment))
    same = True
    for place, stage in enumerate(stages):
        same &= yield from _recompute(context, stage, perform)
        to_come = (*stages[place + 1 : place + 2], context.stage)
        needed = [source for each in to_come for source in plan.state_sources(each)]
        for source in plan.state_sources(stage):
            if source not in needed:
                experiment.ledger.beside(layout.recomputed).drop(source.id)
    if same:
        return []
    return [
        "its pruned critics or optimisers came out otherwise when they were computed again, as "
        "with another CPU or other code; the run will differ from an unbroken one"
    ]


def _recompute(context: StageContext, stage: Stage, perform: Perform) -> Working[bool]:
    """Gives whether the files are those of the first time."""
    ledger = context.experiment.ledger
    again, wanted = ledger.beside(layout.recomputed), ledger.scratch_names(stage.id)
    again.drop(stage.id)  # What an interrupted try has left.
    attempt = _ScratchOnly(again, stage.id, wanted)
    logger = MetricsLogger(stage.start)
    yield from perform(StageContext(context.experiment, stage, attempt, logger, context.rollout))
    attempt.commit(summary={}, warnings=[], seconds={}, started=0, finished=0, versions={})
    first, second = ledger.commit(stage.id).files, again.commit(stage.id).files
    return all(first[name] == second[name] for name in wanted)


def keeping_answers(context: StageContext, perform: Perform) -> Working[Summary]:
    """Do a stage, but let what people have already seen and said in it stand."""
    experiment, stage = context.experiment, context.stage
    kept = experiment.ledger.beside(layout.answered)
    commit = kept.find(stage.id) if stage.kind in ASKING and experiment.has_stored_votes else None
    if not commit:
        return (yield from perform(context))
    if stage.kind in ("render", "label"):
        summary: Summary = LabelSummary.from_json(commit.summary)
    else:  # It has a reward model to train too.
        summary = yield from perform(context)
    for name, data in kept.read_all(stage.id).items():
        context.attempt.write(name, data)
    return summary
