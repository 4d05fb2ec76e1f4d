"""The Ray actors: thin shells that keep what they have loaded, and no state of a run.

Ray shows an actor's class name as the title of its process.
"""

import gc
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Self

import ray

from orchestrator.errors import PbrlError
from orchestrator.experiments import versions
from orchestrator.experiments.experiment import Experiment, open_experiment, record_key
from orchestrator.scheduling.executor import Ended, Event
from orchestrator.spec.plan import Stage
from orchestrator.store.base import OUTAGE_SECONDS, open_store
from orchestrator.system import user_sources
from pbrl.compute import gpu_trial
from pbrl.settings.declaring import ON_DEVICE, StageKind
from pbrl.training import rollout
from workers.executors.job_environment import adopt_settings, this_job
from workers.executors.ray_host import USER_HOME
from workers.executors.rollout_workers import RayCopies, allow_threads
from workers.stages import stage_function
from workers.stages.attempts import attempt_stage

_FIRST_CONTACT_SECONDS = 120  # A node that has never seen the store may have no way to it.


@dataclass(frozen=True)
class ExperimentRef:
    """All that another process needs in order to open an experiment."""

    store_uri: str
    name: str
    id: str
    code: user_sources.Code = field(compare=False)  # The coordinator's copy of the user's modules.

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        """The reference to an open experiment."""
        return cls(experiment.store.uri, experiment.name, experiment.id, user_sources.current())


def this_node() -> str:
    """This machine's name and address, for a message."""
    return f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"


@cache
def open_on_this_node(ref: ExperimentRef, *, wait_out_outages: bool = True) -> Experiment:
    """The experiment as this node sees it, or an error that names the node."""
    try:
        if wait_out_outages:
            first = open_store(ref.store_uri, outage_seconds=_FIRST_CONTACT_SECONDS)
        else:
            first = open_store(ref.store_uri)
        first.read_expected(record_key(ref.name))
        store = open_store(ref.store_uri, outage_seconds=OUTAGE_SECONDS if wait_out_outages else 0)
        experiment = open_experiment(store, ref.name)
        if experiment.id != ref.id:
            raise PbrlError(f"it has another experiment of that name in {ref.store_uri}")
    except PbrlError as error:
        raise PbrlError(f"the store is not shared with the node {this_node()}: {error}") from None
    return experiment


def _restore_environment(ref: ExperimentRef) -> None:
    """Take on the user's home, the job's settings and code, and no card that is not ours."""
    if home := os.environ.get(USER_HOME):
        os.environ["HOME"] = home
    if not ray.get_gpu_ids():  # Ray would leave it every card, though others have reserved them.
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""
    adopt_settings()
    user_sources.pin(ref.code)


def _require_version_of_job() -> None:
    job = this_job()
    ours = versions.current()["pbrl"]
    if job and job.pbrl != ours:
        raise PbrlError(f"the node {this_node()} has pbrl {ours}, and the job {job.pbrl}")


def _require_use_of_gpu(experiment: Experiment, stage: Stage) -> None:
    """A node that has just joined can be given a stage before it has been asked about its GPU."""
    is_auto = stage.kind in ON_DEVICE and experiment.settings_of(stage).device == "auto"
    if is_auto and ray.get_gpu_ids() and (trouble := gpu_trial.trouble()):
        raise PbrlError(f"the node {this_node()} cannot train on its GPU: {trouble}")


class StageActor:
    """An actor that attempts stages of certain kinds, for any run."""

    kinds: tuple[StageKind, ...]

    def __init__(self, ref: ExperimentRef) -> None:
        _restore_environment(ref)
        self._ref = ref
        self._rollout = rollout.Rollout(partial(RayCopies, partial(_restore_environment, ref)))
        stage_function(self.kinds[0])  # This imports the stage's libraries ahead of need.

    def attempt(self, stage: str, attempt: str) -> Iterator[Event]:
        """Attempt a stage, yielding its progress and then its end."""
        try:
            experiment = open_on_this_node(self._ref)
            _require_version_of_job()
            _require_use_of_gpu(experiment, experiment.plan.stages[stage])
        except PbrlError as error:  # This node cannot do any stage.
            node = ray.get_runtime_context().get_node_id()
            yield Ended(stage, str(error), lost=True, unfit_node=node)
        else:
            allow_threads(experiment.settings_of(experiment.plan.stages[stage]))
            yield from attempt_stage(experiment, stage, attempt, self._rollout)
            gc.collect()  # MuJoCo's physics and a replay are large, and may be held by a cycle.


class Rollout(StageActor):
    """Draws the clips of a round. It has no torch, whose LLVM can clash with Mesa's."""

    kinds = ("render",)


class PolicyTrainer(StageActor):
    """Steps the environment and trains the policy. It also does a RewardTrainer's work."""

    kinds = ("explore", "policy", "play")


class RewardTrainer(StageActor):
    """Chooses a round's pairs and fits the reward model, where that has its own reservation."""

    kinds = ("propose", "reward")


class Labeller(StageActor):
    """Gathers pairs, and turns a teacher's answers or people's votes into labels."""

    kinds = ("label", "gather")


class Simulator(StageActor):
    """Runs a bandit's trials."""

    kinds = ("simulate",)


class LabellingService:
    """Hosts the labelling service. If it dies, Ray starts it again, and the store has its state."""

    def __init__(self, ref: ExperimentRef, redis: str) -> None:
        from workers.service.server import Service

        _restore_environment(ref)
        self._service = Service(open_on_this_node(ref, wait_out_outages=False), redis)

    def ready(self) -> None:
        """Do nothing. The call returns once the service has started."""
