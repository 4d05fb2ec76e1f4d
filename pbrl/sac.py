"""Soft actor-critic (Haarnoja et al. 2018). One update path serves the CPU and the GPU."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from pbrl.acting import LOG_STD_CENTRE, LOG_STD_RADIUS, Policy
from pbrl.adam import Adam
from pbrl.device import captured, flushing_denormals
from pbrl.mlp import Mlp, Pass
from pbrl.replay import Batch
from pbrl.settings import Precision, SacSettings
from pbrl.tensors import restore

_tanh_backward = torch.ops.aten.tanh_backward.default
_LOG_DENSITY_OFFSET = math.log(2 * math.pi) / 2 + 2 * math.log(2)


class _Sample(NamedTuple):
    action: Tensor  # (batch, actions)
    surprise: Tensor  # (batch, 1): minus the action's log density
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
        self._rows = torch.zeros(size, Batch.width(observations, actions), device=device)
        self._batch = Batch.of(self._rows, observations, actions)

        self._losses = torch.zeros(3, device=device)  # Of the latest update.
        self._critic_loss, self._policy_loss, self._entropy = self._losses
        changing = self.state() | {"losses": self._losses}
        self._critic_step = captured(self._update_critics, changing)
        self._policy_step = captured(self._update_policy, changing)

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
            for count, rows in enumerate(batches, done):
                self._rows.copy_(rows)
                self._critic_step()
                if count % settings.policy_every == 0:
                    self._policy_step()
                if count % settings.target_every == 0:
                    self.targets.flat.lerp_(self.critics.flat, settings.target_rate)
        self._updates.fill_(done + len(batches))

    def _sample(self, observation: Tensor, noise: Tensor) -> _Sample:
        mean, spread = self._policy_pass.forward(observation)[0].chunk(2, 1)
        spread = spread.tanh()
        log_std = (spread * LOG_STD_RADIUS).add_(LOG_STD_CENTRE)
        offset = log_std.exp().mul_(noise)
        raw = mean + offset
        # The tanh adds log(1 - tanh^2 u) = 2 log 2 - 2 log(e^u + e^-u) to the Gaussian's surprise.
        surprise = log_std.addcmul_(noise, noise, value=0.5).sub_(raw.logaddexp(-raw), alpha=2)
        surprise = surprise.sum(1, keepdim=True).add_(_LOG_DENSITY_OFFSET * self._actions)
        return _Sample(raw.tanh_(), surprise, spread, offset)

    def _update_critics(self) -> None:
        """Minimise each critic's mean of (Q(s, a) - r - discount * soft value(s'))^2."""
        batch, size = self._batch, self._settings.batch
        then = self._sample(batch.next_observation, batch.next_noise)
        q_then = self._target_pass.forward(torch.cat([batch.next_observation, then.action], 1))
        soft_value = q_then.amin(0).addcmul_(then.surprise, self.log_temperature.exp())
        target = batch.reward.addcmul(batch.continues, soft_value, value=self._settings.discount)

        error = self._critic_pass.forward(batch.observation_action).sub_(target)
        torch.mean(error.square(), (0, 1, 2), out=self._critic_loss)
        self._critic_adam.step([self._critic_pass.backward(error.mul_(2 / size))])

    def _update_policy(self) -> None:
        """Maximise the mean of min Q(s, a) + temperature * surprise(a), then tune temperature."""
        batch, size = self._batch, self._settings.batch
        temperature = self.log_temperature.exp()
        now = self._sample(batch.observation, batch.noise)
        q = self._critic_pass.forward(torch.cat([batch.observation, now.action], 1))
        q_least, least = q.min(0, keepdim=True)

        d_q = torch.zeros_like(q).scatter_(0, least, -1 / size)
        d_action = self._critic_pass.backward_to_input(d_q, self._observations)
        # The surprise has slope -2 tanh(u) in the raw action u, and 1 in the log deviation.
        d_raw = _tanh_backward(d_action, now.action).addcmul_(
            now.action, temperature, value=2 / size
        )
        d_log_std = (d_raw * now.offset).sub_(temperature, alpha=1 / size)
        d_spread = _tanh_backward(d_log_std.mul_(LOG_STD_RADIUS), now.spread)
        self._policy_adam.step([self._policy_pass.backward(torch.cat([d_raw, d_spread], 1)[None])])

        entropy = torch.mean(now.surprise, (0, 1), out=self._entropy)
        torch.neg(q_least.mean().addcmul_(temperature[0], entropy), out=self._policy_loss)
        # The loss temperature * (entropy - target) is its own slope in log temperature.
        wanted = self._settings.target_entropy * self._actions
        self._temperature_adam.step([temperature.mul_(entropy - wanted)])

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
        critic_loss, policy_loss, entropy = self._losses.tolist()
        return {
            "critic_loss": critic_loss,
            "policy_loss": policy_loss,
            "entropy": entropy,
            "temperature": float(self.log_temperature.exp()),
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
