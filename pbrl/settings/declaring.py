"""How a setting is declared: its default, its meaning, its bounds, and the stages that it affects.

This is the only statement of what a setting can change. Sweeps, the sharing of stages, MLflow's
parameters and `pbrl fit` all read it, and the manual's tables and the spec's schema are made of it.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Literal

StageKind = Literal[
    "explore", "propose", "gather", "render", "label", "reward", "policy", "play", "simulate"
]

LEARNING: tuple[StageKind, ...] = ("explore", "policy")  # The stages in which an agent learns.
FITTING: tuple[StageKind, ...] = ("propose", "reward")  # Those in which a reward model does.
ON_DEVICE = LEARNING + FITTING  # Those that compute with torch, where `device` says.
ASKING: tuple[StageKind, ...] = (
    "propose",
    "gather",
    "render",
    "label",
)  # A round up to its labels.
MOST_STEPS = 100_000_000

Rule = Callable[[Any], bool]  # It is given a condition's whole `Settings`.


class Feature(Enum):
    """Something that a condition has or lacks, as its labeller and its feedback decide."""

    LABELS = auto()  # It learns from labels, and not from the task's reward.
    ROUNDS = auto()  # It asks for labels, and does not only begin with some.
    VOTES = auto()  # Its labels come from votes.
    AGGREGATES = auto()  # So they do, or those of `start.labels` may.
    PREFERENCES = auto()
    RATINGS = auto()
    CLIPS = auto()  # Its labeller watches videos.
    TASK_REWARD = auto()  # Its labeller sees the task's reward.
    ONLINE = auto()  # It collects its own experience, and has no `data`.
    REPLAY = auto()  # Every run has one, and `pbrl fit` has none.


class Role(Enum):
    """What a setting does to the stages that it affects."""

    RESULT = auto()  # It decides what they give.
    RUNTIME = auto()  # It decides how they are done. Runs that differ in it can share a stage.
    RESERVATION = auto()  # It decides where they run, and may change in a stored experiment.


def always(settings: Any) -> bool:
    """The rule for a setting that no other setting makes idle."""
    return True


@dataclass(frozen=True)
class Declaration:
    """A condition uses a setting if it has all the features in `needs`, and `when` holds."""

    meaning: str  # For the manual and for editors.
    affects: Collection[StageKind]  # Those that read it. Later stages feel it through them.
    needs: Collection[Feature]
    when: Rule
    role: Role
    frozen_on_fork: bool  # Stored networks or data rest on it, once a stage has read it.
    bounds: Mapping[str, float]  # As pydantic names them: ge, gt, le, lt and multiple_of.


def setting(
    default: object,
    meaning: str,
    *,
    affects: Collection[StageKind],
    needs: Collection[Feature] = (),
    when: Rule = always,
    role: Role = Role.RESULT,
    frozen_on_fork: bool = False,
    **bounds: float,
) -> Any:
    """A dataclass field that carries its `Declaration`."""
    declaration = Declaration(meaning, affects, needs, when, role, frozen_on_fork, bounds)
    return field(default=default, metadata={"declaration": declaration})


def labeller_is(*names: str) -> Rule:
    """The rule for a setting that belongs to these labellers."""
    return lambda settings: settings.labeller in names
