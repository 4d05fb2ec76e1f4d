"""The settings of reward learning."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from pbrl.settings.declaring import FITTING, Feature, setting

_LABELS = [Feature.LABELS]
_PAIRS = [Feature.LABELS, Feature.PREFERENCES]
_PAIRS_AND_REPLAY = [*_PAIRS, Feature.REPLAY]


def _is_ensemble(settings: Any) -> bool:
    return bool(settings.reward.learner == "ensemble")


def _has_our_network(settings: Any) -> bool:
    return _is_ensemble(settings) and settings.reward.network is None


def _has_our_loss(settings: Any) -> bool:
    return _is_ensemble(settings) and settings.reward.loss is None


def _has_reed(settings: Any) -> bool:
    return _has_our_network(settings) and settings.reed.objective != "none"


_network = partial(setting, affects=FITTING, needs=_LABELS, when=_is_ensemble)
_fitting = partial(setting, affects=["reward"], needs=_LABELS, when=_is_ensemble)
_loss = partial(_fitting, needs=_PAIRS, when=_has_our_loss)
_bayesian = partial(_fitting, when=lambda s: s.reward.learner == "bayesian")
_bonus = partial(setting, affects=["policy"], needs=_LABELS)
_reed = partial(setting, affects=["propose"], needs=_LABELS, when=_has_reed)


@dataclass(frozen=True)
class RewardSettings:
    """The reward learner, and the switches of SURF, label smoothing and RUNE."""

    network: str | None = _network(None, lasting=True)
    learner: str = _network("ensemble", lasting=True, when=None)
    loss: str | None = _fitting(None)
    members: int = _network(3, lasting=True, ge=1, le=32)
    width: int = _network(256, lasting=True, when=_has_our_network, ge=1, le=4096)
    depth: int = _network(3, lasting=True, when=_has_our_network, ge=1, le=8)
    standardise: bool = _network(False, lasting=True)
    lr: float = _fitting(3e-4, gt=0, le=1e30)
    batch: int = _fitting(100, ge=1, le=4096)
    epochs: int = _fitting(50, ge=1, le=10_000)
    stop_accuracy: float = _fitting(0.97, needs=_PAIRS, ge=0, le=1)
    crops: int = _loss(0, ge=0, le=100)
    unlabelled: int = _loss(0, needs=_PAIRS_AND_REPLAY, ge=0, le=32)
    confidence: float = _fitting(
        0.99, needs=_PAIRS_AND_REPLAY, when=lambda s: s.reward.unlabelled > 0, ge=0.5, lt=1
    )
    smoothing: float = _loss(0.0, ge=0, lt=0.5)
    bonus: float = _bonus(0.0, ge=0, le=1000)
    bonus_decay: float = _bonus(1e-5, when=lambda s: s.reward.bonus > 0, ge=0, lt=1)


@dataclass(frozen=True)
class BayesianSettings:
    """The Bayesian reward learner."""

    bend: float = _bayesian(0.5, affects=[*FITTING, "policy"], ge=0, le=3)
    distances: int = _bayesian(0, ge=0, le=100)


@dataclass(frozen=True)
class ReedSettings:
    """REED, which trains the reward network to predict the next state before each round."""

    objective: Literal["none", "simsiam", "contrastive"] = _reed("simsiam", lasting=True, when=None)
    state_embedding: int = _reed(20, lasting=True, ge=1, le=4096)
    action_embedding: int = _reed(10, lasting=True, ge=1, le=4096)
    projection: int = _reed(256, lasting=True, ge=1, le=4096)
    bottleneck: int = _reed(
        32, lasting=True, when=lambda s: s.reed.objective == "simsiam", ge=1, le=4096
    )
    temperature: float = _reed(0.5, when=lambda s: s.reed.objective == "contrastive", gt=0, le=1000)
    lr: float = _reed(1e-3, gt=0, le=1e30)
    batch: int = _reed(12, ge=2, le=16_384)
    epochs: int = _reed(20, ge=1, le=10_000)
    replay_share: float = _reed(0.8, gt=0, le=1)
