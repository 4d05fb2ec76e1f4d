"""The settings of exploration and of the agents."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from pbrl.settings.declaring import FITTING, LEARNING, MOST_STEPS, Feature, setting

_sac = partial(setting, affects=LEARNING, when=lambda s: s.has_sac)
_entropy = partial(_sac, when=lambda s: s.has_sac and s.sac.temperature_lr > 0)
_ppo = partial(setting, affects=LEARNING, when=lambda s: s.agent == "ppo")
_bc = partial(setting, affects=LEARNING, when=lambda s: s.agent == "bc")
_iql = partial(setting, affects=LEARNING, when=lambda s: s.agent == "iql")
_drq = partial(setting, affects=LEARNING, when=lambda s: s.agent == "drq")
_pixels = partial(
    setting,
    affects=[*LEARNING, *FITTING],
    when=lambda s: s.agent not in ("sac", "ppo"),
    frozen_on_fork=True,
)
_camera = partial(_pixels, affects=LEARNING, when=lambda s: s.observation == "pixels")
_explore = partial(setting, affects=["explore"], needs=[Feature.ONLINE], frozen_on_fork=True)


@dataclass(frozen=True)
class ExploreSettings:
    """The unsupervised start of a run: random actions, then a search for new states."""

    random_steps: int = _explore(
        2000,
        "The first steps of a run, which have uniformly random actions.",
        ge=1,
        le=MOST_STEPS,
    )
    correlation: float = _explore(
        0.0,
        "How strongly each of those actions is correlated with the one before. Actions that "
        "persist carry the agent further.",
        ge=0,
        lt=1,
    )
    entropy_steps: int = _explore(
        8000,
        "The steps after the random ones, in which the agent is rewarded for reaching new states.",
        ge=0,
        le=1_000_000,
    )
    neighbours: int = _explore(
        5,
        "That reward is a state's distance to this nearest neighbour in the replay.",
        when=lambda s: s.explore.entropy_steps > 0,
        ge=1,
        le=100,
    )

    @property
    def steps(self) -> int:
        """The length of the whole exploration."""
        return self.random_steps + self.entropy_steps


@dataclass(frozen=True)
class SacSettings:
    """Soft actor-critic."""

    width: int = _sac(
        128,
        "The units in each hidden layer of the policy and the critics.",
        frozen_on_fork=True,
        ge=1,
        le=8192,
    )
    depth: int = _sac(
        2, "The hidden layers of the policy and the critics.", frozen_on_fork=True, ge=1, le=8
    )
    layer_norm: bool = _sac(
        True,
        "Whether to normalise after the critics' first layer.",
        frozen_on_fork=True,
        when=lambda s: s.has_sac and not s.sac.layer_norm_all,
    )
    layer_norm_all: bool = _sac(
        False,
        "Whether to normalise after every hidden layer, of the policy too.",
        frozen_on_fork=True,
    )
    standardise: bool = _sac(
        False,
        "Whether to scale observations by their mean and spread over the run so far.",
        frozen_on_fork=True,
    )
    critics: int = _sac(2, "The number of critics.", frozen_on_fork=True, ge=1, le=20)
    critic_value: Literal["min", "mean"] = _sac(
        "min",
        "How the critics' values are combined.",
        when=lambda s: s.has_sac and s.sac.critics > 1,
    )
    n_step: int = _sac(
        1,
        "The agent steps whose rewards a critic's target sums before it bootstraps.",
        ge=1,
        le=100,
    )
    weight_decay: float = _sac(
        0.0, "AdamW's weight decay, for the policy and the critics.", ge=0, le=1000
    )
    batch: int = _sac(128, "The transitions in one update.", ge=1, le=16_384)
    lr: float = _sac(1e-3, "The learning rate of the policy and the critics.", gt=0, le=1e30)
    discount: float = _sac(0.98, "The discount for each agent step.", ge=0, lt=1)
    target_rate: float = _sac(
        0.01, "How far the target networks move towards the critics at a time.", gt=0, le=1
    )
    target_every: int = _sac(
        1, "The updates between two moves of the target networks.", ge=1, le=1000
    )
    policy_every: int = _sac(
        2, "The updates between two steps of the policy and the temperature.", ge=1, le=1000
    )
    temperature: float = _sac(
        0.1,
        "The first value of the temperature, which weighs the policy's entropy.",
        frozen_on_fork=True,
        gt=0,
        le=1000,
    )
    temperature_lr: float = _sac(
        1e-3, "The temperature's learning rate. With 0 it stays fixed.", ge=0, le=1
    )
    target_entropy: float = _entropy(
        -1.0, "The entropy to aim for, in each dimension of a continuous action.", ge=-100, le=0.69
    )
    entropy_decline: float = _entropy(
        0.0,
        "How far that aim falls, in a straight line, so that the policy ends more exact.",
        ge=0,
        le=100,
    )
    decline_steps: int = _entropy(
        80_000,
        "The steps of training that this takes.",
        when=lambda s: s.has_sac and s.sac.temperature_lr > 0 and s.sac.entropy_decline > 0,
        ge=1,
        le=MOST_STEPS,
    )
    discrete_entropy: float = _entropy(
        0.5,
        "The entropy to aim for with discrete actions, as a share of the most possible.",
        ge=0,
        lt=1,
    )
    updates: int = _sac(1, "The updates for each step of the agent.", ge=1, le=100)
    reset_critics: bool = _sac(
        True,
        "Whether the critics start afresh when exploration ends.",
        affects=["policy"],
        frozen_on_fork=True,
    )
    reset_updates: int = _sac(
        100,
        "The updates after exploration has ended, before the agent acts again.",
        affects=["policy"],
        frozen_on_fork=True,
        ge=0,
        le=1_000_000,
    )
    # Of any agent's replay. That always holds the whole exploration, so it matters only later.
    replay_steps: int = setting(
        1_000_000,
        "How many of the latest steps the replay buffer holds, for any agent.",
        affects=[*FITTING, "policy"],
        needs=[Feature.ONLINE],
        ge=1,
        le=MOST_STEPS,
    )

    @property
    def normalised_policy_layers(self) -> int:
        """How many of the policy's hidden layers have layer norm, from the first."""
        return self.depth if self.layer_norm_all else 0

    @property
    def normalised_critic_layers(self) -> int:
        """The same of each critic."""
        return self.normalised_policy_layers or (1 if self.layer_norm else 0)


