"""The stored metrics of runs, and their mean and standard error over seeds."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from orchestrator.experiments.experiment import Experiment
from orchestrator.spec.plan import Stage
from orchestrator.store.layout import METRICS
from pbrl.compute.logger import Point
from pbrl.settings.declaring import LEARNING

FOR_TASK = "@"  # A stored key `KEY@TASK` is about only one of the tasks that share the stage.
_ALONG_THE_WAY = {"return/final": "return/eval", "success/final": "success/eval"}


@dataclass(frozen=True)
class Spread:
    """The mean of some values, and its standard error."""

    mean: float
    standard_error: float | None  # One value has none.

    @staticmethod
    def of(values: Sequence[float]) -> "Spread":
        """Return the spread of one or more values."""
        error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
        return Spread(statistics.fmean(values), error)


def stored_points(experiment: Experiment, stage: Stage, task: str | None = None) -> list[Point]:
    """Return the scientific metrics of a committed stage. An interruption changes only their times.

    Where tasks share the stage, they are those of `task`.
    """
    if METRICS not in experiment.ledger.commit(stage.id).files:
        return []
    own_suffix = FOR_TASK + (task or experiment.run_of(stage).task)
    table = experiment.ledger.table(stage.id, METRICS)
    points = map(Point, *(table[name].tolist() for name in Point._fields))
    renamed = (point._replace(key=point.key.removesuffix(own_suffix)) for point in points)
    own = [point for point in renamed if FOR_TASK not in point.key]
    is_last = stage.end == experiment.plan.stages_of[stage.runs[0]][-1].end
    return own if is_last else _without_final(own)


def _without_final(points: list[Point]) -> list[Point]:
    """Once a run has been made longer, what was its final evaluation is one along the way."""
    taken = {(point.key, point.step) for point in points}
    found = []
    for point in points:
        key = _ALONG_THE_WAY.get(point.key, point.key)
        if key == point.key or (key, point.step) not in taken:
            found.append(point._replace(key=key))
    return found


def timing_points(experiment: Experiment, stage: Stage) -> list[Point]:
    """Return a learning stage's speed, and each phase's share of the run's time so far."""
    if stage.kind not in LEARNING:
        return []
    commit = experiment.ledger.commit(stage.id)
    values = {"speed/steps_per_second": (stage.end - stage.start) / sum(commit.seconds.values())}
    seconds = phase_seconds(experiment, stage)
    total = sum(seconds.values())
    values |= {f"time_share/{phase}": spent / total for phase, spent in seconds.items()}
    return [Point(key, stage.end, value, commit.finished) for key, value in values.items()]


def all_points(experiment: Experiment, stage: Stage, task: str) -> list[Point]:
    """Return a stage's scientific metrics and its timings, as MLflow and TensorBoard get them."""
    return stored_points(experiment, stage, task) + timing_points(experiment, stage)


def phase_seconds(experiment: Experiment, last: Stage) -> dict[str, float]:
    """Return the seconds that each phase took in a run, up to and with the stage `last`."""
    seconds: Counter[str] = Counter()
    for stage in experiment.plan.stages_of[last.runs[0]]:
        seconds.update(experiment.ledger.commit(stage.id).seconds)
        if stage is last:
            break
    return dict(seconds)


def over_seeds(seeds: Sequence[Iterable[Point]]) -> Iterator[tuple[Point, Spread]]:
    """Yield the latest point and the spread, for each key and step that all the seeds have."""
    by_key_and_step: defaultdict[tuple[str, int], list[Point]] = defaultdict(list)
    for points in seeds:
        for point in points:
            by_key_and_step[point.key, point.step].append(point)
    for points in by_key_and_step.values():
        if len(points) == len(seeds):
            latest = max(points, key=lambda point: point.time)
            yield latest, Spread.of([point.value for point in points])
