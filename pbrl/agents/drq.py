"""An agent for pictures, after DrQ-v2 (Yarats et al. 2022): DDPG on randomly shifted frames."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pbrl.agents.base import AgentSetup
from pbrl.agents.replay import Batch, Replay
from pbrl.compute.device import flushing_denormals
from pbrl.compute.encoder import Encoder, Trunk
from pbrl.compute.networks import Mlp
from pbrl.compute.optimizer import Optimizer
from pbrl.plugins import Unusable
from pbrl.plugins.part import stepwise

_MOST_SMOOTHING = 0.3  # Of the noise on an action that a critic is asked about.
_ENTROPY_WEIGHT = 0.01  # With discrete actions, it keeps the softmax from saturating.


class DrqPolicy(nn.Module):
    """A deterministic policy on the encoder's features, with noise to explore."""

    noise: Tensor

    def __init__(self, setup: AgentSetup, encoder: Encoder) -> None:
        super().__init__()
        settings = setup.settings.drq
        self.discrete = setup.discrete
        self.encoder = encoder
        self.trunk = Trunk(encoder.size, settings.features)
        self.network = Mlp([settings.features, settings.width, settings.width, setup.action_size])
        self.network.initialise_orthogonal(last_gain=0.1)
        self.register_buffer("noise", torch.tensor(settings.noise))

    def act(self, encoded: Tensor) -> Tensor:
        """Actions in [-1, 1], or the probabilities of discrete ones."""
        output: Tensor = self.network(self.trunk(encoded))[0]
        return output.softmax(-1) if self.discrete else output.tanh()

    def forward(self, observation: Tensor, explore: bool = False) -> Tensor:
        """With discrete actions, the noise is the chance of a random one."""
        action = self.act(self.encoder(observation))
        if not explore:
            return action
        if self.discrete:
            is_random = torch.rand_like(action[:, :1]) < self.noise
            return torch.rand_like(action).where(is_random, action)
        return action + self.noise * torch.randn_like(action)


class DrqCritics(nn.Module):
    """Two estimates of an action's value, on one trunk."""

    def __init__(self, setup: AgentSetup, encoded: int) -> None:
        super().__init__()
        settings, self.discrete = setup.settings.drq, setup.discrete
        # Discrete actions are all valued at once, and continuous ones are an input.
        inputs, outputs = (0, setup.action_size) if self.discrete else (setup.action_size, 1)
        self.trunk = Trunk(encoded, settings.features)
        sizes = [settings.features + inputs, settings.width, settings.width, outputs]
        self.network = Mlp(sizes, members=2)

    def forward(self, encoded: Tensor, action: Tensor) -> Tensor:
        """(2, rows)"""
        features = self.trunk(encoded)
        values: Tensor = (
            self.network(features) * action
            if self.discrete
            else self.network(torch.cat([features, action], 1))
        )
        return values.sum(-1)


class Drq(nn.Module):
    """The critics train the encoder, and the policy only reads it."""

    rows: Tensor  # How many new ones it has been told of.

    def __init__(self, setup: AgentSetup) -> None:
        super().__init__()
        if not setup.pictures:
            raise Unusable("it learns from pictures, and there are none; set observation to pixels")
        self.setup = setup
        self.settings = settings = setup.settings.drq
        self.discount = settings.discount
        encoder = Encoder(setup.pictures, setup.settings.pixels)
        self.policy = DrqPolicy(setup, encoder)
        self.critics = DrqCritics(setup, encoder.size)
        self.targets = DrqCritics(setup, encoder.size).requires_grad_(False)
        self.to(setup.device)
        self.register_buffer("rows", torch.tensor(0))  # It steers the loop, so it stays on the CPU.
        own = (each for each in self.policy.named_parameters() if not each[0].startswith("encoder"))
        self.policy_optimizer = Optimizer(own, settings.lr)
        both = nn.ModuleDict({"encoder": encoder, "critics": self.critics})
        self.critic_optimizer = Optimizer(both.named_parameters(), settings.lr)
        self._reset_critics()
        self._latest: dict[str, Tensor] = {}

    @stepwise
    def update(self, replay: Replay, new_rows: int) -> Iterator[None]:
        """One update for every `drq.update_every` new rows."""
        settings, before = self.settings, int(self.rows)
        self.rows += new_rows
        share = min(1, int(self.rows) / self.setup.settings.agent_steps(settings.noise_steps))
        self.policy.noise.fill_(settings.noise + share * (settings.last_noise - settings.noise))
        for _ in range(int(self.rows) // settings.update_every - before // settings.update_every):
            with flushing_denormals():
                self.update_on(replay.sample_n_step(settings.batch, settings.n_step, self.discount))
            yield

    def update_on(self, batch: Batch) -> None:
        """One step of the encoder and the critics, and one of the policy."""
        encoder, shift = self.policy.encoder, self.settings.shift
        with torch.no_grad():
            following = encoder(batch.next_observation, shift)
            value = self.targets(following, self._smoothed(self.policy.act(following))).amin(0)
            target = batch.reward + self.discount * (1 - batch.terminal) * value
        encoded = encoder(batch.observation, shift)
        critic_loss = (self.critics(encoded, batch.action) - target).square().mean(1).sum()
        self.critic_optimizer.minimise(critic_loss)

        action = self.policy.act(encoded := encoded.detach())
        policy_loss = -self.critics(encoded, self._smoothed(action)).amin(0).mean()
        if self.setup.discrete:
            policy_loss += _ENTROPY_WEIGHT * (action * (action + 1e-8).log()).sum(1).mean()
        self.policy_optimizer.minimise(policy_loss)
        self._move_targets(self.settings.target_rate)
        self._latest = {"critic_loss": critic_loss.detach(), "policy_loss": policy_loss.detach()}

    def end_exploration(self, replay: Replay) -> None:
        """Forget the values of exploration, and keep what the encoder has learned."""
        self._reset_critics()

    def latest_metrics(self) -> dict[str, float]:
        """Of the latest update."""
        latest, self._latest = self._latest, {}
        named = latest | {"noise": self.policy.noise}
        return {f"drq/{name}": float(value) for name, value in named.items()}

    def _smoothed(self, action: Tensor) -> Tensor:
        """With clipped noise, as in TD3. The gradient passes straight through the bounds."""
        if self.setup.discrete:
            return action
        noise = self.policy.noise * torch.randn_like(action)
        noisy = action + noise.clamp(-_MOST_SMOOTHING, _MOST_SMOOTHING)
        return noisy + (noisy.clamp(-1, 1) - noisy).detach()

    def _reset_critics(self) -> None:
        self.critics.network.initialise_orthogonal()
        self._move_targets(1)
        self.critic_optimizer.reset()

    @torch.no_grad()
    def _move_targets(self, rate: float) -> None:
        torch._foreach_lerp_([*self.targets.parameters()], [*self.critics.parameters()], rate)