@dataclass(frozen=True)
class PpoSettings:
    """Proximal policy optimisation."""

    width: int = _ppo(
        64,
        "The units in each hidden layer of the policy and the value network.",
        frozen_on_fork=True,
        ge=1,
        le=8192,
    )
    depth: int = _ppo(
        2, "The hidden layers of the policy and the value network.", frozen_on_fork=True, ge=1, le=8
    )
    rollout_steps: int = _ppo(
        4000,
        "The steps between updates, rounded up to whole chunks. An exploration that is no longer "
        "than this has an update after each quarter.",
        ge=1,
        le=MOST_STEPS,
    )
    batch: int = _ppo(64, "The transitions in one gradient step.", ge=1, le=1_000_000)
    epochs: int = _ppo(10, "The passes over the transitions in each update.", ge=1, le=1000)
    lr: float = _ppo(3e-4, "The learning rate.", gt=0, le=1e30)
    discount: float = _ppo(0.99, "The discount for each agent step.", ge=0, lt=1)
    gae_lambda: float = _ppo(0.95, "The lambda of generalised advantage estimation.", ge=0, le=1)
    clip: float = _ppo(
        0.2,
        "How far the ratio of an action's probabilities may leave 1 before it is clipped.",
        gt=0,
        le=1000,
    )
    entropy_weight: float = _ppo(0.0, "The weight of the entropy bonus.", ge=0, le=1000)
    value_weight: float = _ppo(0.5, "The weight of the value loss.", ge=0, le=1000)
    max_grad_norm: float = _ppo(
        0.5, "Longer gradients are scaled down to this length.", gt=0, le=1e30
    )


