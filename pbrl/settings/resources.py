"""What each of a run's workers reserves on a Ray cluster."""

from dataclasses import dataclass
from functools import partial

from pbrl.settings.declaring import FITTING, LEARNING, Feature, Role, setting

_reserved = partial(setting, role=Role.RESERVATION)


@dataclass(frozen=True)
class RolloutSettings:
    """How many copies of the environment a run has, and who steps them."""

    envs: int = setting(
        1,
        "The copies of the environment that play side by side. `steps` counts the steps of all.",
        affects=LEARNING,
        needs=[Feature.ONLINE],
        frozen_on_fork=True,
        ge=1,
        le=1024,
    )
    workers: int = _reserved(
        0,
        "The actors that step them, on any node. With 0, policy training steps them itself, which "
        "is quickest for a light simulator. It changes no result.",
        affects=LEARNING,
        ge=0,
        le=1024,
    )


@dataclass(frozen=True)
class CpuSettings:
    """The CPUs that a run reserves. They change no result."""

    learner: float | None = _reserved(
        None,
        "The CPUs that policy training reserves, whole or fractional. If null, `threads`.",
        affects=[*LEARNING, "simulate"],
        ge=0.01,
        le=1024,
    )
    rollout: float = _reserved(
        0.0,
        "The CPUs that each of `rollout.workers` reserves or, without those, that policy training "
        "adds for the environment. Drawing clips reserves this many, or 1 if this is 0.",
        affects=[*LEARNING, "render"],
        ge=0,
        le=1024,
    )
    reward: float | None = _reserved(
        None,
        "The CPUs for reward learning. If null, the two above together.",
        affects=FITTING,
        ge=0.01,
        le=1024,
    )
    labeller: float = _reserved(
        0.0,
        "The CPUs for turning answers into labels. With 0, that runs beside the coordinator.",
        affects=["gather", "label"],
        ge=0,
        le=1024,
    )


@dataclass(frozen=True)
class GpuSettings:
    """The parts of a GPU that a run reserves. They change no result."""

    learner: float = _reserved(
        0.25, "The part of a card that policy training reserves.", affects=LEARNING, ge=0.01, le=1
    )
    rollout: float = _reserved(
        0.0, "The part of a card that drawing clips reserves.", affects=["render"], ge=0, le=1
    )
    reward: float | None = _reserved(
        None,
        "The part of a card that reward learning reserves. If null, `gpus.learner`.",
        affects=FITTING,
        ge=0.01,
        le=1,
    )
