"""One attempt at one stage, from its inputs to its commit. Every executor runs this."""

import importlib
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from orchestrator import tables, versions
from orchestrator.errors import PbrlError, StoreDown, StoreError
from orchestrator.executor import Ended, Event, Progress
from orchestrator.experiment import Experiment
from orchestrator.ledger import Attempt
from orchestrator.plan import Kind
from pbrl.journal import Journal
from pbrl.rollout import Collector
from workers.rollout_line import WorkerLost
from workers.stages.work import Steps, Work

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


def stage_function(kind: Kind) -> Callable[[Work], Steps]:
    module: Any = importlib.import_module(f"workers.stages.{_MODULES[kind]}")
    function: Callable[[Work], Steps] = getattr(module, kind)
    return function


def attempt_stage(
    experiment: Experiment, stage_id: str, name: str, rollout: Collector
) -> Generator[Event, None, None]:
    """Progress now and then, and at last one `Ended`."""
    stage = experiment.plan.stages[stage_id]
    attempt = Attempt(experiment.ledger, stage_id, name)
    try:
        yield from _perform(Work(experiment, stage, attempt, Journal(stage.start), rollout))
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


def _perform(work: Work) -> Iterator[Progress]:
    function, journal = stage_function(work.stage.kind), work.journal
    started, clock, reported = time.time(), time.perf_counter(), 0.0
    for _ in function(work):
        if (now := time.perf_counter()) - reported >= _REPORT_SECONDS:
            reported = now
            yield Progress(work.stage.id, journal.step, journal.latest.get("return/true"))
    if journal.points:
        with journal.timing("save"):
            work.attempt.write(tables.METRICS, tables.encode_points(journal.points))
    other = time.perf_counter() - clock - sum(journal.seconds.values())
    work.attempt.commit(
        summary=work.summary,
        warnings=journal.warnings,
        seconds=dict(journal.seconds, other=other),
        started=started,
        finished=time.time(),
        versions=versions.of(work.experiment),
    )
