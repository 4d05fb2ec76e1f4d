"""All the settings of one condition."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pbrl.settings.agent import ExploreSettings, PpoSettings, SacSettings
from pbrl.settings.bandit import BanditSettings, MixtureSettings
from pbrl.settings.declaring import FITTING, LEARNING, MOST_STEPS, Feature, Role, setting
from pbrl.settings.labelling import (
    CrowdSettings,
    ModelSettings,
    PageSettings,
    RatingSettings,
    RoundSettings,
    TeacherSettings,
)
from pbrl.settings.resources import CpuSettings, GpuSettings
from pbrl.settings.reward import BayesianSettings, ReedSettings, RewardSettings
from pbrl.settings.start import StartSettings

Precision = Literal["fp32", "tf32", "bf16"]
Aggregation = Literal["plurality", "share", "dawid-skene"]


@dataclass(frozen=True)
class Earlier:
    """The settings under which a run began, before it was made longer or forked."""

    settings: "Settings"
    step: int  # They hold for the training up to here,
    rounds: int  # and for the pairs and the labels of this many rounds.


@dataclass(frozen=True)
class Settings:
    """One condition's values. Those that name a variant, such as `labeller`, are keys of tables."""

    labeller: str = setting("oracle", affects=["label"])
    feedback: str = setting(
        "preference",
        affects=[*FITTING, "gather", "label", "simulate"],
        needs=[Feature.LABELS],
        lasting=True,
    )
    votes_per_pair: int = setting(1, affects=["label"], needs=[Feature.VOTES], ge=1, le=1000)
    # Conditions that share votes each aggregate them their own way, when they draw their labels.
    aggregation: Aggregation = setting(
        "plurality", affects=["reward"], needs=[Feature.VOTES, Feature.PREFERENCES]
    )
    # One text for all tasks, or one for each.
    instructions: str | dict[str, str] | None = setting(
        None, affects=["label"], needs=[Feature.VOTES, Feature.CLIPS]
    )
    agent: str = setting("sac", affects=LEARNING, lasting=True)
    steps: int = setting(500_000, affects=["policy"], ge=1, le=MOST_STEPS)
    episode_steps: int = setting(1000, affects=LEARNING, lasting=True, ge=1, le=100_000)
    action_repeat: int = setting(1, affects=LEARNING, lasting=True, ge=1, le=100)
    chunk_steps: int = setting(50, affects=LEARNING, ge=1, le=10_000)
    checkpoint_steps: int = setting(20_000, affects=["policy"], ge=1, le=MOST_STEPS)
    eval_episodes: int = setting(10, affects=["policy"], ge=1, le=1000)
    eval_every: int = setting(0, affects=["policy"], ge=0, le=MOST_STEPS)
    device: Literal["auto", "cpu", "cuda"] = setting(
        "auto", affects=[*LEARNING, *FITTING, "simulate"], role=Role.CONDUCT
    )
    precision: Precision = setting("fp32", affects=[*LEARNING, *FITTING])
    threads: int = setting(1, affects=[*LEARNING, *FITTING], role=Role.CONDUCT, ge=1, le=256)
    cpus: CpuSettings = CpuSettings()
    gpus: GpuSettings = GpuSettings()
    start: StartSettings = StartSettings()
    explore: ExploreSettings = ExploreSettings()
    sac: SacSettings = SacSettings()
    ppo: PpoSettings = PpoSettings()
    rounds: RoundSettings = RoundSettings()
    reward: RewardSettings = RewardSettings()
    bayesian: BayesianSettings = BayesianSettings()
    reed: ReedSettings = ReedSettings()
    teacher: TeacherSettings = TeacherSettings()
    rating: RatingSettings = RatingSettings()
    page: PageSettings = PageSettings()
    model: ModelSettings = ModelSettings()
    crowd: CrowdSettings = CrowdSettings()
    bandit: BanditSettings = BanditSettings()
    mixture: MixtureSettings = MixtureSettings()
    args: Mapping[str, Any] = field(default_factory=dict)  # By KIND.NAME: see `arguments.py`.
    earlier: Earlier | None = None  # No setting: `--extend` and `pbrl fork` make it.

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

    def arguments(self, kind: str) -> dict[str, Any]:
        """The keyword arguments of one kind of part, such as "loss"."""
        prefix = f"{kind}."
        return {k.removeprefix(prefix): v for k, v in self.args.items() if k.startswith(prefix)}

    def decisions(self, steps: int) -> int:
        """How many decisions it takes to cover `steps`."""
        return -(-steps // self.action_repeat)