@dataclass(frozen=True)
class BcSettings:
    """Behaviour cloning."""

    width: int = _bc(128, "The units in each hidden layer.", frozen_on_fork=True, ge=1, le=8192)
    depth: int = _bc(2, "The hidden layers of the policy.", frozen_on_fork=True, ge=1, le=8)
    batch: int = _bc(128, "The transitions in one update.", ge=1, le=16_384)
    lr: float = _bc(1e-3, "The learning rate.", gt=0, le=1e30)


@dataclass(frozen=True)
class IqlSettings:
    """Implicit Q-learning."""

    width: int = _iql(
        128, "The units in each hidden layer of each network.", frozen_on_fork=True, ge=1, le=8192
    )
    depth: int = _iql(2, "The hidden layers of each network.", frozen_on_fork=True, ge=1, le=8)
    batch: int = _iql(128, "The transitions in one update.", ge=1, le=16_384)
    lr: float = _iql(1e-3, "The learning rate.", gt=0, le=1e30)
    discount: float = _iql(0.98, "The discount for each row.", ge=0, lt=1)
    expectile: float = _iql(
        0.7,
        "A state's value is this expectile of the values of its stored actions.",
        ge=0.5,
        lt=1,
    )
    temperature: float = _iql(
        3.0,
        "How strongly the policy favours the better actions. An action's weight is the exponential "
        "of this times its advantage, in standard deviations of the reward.",
        ge=0,
        le=1000,
    )
    target_rate: float = _iql(
        0.01, "How far the target networks move towards the critics at a time.", gt=0, le=1
    )


@dataclass(frozen=True)
class PixelSettings:
    """Pictures as observations, and the convolutions that agents and rewards see them through."""

    size: int = _camera(84, "The pixels on each side of a camera's picture.", ge=8, le=256)
    camera: str | None = _camera(
        None, "The name of a MuJoCo task's camera. If null, the view that clips have by default."
    )
    frames: int = _pixels(
        3, "The latest moments that are stacked into an observation.", ge=1, le=16
    )
    layers: int = _pixels(4, "The convolutions.", ge=1, le=8)
    channels: int = _pixels(32, "The channels of each.", ge=1, le=512)


@dataclass(frozen=True)
class DrqSettings:
    """DrQ-v2, the agent for pictures."""

    features: int = _drq(
        50, "The numbers that a picture is reduced to.", frozen_on_fork=True, ge=1, le=8192
    )
    width: int = _drq(
        256,
        "The units in each of the two hidden layers after that.",
        frozen_on_fork=True,
        ge=1,
        le=8192,
    )
    batch: int = _drq(128, "The transitions in one update.", ge=1, le=16_384)
    lr: float = _drq(5e-4, "The learning rate.", gt=0, le=1e30)
    discount: float = _drq(0.98, "The discount for each agent step.", ge=0, lt=1)
    n_step: int = _drq(3, "The agent steps whose rewards a critic's target sums.", ge=1, le=100)
    target_rate: float = _drq(
        0.02, "How far the target networks move towards the critics at a time.", gt=0, le=1
    )
    update_every: int = _drq(2, "The agent steps between two updates.", ge=1, le=1000)
    shift: int = _drq(4, "The most pixels by which a picture is moved in training.", ge=0, le=32)
    noise: float = _drq(
        1.0,
        "The standard deviation of the noise on actions at first. With discrete ones, the chance "
        "of a random action.",
        ge=0,
        le=10,
    )
    last_noise: float = _drq(0.1, "What that falls to, in a straight line.", ge=0, le=10)
    noise_steps: int = _drq(100_000, "The steps that this takes.", ge=1, le=MOST_STEPS)
