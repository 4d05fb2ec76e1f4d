"""Agents that learn from stored episodes alone: behaviour cloning, and implicit Q-learning."""

from collections.abc import Iterator
from itertools import product
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from pbrl.agents.base import AgentSetup
from pbrl.agents.passes import Passes
from pbrl.agents.policies import CategoricalPolicy, MlpPolicy, TanhMeanPolicy
from pbrl.agents.replay import Batch, Replay
from pbrl.compute.device import flushing_denormals
from pbrl.compute.encoder import Encoder, Trunk
from pbrl.compute.networks import Mlp, Standardiser, divisor, spread
from pbrl.compute.optimizer import Optimizer
from pbrl.plugins.part import stepwise
from pbrl.settings.agent import BcSettings, IqlSettings

_JITTER = 0.01  # Of the usual input's deviation. One that moves less is mostly noise.
_MOST_WEIGHT = 100  # Of one action in IQL's policy loss.
# A replay of stored episodes never changes, and a pass over a large one takes many updates' time.
_REWARD_SCALES: WeakKeyDictionary[Replay, tuple[Tensor, Tensor]] = WeakKeyDictionary()


def _inputs(setup: AgentSetup, features: int) -> tuple[nn.Module, int]:
    """What the networks see observations through, and its size. Only the policy trains it."""
    if not setup.pictures:
        return Standardiser(setup.observation_size), setup.observation_size
    encoder = Encoder(setup.pictures, setup.settings.pixels)
    return nn.Sequential(encoder, Trunk(encoder.size, features)), features


def _network(sizes: list[int], members: int = 1) -> Mlp:
    """With torch's usual first weights."""
    network = Mlp(sizes, members)
    for layer, member in product(network, range(members)):
        layer.initialise_uniform(member)
    return network


class Bc(nn.Module):
    """Behaviour cloning: the policy that makes the stored actions likeliest."""

    def __init__(self, setup: AgentSetup, settings: BcSettings | IqlSettings | None = None) -> None:
        super().__init__()
        settings = settings or setup.settings.bc
        self.name, self.batch_size = setup.settings.agent, settings.batch
        self.inputs, self.input_size = _inputs(setup, settings.width)
        self.hidden = [settings.width] * settings.depth
        network = _network([self.input_size, *self.hidden, setup.action_size])
        self.policy: MlpPolicy = (
            CategoricalPolicy(network, self.inputs)
            if setup.discrete
            else TanhMeanPolicy(network, setup.action_size, self.inputs)
        )
        self.to(setup.device)
        self.policy_optimizer = Optimizer(self.policy.named_parameters(), settings.lr)
        self._latest: dict[str, Tensor] = {}

    def end_exploration(self, replay: Replay) -> None:
        """Before the first update, scale the observations by their mean and spread."""
        if isinstance(self.inputs, Standardiser):
            observation = replay.latest(len(replay)).observation
            mean = observation.mean(0)
            deviation = spread(mean, observation.std(0, correction=0))
            usual = deviation.where(deviation > 0, torch.nan).nanmedian()
            self.inputs.set(mean, deviation.where(deviation == 0, deviation + _JITTER * usual))

    @stepwise
    def update(self, replay: Replay, count: int) -> Iterator[None]:
        """Make so many updates."""
        for batch in self.batches(replay, count):
            with flushing_denormals():
                self.update_on(batch)
            yield

    def batches(self, replay: Replay, count: int) -> Iterator[Batch]:
        """One for each update."""
        return (replay.sample(self.batch_size) for _ in range(count))

    def update_on(self, batch: Batch) -> None:
        """One update."""
        self.imitate(batch, weight=1)

    def imitate(self, batch: Batch, weight: Tensor | float) -> None:
        """A step towards the batch's actions, each of which counts as much as its weight."""
        loss = -(weight * self.policy.log_prob(batch.observation, batch.action)).mean()
        self.policy_optimizer.minimise(loss)
        self._latest["policy_loss"] = loss.detach()

    def latest_metrics(self) -> dict[str, float]:
        """Of the latest update."""
        latest, self._latest = self._latest, {}
        return {f"{self.name}/{key}": float(value) for key, value in latest.items()}


class Iql(Bc):
    """Implicit Q-learning (Kostrikov, Nair and Levine 2022), which clones the better actions.

    It never asks for the value of an action that is not in the data.
    """

    def __init__(self, setup: AgentSetup) -> None:
        super().__init__(setup, setup.settings.iql)
        self.settings = settings = setup.settings.iql
        self.discount = settings.discount
        sizes = [self.input_size + setup.action_size, *self.hidden, 1]
        self.critics, self.targets = _network(sizes, members=2), Mlp(sizes, members=2)
        self.value = _network([self.input_size, *self.hidden, 1])
        self.targets.load_state_dict(self.critics.state_dict())
        self.to(setup.device)
        # These take four fifths of an update, so their gradients do without autograd.
        self._critics, self._targets, self._value = (
            Passes(network, settings.batch, bf16=setup.settings.precision == "bf16")
            for network in (self.critics, self.targets, self.value)
        )
        flat = [each.flat.detach().requires_grad_() for each in (self._critics, self._value)]
        self.critic_optimizer = Optimizer(flat, settings.lr)

    def batches(self, replay: Replay, count: int) -> Iterator[Batch]:
        """With standardised rewards, since a learned reward's units mean nothing.

        The rest after a true end is shifted too, so that the best policy stays the same.
        """
        if replay not in _REWARD_SCALES:
            mean = (rewards := replay.rewards).mean()
            _REWARD_SCALES[replay] = mean, divisor(spread(mean, rewards.std(correction=0)))
        mean, scale = _REWARD_SCALES[replay]
        for batch in super().batches(replay, count):
            steps = 1 + batch.terminal * (self.discount / (1 - self.discount))
            yield batch._replace(reward=(batch.reward - mean * steps) / scale)

    def update_on(self, batch: Batch) -> None:
        """One update of each network."""
        weight = (self.settings.temperature * self._evaluate(batch)).exp()
        self.imitate(batch, weight.clamp(max=_MOST_WEIGHT))  # Eq. 7

    @torch.no_grad()
    def _evaluate(self, batch: Batch) -> Tensor:
        """A step of the critics and of the value network. Gives each action's advantage."""
        settings = self.settings
        observation = self.inputs(batch.observation)
        taken = torch.cat([observation, batch.action], 1).T
        following = self._value.forward(self.inputs(batch.next_observation).T)
        target = batch.reward + settings.discount * (1 - batch.terminal) * following
        error = self._critics.forward(taken) - target  # Eq. 6 is its mean square.
        advantage = self._targets.forward(taken).amin(0) - self._value.forward(observation.T)
        side = torch.where(advantage > 0, settings.expectile, 1 - settings.expectile)
        excess = side * advantage  # Eq. 5 is the mean of this times the advantage.

        slope = 2 / settings.batch
        gradients = self._critics.backward(slope * error), self._value.backward(-slope * excess)
        self.critic_optimizer.step(gradients)
        self._targets.flat.lerp_(self._critics.flat, settings.target_rate)
        self._latest["critic_loss"] = error.square().mean()
        self._latest["value_loss"] = (excess * advantage).mean()
        return advantage[0, 0]


class NoAgent(nn.Module):
    """`agent: none`. It stands where an agent is stored, and is never asked to learn or act."""

    def __init__(self, setup: AgentSetup) -> None:
        super().__init__()
        self.policy = nn.Identity()

    def update(self, replay: Replay, count: int) -> None:
        """Do nothing."""
