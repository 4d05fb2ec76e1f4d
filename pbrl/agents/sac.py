"""Soft actor-critic (Haarnoja et al. 2018), with discrete actions after Christodoulou (2019)."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pbrl.agents.base import AgentSetup
from pbrl.agents.policies import CategoricalPolicy, MlpPolicy, SquashedGaussianPolicy
from pbrl.agents.replay import Batch, Replay
from pbrl.compute.networks import Mlp, Standardiser
from pbrl.compute.optimizer import Optimizer
from pbrl.plugins.part import stepwise


class Critics(nn.Module):
    """`sac.critics` estimates of an action's value. Observations and actions are (..., size)."""

    def __init__(self, setup: AgentSetup, standardise: nn.Module) -> None:
        super().__init__()
        settings = setup.settings.sac
        self.discrete, self.pessimistic = setup.discrete, settings.critic_value == "min"
        # Discrete actions are all valued at once, and continuous ones are an input.
        inputs, outputs = (0, setup.action_size) if self.discrete else (setup.action_size, 1)
        sizes = [setup.observation_size + inputs, *[settings.width] * settings.depth, outputs]
        self.standardise = standardise
        self.network = Mlp(sizes, settings.critics, normalised=settings.normalised_critic_layers)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        """Each critic's estimate, (critics, ...)."""
        return self._of_action(self._outputs(observation, action), action)

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        """(...): the least of them, or their mean, as `sac.critic_value` says."""
        each = self._outputs(observation, action)
        return self._of_action(each.amin(0) if self.pessimistic else each.mean(0), action)

    def _outputs(self, observation: Tensor, action: Tensor) -> Tensor:
        inputs = self.standardise(observation)
        inputs = inputs if self.discrete else torch.cat([inputs, action], -1)
        outputs: Tensor = self.network(inputs.reshape(-1, inputs.shape[-1]))
        return outputs.view(len(outputs), *inputs.shape[:-1], -1)

    def _of_action(self, outputs: Tensor, action: Tensor) -> Tensor:
        return (outputs * action).sum(-1) if self.discrete else outputs[..., 0]


