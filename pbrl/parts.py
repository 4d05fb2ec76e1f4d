"""The settings that choose a part of the method, each with the table that it chooses from."""

import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from pbrl.agents import AGENTS
from pbrl.feedback import FEEDBACK
from pbrl.labellers import LABELLERS, labeller_of
from pbrl.plugins import Part, is_plugin
from pbrl.queries import QUERIES
from pbrl.rewards import REWARD_LEARNERS
from pbrl.settings import Settings
from pbrl.settings.condition import Subclassing
from pbrl.settings.declaring import Feature
from pbrl.settings.keys import DECLARATIONS


@dataclass(frozen=True)
class Choice:
    """What a setting may name."""

    ours: Collection[str]  # If there are none, the setting may be left empty.
    takes_plugins: bool  # The import path of a user's own.


CHOICES = {
    "labeller": Choice(LABELLERS, takes_plugins=True),
    "feedback": Choice(FEEDBACK, takes_plugins=False),
    "rounds.query": Choice(QUERIES, takes_plugins=True),
    "reward.network": Choice((), takes_plugins=True),
    "reward.learner": Choice(REWARD_LEARNERS, takes_plugins=True),
    "reward.loss": Choice((), takes_plugins=True),
    "agent": Choice(AGENTS, takes_plugins=True),
    "judging.labeller": Choice(
        [name for name, each in LABELLERS.items() if each.gives_labels], takes_plugins=True
    ),
}


def plugin_paths(settings: Settings) -> dict[str, str]:
    """The import paths of the user's parts that a condition runs, by their keys."""
    has_labels = labeller_of(settings).gives_labels
    keys = [key for key in CHOICES if has_labels or Feature.LABELS not in DECLARATIONS[key].needs]
    named = {key: attrgetter(key)(settings) for key in keys}
    return {key: path for key, path in named.items() if is_plugin(path)}


@dataclass(frozen=True)
class Switch:
    """An addition to our own parts, which a user's part leaves no place for."""

    name: str
    key: str
    off: object
    displaced_by: Collection[str]  # The keys of those parts.


_LOSS_OR_LEARNER = ("reward.loss", "reward.learner")
_SWITCHES = (
    Switch("REED", "reed.objective", "none", ("reward.network", "reward.learner")),
    Switch("SURF's cropping", "reward.crops", 0, _LOSS_OR_LEARNER),
    Switch("SURF's pseudo-labelling", "reward.unlabelled", 0, _LOSS_OR_LEARNER),
    Switch("label smoothing", "reward.smoothing", 0.0, _LOSS_OR_LEARNER),
)
OFF = {switch.key: switch.off for switch in _SWITCHES}  # The value that turns each one off.


def displaced_switches(settings: Settings) -> Iterator[tuple[str, Switch]]:
    """The switches that are on but cannot be, each after the key of the part that displaces it."""
    paths = plugin_paths(settings)
    for switch in _SWITCHES:
        keys = [key for key in switch.displaced_by if key in paths]
        is_on = attrgetter(switch.key)(settings) != switch.off
        if keys and is_on and not DECLARATIONS[switch.key].when(settings):
            yield keys[0], switch


def query_lacks_model(settings: Settings) -> bool:
    """Whether the query is one of ours that goes by a reward model, and none is learned."""
    query = settings.rounds.query
    by_model = query in QUERIES and query not in ("uniform", "k-centre")
    return by_model and settings.reward.learner == "none"


def with_subclassing(settings: Settings) -> Settings:
    """The same, with `subclass` filled in. This imports the user's agent and reward learner."""
    paths = plugin_paths(settings)
    agent = _load("agent", settings) if "agent" in paths else None
    learner: Any = _load("reward.learner", settings) if "reward.learner" in paths else None
    ensemble = _base(learner, "pbrl.rewards.ensemble:Ensemble")
    found = Subclassing(
        sac=_base(agent, "pbrl.agents.sac:Sac") is not None,
        ensemble=ensemble is not None,
        own_network=ensemble is not None and learner.make_network is not ensemble.make_network,
    )
    return replace(settings, subclass=found)


def _load(key: str, settings: Settings) -> Any:
    """Whether a class of `__main__` will do depends on how the spec is run, and is found then."""
    module, _, name = attrgetter(key)(settings).partition(":")
    if module == "__main__":
        return getattr(sys.modules[module], name, None)
    return Part(key, settings).target


def _base(part: object, path: str) -> Any:
    """That class, if the part is derived from it. It goes by name, to leave torch unloaded."""
    ancestors = part.__mro__ if isinstance(part, type) else ()
    return next((each for each in ancestors if f"{each.__module__}:{each.__name__}" == path), None)
