"""The stages that can start: in one line for each demand, so that none blocks another kind."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator

from orchestrator.experiments.experiment import Experiment
from orchestrator.plan.graph import Stage
from orchestrator.scheduling.executor import ResourceRequest, Waiting, request_of


class Ready:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._stages = experiment, experiment.plan.stages
        self._order = {name: index for index, name in enumerate(self._stages)}
        self._lines: defaultdict[ResourceRequest, list[tuple[int, int, int, str]]] = defaultdict(
            list
        )

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, stage: Stage) -> None:
        """First comes what people wait for: their clips, and the way to their next round.

        Then the least advanced run, so that seeds stay level and all cores busy to the end.
        """
        settings = self._experiment.settings_of(stage)
        before_a_round = stage.round < settings.rounds.count or stage.kind in ("propose", "gather")
        awaited = settings.labeller == "human" and before_a_round
        rank = -2 if stage.kind == "render" else -awaited
        entry = rank, stage.start, self._order[stage.id], stage.id
        heapq.heappush(self._lines[request_of(settings, stage.kind)], entry)

    def offer(self, take: Callable[[Stage], bool]) -> None:
        """Each in its turn. A line stops at the first stage that is not taken."""
        lines = dict(self._lines)
        while lines:
            demand = min(lines, key=lambda each: lines[each][0])
            if taken := take(self._stages[lines[demand][0][-1]]):
                heapq.heappop(lines[demand])
            if not lines[demand]:
                del self._lines[demand]
            if not taken or not lines[demand]:
                del lines[demand]

    def waiting(self) -> dict[ResourceRequest, Waiting]:
        return {d: Waiting(len(line), urgent=line[0][0] < 0) for d, line in self._lines.items()}

    def of(self, demand: ResourceRequest) -> Iterator[Stage]:
        return (self._stages[entry[-1]] for entry in self._lines.get(demand, ()))
