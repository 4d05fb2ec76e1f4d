"""Every setting of the method, with its bounds. The defaults are the published values.

A *step* is one step of the environment. A *decision* is `action_repeat` steps under one action,
and is one row of the replay. docs/spec.md says what each setting means.

Stored experiments are read back into these classes, so the default of a new field must give the
behaviour from before the field existed.
"""

from dataclasses import dataclass
from typing import Literal, NewType

from pbrl.settings.bandit import BanditSettings, MixtureSettings
from pbrl.settings.declaring import within

MOST_STEPS = 100_000_000
RESERVE_PAIRS = 5

ImportPath = NewType("ImportPath", str)  # `module:name`, of a user's own part.
TeacherName = Literal["oracle", "noisy", "mistake", "myopic", "skip", "equal", "biased"]
Query = Literal["uniform", "disagreement", "entropy"]
Precision = Literal["fp32", "tf32", "bf16"]
Aggregation = Literal["plurality", "share", "dawid-skene"]


@dataclass(frozen=True)
class ExploreSettings:
    random_steps: int = within(1000, ge=1, le=MOST_STEPS)
    entropy_steps: int = within(9000, ge=0, le=1_000_000)
    neighbours: int = within(5, ge=1, le=100)

    @property
    def steps(self) -> int:
        return self.random_steps + self.entropy_steps


@dataclass(frozen=True)
class SacSettings:
    width: int = within(1024, ge=1, le=8192)
    depth: int = within(2, ge=1, le=8)
    layer_norm: bool = False
    batch: int = within(1024, ge=1, le=16_384)
    lr: float = within(5e-4, gt=0, le=1e30)
    discount: float = within(0.99, ge=0, lt=1)
    target_rate: float = within(0.005, gt=0, le=1)
    target_every: int = within(2, ge=1, le=1000)
    policy_every: int = within(1, ge=1, le=1000)
    temperature: float = within(0.1, gt=0, le=1000)
    temperature_lr: float = within(1e-4, ge=0, le=1)
    target_entropy: float = within(-1.0, ge=-100, le=0.69)
    reset_updates: int = within(100, ge=0, le=1_000_000)
    replay_steps: int = within(1_000_000, ge=1, le=MOST_STEPS)


@dataclass(frozen=True)
class RoundSettings:
    count: int = within(10, ge=1, le=10_000)
    every: int = within(20_000, ge=1, le=MOST_STEPS)
    pairs: int = within(100, ge=1, le=10_000)
    labels: int | None = within(None, ge=1, le=10_000)
    segment_steps: int = within(50, ge=1, le=1000)
    recent_episodes: int = within(100, ge=1, le=100_000)
    recent_replay: float = within(0.0, ge=0, le=1)
    query: Query | ImportPath = "disagreement"
    candidates: int = within(10, ge=1, le=1000)
    pairs_from: Literal["own", "lead", "all"] = "own"
    pick: Literal["random", "highest-agreement", "lowest-agreement"] = "random"
    match: str | None = None  # A condition: the first-round pairs that it drops are dropped here.


@dataclass(frozen=True)
class RewardSettings:
    network: ImportPath | None = None
    members: int = within(3, ge=1, le=32)
    width: int = within(256, ge=1, le=4096)
    depth: int = within(3, ge=1, le=8)
    standardise: bool = False
    lr: float = within(3e-4, gt=0, le=1e30)
    batch: int = within(100, ge=1, le=4096)
    epochs: int = within(50, ge=1, le=10_000)
    stop_accuracy: float = within(0.97, ge=0, le=1)
    crops: int = within(0, ge=0, le=100)
    unlabelled: int = within(0, ge=0, le=32)
    confidence: float = within(0.99, ge=0.5, lt=1)
    smoothing: float = within(0.0, ge=0, lt=0.5)
    bonus: float = within(0.0, ge=0, le=1000)
    bonus_decay: float = within(1e-5, ge=0, lt=1)


@dataclass(frozen=True)
class ReedSettings:
    objective: Literal["none", "simsiam", "contrastive"] = "simsiam"
    state_embedding: int = within(20, ge=1, le=4096)
    action_embedding: int = within(10, ge=1, le=4096)
    projection: int = within(256, ge=1, le=4096)
    bottleneck: int = within(32, ge=1, le=4096)
    temperature: float = within(0.5, gt=0, le=1000)
    lr: float = within(1e-3, gt=0, le=1e30)
    batch: int = within(12, ge=2, le=16_384)
    epochs: int = within(20, ge=1, le=10_000)
    replay_share: float = within(0.8, gt=0, le=1)


@dataclass(frozen=True)
class TeacherSettings:
    rationality: float = within(1.0, ge=0, le=1e6)
    mistake_rate: float = within(0.1, ge=0, le=1)
    discount: float = within(0.9, gt=0, le=1)
    threshold: float = within(0.1, ge=0, le=1e6)
    bias: float = within(2.0, ge=0.1, le=10)
    noise: float = within(0.025, ge=0, le=1000)
    noise_degree: int = within(1, ge=1, le=9)


