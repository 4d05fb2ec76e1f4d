"""All that the coordinator knows of where stages run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from orchestrator.spec.plan import Stage
from orchestrator.store.schemas import Commit
from pbrl.settings import Settings
from pbrl.settings.declaring import StageKind


class ResourceRequest(NamedTuple):
    """What a stage reserves: `cpus` and `gpus` on one node, and any more on any nodes."""

    cpus: float
    gpus: float
    if_any: bool = False  # Where there is no GPU at all, it does without.
    labelling: bool = False  # It is for a label or gather stage, which trains nothing.
    rollout_cpus: tuple[float, ...] = ()  # Of each rollout worker.


class Waiting(NamedTuple):
    """The stages with one resource request that could not start yet."""

    stages: int
    urgent: bool  # People wait for the first of them.


def request_of(settings: Settings, kind: StageKind) -> ResourceRequest:
    """Return what a stage of this kind reserves under these settings."""
    cpus = settings.cpus
    gpus = settings.gpus
    if kind in ("label", "gather"):
        return ResourceRequest(cpus.labeller, 0, labelling=True)
    if kind in ("simulate", "play"):
        return ResourceRequest(cpus.learner or 1, 0)
    if kind == "render":
        return ResourceRequest(cpus.rollout or 1, gpus.rollout)
    workers = (cpus.rollout,) * settings.rollout.workers if cpus.rollout else ()
    cores = (cpus.learner or settings.threads) + (0 if workers else cpus.rollout)
    cards = gpus.learner
    if kind in ("propose", "reward"):
        cores, workers = (cpus.reward, ()) if cpus.reward else (cores, workers)
        if gpus.reward is not None:
            cards = gpus.reward
    if settings.device == "cpu":
        return ResourceRequest(cores, 0, rollout_cpus=workers)
    return ResourceRequest(cores, cards, if_any=settings.device == "auto", rollout_cpus=workers)


@dataclass(frozen=True)
class Progress:
    """An attempt is alive, and has come this far."""

    stage: str
    step: int
    true_return: float | None  # Of the stage's latest whole episode.


@dataclass(frozen=True)
class Ended:
    """An attempt is over. Whether it committed is for the store to say."""

    stage: str
    reason: str = ""  # What went wrong, if anything did.
    traceback: str = ""
    lost: bool = False  # The worker was at fault and not the stage, so another try may succeed.
    commit: Commit | None = None  # As the worker read it back, which saves the coordinator a read.
    unfit_node: str | None = None  # The id of a node that cannot do any stage.


Event = Progress | Ended


class Unplaceable(Exception):
    """The stage asks for more than any node has, and no other node can come."""


class Executor(Protocol):
    """Runs attempts at stages: on Ray, or in the coordinator's own process."""

    def start(self, stage: Stage, attempt: str) -> bool:
        """Begin an attempt, or return False if there is no room now. May raise Unplaceable."""

    def expect(self, waiting: Mapping[ResourceRequest, Waiting]) -> Mapping[ResourceRequest, str]:
        """Make room for what could not start. Return the reason for each that fits no node."""

    def poll(self, seconds: float) -> list[Event]:
        """Return what has happened, waiting up to `seconds` for something to, or for room."""

    def abort(self, stage: str) -> None:
        """End the stage's attempt, of which nothing more will be heard."""
