"""What each of a run's workers reserves on a Ray cluster."""

from dataclasses import dataclass
from functools import partial

from pbrl.settings.declaring import FITTING, LEARNING, Role, setting

_reserved = partial(setting, role=Role.RESERVATION)


@dataclass(frozen=True)
class CpuSettings:
    """CPUs, whole or fractional."""

    learner: float | None = _reserved(None, affects=[*LEARNING, "simulate"], ge=0.01, le=1024)
    rollout: float = _reserved(0.0, affects=[*LEARNING, "render"], ge=0, le=1024)
    reward: float | None = _reserved(None, affects=FITTING, ge=0.01, le=1024)
    labeller: float = _reserved(0.0, affects=["gather", "label"], ge=0, le=1024)


@dataclass(frozen=True)
class GpuSettings:
    """Parts of one card."""

    learner: float = _reserved(0.25, affects=LEARNING, ge=0.01, le=1)
    rollout: float = _reserved(0.0, affects=["render"], ge=0, le=1)
    reward: float | None = _reserved(None, affects=FITTING, ge=0.01, le=1)
