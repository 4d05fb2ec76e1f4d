"""All the settings of one condition."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from pbrl.settings.agent import (
    BcSettings,
    DrqSettings,
    ExploreSettings,
    IqlSettings,
    PixelSettings,
    PpoSettings,
    SacSettings,
)
from pbrl.settings.bandit import BanditSettings, MixtureSettings
from pbrl.settings.declaring import FITTING, LEARNING, MOST_STEPS, Feature, Role, setting
from pbrl.settings.labelling import (
    CrowdSettings,
    JudgingSettings,
    ModelSettings,
    PageSettings,
    RatingSettings,
    RoundSettings,
    TeacherSettings,
)
from pbrl.settings.resources import CpuSettings, GpuSettings, RolloutSettings
from pbrl.settings.reward import BayesianSettings, ReedSettings, RewardSettings

Precision = Literal["fp32", "tf32", "bf16"]
Aggregation = Literal["plurality", "share", "dawid-skene"]

_USUAL_EPISODE, _LONGEST_EPISODE = 1000, 100_000
_RATER_AS_JUDGE = "This time, choose the clip that you would rate higher. "


def _may_have_several_votes(settings: "Settings") -> bool:
    """People's votes that are imported count even beyond `votes_per_pair`."""
    return any(each.votes_per_pair > 1 or each.labeller == "human" for each in settings.history())


@dataclass(frozen=True)
class StartSettings:
    """Data that a run begins with. The store keeps a copy, which is what the run reads."""

    labels: str | None = setting(
        None,
        "Labels that the run learns from too: a folder from `pbrl export`, or a file of votes on "
        "the rows of `data`.",
        affects=["reward"],
        needs=[Feature.LABELS],
        frozen_on_fork=True,
    )
    replay: str | None = setting(
        None,
        "Transitions to begin with, in any format that `data` takes.",
        affects=["policy"],
        needs=[Feature.ONLINE],
        frozen_on_fork=True,
    )


_of_own_learner = partial(
    setting,
    affects=FITTING,
    needs=[Feature.LABELS],
    when=lambda s: ":" in s.reward.learner,
    frozen_on_fork=True,
)


@dataclass(frozen=True)
class Subclassing:
    """Which of our classes the user's own are built on, and so whose settings they read.

    Nobody writes these. They are found when a spec is read, and stored with it, so that a stored
    experiment can be understood without importing the user's code.
    """

    sac: bool = setting(
        False,
        "`agent` is a `Sac`.",
        affects=LEARNING,
        when=lambda s: ":" in s.agent,
        frozen_on_fork=True,
    )
    ensemble: bool = _of_own_learner(False, "`reward.learner` is an `Ensemble`.")
    own_network: bool = _of_own_learner(False, "It overrides `make_network`.")


@dataclass(frozen=True)
class Earlier:
    """The settings under which a run began, before it was made longer or forked."""

    settings: "Settings"
    step: int  # They hold for the training up to here,
    rounds: int  # and for the pairs and the labels of this many rounds.


