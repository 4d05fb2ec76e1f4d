"""The stored metrics of runs, and their mean and standard error over seeds."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from orchestrator.experiments.experiment import Experiment
from orchestrator.formats.files import METRICS
from orchestrator.plan.graph import LEARNING, Stage
from pbrl.compute.logger import Point

FOR_TASK = "@"  # In a stored key, before the one task that the point is about.


@dataclass(frozen=True)
class Spread:
    mean: float
    standard_error: float | None  # One value has none.

    @staticmethod
    def of(values: Sequence[float]) -> "Spread":
        error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
        return Spread(statistics.fmean(values), error)


def stored_points(experiment: Experiment, stage: Stage, task: str | None = None) -> list[Point]:
    """The scientific metrics of a committed stage: an interruption changes only their times.

    Where tasks share the stage, they are those of `task`.
    """
    from orchestrator.formats import (
        tables,  # Arrow is slow to import, and `status` needs only `Spread`.
    )

    if METRICS not in experiment.ledger.commit(stage.id).files:
        return []
    own = FOR_TASK + (task or experiment.run_of(stage).task)
    points = tables.decode_points(experiment.ledger.read(stage.id, METRICS))
    named = (point._replace(key=point.key.removesuffix(own)) for point in points)
    return [point for point in named if FOR_TASK not in point.key]


def timing_points(experiment: Experiment, stage: Stage) -> list[Point]:
    """At the end of a learning stage: its speed, and each phase's share of the run so far."""
    if stage.kind not in LEARNING:
        return []
    commit = experiment.ledger.commit(stage.id)
    values = {"speed/steps_per_second": (stage.end - stage.start) / sum(commit.seconds.values())}
    seconds = phase_seconds(experiment, stage)
    total = sum(seconds.values())
    values |= {f"time_share/{phase}": spent / total for phase, spent in seconds.items()}
    return [Point(key, stage.end, value, commit.finished) for key, value in values.items()]


def phase_seconds(experiment: Experiment, last: Stage) -> dict[str, float]:
    """The seconds that each phase took in a run, up to and with the stage `last`."""
    seconds: Counter[str] = Counter()
    for stage in experiment.plan.stages_of[last.runs[0]]:
        seconds.update(experiment.ledger.commit(stage.id).seconds)
        if stage is last:
            break
    return dict(seconds)


def over_seeds(seeds: Sequence[Iterable[Point]]) -> Iterator[tuple[Point, Spread]]:
    """For each key and step that all the seeds have: its latest point, and the spread."""
    found: defaultdict[tuple[str, int], list[Point]] = defaultdict(list)
    for points in seeds:
        for point in points:
            found[point.key, point.step].append(point)
    for points in found.values():
        if len(points) == len(seeds):
            yield max(points, key=lambda p: p.time), Spread.of([p.value for p in points])
