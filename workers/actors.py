"""The Ray actors: thin shells that keep their imports warm and hold nothing between stages."""

import gc
import os
from collections.abc import Iterator
from typing import Any

import ray

import pbrl.environment
import pbrl.rollout
from orchestrator.executor import Event
from orchestrator.experiment import open_experiment
from orchestrator.plan import Kind
from orchestrator.store import open_store
from pbrl.acting import Policy
from pbrl.settings import Settings
from pbrl.streams import Streams
from pbrl.transitions import Transitions
from workers.ray_host import USER_HOME


def _return_home() -> None:
    if home := os.environ.get(USER_HOME):
        os.environ["HOME"] = home


class Rollout(pbrl.rollout.Rollout):
    def __init__(self) -> None:
        _return_home()
        pbrl.environment.load_suite()
        gc.freeze()  # So that a collection has only our own objects to look at.

    def begin(self, task: str, settings: Settings, streams: Streams, step: int) -> None:
        super().begin(task, settings, streams, step)
        gc.collect()  # The last stage's physics is large, and held by a cycle.


class _RemoteRollout:
    """A Rollout actor, as a learner's `Collector`."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def begin(self, task: str, settings: Settings, streams: Streams, step: int) -> None:
        self._call("begin", task, settings, streams, step)

    def collect(self, policy: Policy | None, decisions: int) -> Transitions:
        rows: Transitions = self._call("collect", policy, decisions)
        return rows

    def evaluate(self, policy: Policy, episode: int) -> float:
        return float(self._call("evaluate", policy, episode))

    def _call(self, method: str, *arguments: Any) -> Any:
        from workers.attempts import WorkerLost

        try:
            return ray.get(getattr(self._actor, method).remote(*arguments))
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError as error:
            raise WorkerLost("its Rollout actor died") from error


class StageActor:
    kinds: tuple[Kind, ...]

    def __init__(self, store: str, experiment: str, rollout: Any) -> None:
        # Not at the top: a Rollout shares this module, and has no use for Arrow.
        from workers.attempts import stage_function

        _return_home()
        self._experiment = open_experiment(open_store(store), experiment)
        self._rollout = _RemoteRollout(rollout)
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
