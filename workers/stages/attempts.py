"""One attempt at one stage, from its inputs to its commit. Every executor runs this."""

import time
import traceback
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from orchestrator.errors import PbrlError, Pruned, StoreDown, StoreError, WorkerLost
from orchestrator.experiments import code_history, versions
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.ledger import Attempt
from orchestrator.scheduling.executor import Ended, Event, Progress
from orchestrator.store.layout import METRICS
from orchestrator.store.schemas import Commit
from pbrl.compute.logger import MetricsLogger
from pbrl.plugins import PartError, describe_error
from pbrl.settings.declaring import ON_DEVICE
from pbrl.training.rollout import Rollout
from pbrl.training.run import Working
from workers.stages import recomputation, stage_function
from workers.stages.context import StageContext, columns_of

_REPORT_SECONDS = 1

_Result = TypeVar("_Result")


def attempt_stage(
    experiment: Experiment, stage_id: str, name: str, rollout: Rollout
) -> Generator[Event, None, None]:
    """Do a stage, as the attempt `name`. Yields progress now and then, and at last one `Ended`."""
    stage = experiment.plan.stages[stage_id]
    attempt = Attempt(experiment.ledger, stage_id, name)

    def new_context(warnings: Iterable[str] = ()) -> StageContext:
        logger = MetricsLogger(stage.start)
        logger.warnings += warnings
        return StageContext(experiment, stage, attempt, logger, rollout)

    try:
        recomputer = recomputation.Recomputer()
        while True:
            try:
                yield from _perform(new_context(recomputer.warnings))
                break
            except Pruned as pruned:
                if experiment.ledger.find(stage_id):  # Another attempt has won meanwhile.
                    break
                context = new_context()
                yield from _reporting(recomputer.make_good(pruned, context), context)
        ended = Ended(stage_id)
    except (StoreDown, WorkerLost) as error:
        ended = Ended(stage_id, str(error), lost=True)
    except PbrlError as error:
        ended = Ended(stage_id, str(error))
    except PartError as error:
        ended = Ended(stage_id, str(error), traceback.format_exc())
    except Exception as error:
        ended = Ended(stage_id, describe_error(error), traceback.format_exc())
    with suppress(StoreError):  # What is left is pruned when the stage commits.
        ended = replace(ended, commit=attempt.discard_unless_committed())
    yield ended


def _perform(context: StageContext) -> Iterator[Progress]:
    stage_function(context.stage.kind)  # Its import is no part of the stage's time.
    logger = context.logger
    started = time.time()
    clock = time.perf_counter()
    summary = yield from _reporting(recomputation.keeping_answers(context), context)
    if logger.points:
        context.write_table(METRICS, columns_of(logger.points))
    other = time.perf_counter() - clock - sum(logger.seconds.values())
    device, gpu = _device_used(context)
    commit = Commit(
        summary=summary.to_json(),
        warnings=logger.warnings,
        seconds=dict(logger.seconds, other=other),
        started=started,
        finished=time.time(),
        versions=versions.of(context.experiment),
        code=code_history.for_commit(context.experiment, context.stage),
        device=device,
        gpu=gpu,
    )
    context.attempt.commit(commit)


def _device_used(context: StageContext) -> tuple[str, str | None]:
    """Its type, and the model if it is a GPU."""
    if context.stage.kind not in ON_DEVICE:
        return "cpu", None
    from pbrl.compute.device import card_name, prepare  # The stage has loaded torch.

    device = prepare(context.settings)
    return device.type, card_name(device)


def _reporting(work: Working[_Result], context: StageContext) -> Generator[Progress, None, _Result]:
    """Drive the stage to its end, and tell of its progress about once a second."""
    logger = context.logger
    reported = 0.0
    while True:
        try:
            next(work)
        except StopIteration as finished:
            result: _Result = finished.value
            return result
        if time.perf_counter() - reported >= _REPORT_SECONDS:
            reported = time.perf_counter()
            yield Progress(context.stage.id, logger.step, logger.latest.get("return/true"))
