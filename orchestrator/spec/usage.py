"""Which settings a condition uses, as worked out from what each setting declares."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from orchestrator.system.plugin_errors import explained
from pbrl.feedback import feedback_of
from pbrl.labellers import labeller_of
from pbrl.parts import with_subclassing
from pbrl.settings import Settings
from pbrl.settings.declaring import Feature, Role, StageKind
from pbrl.settings.keys import declaration_of, flatten, unflatten


def settings_from(values: Mapping[str, Any]) -> Settings:
    """The settings with these values by key, knowing whose subclasses the user's parts are."""
    with explained("spec"):
        return with_subclassing(unflatten(values))


def features(settings: Settings) -> set[Feature]:
    """What a condition has."""
    labeller = labeller_of(settings)
    rounds = settings.rounds
    asks = labeller.gives_labels and (rounds.count > 0 or not isinstance(rounds.schedule, str))
    votes = asks and labeller.gives_votes
    has = {
        Feature.LABELS: labeller.gives_labels,
        Feature.ROUNDS: asks,
        Feature.VOTES: votes,
        Feature.AGGREGATES: votes or (labeller.gives_labels and settings.may_have_row_labels),
        Feature.CLIPS: asks and labeller.needs_clips,
        Feature.TASK_REWARD: labeller.needs_task_reward,
        Feature.ONLINE: not settings.data,
        Feature.REPLAY: True,
        feedback_of(settings).feature: True,
    }
    return {feature for feature, present in has.items() if present}


def uses(settings: Settings, key: str) -> bool:
    """Whether another value for `key` could change anything in this condition."""
    return run_uses(settings, key) or judge_uses(settings, key)


def judge_uses(settings: Settings, key: str) -> bool:
    """Whether the condition's judge would read it as a labeller does."""
    if not settings.judging.pairs:
        return False
    if key == "rounds.segment_steps":
        return not settings.judging.segment_steps
    is_labellers = key == "aggregation" or affects(key, ("render", "label"), *Role)
    is_replaced = key in ("labeller", "feedback", "rounds.match")
    return is_labellers and not is_replaced and run_uses(settings.of_judge(), key)


def run_uses(settings: Settings, key: str) -> bool:
    """As `uses`, but for what only its judge reads."""
    declared = declaration_of(key)
    return features(settings).issuperset(declared.needs) and declared.when(settings)


def affects(key: str, stages: Collection[StageKind], *roles: Role) -> bool:
    """Whether any of these kinds of stage reads a setting, and in one of these roles."""
    declared = declaration_of(key)
    return declared.role in roles and any(stage in declared.affects for stage in stages)


def changes(old: Settings, new: Settings, matters: Callable[[str], bool]) -> list[str]:
    """A line for each value that `new` uses and has otherwise, of the keys that matter."""
    before, after = flatten(old), flatten(new)
    lines = []
    for key in before | after:
        was, now = before.get(key, "not given"), after.get(key, "not given")
        if was != now and matters(key) and uses(new, key):
            lines.append(f"{key}: {was} -> {now}")
    return lines
