"""Policies and reward models as `torch.export` programs, which load without pbrl.

They speak in the task's own units of action, and take any number of rows.
"""

import io

import numpy as np
import torch
from torch import Tensor, nn

from pbrl.agents.policies import Policy
from pbrl.plugins import Unusable
from pbrl.rewards.ensemble import RewardModel
from pbrl.rewards.plugin_network import OwnRewardModel


def in_task_units(action: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    low, high = bounds
    scaled: np.ndarray = (high + low) / 2 + (high - low) / 2 * action
    return scaled


def centre_and_radius(bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What undoes `in_task_units`. An action that cannot vary comes to 0."""
    low, high = bounds
    return (high + low) / 2, np.where(high > low, (high - low) / 2, 1)


class _Policy(nn.Module):
    def __init__(self, policy: Policy, bounds: np.ndarray) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for weight, bias in policy.layers:
            layers += [linear := nn.Linear(*weight.shape), nn.ReLU()]
            linear.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
        self.layers = nn.Sequential(*layers[:-1]).requires_grad_(False)
        self.low, self.high = (nn.Buffer(torch.tensor(bound)) for bound in bounds)

    def forward(self, observation: Tensor) -> Tensor:
        mean = self.layers(observation)[:, : len(self.low)]
        return torch.lerp(self.low, self.high, (mean.tanh() + 1) / 2)


class _Reward(nn.Module):
    def __init__(self, model: RewardModel, bounds: np.ndarray) -> None:
        super().__init__()
        self._model = model
        self.networks = model.networks if isinstance(model, OwnRewardModel) else None
        self.centre, self.radius = (nn.Buffer(torch.tensor(a)) for a in centre_and_radius(bounds))
        for tensor in model.parameters.values():
            tensor.requires_grad_(False)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        inputs = observation, (action - self.centre) / self.radius
        return self._model(*(x.expand(self._model.members, -1, -1) for x in inputs)).mean(0)


def policy_program(policy: Policy, bounds: np.ndarray) -> bytes:
    return _saved(_Policy(policy, bounds), len(policy.layers[0][0]))


def reward_program(model: RewardModel, bounds: np.ndarray) -> bytes:
    """The model can no longer be trained after this."""
    try:
        return _saved(_Reward(model, bounds), *model.sizes)
    except Exception as error:
        if not isinstance(model, OwnRewardModel):
            raise
        reason = str(error).strip().partition("\n")[0]
        raise Unusable(f"torch.export cannot follow this reward network: {reason}") from None


@torch.no_grad()
def _saved(module: nn.Module, *sizes: int) -> bytes:
    rows, file = torch.export.Dim("rows"), io.BytesIO()
    examples = tuple(torch.zeros(2, size) for size in sizes)
    program = torch.export.export(module.eval(), examples, dynamic_shapes=[{0: rows}] * len(sizes))
    for node in program.graph.nodes:  # They name the user's files, and so perhaps the user.
        node.meta.pop("stack_trace", None)
    torch.export.save(program, file)
    return file.getvalue()
