"""Soft actor-critic (Haarnoja et al. 2018). One update path serves the CPU and the GPU."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from pbrl.agents.mlp import Mlp, Pass
from pbrl.agents.policies import LOG_STD_CENTRE, LOG_STD_RADIUS, Policy
from pbrl.agents.replay import Batch
from pbrl.compute.adam import Adam
from pbrl.compute.device import captured, flushing_denormals
from pbrl.compute.tensors import restore
from pbrl.settings import Precision, SacSettings

_tanh_backward = torch.ops.aten.tanh_backward.default
_LOG_DENSITY_OFFSET = math.log(2 * math.pi) / 2 + 2 * math.log(2)


class _Sample(NamedTuple):
    action: Tensor  # (actions, batch)
    surprise: Tensor  # (batch,): minus the action's log density
    spread: Tensor  # in [-1, 1]: the log standard deviation before it is scaled
    offset: Tensor  # noise times standard deviation


class Sac:
    def __init__(
        self,
        observations: int,
        actions: int,
        settings: SacSettings,
        device: torch.device,
        precision: Precision = "fp32",
    ) -> None:
        self._settings, self._observations, self._actions = settings, observations, actions
        hidden = [settings.width] * settings.depth
        self.policy = Mlp(1, [observations, *hidden, 2 * actions], device)
        self.critics = Mlp(2, [observations + actions, *hidden, 1], device)
        self.targets = Mlp(2, self.critics.sizes, device)
        self.log_temperature = torch.full((1,), math.log(settings.temperature), device=device)
        self._updates = torch.zeros((), dtype=torch.int64)  # On the host: it steers the schedule.

        self._policy_adam = Adam({"policy": self.policy.flat}, settings.lr)
        self._critic_adam = Adam({"critics": self.critics.flat}, settings.lr)
        self._temperature_adam = Adam(
            {"temperature": self.log_temperature}, settings.temperature_lr
        )

        size, norm, bf16 = settings.batch, settings.layer_norm, precision == "bf16"
        self._policy_pass = Pass(self.policy, size, layer_norm=False, bf16=bf16)
        self._critic_pass = Pass(self.critics, size, layer_norm=norm, bf16=bf16)
        self._target_pass = Pass(self.targets, size, layer_norm=norm, bf16=bf16)
        self._columns = torch.zeros(Batch.width(observations, actions), size, device=device)
        self._batch = Batch.of(self._columns, observations, actions)
        # As tensors, since torch converts a Python number anew at each use.
        self._centre, self._offset, self._share, self._target_entropy = torch.tensor(
            [
                LOG_STD_CENTRE,
                _LOG_DENSITY_OFFSET * actions,
                2 / size,
                settings.target_entropy * actions,
            ],
            device=device,
        )
        self._error = self._q_least = self._entropy = torch.zeros((), device=device)  # The latest.
        self._critic_step = captured(self._update_critics, self.state())
        self._policy_step = captured(self._update_policy, self.state())

    def initialise(self, generator: torch.Generator) -> None:
        self.policy.initialise(generator)
        self.reset_critics(generator)

    def reset_critics(self, generator: torch.Generator) -> None:
        """Forget the values of exploration, which say nothing about the task."""
        self.critics.initialise(generator)
        self.targets.flat.copy_(self.critics.flat)
        for tensor in self._critic_adam.state().values():
            tensor.zero_()

    def update(self, batches: Tensor) -> None:
        """One update on each of `batches`, as `Replay.sample` makes them."""
        settings, done = self._settings, int(self._updates)
        with torch.inference_mode(), flushing_denormals():
            for count, columns in enumerate(batches.mT, done):
                self._columns.copy_(columns)
                self._critic_step()
                if count % settings.policy_every == 0:
                    self._policy_step()
                if count % settings.target_every == 0:
                    self.targets.flat.lerp_(self.critics.flat, settings.target_rate)
        self._updates.fill_(done + len(batches))

    def _sample(self, observation: Tensor, noise: Tensor) -> _Sample:
        mean, spread = self._policy_pass.forward(observation).view(2, self._actions, -1).unbind()
        log_std = self._centre.add(spread.tanh_(), alpha=LOG_STD_RADIUS)
        offset = log_std.exp().mul_(noise)
        raw = mean.add_(offset)
        # The tanh adds log(1 - tanh^2 u) = 2 log 2 - 2 log(e^u + e^-u) to the Gaussian's surprise.
        surprise = log_std.addcmul_(noise, noise, value=0.5).sub_(raw.logaddexp(raw.neg()), alpha=2)
        return _Sample(raw.tanh_(), surprise.sum(0).add_(self._offset), spread, offset)

    def _update_critics(self) -> None:
        """Minimise each critic's mean of (Q(s, a) - r - discount * soft value(s'))^2."""
        batch = self._batch
        then = self._sample(batch.next_observation, batch.next_noise)
        q_then = self._target_pass.forward(torch.cat([batch.next_observation, then.action]))
        soft_value = q_then.amin(0).addcmul_(then.surprise, self.log_temperature.exp())
        target = batch.reward.addcmul(batch.continues, soft_value, value=self._settings.discount)

        self._error = self._critic_pass.forward(batch.observation_action).sub_(target)
        self._critic_adam.step([self._critic_pass.backward(self._error * self._share)])

    def _update_policy(self) -> None:
        """Maximise the mean of min Q(s, a) + temperature * surprise(a), then tune temperature."""
        batch, size = self._batch, self._settings.batch
        temperature = self.log_temperature.exp()
        now = self._sample(batch.observation, batch.noise)
        q = self._critic_pass.forward(torch.cat([batch.observation, now.action]))
        self._q_least, least = q.min(0, keepdim=True)

        d_q = torch.zeros_like(q).scatter_(0, least, -1 / size)
        d_action = self._critic_pass.backward_to_input(d_q, self._observations)
        # The surprise has slope -2 tanh(u) in the raw action u, and 1 in the log deviation.
        d_raw = _tanh_backward(d_action, now.action)
        d_raw.addcmul_(now.action, temperature, value=2 / size)
        d_entropy = temperature * (-LOG_STD_RADIUS / size)
        d_spread = _tanh_backward(
            d_entropy.addcmul(d_raw, now.offset, value=LOG_STD_RADIUS), now.spread
        )
        self._policy_adam.step([self._policy_pass.backward(torch.cat([d_raw, d_spread])[None])])

        # The loss temperature * (entropy - target) is its own slope in log temperature.
        self._entropy = now.surprise.mean()
        self._temperature_adam.step([temperature.mul_(self._entropy - self._target_entropy)])

    def acting_policy(self) -> Policy:
        """A copy of the policy for a rollout."""
        flat = self.policy.flat.to("cpu", copy=True)
        if not math.isfinite(flat.sum()):
            raise FloatingPointError(
                "training diverged: NaN or infinity in the policy; lower sac.lr"
            )
        layers = zip(*self.policy.views(flat), strict=True)
        return Policy(tuple((weight[0].numpy(), bias[0, 0].numpy()) for weight, bias in layers))

    def statistics(self) -> dict[str, float]:
        """Of the latest update's batch."""
        entropy, temperature = float(self._entropy), float(self.log_temperature.exp())
        return {
            "critic_loss": float(self._error.square().mean()),
            "policy_loss": -float(self._q_least.mean()) - temperature * entropy,
            "entropy": entropy,
            "temperature": temperature,
        }

    def policy_state(self) -> dict[str, Tensor]:
        return self.policy.named("policy")

    def training_state(self) -> dict[str, Tensor]:
        """All but the policy: what only further training needs."""
        return {
            **self.critics.named("critics"),
            **self.targets.named("targets"),
            "log_temperature": self.log_temperature,
            "updates": self._updates,
            **self._policy_adam.state(),
            **self._critic_adam.state(),
            **self._temperature_adam.state(),
        }

    def state(self) -> dict[str, Tensor]:
        return self.policy_state() | self.training_state()

    def load(self, saved: Mapping[str, Tensor]) -> None:
        restore(self.state(), saved)
