"""The settings of reward learning."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from pbrl.settings.declaring import FITTING, Feature, always, setting

_LABELS = [Feature.LABELS]
_PAIRS = [Feature.LABELS, Feature.PREFERENCES]
_PAIRS_AND_REPLAY = [*_PAIRS, Feature.REPLAY]


def _is_ensemble(settings: Any) -> bool:
    return bool(settings.has_ensemble)


def _has_our_network(settings: Any) -> bool:
    return _is_ensemble(settings) and settings.reward.network is None


def _has_our_loss(settings: Any) -> bool:
    return _is_ensemble(settings) and settings.reward.loss is None


def _may_have_reed(settings: Any) -> bool:
    return _has_our_network(settings) and not (
        ":" in settings.reward.learner and settings.subclass.own_network
    )


def _has_reed(settings: Any) -> bool:
    return _may_have_reed(settings) and settings.reed.objective != "none"


_network = partial(setting, affects=FITTING, needs=_LABELS, when=_is_ensemble)
_fitting = partial(setting, affects=["reward"], needs=_LABELS, when=_is_ensemble)
_loss = partial(_fitting, needs=_PAIRS, when=_has_our_loss)
_bayesian = partial(_fitting, when=lambda s: s.reward.learner == "bayesian")
_bonus = partial(
    setting, affects=["policy"], needs=_LABELS, when=lambda s: s.reward.learner != "none"
)
_reed = partial(setting, affects=["propose"], needs=_LABELS, when=_has_reed)


@dataclass(frozen=True)
class RewardSettings:
    """The reward learner, and the switches of SURF, label smoothing and RUNE."""

    network: str | None = _network(
        None, "Your own reward network, in place of `width` and `depth`.", frozen_on_fork=True
    )
    learner: str = _network(
        "ensemble",
        "What learns the reward from the labels. `none` is for an agent of your own that learns "
        "straight from them.",
        frozen_on_fork=True,
        when=always,
    )
    loss: str | None = _fitting(None, "Your own loss, for the ensemble to minimise.")
    members: int = _network(3, "The networks in the ensemble.", frozen_on_fork=True, ge=1, le=32)
    width: int = _network(
        128,
        "The units in each hidden layer of a member.",
        frozen_on_fork=True,
        when=_has_our_network,
        ge=1,
        le=4096,
    )
    depth: int = _network(
        2, "The hidden layers of a member.", frozen_on_fork=True, when=_has_our_network, ge=1, le=8
    )
    standardise: bool = _network(
        True,
        "Whether to scale observations by their spread during exploration.",
        frozen_on_fork=True,
    )
    lr: float = _fitting(1e-3, "The ensemble's learning rate.", gt=0, le=1e30)
    batch: int = _fitting(50, "The pairs in one gradient step.", ge=1, le=4096)
    epochs: int = _fitting(20, "The most passes over the labels in one round.", ge=1, le=10_000)
    stop_accuracy: float = _fitting(
        0.97, "Fitting stops when the training accuracy is above this.", needs=_PAIRS, ge=0, le=1
    )
    crops: int = _loss(
        0, "Each pair counts as this many random crops of its segments, as in SURF.", ge=0, le=100
    )
    unlabelled: int = _loss(
        0,
        "The unlabelled pairs for each labelled one in a batch, as in SURF.",
        needs=_PAIRS_AND_REPLAY,
        ge=0,
        le=32,
    )
    confidence: float = _fitting(
        0.99,
        "A member labels such a pair itself where its win probability is above this.",
        needs=_PAIRS_AND_REPLAY,
        when=lambda s: _has_our_loss(s) and s.reward.unlabelled > 0,
        ge=0.5,
        lt=1,
    )
    smoothing: float = _loss(
        0.0, "Labels of 0 and 1 are moved this far towards a half.", ge=0, lt=0.5
    )
    bonus: float = _bonus(
        0.0,
        "The weight of the members' standard deviation in the agent's reward, as in RUNE.",
        ge=0,
        le=1000,
    )
    bonus_decay: float = _bonus(
        1e-5,
        "The share of that weight which each step takes away.",
        when=lambda s: s.reward.learner != "none" and s.reward.bonus > 0,
        ge=0,
        lt=1,
    )


@dataclass(frozen=True)
class BayesianSettings:
    """The Bayesian reward learner."""

    bend: float = _bayesian(
        0.35,
        "How fast the reward curves upwards with the learner's score, or 0 for not at all.",
        affects=[*FITTING, "policy"],
        ge=0,
        le=3,
    )
    distances: int = _bayesian(
        6,
        "The most distances between points of the observation that the learner may add to its "
        "inputs. It adds them only if the labels bear them out.",
        ge=0,
        le=100,
    )


@dataclass(frozen=True)
class ReedSettings:
    """REED, which trains the reward network to predict the next state before each round."""

    objective: Literal["none", "simsiam", "contrastive"] = _reed(
        "none",
        "REED's self-supervised objective, or `none` for plain PEBBLE.",
        frozen_on_fork=True,
        when=_may_have_reed,
    )
    state_embedding: int = _reed(
        20, "The size of the state's embedding.", frozen_on_fork=True, ge=1, le=4096
    )
    action_embedding: int = _reed(
        10, "The size of the action's embedding.", frozen_on_fork=True, ge=1, le=4096
    )
    projection: int = _reed(
        256, "The size of the projector's output.", frozen_on_fork=True, ge=1, le=4096
    )
    bottleneck: int = _reed(
        32,
        "The hidden units of SimSiam's predictor.",
        frozen_on_fork=True,
        when=lambda s: _has_reed(s) and s.reed.objective == "simsiam",
        ge=1,
        le=4096,
    )
    temperature: float = _reed(
        0.5,
        "The temperature of the contrastive loss.",
        when=lambda s: _has_reed(s) and s.reed.objective == "contrastive",
        gt=0,
        le=1000,
    )
    lr: float = _reed(1e-3, "The learning rate, of plain SGD.", gt=0, le=1e30)
    batch: int = _reed(12, "The transitions in one gradient step.", ge=2, le=16_384)
    epochs: int = _reed(20, "The passes over the replay before each round.", ge=1, le=10_000)
    replay_share: float = _reed(0.8, "The part of the replay that those passes cover.", gt=0, le=1)
