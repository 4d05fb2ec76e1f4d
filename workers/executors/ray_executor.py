"""The Ray executor. It keeps as many worker groups as there is work for, and hands them stages.

A worker group is *pending* until Ray has placed it, and then *idle* or *busy* with an attempt. It
is released when it has been idle for a while, when its attempt fails, or to make way for others.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import psutil
import ray

from orchestrator.errors import PbrlError
from orchestrator.experiments.experiment import Experiment
from orchestrator.scheduling.executor import (
    Ended,
    Event,
    ResourceRequest,
    Unplaceable,
    Waiting,
    request_of,
)
from orchestrator.spec.plan import MOST_STAGES, Stage
from pbrl.queries.schedule import round_steps
from pbrl.settings import Settings
from workers.executors.actors import ExperimentRef, LabellingService
from workers.executors.capacity import Capacity
from workers.executors.gpu_survey import GpuSurvey
from workers.executors.worker_groups import WorkerGroup

_GROUP_BYTES = 1e9  # A PolicyTrainer with torch, and its replay.
_IDLE_SECONDS = 10  # Then a group goes, so that a wait for people holds no core, card or memory.
_IDLE_SECONDS_IF_WANTED = 1  # It goes after this long, if other stages wait for room.
_YIELD_SECONDS = 4  # After giving up a group we ask for none, so that the claimant gets the room.
_CLAIM_SECONDS = _YIELD_SECONDS / 2  # How often claims are weighed, and how old ours must be.
_FIRST_ASK = 32  # Groups asked for at once. Beyond that, the cluster is asked to double.
_GROUPS_PER_LABELLER = 100  # A teacher answers in milliseconds.


@dataclass(frozen=True)
class _Attempt:
    """An attempt that is running."""

    group: WorkerGroup
    events: Any  # A stream of Ray references.


class RayExecutor:
    """Runs stages in Ray actors. This process must be connected to Ray already."""

    def __init__(
        self,
        experiment: Experiment,
        most_groups: int | None,
        say: Callable[[str], None],
        *,
        cluster: bool,
    ) -> None:
        """Without `most_groups`, the limit is this machine's memory, and a cluster has none."""
        self._experiment = experiment
        self._cluster = cluster
        fitting = MOST_STAGES if cluster else psutil.virtual_memory().available // _GROUP_BYTES
        self._most_groups = most_groups or max(1, int(fitting))
        gpus = GpuSurvey(say, cluster=cluster) if experiment.may_use_gpus else None
        self._capacity = Capacity(experiment.id, gpus)
        self._pending: list[WorkerGroup] = []
        self._idle: list[WorkerGroup] = []
        self._running: dict[str, _Attempt] = {}  # By stage.
        self._busy: Counter[ResourceRequest] = Counter()  # How many of those have each request.
        self._urgent: list[ResourceRequest] = []  # Of the waiting stages that people wait for.
        long_ago = time.monotonic() - _YIELD_SECONDS
        self._claims_weighed_at = long_ago
        self._yielded_at = long_ago

    def serve(self, redis: str) -> None:
        """Keep the labelling service up for as long as this executor lives."""
        remote_class: Any = ray.remote(LabellingService)
        restarting = remote_class.options(num_cpus=0, max_restarts=-1)
        self._service = restarting.remote(ExperimentRef.of(self._experiment), redis)
        try:
            ray.get(self._service.ready.remote())
        except ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise PbrlError(f"the labelling service did not start: {cause}") from None

    def start(self, stage: Stage, attempt: str) -> bool:
        """Begin an attempt in an idle worker group, or return False if there is none to use."""
        settings = self._experiment.settings_of(stage)
        request = self._capacity.resolve(request_of(settings, stage.kind))
        if not self._cluster and not self._capacity.fits(request):
            raise Unplaceable(self._capacity.shortfall(request, cluster=False))
        # The one with this run's replay, or else the last to work, so that spare ones grow old.
        suited = (each for each in reversed(self._idle) if each.request == request)
        group = max(suited, key=lambda each: each.run == stage.runs[0], default=None)
        if not group or self._room_for(request) <= 0:
            return False
        self._idle.remove(group)
        if not request.labelling and self._make_way(request):
            group.release()
            return False
        self._running[stage.id] = _Attempt(group, group.attempt(stage, attempt))
        self._busy[request] += 1
        if stage.kind == "explore" and round_steps(settings):
            self._warm_up_labeller(settings)
        return True

    def expect(self, waiting: Mapping[ResourceRequest, Waiting]) -> Mapping[ResourceRequest, str]:
        """Ask for worker groups for the waiting stages. Says why of any that fits no node."""
        now = time.monotonic()
        wanted: Counter[ResourceRequest] = Counter()
        shortfalls = {}
        self._urgent = []
        for asked, queue in waiting.items():
            request = self._capacity.resolve(asked)
            wanted[request] += queue.stages
            if not self._capacity.fits(request):
                shortfalls[asked] = self._capacity.shortfall(request, cluster=self._cluster)
            elif queue.urgent and not request.labelling:
                self._urgent.append(request)
        most_at_once = max(_FIRST_ASK, len(self._running))
        for request, stages in wanted.items():
            wanted[request] = min(stages, self._room_for(request), most_at_once)
        self._match_pending_to(wanted, now)
        self._release_idle(now)
        return shortfalls

    def poll(self, seconds: float) -> list[Event]:
        """The attempts' next events. Waits up to `seconds` for one, or for a group to be placed."""
        pending = {group.placed: group for group in self._pending}
        stages = {attempt.events: stage for stage, attempt in self._running.items()}
        awaited = [*pending, *stages]
        if not awaited:
            time.sleep(seconds)
            return []
        ready, _ = ray.wait(awaited, timeout=seconds)
        if ready and len(awaited) > 1:  # That gave only the first.
            ready, _ = ray.wait(awaited, num_returns=len(awaited), timeout=0)
        for reference in ready:
            if reference in pending:
                self._pending.remove(pending[reference])
                self._make_idle(pending[reference])
        return [self._next_event(stages[reference]) for reference in ready if reference in stages]

    def abort(self, stage: str) -> None:
        """End the stage's attempt, and its worker group with it."""
        self._end_attempt(stage).release()

    def _warm_up_labeller(self, settings: Settings) -> None:
        """Start it now, so that it is ready for a run's first round."""
        labelling = request_of(settings, "label")
        if not labelling.cpus and not any(each.request == labelling for each in self._groups()):
            self._ask_for_group(labelling).actor_for("label", settings)

    def _groups(self) -> list[WorkerGroup]:
        busy = [attempt.group for attempt in self._running.values()]
        return [*self._pending, *self._idle, *busy]

    def _room_for(self, request: ResourceRequest) -> int:
        """How many more attempts with this request may run now, by our own limits."""
        labelling = sum(count for each, count in self._busy.items() if each.labelling)
        training = len(self._running) - labelling
        if request.labelling:
            return 1 + training // _GROUPS_PER_LABELLER - labelling
        kept_for_urgent = 1 if self._urgent and request not in self._urgent else 0
        return self._most_groups - training - kept_for_urgent

    def _match_pending_to(self, wanted: Counter[ResourceRequest], now: float) -> None:
        """Withdraw and ask for groups, until as many are pending as are wanted."""
        missing = wanted.copy()
        for group in list(self._pending):  # The oldest keep their place in Ray's queue.
            missing[group.request] -= 1
            if missing[group.request] < 0:
                self._pending.remove(group)
                group.release()
        for request in missing.elements():
            if request.labelling or now - self._yielded_at >= _YIELD_SECONDS:
                self._ask_for_group(request)

    def _ask_for_group(self, request: ResourceRequest) -> WorkerGroup:
        group = WorkerGroup(self._experiment, request, self._capacity.unfit_for(request))
        if group.placed:
            self._pending.append(group)
        else:  # It reserves nothing, so there is nothing to wait for.
            self._idle.append(group)
        return group

    def _withdraw_pending(self, but: Collection[ResourceRequest] = ()) -> None:
        for group in list(self._pending):
            if group.request not in but:
                self._pending.remove(group)
                group.release()

    def _make_idle(self, group: WorkerGroup) -> None:
        group.since = time.monotonic()
        self._idle.append(group)

    def _end_attempt(self, stage: str) -> WorkerGroup:
        """Forget the stage's attempt. Returns its group, to be kept or released."""
        group = self._running.pop(stage).group
        self._busy[group.request] -= 1
        return group

    def _release_idle(self, now: float) -> None:
        pending = {group.request for group in self._pending}
        room_is_wanted = any(self._capacity.fits(request) for request in pending)
        longest = _IDLE_SECONDS_IF_WANTED if room_is_wanted else _IDLE_SECONDS
        for group in list(self._idle):
            if not group.request.cpus and (self._running or self._pending):
                group.since = now  # It holds nothing that others want, and a round will come.
            elif now - group.since > longest:
                self._idle.remove(group)
                group.release()

    def _make_way(self, held: ResourceRequest) -> bool:
        """Whether to give up a group that holds these resources, for a better claim to them.

        Stages that people wait for have one, and so has an experiment with far fewer groups. For
        the claimant to get the room, our other pending groups are withdrawn.
        """
        now = time.monotonic()
        if now - self._claims_weighed_at < _CLAIM_SECONDS:
            return False
        self._claims_weighed_at = now
        overdue = {group.request for group in self._pending if now - group.since > _CLAIM_SECONDS}
        urgent = [] if held in self._urgent else [each for each in self._urgent if each in overdue]
        claims = urgent
        if not claims and self._cluster:
            claims = self._capacity.others_waiting()
        # A group without a GPU is of no use to one who waits for a GPU.
        if not any(held.gpus or not claim.gpus for claim in claims):
            return False
        self._yielded_at = now
        self._withdraw_pending(but=urgent)
        return True

    def _next_event(self, stage: str) -> Event:
        """Take the event that the stage's attempt has ready."""
        event: Event
        try:
            event = ray.get(next(self._running[stage].events))
        except ray.exceptions.RayError as error:
            if isinstance(error, ray.exceptions.OutOfMemoryError):
                reason = "its node ran out of memory; lower --workers"
            else:
                reason = "its actor died"
            event = Ended(stage, reason, str(error), lost=True)
            while self._cluster and self._idle:  # They may have died with the same node.
                self._idle.pop().release()
        return self._finish(stage, event) if isinstance(event, Ended) else event

    def _finish(self, stage: str, ended: Ended) -> Ended:
        """Keep or release the group of an attempt that has ended. Returns the event to pass on."""
        if not self._cluster:  # There is no other node, so the retries must run out.
            ended = replace(ended, unfit_node=None)
        if ended.unfit_node:
            self._capacity.avoid(ended.unfit_node)
            self._withdraw_pending()
        group = self._end_attempt(stage)
        if ended.reason:  # A failure may spoil the process for good, as a CUDA error does.
            group.release()
        else:
            self._make_idle(group)
        return ended
