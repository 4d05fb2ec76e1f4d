"""One attempt at one stage, from its inputs to its commit. Every executor runs this."""

import importlib
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from orchestrator.errors import PbrlError, StoreDown, StoreError, WorkerLost
from orchestrator.experiments import versions
from orchestrator.experiments.experiment import Experiment
from orchestrator.formats import tables
from orchestrator.formats.files import METRICS
from orchestrator.plan.graph import Kind
from orchestrator.scheduling.executor import Ended, Event, Progress
from orchestrator.storage.ledger import Attempt
from pbrl.compute.logger import MetricsLogger
from pbrl.training.rollout import Collector
from workers.stages.context import StageContext, Steps

_REPORT_SECONDS = 1

# Imported when needed, so that a Labeller never loads torch.
_MODULES: dict[Kind, str] = {
    "explore": "learning",
    "policy": "learning",
    "propose": "rewarding",
    "reward": "rewarding",
    "gather": "gathering",
    "render": "rendering",
    "label": "labelling",
    "simulate": "simulating",
}


def stage_function(kind: Kind) -> Callable[[StageContext], Steps]:
    module: Any = importlib.import_module(f"workers.stages.{_MODULES[kind]}")
    function: Callable[[StageContext], Steps] = getattr(module, kind)
    return function


def attempt_stage(
    experiment: Experiment, stage_id: str, name: str, rollout: Collector
) -> Generator[Event, None, None]:
    """Progress now and then, and at last one `Ended`."""
    stage = experiment.plan.stages[stage_id]
    attempt = Attempt(experiment.ledger, stage_id, name)
    try:
        yield from _perform(
            StageContext(experiment, stage, attempt, MetricsLogger(stage.start), rollout)
        )
        ended = Ended(stage_id)
    except (WorkerLost, StoreDown) as error:
        ended = Ended(stage_id, str(error), lost=True)
    except PbrlError as error:
        ended = Ended(stage_id, str(error))
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        ended = Ended(stage_id, f"{type(error).__name__}: {first_line}", traceback.format_exc())
    with suppress(StoreError):  # What is left is pruned when the stage commits.
        ended = replace(ended, commit=attempt.discard_unless_committed())
    yield ended


def _perform(context: StageContext) -> Iterator[Progress]:
    function, logger = stage_function(context.stage.kind), context.logger
    started, clock, reported = time.time(), time.perf_counter(), 0.0
    for _ in function(context):
        if (now := time.perf_counter()) - reported >= _REPORT_SECONDS:
            reported = now
            yield Progress(context.stage.id, logger.step, logger.latest.get("return/true"))
    if logger.points:
        with logger.timing("save"):
            context.attempt.write(METRICS, tables.encode_points(logger.points))
    other = time.perf_counter() - clock - sum(logger.seconds.values())
    context.attempt.commit(
        summary=context.summary,
        warnings=logger.warnings,
        seconds=dict(logger.seconds, other=other),
        started=started,
        finished=time.time(),
        versions=versions.of(context.experiment),
    )
