"""Which settings a condition uses, as worked out from what each setting declares."""

from collections.abc import Collection
from typing import Any

from pbrl.feedback import feedback_of
from pbrl.labellers import labeller_of
from pbrl.settings import Settings
from pbrl.settings.declaring import Feature, Role, StageKind
from pbrl.settings.keys import DECLARATIONS, flatten

_KINDS_OF_FEEDBACK = {Feature.LABELS, Feature.VOTES, Feature.PREFERENCES, Feature.RATINGS}


def features(settings: Settings) -> set[Feature]:
    """What a condition has."""
    labeller = labeller_of(settings)
    has = {
        Feature.LABELS: labeller.gives_labels,
        Feature.VOTES: labeller.gives_votes,
        Feature.CLIPS: labeller.needs_clips,
        Feature.TASK_REWARD: labeller.needs_task_reward,
        Feature.REPLAY: True,
        feedback_of(settings).feature: True,
    }
    return {feature for feature, present in has.items() if present}


def uses(settings: Settings, key: str) -> bool:
    """Whether another value for `key` could change anything in this condition."""
    declared = DECLARATIONS[key]
    if not features(settings).issuperset(declared.needs):
        return False
    return declared.when is None or declared.when(settings)


def suits_feedback(settings: Settings, key: str) -> bool:
    """False for a setting of quite another kind of study, such as a crowd's beside a teacher."""
    return _KINDS_OF_FEEDBACK.intersection(DECLARATIONS[key].needs) <= features(settings)


def values_in_use(settings: Settings) -> dict[str, Any]:
    """Two conditions that agree in these are the same experiment."""
    return {key: value for key, value in flatten(settings).items() if uses(settings, key)}


def keys_affecting(stages: Collection[StageKind], *roles: Role) -> list[str]:
    """The settings that any of these kinds of stage reads, in any of these roles."""
    return [
        key
        for key, declared in DECLARATIONS.items()
        if declared.role in roles and any(stage in declared.affects for stage in stages)
    ]
