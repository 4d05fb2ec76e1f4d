"""SAC as a textbook writes it, on `torch.nn` and autograd: the yardstick for our own update."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.distributions import Normal, TanhTransform

from pbrl.agents.mlp import Mlp
from pbrl.agents.sac import Columns, Sac
from pbrl.settings import SacSettings


def _network(net: Mlp, member: int, normalised: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for index, (weight, bias) in enumerate(zip(net.weights, net.biases, strict=True)):
        linear = nn.Linear(weight.shape[1], weight.shape[2], device=weight.device)
        linear.load_state_dict({"weight": weight[member].T, "bias": bias[member, 0]})
        layers.append(linear)
        if index < normalised:
            layers.append(nn.LayerNorm(weight.shape[2], elementwise_affine=False))
        layers.append(nn.ReLU())
    return nn.Sequential(*layers[:-1])


class EagerSac:
    """Starts from the networks of an untrained `Sac`, and takes the same batches."""

    def __init__(self, start: Sac, observations: int, actions: int, settings: SacSettings) -> None:
        self._settings, self._sizes, self._count = settings, (observations, actions), 0
        self._policy = _network(start.actor, 0, settings.normalised_policy_layers)
        self._critics, self._targets = (
            nn.ModuleList(_network(net, i, settings.normalised_critic_layers) for i in range(2))
            for net in (start.critics, start.targets)
        )
        self._log_temperature = start.log_temperature.clone().requires_grad_()
        adam = partial(torch.optim.AdamW, lr=settings.lr, weight_decay=settings.weight_decay)
        self._policy_adam = adam(self._policy.parameters())
        self._critic_adam = adam(self._critics.parameters())
        self._temperature_adam = torch.optim.Adam([self._log_temperature], settings.temperature_lr)
        self._latest: dict[str, Tensor] = {}

    def update_on(self, batches: Tensor) -> None:
        for rows in batches:
            batch = Columns(*(part.T for part in Columns.of(rows.T, *self._sizes)))
            self._update_critics(batch)
            if self._count % self._settings.policy_every == 0:
                self._update_policy(batch)
            if self._count % self._settings.target_every == 0:
                pairs = zip(self._targets.parameters(), self._critics.parameters(), strict=True)
                for target, critic in pairs:
                    target.data.lerp_(critic.data, self._settings.target_rate)
            self._count += 1

    def _sample(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self._policy(observation).chunk(2, 1)
        deviation = (-5 + 7 * (spread.tanh() + 1) / 2).exp()
        raw = mean + deviation * noise
        action = raw.tanh()
        log_density = Normal(mean, deviation, validate_args=False).log_prob(raw)
        log_density = log_density - TanhTransform().log_abs_det_jacobian(raw, action)
        return action, log_density.sum(1, keepdim=True)

    def _value(self, critics: nn.ModuleList, observation: Tensor, action: Tensor) -> Tensor:
        first, second = (critic(torch.cat([observation, action], 1)) for critic in critics)
        if self._settings.critic_value == "mean":
            return torch.add(first, second) / 2
        return torch.minimum(first, second)

    def _update_critics(self, batch: Columns) -> None:
        with torch.no_grad():
            action, log_density = self._sample(batch.next_observation, batch.next_noise)
            value = self._value(self._targets, batch.next_observation, action)
            value -= self._log_temperature.exp() * log_density
            target = batch.reward + self._settings.discount * batch.continues * value
        losses = [(q(batch.observation_action) - target).square().mean() for q in self._critics]
        self._descend(self._critic_adam, total := losses[0] + losses[1])
        self._latest["critic_loss"] = total / 2

    def _update_policy(self, batch: Columns) -> None:
        temperature = self._log_temperature.exp()
        action, log_density = self._sample(batch.observation, batch.noise)
        value = self._value(self._critics, batch.observation, action)
        self._descend(self._policy_adam, (temperature.detach() * log_density - value).mean())
        entropy = -log_density.mean().detach()
        target = self._settings.target_entropy * self._sizes[1]
        self._descend(self._temperature_adam, temperature * (entropy - target))
        self._latest |= {"value": value.mean(), "entropy": entropy}

    @staticmethod
    def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    def statistics(self) -> dict[str, float]:
        found = {name: value.item() for name, value in self._latest.items()}
        found["temperature"] = self._log_temperature.exp().item()
        found["policy_loss"] = -found.pop("value") - found["temperature"] * found["entropy"]
        return found

    def state(self) -> dict[str, Tensor]:
        """The networks and the temperature, named and laid out as in `Sac.state`."""
        state = {"log_temperature": self._log_temperature.detach()}
        policy = nn.ModuleList([self._policy])
        groups = {"policy": policy, "critics": self._critics, "targets": self._targets}
        for name, members in groups.items():
            stacks = zip(*(member.parameters() for member in members), strict=True)
            for index, stack in enumerate(stacks):
                joined = torch.stack(stack).detach()
                part, shaped = ("bias", joined[:, None]) if index % 2 else ("weight", joined.mT)
                state[f"{name}.{index // 2}.{part}"] = shaped
        return state
