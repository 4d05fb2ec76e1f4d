"""The settings of the feedback rounds, and of those who answer in them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from pbrl.settings.declaring import MOST_STEPS, Feature, Role, labeller_is, setting

MOST_ROUNDS = 10_000
MOST_PAIRS = 10_000  # In a round.
MOST_TOKENS = 100_000  # In a model's reply.

_ROUNDS = [Feature.ROUNDS]
_PAIRS = [Feature.ROUNDS, Feature.PREFERENCES]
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


def _feels_the_top(settings: Any) -> bool:
    """Whether a synthetic labeller reads both ends of its scale."""
    crowd = settings.crowd
    return bool(
        settings.feedback == "rating"
        or settings.labeller == "biased"
        or (settings.labeller == "noisy" and settings.teacher.rationality is None)
        or (
            settings.labeller == "simulated-crowd" and None in (crowd.noise, crowd.bias, crowd.ties)
        )
    )


def uses_scale(settings: Any) -> bool:
    """Whether a synthetic labeller's answers depend on the range of the task's rewards."""
    return _feels_the_top(settings) or settings.labeller in ("skip", "equal")


_round = partial(setting, affects=["propose"], needs=[Feature.LABELS])
_pairing = partial(_round, affects=["propose", "gather"])
_teacher = partial(setting, affects=["label"], needs=_PAIRS)
_rater = partial(_teacher, needs=[*_ROUNDS, *_RATINGS], when=labeller_is("noisy", "biased"))
_scale = partial(
    _teacher, needs=[*_ROUNDS, Feature.TASK_REWARD], frozen_on_fork=True, ge=-1e6, le=1e6
)
_page = partial(setting, affects=["label"], needs=[Feature.VOTES, Feature.CLIPS])
_people = partial(_page, when=labeller_is("human"))
_model = partial(_page, when=labeller_is("model"))
_crowd = partial(
    setting, affects=["label"], needs=[Feature.VOTES], when=labeller_is("simulated-crowd")
)


@dataclass(frozen=True)
class RoundSettings:
    """When rounds open, and which pairs they ask about."""

    count: int = _round(
        20,
        "The number of feedback rounds. The first opens when exploration ends. With "
        "`start.labels` it may be 0.",
        affects=["policy"],
        when=_has_a_budget,
        ge=0,
        le=MOST_ROUNDS,
    )
    every: int = _round(
        10_000,
        "The steps between rounds. Unless a spec or its preset sets this, the rounds spread over "
        "the first two thirds of the run, whole episodes apart.",
        affects=["policy"],
        when=_has_later_rounds,
        ge=1,
        le=MOST_STEPS,
    )
    pairs: int = _pairing(
        50,
        "The pairs that a round asks about.",
        needs=_ROUNDS,
        when=_has_a_budget,
        ge=1,
        le=MOST_PAIRS,
    )
    schedule: str | tuple[int, ...] = _round(
        "constant",
        "How the budget of `count` x `pairs` is spread over the run. Or, in place of those two, "
        "each round's pairs, as in `[100, 50, 50]`.",
        affects=["propose", "gather", "policy"],
    )
    lag: int = _round(
        0,
        "A round's labels take effect this many intervals after it opens, so that training goes "
        "on while people answer.",
        frozen_on_fork=True,
        affects=["propose", "policy"],
        when=_has_later_rounds,
        ge=0,
        le=100,
    )
    labels: int | None = _round(
        None,
        "How many of a round's usable labels a run learns from. If null, all.",
        needs=_ROUNDS,
        affects=["reward"],
        ge=1,
        le=10_000,
    )
    segment_steps: int = _pairing(
        50, "The length of a segment.", frozen_on_fork=True, ge=1, le=1000
    )
    recent_episodes: int = _pairing(
        30,
        "Segments are cut from this many of the latest episodes. With `data`, each round draws so "
        "many at random.",
        ge=1,
        le=100_000,
    )
    recency: float = _pairing(
        1.0,
        "How much likelier the later of those segments are. With 1 all are alike, and with 2 half "
        "come from the last quarter.",
        needs=[Feature.LABELS, Feature.ONLINE],
        ge=1,
        le=10,
    )
    recent_replay: float = _round(
        0.0,
        "The share of each SAC batch that comes from the recent episodes until the last round, as "
        "in QPA.",
        affects=["policy"],
        needs=[Feature.LABELS, Feature.ONLINE],
        when=_samples_between_rounds,
        ge=0,
        le=1,
    )
    query: str = _round(
        "disagreement",
        "How a round chooses its pairs. The first round is always uniform.",
        when=_has_later_rounds,
    )
    candidates: int = _round(
        10, "The random pairs that are considered for each one asked.", needs=_ROUNDS, ge=1, le=1000
    )
    optimism: float = _round(
        0.0,
        "The share of the candidates' segments that are among the best by some member of the "
        "reward model, in place of random ones.",
        when=lambda s: _has_later_rounds(s) and s.reward.learner != "none",
        ge=0,
        le=1,
    )
    pairs_from: Literal["own", "lead", "all"] = _round(
        "own",
        "Whether each seed has its `own` pairs and labels, or the seeds share those that the "
        "first (`lead`) or `all` of them choose.",
        frozen_on_fork=True,
    )
    pick: Literal["random", "highest-agreement", "lowest-agreement"] = _round(
        "random",
        "Which labels a run takes, where `rounds.labels` is fewer than there are.",
        affects=["reward"],
    )
    match: str | None = _round(
        None,
        "The name of a condition. The first-round pairs that it drops are dropped here too.",
        frozen_on_fork=True,
        affects=["label"],
    )


_judging = partial(setting, affects=["play"], when=lambda s: s.judging.pairs > 0)


@dataclass(frozen=True)
class JudgingSettings:
    """A last, blind round between policies, whose answers train nothing."""

    pairs: int = setting(
        0,
        "The pairs of policies that are judged on each task, or 0 for none.",
        affects=["play"],
        ge=0,
        le=MOST_PAIRS,
    )
    labeller: str | None = _judging(None, "Who judges. If null, the experiment's labeller.")
    earlier: int = _judging(
        3,
        "How many earlier policies of a condition take part, from the end of exploration to the "
        "last round.",
        ge=0,
        le=100,
    )
    segment_steps: int | None = _judging(
        None, "The length of what is shown. If null, `rounds.segment_steps`.", ge=1, le=1000
    )


@dataclass(frozen=True)
class TeacherSettings:
    """The flaws of the synthetic teachers."""

    rationality: float | None = _teacher(
        None,
        "How surely `noisy` and `biased` prefer the better segment: the Bradley-Terry model's "
        "inverse temperature. If null, 1 over the span of their scale.",
        when=labeller_is("noisy", "biased"),
        ge=0,
        le=1e6,
    )
    mistake_rate: float = _teacher(
        0.1,
        "How often `mistake` gives the opposite answer.",
        when=labeller_is("mistake"),
        ge=0,
        le=1,
    )
    discount: float = _teacher(
        0.9,
        "How `myopic` discounts each agent step before a segment's end.",
        when=labeller_is("myopic"),
        gt=0,
        le=1,
    )
    threshold: float = _teacher(
        0.1,
        "The threshold of `skip` and `equal`, as a share of a recent segment's mean return above "
        "the bottom of their scale.",
        when=labeller_is("skip", "equal"),
        ge=0,
        le=1e6,
    )
    threshold_twice: bool = _teacher(
        False,
        "Whether to square that share after the first round, as B-Pref's code does.",
        when=labeller_is("skip", "equal"),
    )
    bias: float = _teacher(
        2.0,
        "`biased` feels a segment's quality to this power.",
        needs=_ROUNDS,
        when=labeller_is("biased"),
        ge=0.1,
        le=10,
    )
    noise: float = _rater(
        0.025,
        "The standard deviation of the ratings of `noisy` and `biased`, as a share of the scale.",
        ge=0,
        le=1000,
    )
    noise_degree: int = _rater(
        1, "That noise is this odd power of a Gaussian. With 3 it has heavy tails.", ge=1, le=9
    )
    frames: int = _teacher(
        0,
        "The frames of each clip that your own teacher is given.",
        needs=_ROUNDS,
        when=lambda s: ":" in s.labeller,
        ge=0,
        le=64,
    )


@dataclass(frozen=True)
class RatingSettings:
    """The rating scale, and the rewards per step that its ends stand for."""

    levels: int = setting(
        5,
        "Ratings go from 1 to this.",
        frozen_on_fork=True,
        affects=["label"],
        needs=_RATINGS,
        ge=2,
        le=10,
    )
    bottom: float | None = _scale(
        None,
        "The mean true reward per step at which a synthetic labeller's scale begins. If null, it "
        "is found from the task.",
        when=uses_scale,
    )
    top: float | None = _scale(None, "The same for the scale's end.", when=_feels_the_top)


@dataclass(frozen=True)
class PageSettings:
    """The page on which people label."""

    clip_size: int = _page(
        256,
        "The width and height of a clip, in pixels.",
        affects=["render"],
        needs=[Feature.CLIPS],
        ge=32,
        le=1024,
        multiple_of=2,
    )
    # Every condition uses it, since `pbrl play`, the report and MLflow film any run.
    camera: str | None = _page(
        None,
        "The name of one of a MuJoCo model's cameras, in place of our view.",
        affects=["render"],
        needs=[],
    )
    lease_seconds: float = _people(
        120.0,
        "After this long, a pair that someone is looking at is offered to others.",
        role=Role.RUNTIME,
        ge=1,
        le=86_400,
    )
    check_every: int = _people(
        20,
        "About one pair in this many comes after an attention check, or 0 for none.",
        role=Role.RUNTIME,
        ge=0,
        le=10_000,
    )
    linger_seconds: float = _people(
        1800.0,
        "How long a run that has ended goes on serving a participant who is still at work.",
        role=Role.RUNTIME,
        ge=0,
        le=86_400,
    )
    example: str | None = _people(
        None,
        "An MP4 clip of the goal, of up to 20 MB, for the introduction. `{task}` in its path "
        "stands for the task's name.",
        role=Role.RUNTIME,
    )


@dataclass(frozen=True)
class ModelSettings:
    """The vision-language model of `labeller: model`. Its key is never stored."""

    url: str | None = _model(
        None, "The address of an OpenAI-compatible endpoint, up to `/v1`.", role=Role.RESERVATION
    )
    name: str | None = _model(None, "The model's name at that endpoint.")
    frames: int = _model(4, "The frames of each clip that the model sees.", ge=1, le=64)
    temperature: float = _model(
        0.0,
        "The sampling temperature of its replies. A model that refuses 0 keeps its own.",
        ge=0,
        le=2,
    )
    # A reply that meets the limit is never a vote, so the limit decides no label.
    max_tokens: int = _model(
        2000,
        "The most tokens in a reply, thinking included. A reply that needs more stops the run.",
        role=Role.RESERVATION,
        ge=1,
        le=MOST_TOKENS,
    )
    concurrency: int = _model(
        4,
        "The calls that are made at once, for each open round.",
        role=Role.RESERVATION,
        ge=1,
        le=64,
    )
    retries: int = _model(
        4,
        "How often a call is tried again after a fault that may pass.",
        role=Role.RESERVATION,
        ge=0,
        le=20,
    )
    timeout_seconds: float = _model(
        120.0, "How long a call may be silent.", role=Role.RESERVATION, gt=0, le=3600
    )


@dataclass(frozen=True)
class CrowdSettings:
    """The traits of the simulated crowd."""

    annotators: int = _crowd(100, "The size of the simulated crowd.", ge=1, le=100_000)
    noise: float | None = _crowd(
        None,
        "A typical simulated annotator's error in judging the gap between two segments, in "
        "reward per step. If null, 10% of their scale.",
        ge=0,
        le=1e6,
    )
    bias: float | None = _crowd(
        None,
        "The spread of their leanings to one side of the page, in reward per step. If null, 2% of "
        "their scale.",
        ge=0,
        le=1e6,
    )
    ties: float | None = _crowd(
        None,
        'The gap under which a typical one says "equal", in reward per step. If null, 3% of '
        "their scale.",
        needs=[Feature.VOTES, Feature.PREFERENCES],
        ge=0,
        le=1e6,
    )
    abstentions: float = _crowd(0.03, 'How often a typical one says "cannot tell".', ge=0, le=1)
    careless: float = _crowd(0.1, "The share of them who answer at random.", ge=0, le=1)
