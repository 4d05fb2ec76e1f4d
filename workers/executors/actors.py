"""The Ray actors: thin shells that keep their imports warm and hold nothing between stages."""

import gc
import os
import socket
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import ray

import pbrl.envs.suite
import pbrl.training.rollout
from orchestrator.errors import PbrlError
from orchestrator.experiments import versions
from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.plan.graph import Kind
from orchestrator.scheduling.executor import Ended, Event
from orchestrator.storage.store import OUTAGE_SECONDS, open_store
from pbrl.compute.streams import Streams
from pbrl.settings import Settings
from workers.cluster.jobs import adopt_settings, this_job
from workers.executors.ray_host import USER_HOME
from workers.executors.rollout_socket import Number, RemoteRollout, open_line

Where = tuple[str, str, str]  # The store, and the experiment's name and id.

_FIRST_CONTACT_SECONDS = 120  # A node that has never seen the store may have no way to it.


def _settle_in() -> None:
    if home := os.environ.get(USER_HOME):
        os.environ["HOME"] = home
    adopt_settings()


def this_node() -> str:
    return f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"


@cache
def reach(where: Where, *, patient: bool = True) -> Experiment:
    """The experiment as this node sees it, or an error that names the node."""
    _settle_in()
    try:
        if patient:
            open_store(where[0], patience=_FIRST_CONTACT_SECONDS).read("experiments/none")
        store = open_store(where[0], patience=OUTAGE_SECONDS * patient)
        experiment = open_experiment(store, where[1])
        if experiment.id != where[2]:
            raise PbrlError(f"it has another experiment of that name in {where[0]}")
    except PbrlError as error:
        raise PbrlError(f"the store is not shared with the node {this_node()}: {error}") from None
    return experiment


def _attempt(where: Where, stage: str, name: str, rollout: Any) -> Iterator[Event]:
    from workers.stages.attempts import (
        attempt_stage,  # A Rollout that only collects has no use for Arrow.
    )

    try:
        experiment, ours = reach(where), versions.current()["pbrl"]
        if (theirs := this_job().get("pbrl", ours)) != ours:
            raise PbrlError(f"the node {this_node()} has pbrl {ours}, and the job {theirs}")
    except PbrlError as error:
        node = ray.get_runtime_context().get_node_id()
        yield Ended(stage, str(error), lost=True, unfit_node=node)
    else:
        yield from attempt_stage(experiment, stage, name, rollout)


class Rollout(pbrl.training.rollout.Rollout):
    """It also renders: it has the physics, and no torch, whose LLVM can clash with Mesa's."""

    def __init__(self, where: Where) -> None:
        _settle_in()
        self._where = where
        pbrl.envs.suite.load_suite()
        gc.freeze()  # So that a collection has only our own objects to look at.

    def begin(self, task: str, settings: Settings, streams: Streams, step: int) -> np.ndarray:
        bounds = super().begin(task, settings, streams, step)
        gc.collect()  # The last stage's physics is large, and held by a cycle.
        return bounds

    def attempt(self, stage: str, name: str) -> Iterator[Event]:
        yield from _attempt(self._where, stage, name, self)

    def open_line(self) -> Number:
        return open_line(self)


def _look_up(rollout: Any) -> Number:
    try:
        number: Number = ray.get(rollout.open_line.remote())
    except ray.exceptions.RayError as error:
        raise ConnectionError from error
    return number


class StageActor:
    kinds: tuple[Kind, ...]

    def __init__(self, where: Where, rollout: Any = None) -> None:
        from workers.stages.attempts import stage_function

        _settle_in()
        self._where, self._rollout = where, RemoteRollout(lambda: _look_up(rollout))
        stage_function(self.kinds[0])

    def attempt(self, stage: str, name: str) -> Iterator[Event]:
        yield from _attempt(self._where, stage, name, self._rollout)


class Learner(StageActor):
    kinds = ("explore", "policy")


class RewardTrainer(StageActor):
    kinds = ("propose", "reward")


class Labeller(StageActor):
    kinds = ("label", "gather")


class Simulator(StageActor):
    kinds = ("simulate",)


class LabellingService:
    """Ray starts it again if it dies, and it then finds all that it needs in the store."""

    def __init__(self, where: Where, redis: str) -> None:
        from workers.service.server import Service

        self._service = Service(reach(where, patient=False), redis)

    def ready(self) -> None:
        """Returns once it is."""