@dataclass(frozen=True)
class RatingSettings:
    levels: int = within(5, ge=2, le=10)
    bottom: float = within(0.0, ge=-1e6, le=1e6)
    top: float = within(1.0, ge=-1e6, le=1e6)


@dataclass(frozen=True)
class PageSettings:
    clip_size: int = within(256, ge=32, le=1024, multiple_of=2)
    lease_seconds: float = within(120.0, ge=1, le=86_400)
    check_every: int = within(20, ge=0, le=10_000)


@dataclass(frozen=True)
class CrowdSettings:
    annotators: int = within(100, ge=1, le=100_000)
    noise: float = within(0.1, ge=0, le=1e6)
    bias: float = within(0.02, ge=0, le=1e6)
    ties: float = within(0.03, ge=0, le=1e6)
    abstentions: float = within(0.03, ge=0, le=1)
    careless: float = within(0.1, ge=0, le=1)


@dataclass(frozen=True)
class CpuSettings:
    learner: float | None = within(None, ge=0.01, le=1024)
    rollout: float = within(0.0, ge=0, le=1024)
    reward: float | None = within(None, ge=0.01, le=1024)
    labeller: float = within(0.0, ge=0, le=1024)


@dataclass(frozen=True)
class GpuSettings:
    learner: float = within(0.25, ge=0.01, le=1)
    rollout: float = within(0.0, ge=0, le=1)
    reward: float | None = within(None, ge=0.01, le=1)


@dataclass(frozen=True)
class Settings:
    """All that one condition needs to know to train."""

    labeller: Literal["none", TeacherName, "human", "simulated-crowd"] | ImportPath = "oracle"
    feedback: Literal["preference", "rating"] = "preference"
    votes_per_pair: int = within(1, ge=1, le=1000)
    aggregation: Aggregation = "plurality"
    instructions: str | dict[str, str] | None = None  # For all tasks, or by task.
    steps: int = within(500_000, ge=1, le=MOST_STEPS)
    episode_steps: int = within(1000, ge=1, le=100_000)
    action_repeat: int = within(1, ge=1, le=100)
    chunk_steps: int = within(50, ge=1, le=10_000)
    checkpoint_steps: int = within(20_000, ge=1, le=MOST_STEPS)
    eval_episodes: int = within(10, ge=1, le=1000)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Precision = "fp32"
    threads: int = within(1, ge=1, le=256)
    cpus: CpuSettings = CpuSettings()
    gpus: GpuSettings = GpuSettings()
    explore: ExploreSettings = ExploreSettings()
    sac: SacSettings = SacSettings()
    rounds: RoundSettings = RoundSettings()
    reward: RewardSettings = RewardSettings()
    reed: ReedSettings = ReedSettings()
    teacher: TeacherSettings = TeacherSettings()
    rating: RatingSettings = RatingSettings()
    page: PageSettings = PageSettings()
    crowd: CrowdSettings = CrowdSettings()
    bandit: BanditSettings = BanditSettings()
    mixture: MixtureSettings = MixtureSettings()

    def decisions(self, steps: int) -> int:
        """How many decisions it takes to cover `steps`."""
        return -(-steps // self.action_repeat)

    def pairs_in_round(self, number: int) -> int:
        """People's first round has a reserve, which is asked if no other pair gives a label."""
        return self.rounds.pairs + RESERVE_PAIRS * (self.labeller == "human" and number == 1)

    @property
    def recent(self) -> tuple[int, int]:
        """The episodes that pairs come from, and the fewest rows, should those be very short."""
        count = self.rounds.recent_episodes
        return count, max(2, count) * self.decisions(self.rounds.segment_steps)

    @property
    def label_range(self) -> tuple[int, int]:
        return (1, self.rating.levels) if self.rates else (0, 1)

    def keeps_policy(self, step: int) -> bool:
        return step in (self.explore.steps, self.steps) or step in self.round_steps

    def own_parts(self) -> dict[str, str]:
        """The import paths in use, by their keys."""
        named = {"labeller": self.labeller, "rounds.query": self.rounds.query}
        named |= {"reward.network": self.reward.network or ImportPath("")}
        return {key: path for key, path in named.items() if ":" in path and self.labeller != "none"}

    @property
    def needs_reward(self) -> bool:
        """People and users' own teachers can do without the task's."""
        return self.labeller != "human" and "labeller" not in self.own_parts()

    @property
    def rates(self) -> bool:
        return self.feedback == "rating"

    @property
    def sides(self) -> int:
        """The segments in one question. A rated one goes as the left of a pair with no right."""
        return 1 if self.rates else 2

    @property
    def has_votes(self) -> bool:
        return self.labeller in ("human", "simulated-crowd")

    @property
    def round_steps(self) -> range:
        """The steps at which rounds open: the first when exploration ends."""
        count = 0 if self.labeller == "none" else self.rounds.count
        first = self.explore.steps
        return range(first, first + count * self.rounds.every, self.rounds.every)
