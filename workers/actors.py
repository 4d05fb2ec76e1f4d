"""The Ray actors: thin shells that keep their imports warm and hold nothing between stages."""

import gc
import os
from collections.abc import Iterator
from functools import cache
from typing import Any

import ray

import pbrl.environment
import pbrl.rollout
from orchestrator.executor import Event
from orchestrator.experiment import open_experiment
from orchestrator.plan import Kind
from orchestrator.store import open_store
from pbrl.settings import Settings
from pbrl.streams import Streams
from workers.ray_host import USER_HOME
from workers.rollout_line import Number, RemoteRollout, open_line


def _return_home() -> None:
    if home := os.environ.get(USER_HOME):
        os.environ["HOME"] = home


class Rollout(pbrl.rollout.Rollout):
    """It also renders: it has the physics, and no torch, whose LLVM can clash with Mesa's."""

    def __init__(self, store: str, experiment: str) -> None:
        _return_home()
        self._open = cache(lambda: open_experiment(open_store(store), experiment))
        pbrl.environment.load_suite()
        gc.freeze()  # So that a collection has only our own objects to look at.

    def begin(self, task: str, settings: Settings, streams: Streams, step: int) -> None:
        super().begin(task, settings, streams, step)
        gc.collect()  # The last stage's physics is large, and held by a cycle.

    def attempt(self, stage: str, name: str) -> Iterator[Event]:
        from workers.attempts import attempt_stage

        yield from attempt_stage(self._open(), stage, name, self)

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

    def __init__(self, store: str, experiment: str, rollout: Any) -> None:
        # Not at the top: a Rollout shares this module, and has no use for Arrow.
        from workers.attempts import stage_function

        _return_home()
        self._experiment = open_experiment(open_store(store), experiment)
        self._rollout = RemoteRollout(lambda: _look_up(rollout))
        stage_function(self.kinds[0])

    def attempt(self, stage: str, name: str) -> Iterator[Event]:
        from workers.attempts import attempt_stage

        yield from attempt_stage(self._experiment, stage, name, self._rollout)


class Learner(StageActor):
    kinds = ("explore", "policy")


class RewardTrainer(StageActor):
    kinds = ("propose", "reward")


class Labeller(StageActor):
    kinds = ("label",)


class LabellingService:
    """Ray starts it again if it dies, and it then finds all that it needs in the store."""

    def __init__(self, store: str, experiment: str, redis: str) -> None:
        from workers.service.server import Service

        _return_home()
        self._service = Service(open_experiment(open_store(store), experiment), redis)

    def ready(self) -> None:
        """Returns once it is."""
