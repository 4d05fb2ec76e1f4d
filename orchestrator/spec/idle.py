"""Refusing a setting that would do nothing, with the switch that would make it count."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, product
from typing import Any, get_args

from orchestrator.errors import BadInput
from orchestrator.spec.usage import features, uses
from pbrl.parts import CHOICES
from pbrl.plugins import is_plugin
from pbrl.queries.schedule import round_sizes
from pbrl.settings import Settings
from pbrl.settings.declaring import ASKING, MOST_STEPS
from pbrl.settings.keys import TYPES, declaration_of, flatten, is_argument, with_value

_OWN_PART = "module:name"
_MOST_SWITCHES = 3  # That are tried together.


def _options(key: str) -> dict[str, Any]:
    """The values of a setting that names a variant, by how a message words them."""
    if key not in CHOICES:
        return {name: name for name in get_args(TYPES[key])}
    choice = CHOICES[key]
    ours: dict[str, Any] = {name: name for name in choice.ours} or {"null": None}
    return ours | ({"your own": _OWN_PART} if choice.takes_plugins else {})


# The settings that decide whether others are used. Which others, their declarations say.
_SWITCHES: dict[str, Mapping[str, Any]] = {
    "votes_per_pair": {"2 or more": 2},
    **{key: _options(key) for key in (*CHOICES, "reed.objective", "bandit.instance")},
    "rounds.count": {"1": 1, "2 or more": 2},
    "rounds.schedule": {"constant": "constant"},
    "steps": {"at least as many": MOST_STEPS},
    "data": {"null": None},
    "observation": {"pixels": "pixels"},
    "sac.layer_norm_all": {"false": False},
    **{
        key: {"more than 0": 1}
        for key in (
            *("explore.entropy_steps", "sac.temperature_lr", "teacher.frames"),
            *("reward.unlabelled", "reward.bonus", "mixture.leniency", "judging.pairs"),
        )
    },
}


def refusal(where: str, key: str, conditions: Iterable[Settings]) -> BadInput:
    """The error for a setting that is given to these conditions, none of which uses it."""
    nearest = max(conditions, key=lambda settings: len(features(settings)))
    switches = switches_for(nearest, key)
    message = f"{where}: would change nothing, since "
    if is_argument(key):
        message += f"no {key.split('.')[1]} of your own would take it"
    else:
        message += "it is not in use"
    wanted = " and ".join(f"{switch} to {_worded(switch, switches[switch])}" for switch in switches)
    if wanted:
        message += f"; set {wanted}, or leave it out"
    if switches.get("agent") == ["sac"] and is_plugin(nearest.agent):
        message += ". Your own agent uses it if it subclasses pbrl_api.Sac"
    if switches.get("reward.learner") == ["ensemble"] and is_plugin(nearest.reward.learner):
        message += ". Your own learner uses it if it subclasses pbrl_api.Ensemble"
        message += ", and keeps its network" if key.startswith("reed.") else ""
    return BadInput(message)


def switches_for(settings: Settings, key: str) -> dict[str, list[str]]:
    """The fewest switches under which an idle setting is used, each with the values that do it."""

    def works(chosen: Mapping[str, str]) -> bool:
        changed = settings
        for switch, word in chosen.items():
            changed = with_value(changed, switch, _SWITCHES[switch][word])
        return uses(changed, key)

    for count in range(1, _MOST_SWITCHES + 1):
        for keys in combinations([each for each in _SWITCHES if each != key], count):
            for words in product(*(_SWITCHES[each] for each in keys)):
                if works(chosen := dict(zip(keys, words, strict=True))):
                    return {k: [w for w in _SWITCHES[k] if works(chosen | {k: w})] for k in keys}
    return {}


def _worded(switch: str, words: Sequence[str]) -> str:
    others = [word for word in _SWITCHES[switch] if word not in words]
    if len(others) == 1 and len(words) > 2:
        return f"anything but {others[0]}"
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def refuse_unasked(forked: Iterable[Settings]) -> None:
    """Refuse a fork's change to how rounds are asked, if it has no round left to ask."""
    is_read: dict[str, bool] = {}
    for settings in forked:
        if not (earlier := settings.earlier):
            continue
        before = flatten(earlier.settings)
        asks_again = not earlier.rounds or len(round_sizes(settings)) > earlier.rounds
        for key, value in flatten(settings).items():
            if value != before.get(key) and uses(settings, key):
                # `page.camera` is for the clips of a round, but for other films too.
                only_asks = key != "page.camera" and {*declaration_of(key).affects} <= {*ASKING}
                is_read[key] = is_read.get(key, False) or asks_again or not only_asks
    for key in (key for key, read in is_read.items() if not read):
        raise BadInput(
            f"{key}: would change nothing, since no round follows this one; fork at an earlier "
            "--round, or raise rounds.count"
        )