@dataclass(frozen=True)
class Settings:
    """One condition's values. Those that name a variant, such as `labeller`, are keys of tables."""

    labeller: str = setting(
        "oracle",
        "Who answers the questions: a synthetic teacher, people (`human`), a `simulated-crowd`, "
        "a vision-language `model`, or your own function. With `none`, the agent trains on the "
        "task's reward.",
        affects=["label"],
    )
    feedback: str = setting(
        "preference",
        "Whether the labeller compares two segments or rates one. With `rating`, a setting that "
        "says pair means segment.",
        affects=[*FITTING, "gather", "label", "simulate"],
        needs=[Feature.LABELS],
        frozen_on_fork=True,
    )
    votes_per_pair: int = setting(
        1,
        "How many votes each pair gets, from people, the simulated crowd or a model.",
        affects=["label"],
        needs=[Feature.VOTES],
        ge=1,
        le=1000,
    )
    # Conditions that share votes each aggregate them their own way, when they draw their labels.
    aggregation: Aggregation = setting(
        "plurality",
        "How a pair's votes become its label.",
        affects=["reward"],
        needs=[Feature.AGGREGATES, Feature.PREFERENCES],
        when=lambda s: s.may_have_row_labels or _may_have_several_votes(s),
    )
    instructions: str | dict[str, str] | None = setting(
        None,
        "What annotators are asked to look for: one text, or one for each task. By default, ours.",
        affects=["label"],
        needs=[Feature.VOTES, Feature.CLIPS],
    )
    agent: str = setting(
        "sac",
        "The RL algorithm that learns the policy. `drq` is for pictures. `iql`, `bc` and `none`, "
        "which learns only a reward, are for `data`.",
        affects=LEARNING,
        frozen_on_fork=True,
    )
    observation: Literal["state", "pixels"] = setting(
        "state",
        "With `pixels`, a task that observes no pictures of its own is seen through its camera, "
        "and `data` through its videos.",
        affects=LEARNING,
        frozen_on_fork=True,
    )
    data: str | None = setting(
        None,
        "Stored episodes to learn from, in the place of an environment: a Parquet file, a local "
        "Minari set or a LeRobot folder.",
        affects=["explore"],
        frozen_on_fork=True,
    )
    steps: int = setting(
        300_000,
        "The length of a run, exploration included. With `data`, the number of updates.",
        affects=["policy"],
        ge=1,
        le=MOST_STEPS,
    )
    episode_steps: int | None = setting(
        None,
        "A time limit for episodes, beside any that the task has. If null, a task without one "
        "gets 1,000.",
        affects=LEARNING,
        frozen_on_fork=True,
        ge=1,
        le=_LONGEST_EPISODE,
    )
    action_repeat: int = setting(
        2,
        "The steps for which each action is held.",
        affects=LEARNING,
        frozen_on_fork=True,
        ge=1,
        le=100,
    )
    chunk_steps: int = setting(
        100,
        "The steps that are collected before as many updates are made. The papers have 1.",
        affects=LEARNING,
        ge=1,
        le=10_000,
    )
    checkpoint_steps: int = setting(
        20_000,
        "The most steps between two checkpoints, and so the most that a crash costs. A "
        "checkpoint ends the episode, so unless you set this it is at least `episode_steps` for "
        "each of `rollout.envs`.",
        affects=["policy"],
        ge=1,
        le=MOST_STEPS,
    )
    eval_episodes: int = setting(
        10,
        "The episodes in an evaluation, such as the one behind the final return.",
        affects=["policy"],
        ge=1,
        le=1000,
    )
    eval_every: int = setting(
        0,
        "The steps between evaluations during the run, or 0 for none.",
        affects=["policy"],
        when=lambda s: s.eval_every <= s.steps,
        ge=0,
        le=MOST_STEPS,
    )
    videos: bool = setting(
        True,
        "Whether policies are filmed, for MLflow and for the owner's labelling pages. Clips for "
        "labellers are made in any case.",
        affects=["policy"],
        role=Role.RESERVATION,
    )
    device: Literal["auto", "cpu", "cuda"] = setting(
        "auto",
        "Where training runs. `auto` takes a GPU if torch can use one.",
        affects=[*LEARNING, *FITTING, "simulate"],
        role=Role.RUNTIME,
    )
    precision: Precision = setting(
        "fp32",
        "The arithmetic. `tf32` is for GPUs, and `bf16` is used between SAC's hidden layers.",
        affects=[*LEARNING, *FITTING],
    )
    threads: int = setting(
        1,
        "Torch's threads in one run.",
        affects=[*LEARNING, *FITTING],
        role=Role.RUNTIME,
        ge=1,
        le=256,
    )
    rollout: RolloutSettings = RolloutSettings()
    cpus: CpuSettings = CpuSettings()
    gpus: GpuSettings = GpuSettings()
    start: StartSettings = StartSettings()
    explore: ExploreSettings = ExploreSettings()
    sac: SacSettings = SacSettings()
    ppo: PpoSettings = PpoSettings()
    drq: DrqSettings = DrqSettings()
    pixels: PixelSettings = PixelSettings()
    iql: IqlSettings = IqlSettings()
    bc: BcSettings = BcSettings()
    rounds: RoundSettings = RoundSettings()
    reward: RewardSettings = RewardSettings()
    bayesian: BayesianSettings = BayesianSettings()
    reed: ReedSettings = ReedSettings()
    teacher: TeacherSettings = TeacherSettings()
    rating: RatingSettings = RatingSettings()
    page: PageSettings = PageSettings()
    model: ModelSettings = ModelSettings()
    crowd: CrowdSettings = CrowdSettings()
    judging: JudgingSettings = JudgingSettings()
    bandit: BanditSettings = BanditSettings()
    mixture: MixtureSettings = MixtureSettings()
    subclass: Subclassing = Subclassing()
    args: Mapping[str, Any] = field(default_factory=dict)  # By KIND.NAME: see `keys.py`.
    earlier: Earlier | None = None  # No setting: `--extend` and `pbrl fork` make it.

    @property
    def has_policy(self) -> bool:
        """Whether it learns one, and not only a reward."""
        return self.agent != "none"

    @property
    def may_have_row_labels(self) -> bool:
        """Whether `start.labels` can be a file of votes on the rows of `data`."""
        return bool(self.data and self.start.labels)

    @property
    def explored(self) -> int:
        """The step at which exploration ends. Importing `data` takes none."""
        return 0 if self.data else self.explore.steps

    @property
    def has_sac(self) -> bool:
        """Whether the agent is our SAC or a subclass of it."""
        return self.subclass.sac if ":" in self.agent else self.agent == "sac"

    @property
    def has_ensemble(self) -> bool:
        """Whether the reward learner is our ensemble or a subclass of it."""
        learner = self.reward.learner
        return self.subclass.ensemble if ":" in learner else learner == "ensemble"

    def history(self) -> Iterator["Settings"]:
        """These settings, and then each that came before."""
        yield self
        if self.earlier:
            yield from self.earlier.settings.history()

    def at_step(self, step: int) -> "Settings":
        """Those for the training from this step on."""
        return next(
            each for each in self.history() if not each.earlier or step >= each.earlier.step
        )

    def of_round(self, number: int) -> "Settings":
        """Those under which this round's pairs are chosen and labelled."""
        return next(
            each for each in self.history() if not each.earlier or number > each.earlier.rounds
        )

    def of_judge(self, pairs: int = 1) -> "Settings":
        """Those for a round of judging: as if the judge had one round of so many comparisons."""
        judge = self.judging.labeller or ("oracle" if self.labeller == "none" else self.labeller)
        length = self.judging.segment_steps or self.rounds.segment_steps
        told, args = self.instructions, self.args
        if self.feedback == "rating" and isinstance(told, dict):
            told = {task: _RATER_AS_JUDGE + text for task, text in told.items()}
        elif self.feedback == "rating" and isinstance(told, str):
            told = _RATER_AS_JUDGE + told
        if ":" in self.labeller and judge != self.labeller:  # They are the other teacher's.
            args = {key: value for key, value in args.items() if not key.startswith("labeller.")}
        return replace(
            self,
            labeller=judge,
            feedback="preference",
            instructions=told,
            rounds=replace(self.rounds, schedule=(pairs,), segment_steps=length),
            rollout=replace(self.rollout, workers=0),
            judging=JudgingSettings(),
            args=args,
            earlier=None,
        )

    def arguments(self, kind: str) -> dict[str, Any]:
        """The keyword arguments of one kind of part, such as "loss"."""
        prefix = f"{kind}."
        return {k.removeprefix(prefix): v for k, v in self.args.items() if k.startswith(prefix)}

    def time_limit(self, task_has_one: bool = False) -> int:
        """The steps after which we end an episode, unless the task has ended it by then."""
        return self.episode_steps or (_LONGEST_EPISODE if task_has_one else _USUAL_EPISODE)

    def whole_episodes(self) -> int:
        """The steps in which each copy of the environment can play an episode to its limit."""
        return self.rollout.envs * self.agent_steps(self.time_limit()) * self.action_repeat

    def chunk_rows(self) -> int:
        """The agent steps in a chunk: `chunk_steps`, rounded up to a turn for each copy."""
        return -(-self.agent_steps(self.chunk_steps) // self.rollout.envs) * self.rollout.envs

    def agent_steps(self, steps: int) -> int:
        """How many agent steps it takes to cover `steps`."""
        return -(-steps // self.action_repeat)
