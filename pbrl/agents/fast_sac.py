"""`Sac` for continuous actions, with its gradients written out by hand. It is `agent: sac`.

It makes the same update as `Sac`, which a test checks, and is there for speed alone. One path
serves the CPU and the GPU. Tensors have the batch as their last axis: see `Passes`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pbrl.agents.acting import LOG_STD_CENTRE, LOG_STD_RADIUS
from pbrl.agents.base import AgentSetup
from pbrl.agents.passes import Passes
from pbrl.agents.replay import Replay
from pbrl.agents.sac import Sac
from pbrl.compute.device import captured, flushing_denormals
from pbrl.compute.networks import Standardiser, divisor
from pbrl.compute.optimizer import Optimizer

_tanh_backward = torch.ops.aten.tanh_backward.default
_LOG_DENSITY_OFFSET = math.log(2 * math.pi) / 2 + 2 * math.log(2)
_SAMPLED_ROWS = 2**14  # Batches are drawn ahead, up to this many rows at a time.


class Columns(NamedTuple):
    """Views of one tensor, (width, batch), with all that an update reads, its noise included."""

    observation_action: Tensor
    observation: Tensor
    next_observation: Tensor
    continues: Tensor  # 1 - `Batch.terminal`
    reward: Tensor
    noise: Tensor
    next_noise: Tensor

    @staticmethod
    def of(tensor: Tensor, observations: int, actions: int) -> "Columns":
        """The views of a batch from `FastSac.sample_batches`, transposed."""
        joined, *rest = tensor.split([observations + actions, observations, 1, 1, actions, actions])
        return Columns(joined, joined[:observations], *rest)


class _Sample(NamedTuple):
    action: Tensor  # (actions, batch)
    neg_log_prob: Tensor  # (batch,)
    spread: Tensor  # in [-1, 1]: the log standard deviation before it is scaled
    offset: Tensor  # noise times standard deviation


class FastSac(Sac):
    """Its networks are those of a `Sac`, and can be read as such. Subclass that, and not this."""

    def __init__(self, setup: AgentSetup) -> None:
        super().__init__(setup)
        settings, device, size = self.settings, setup.device, self.settings.batch
        self._observations = observations = setup.observation_size
        self._actions = actions = setup.action_size
        self._policy_pass, self._critic_pass, self._target_pass = (
            Passes(each.network, size, bf16=setup.settings.precision == "bf16")
            for each in (self.policy, self.critics, self.targets)
        )
        self.policy_optimizer, self.critic_optimizer = (
            Optimizer(
                [("flat", flat.detach().requires_grad_())], settings.lr, settings.weight_decay
            )
            for flat in (self._policy_pass.flat, self._critic_pass.flat)
        )
        # A module is slow to look up its submodules.
        self._step_policy = self.policy_optimizer.step
        self._step_critics = self.critic_optimizer.step
        self._step_temperature = self.temperature_optimizer.step
        self._inputs = torch.zeros(2 * observations + 3 * actions + 2, size, device=device)
        self._batch = Columns.of(self._inputs, observations, actions)

        # As tensors, since torch converts a Python number anew at each use.
        self._log_std_centre = torch.tensor(LOG_STD_CENTRE, device=device)
        self._density_offset = torch.tensor(_LOG_DENSITY_OFFSET * actions, device=device)
        self._error_slope = torch.tensor(2 / size, device=device)
        self._mean_value_slope = torch.full(
            (settings.critics, 1, size), -1 / settings.critics / size, device=device
        )
        self._target_entropy = torch.tensor(self.target_entropy, device=device)
        self._log_temperature = self.log_temperature.detach()

        state = list(self.state_dict().values())
        self._run_critics = captured(self._update_critics, state)
        self._run_policy = captured(self._update_policy, state)
        for figure in self._latest.values():  # A capture leaves them unwritten.
            figure.zero_()

    def latest_metrics(self) -> dict[str, float]:
        # A CUDA graph writes into these very tensors, so they are never cleared.
        latest, found = self._latest, {"sac/temperature": float(self.temperature)}
        if "errors" in latest:
            found["sac/critic_loss"] = float(latest["errors"].square().mean())
        if "entropy" in latest:
            found["sac/entropy"] = entropy = float(latest["entropy"])
            bonus = float(latest["temperature"]) * entropy
            found["sac/policy_loss"] = -float(latest["values"].mean()) - bonus
        return found

    def sample_batches(self, replay: Replay, count: int) -> Tensor:
        """(count, batch, width): rows of the replay, each with the noise for two actions."""
        rows = replay.sample_rows(count, self.settings.batch, self.settings.n_step, self.discount)
        noise = torch.randn(
            len(rows), 2 * self._actions, generator=replay.generator, device=rows.device
        )
        drawn = torch.cat([rows, noise], 1)
        if isinstance(standardise := self.policy.standardise, Standardiser):
            columns = Columns.of(drawn.T, self._observations, self._actions)
            for observation in (columns.observation.T, columns.next_observation.T):
                observation.sub_(standardise.centre).div_(divisor(standardise.scale))
        return drawn.view(count, self.settings.batch, -1)

    def update_on_batches(self, batches: Tensor) -> None:
        """One update on each of `batches`, as `sample_batches` makes them."""
        settings = self.settings
        done = int(self.updates)
        self._target_entropy.fill_(self.entropy_aim())  # It hardly moves within these batches.
        with torch.inference_mode(), flushing_denormals():
            for count, inputs in enumerate(batches.mT, done):
                self._inputs.copy_(inputs)
                self._run_critics()
                if count % settings.policy_every == 0:
                    self._run_policy()
                if count % settings.target_every == 0:
                    self._target_pass.flat.lerp_(self._critic_pass.flat, settings.target_rate)
        self.updates.fill_(done + len(batches))

    def _make_updates(self, replay: Replay, count: int) -> Iterator[None]:
        most = _SAMPLED_ROWS // self.settings.batch
        for done in range(0, count, most):
            self.update_on_batches(self.sample_batches(replay, min(most, count - done)))
            yield

    def _sample(self, observation: Tensor, noise: Tensor) -> _Sample:
        mean, spread = self._policy_pass.forward(observation).view(2, self._actions, -1).unbind()
        log_std = self._log_std_centre.add(spread.tanh_(), alpha=LOG_STD_RADIUS)
        offset = log_std.exp().mul_(noise)
        raw = mean.add_(offset)
        # The Gaussian's term, and then the tanh's: log(1 - tanh^2 u) = 2 log 2 - 2 log(e^u + e^-u).
        neg_log_prob = log_std.addcmul_(noise, noise, value=0.5)
        neg_log_prob.sub_(raw.logaddexp(raw.neg()), alpha=2)
        return _Sample(raw.tanh_(), neg_log_prob.sum(0).add_(self._density_offset), spread, offset)

    def _update_critics(self) -> None:
        """Minimise each critic's mean of (Q(s, a) - r - discount * soft value(s'))^2."""
        batch = self._batch
        following = self._sample(batch.next_observation, batch.next_noise)
        next_q = self._target_pass.forward(torch.cat([batch.next_observation, following.action]))
        value = next_q.amin(0) if self.settings.critic_value == "min" else next_q.mean(0)
        soft_value = value.addcmul_(following.neg_log_prob, self._log_temperature.exp())
        target = batch.reward.addcmul(batch.continues, soft_value, value=self.settings.discount)

        self._latest["errors"] = errors = self._critic_pass.forward(batch.observation_action).sub_(
            target
        )
        self._step_critics([self._critic_pass.backward(errors * self._error_slope)])

    def _update_policy(self) -> None:
        """Maximise the mean of Q(s, a) - temperature * log p(a), then tune the temperature."""
        batch, size = self._batch, self.settings.batch
        temperature = self._log_temperature.exp()
        sample = self._sample(batch.observation, batch.noise)
        q = self._critic_pass.forward(torch.cat([batch.observation, sample.action]))
        if self.settings.critic_value == "min":
            values, least = q.min(0, keepdim=True)
            d_q = torch.zeros_like(q).scatter_(0, least, -1 / size)
        else:
            values, d_q = q, self._mean_value_slope

        d_action = self._critic_pass.backward_to_input(d_q, self._observations)
        # -log p has the slope -2 tanh(u) in the raw action u, and 1 in the log deviation.
        d_raw = _tanh_backward(d_action, sample.action)
        d_raw.addcmul_(sample.action, temperature, value=2 / size)
        d_entropy = temperature * (-LOG_STD_RADIUS / size)
        d_spread = _tanh_backward(
            d_entropy.addcmul(d_raw, sample.offset, value=LOG_STD_RADIUS), sample.spread
        )
        self._step_policy([self._policy_pass.backward(torch.cat([d_raw, d_spread])[None])])

        # The loss temperature * (entropy - target) is its own slope in log temperature.
        entropy = sample.neg_log_prob.mean()
        self._step_temperature([temperature * (entropy - self._target_entropy)])
        self._latest.update(values=values, entropy=entropy, temperature=temperature)
