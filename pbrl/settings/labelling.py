"""The settings of the feedback rounds, and of those who answer in them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from pbrl.settings.declaring import MOST_STEPS, Feature, Role, labeller_is, setting

MOST_ROUNDS = 10_000
MOST_PAIRS = 10_000  # In a round.

_PAIRS = [Feature.LABELS, Feature.PREFERENCES]
_RATINGS = [Feature.LABELS, Feature.RATINGS]


def _has_a_budget(settings: Any) -> bool:
    """Whether `rounds.count` and `rounds.pairs` hold, which a list of pairs per round replaces."""
    return isinstance(settings.rounds.schedule, str)


def _has_later_rounds(settings: Any) -> bool:
    rounds = settings.rounds
    if not _has_a_budget(settings):
        return len(rounds.schedule) > 1
    # A schedule may spread even one round's budget over several.
    return bool(rounds.count > 1 or rounds.schedule != "constant")


def _samples_between_rounds(settings: Any) -> bool:
    return _has_later_rounds(settings) and settings.agent != "ppo"


def _feels_a_scale(settings: Any) -> bool:
    return bool(settings.feedback == "rating" or settings.labeller == "biased")


_round = partial(setting, affects=["propose"], needs=[Feature.LABELS])
_pairing = partial(_round, affects=["propose", "gather"])
_teacher = partial(setting, affects=["label"], needs=_PAIRS)
_rater = partial(_teacher, needs=_RATINGS, when=labeller_is("noisy", "biased"))
_scale = partial(_teacher, needs=[Feature.LABELS, Feature.TASK_REWARD], when=_feels_a_scale)
_page = partial(setting, affects=["label"], needs=[Feature.VOTES, Feature.CLIPS])
_people = partial(_page, when=labeller_is("human"))
_model = partial(_page, when=labeller_is("model"))
_crowd = partial(
    setting, affects=["label"], needs=[Feature.VOTES], when=labeller_is("simulated-crowd")
)


@dataclass(frozen=True)
class RoundSettings:
    """When rounds open, and which pairs they ask about."""

    count: int = _round(10, affects=["policy"], when=_has_a_budget, ge=0, le=MOST_ROUNDS)
    every: int = _round(20_000, affects=["policy"], when=_has_later_rounds, ge=1, le=MOST_STEPS)
    pairs: int = _pairing(100, when=_has_a_budget, ge=1, le=MOST_PAIRS)
    # The name of a way to spend count x pairs, or else the pairs of each round.
    schedule: str | tuple[int, ...] = _round("constant", affects=["propose", "gather", "policy"])
    lag: int = _round(
        0, lasting=True, affects=["propose", "policy"], when=_has_later_rounds, ge=0, le=100
    )
    labels: int | None = _round(None, affects=["reward"], ge=1, le=10_000)
    segment_steps: int = _pairing(50, lasting=True, ge=1, le=1000)
    recent_episodes: int = _pairing(100, ge=1, le=100_000)
    recent_replay: float = _round(0.0, affects=["policy"], when=_samples_between_rounds, ge=0, le=1)
    query: str = _round("disagreement", when=_has_later_rounds)
    candidates: int = _round(10, ge=1, le=1000)
    pairs_from: Literal["own", "lead", "all"] = _round("own", lasting=True)
    pick: Literal["random", "highest-agreement", "lowest-agreement"] = _round(
        "random", affects=["reward"]
    )
    # A condition: the first-round pairs that it drops are dropped here.
    match: str | None = _round(None, lasting=True, affects=["label"])


@dataclass(frozen=True)
class TeacherSettings:
    """The flaws of the synthetic teachers."""

    rationality: float = _teacher(1.0, when=labeller_is("noisy", "biased"), ge=0, le=1e6)
    mistake_rate: float = _teacher(0.1, when=labeller_is("mistake"), ge=0, le=1)
    discount: float = _teacher(0.9, when=labeller_is("myopic"), gt=0, le=1)
    threshold: float = _teacher(0.1, when=labeller_is("skip", "equal"), ge=0, le=1e6)
    threshold_twice: bool = _teacher(False, when=labeller_is("skip", "equal"))
    bias: float = _teacher(2.0, needs=[Feature.LABELS], when=labeller_is("biased"), ge=0.1, le=10)
    noise: float = _rater(0.025, ge=0, le=1000)
    noise_degree: int = _rater(1, ge=1, le=9)
    frames: int = _teacher(0, needs=[Feature.LABELS], when=lambda s: ":" in s.labeller, ge=0, le=64)


@dataclass(frozen=True)
class RatingSettings:
    """The rating scale, and the rewards per step that its ends stand for."""

    levels: int = setting(5, lasting=True, affects=["label"], needs=_RATINGS, ge=2, le=10)
    bottom: float = _scale(0.0, lasting=True, ge=-1e6, le=1e6)
    top: float = _scale(1.0, lasting=True, ge=-1e6, le=1e6)


@dataclass(frozen=True)
class PageSettings:
    """The page on which people label."""

    clip_size: int = _page(
        256, affects=["render"], needs=[Feature.CLIPS], ge=32, le=1024, multiple_of=2
    )
    # Every condition uses it, since `pbrl play`, the report and MLflow film any run.
    camera: str | None = _page(None, affects=["render"], needs=[])
    lease_seconds: float = _people(120.0, role=Role.CONDUCT, ge=1, le=86_400)
    check_every: int = _people(20, role=Role.CONDUCT, ge=0, le=10_000)
    linger_seconds: float = _people(1800.0, role=Role.CONDUCT, ge=0, le=86_400)
    example: str | None = _people(None, role=Role.CONDUCT)


@dataclass(frozen=True)
class ModelSettings:
    """The vision-language model of `labeller: model`. Its key is never stored."""

    url: str | None = _model(None, role=Role.RESERVATION)
    name: str | None = _model(None)
    frames: int = _model(4, ge=1, le=64)
    temperature: float = _model(0.0, ge=0, le=2)
    max_tokens: int = _model(300, ge=1, le=100_000)
    concurrency: int = _model(4, role=Role.RESERVATION, ge=1, le=64)
    retries: int = _model(4, role=Role.RESERVATION, ge=0, le=20)
    timeout_seconds: float = _model(120.0, role=Role.RESERVATION, gt=0, le=3600)


@dataclass(frozen=True)
class CrowdSettings:
    """The traits of the simulated crowd."""

    annotators: int = _crowd(100, ge=1, le=100_000)
    noise: float = _crowd(0.1, ge=0, le=1e6)
    bias: float = _crowd(0.02, ge=0, le=1e6)
    ties: float = _crowd(0.03, needs=[Feature.VOTES, Feature.PREFERENCES], ge=0, le=1e6)
    abstentions: float = _crowd(0.03, ge=0, le=1)
    careless: float = _crowd(0.1, ge=0, le=1)