class Sac(nn.Module):
    """A stochastic policy, critics and a learned temperature, under the `sac` settings.

    To change it, subclass it and override `sample`, `critic_loss` or `policy_loss`. Modules,
    parameters and buffers that a subclass adds, on `setup.device`, are stored with the rest. To
    be trained, they need an `Optimizer`.
    """

    updates: Tensor  # How many it has made.
    rows_seen: Tensor
    moments: Tensor  # Over the observations so far, the sums of 1, x and x^2.

    def __init__(self, setup: AgentSetup) -> None:
        super().__init__()
        self.setup = setup
        self.settings = settings = setup.settings.sac
        self.discount = settings.discount
        self.log = setup.log
        size, actions = setup.observation_size, setup.action_size

        standardise = Standardiser(size) if settings.standardise else nn.Identity()
        sizes = [size, *[settings.width] * settings.depth, actions * (1 if setup.discrete else 2)]
        network = Mlp(sizes, normalised=settings.normalised_policy_layers)
        network.initialise_orthogonal(last_gain=0.01 if setup.discrete else 1)
        self.policy: MlpPolicy
        if setup.discrete:
            self.policy = CategoricalPolicy(network, standardise)
            self.target_entropy = settings.discrete_entropy * math.log(actions)
        else:
            self.policy = SquashedGaussianPolicy(network, standardise)
            self.target_entropy = settings.target_entropy * actions
        self.critics = Critics(setup, standardise)
        self.targets = Critics(setup, standardise).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor([math.log(settings.temperature)]))
        self.register_buffer("moments", torch.zeros(3, size, dtype=torch.float64))
        self.to(setup.device)

        # These steer the loops, and so stay on the CPU.
        self.register_buffer("updates", torch.tensor(0))
        self.register_buffer("rows_seen", torch.tensor(0))
        rates = settings.lr, settings.weight_decay
        self.policy_optimizer = Optimizer(self.policy.named_parameters(), *rates)
        self.critic_optimizer = Optimizer(self.critics.named_parameters(), *rates)
        self.temperature_optimizer = Optimizer(
            [("log_temperature", self.log_temperature)], settings.temperature_lr
        )
        self.reset_critics()
        self._latest: dict[str, Tensor] = {}

    @property
    def temperature(self) -> Tensor:
        """The weight of the policy's entropy, without a gradient."""
        return self.log_temperature.detach().exp()

    def entropy_aim(self) -> float:
        """`target_entropy`, less as much of `sac.entropy_decline` as is due by now."""
        settings, setup = self.settings, self.setup
        length = setup.settings.agent_steps(settings.decline_steps) * settings.updates
        decline = 0 if setup.discrete else settings.entropy_decline * setup.action_size
        return self.target_entropy - decline * min(1, int(self.updates) / length)

    def soft_value(self, observation: Tensor, critics: Critics) -> Tensor:
        """(...): what these critics expect of the policy, plus the bonus for its entropy."""
        action, entropy = self.policy.sample(observation)
        return critics.value(observation, action) + self.temperature * entropy

    def sample(self, replay: Replay) -> Any:
        """The batch for one update, which is handed to the losses."""
        return replay.sample_n_step(self.settings.batch, self.settings.n_step, self.discount)

    def critic_loss(self, batch: Batch) -> Tensor:
        """The sum of the critics' mean squared Bellman errors (Eq. 5 and 6)."""
        with torch.no_grad():
            following = self.soft_value(batch.next_observation, self.targets)
            target = batch.reward + self.discount * (1 - batch.terminal) * following
        errors: Tensor = self.critics(batch.observation, batch.action) - target
        return errors.square().flatten(1).mean(1).sum()

    def policy_loss(self, batch: Batch) -> Tensor:
        """Minus the mean soft value of the policy's own actions (Eq. 9)."""
        return -self.soft_value(batch.observation, self.critics).mean()

    @stepwise
    def update(self, replay: Replay, new_rows: int) -> Iterator[None]:
        """Make `sac.updates` updates for each new row."""
        self.standardise_on(replay)
        yield from self._make_updates(replay, new_rows * self.settings.updates)

    def update_on(self, batch: Batch) -> None:
        """One update of the critics, and of the rest when it is their turn."""
        self.critic_optimizer.minimise(loss := self.critic_loss(batch), "critic_loss")
        self._latest["critic_loss"] = loss.detach() / self.settings.critics
        if self.updates % self.settings.policy_every == 0:
            with torch.no_grad():
                self._latest["entropy"] = entropy = self.policy.sample(batch.observation)[1].mean()
            self.policy_optimizer.minimise(loss := self.policy_loss(batch), "policy_loss")
            self._latest["policy_loss"] = loss.detach()
            excess = entropy - self.entropy_aim()
            self.temperature_optimizer.minimise(self.log_temperature.exp().sum() * excess)  # Eq. 18
        if self.updates % self.settings.target_every == 0:
            self.move_targets(self.settings.target_rate)
        self.updates += 1

    @stepwise
    def end_exploration(self, replay: Replay) -> Iterator[None]:
        """Forget the values of exploration, and learn the new ones a little before acting."""
        if self.settings.reset_critics:
            self.reset_critics()
        self.standardise_on(replay)
        yield from self._make_updates(replay, self.settings.reset_updates)

    def reset_critics(self) -> None:
        """Start the critics, their targets and their optimizer afresh."""
        self.critics.network.initialise_orthogonal()
        self.targets.load_state_dict(self.critics.state_dict())
        self.critic_optimizer.reset()

    @torch.no_grad()
    def move_targets(self, rate: float) -> None:
        """Move the targets this share of the way towards the critics."""
        for target, critic in zip(
            self.targets.parameters(), self.critics.parameters(), strict=True
        ):
            target.lerp_(critic, rate)

    def standardise_on(self, replay: Replay) -> None:
        """With `sac.standardise`, take in the observations that the replay has gained."""
        if isinstance(standardise := self.policy.standardise, Standardiser):
            new = replay.latest(replay.rows_added - int(self.rows_seen)).observation.double()
            self.rows_seen.fill_(replay.rows_added)
            self.moments += torch.stack([(new**power).sum(0) for power in range(3)])
            _, mean, square = self.moments / self.moments[0]
            standardise.set(mean, (square - mean.square()).clamp(min=0).sqrt())

    def latest_metrics(self) -> dict[str, float]:
        """Of the latest update."""
        latest, self._latest = self._latest, {}
        named = latest | {"temperature": self.temperature}
        return {f"sac/{name}": float(value) for name, value in named.items()}

    def _make_updates(self, replay: Replay, count: int) -> Iterator[None]:
        for _ in range(count):
            self.update_on(self.sample(replay))
            yield
