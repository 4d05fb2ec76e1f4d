"""Which settings each stage of a shared start depends on. Runs that agree in them share it.

A stage's id is made from those settings, so it is the same in any experiment that could use it.
"""

import json

from orchestrator.plan.graph import SHARED, Run, replicate_part
from orchestrator.plan.spec import flatten
from orchestrator.storage.records import checksum
from pbrl.envs.suite_tasks import body
from pbrl.settings import Settings

_DEFAULTS = flatten(Settings())

_EXPLORING = ("episode_steps", "action_repeat", "chunk_steps", "precision", "explore.", "sac.")
_AFTER_EXPLORING = ("sac.reset_updates", "sac.replay_steps")
_PAIRING = ("rounds.pairs", "rounds.segment_steps", "rounds.recent_episodes", "feedback")
_LABELLING = {
    "human": ("votes_per_pair", "instructions", "page.clip_size", "rating.levels"),
    "simulated-crowd": ("votes_per_pair", "crowd.", "rating."),
}
_TEACHING = ("teacher.", "rounds.match", "rating.")


def _values(settings: Settings, keys: tuple[str, ...]) -> dict[str, object]:
    flat = flatten(settings)
    return {k: v for k, v in flat.items() if k.startswith(keys) and k not in _AFTER_EXPLORING}


def _mark(settings: Settings, keys: tuple[str, ...]) -> str:
    """Defaults are left out, so that a setting which a later release adds changes no id."""
    own = {k: v for k, v in _values(settings, keys).items() if v != _DEFAULTS[k]}
    return checksum(json.dumps(own, sort_keys=True).encode())[:10]


def _labelling(settings: Settings) -> tuple[str, ...]:
    return _LABELLING.get(settings.labeller, _TEACHING)


def exploration(run: Run, settings: Settings) -> str:
    """The folder of its stage, as with the next two."""
    mark = _mark(settings, _EXPLORING)
    return f"{SHARED}{body(run.task)[0]}-{mark}{replicate_part(run.replicate)}"


def first_pairs(run: Run, settings: Settings) -> str:
    return f"{exploration(run, settings)}/pairs-{_mark(settings, _PAIRING)}"


def first_labels(run: Run, settings: Settings) -> str:
    mark = _mark(settings, _labelling(settings))
    return f"{first_pairs(run, settings)}/{run.task}/{settings.labeller}-{mark}"


def differences(theirs: Settings, ours: Settings, *, labels: bool) -> list[str]:
    """What keeps the two from sharing their first pairs, or those pairs' labels too."""
    keys = _EXPLORING + _PAIRING + (("labeller", *_labelling(ours)) if labels else ())
    old, new = _values(theirs, keys), _values(ours, keys)
    return [f"{key}: {old[key]} -> {new[key]}" for key in old if old[key] != new[key]]
