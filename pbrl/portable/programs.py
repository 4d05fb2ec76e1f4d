"""Policies and reward models as `torch.export` programs, which load without pbrl.

They speak in the task's own units of action, and take any number of rows.
"""

import io
from dataclasses import fields, replace

import numpy as np
import torch
from torch import Tensor, nn

from pbrl.agents.policies import Policy
from pbrl.envs.actions import ActionSpace
from pbrl.plugins import Unusable
from pbrl.rewards.base import RewardLearner


class _InTaskUnits(nn.Module):
    """Holds a task's bounds as buffers, so that they move with the program."""

    def __init__(self, actions: ActionSpace) -> None:
        super().__init__()
        self._actions = actions
        for field in fields(actions):
            self.register_buffer(field.name, torch.tensor(getattr(actions, field.name)))

    def actions(self) -> ActionSpace:
        return replace(self._actions, **dict(self.named_buffers(recurse=False)))


class _Policy(_InTaskUnits):
    def __init__(self, policy: Policy, actions: ActionSpace) -> None:
        super().__init__(actions)
        self.policy = policy.as_module()

    def forward(self, observation: Tensor) -> Tensor:
        action: Tensor = self.actions().to_task(self.policy(observation))
        return action


class _Reward(_InTaskUnits):
    def __init__(self, learner: RewardLearner, actions: ActionSpace) -> None:
        super().__init__(actions)
        self._rewards = learner.rewards
        self.networks = learner.freeze()

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        return self._rewards(observation, self.actions().from_task(action)).mean(0)


def policy_program(policy: Policy, observation_size: int, actions: ActionSpace) -> bytes:
    """From observations to the actions without noise."""
    return _exported(_Policy(policy, actions), "policy", torch.zeros(2, observation_size))


def reward_program(learner: RewardLearner, actions: ActionSpace) -> bytes:
    """From observations and actions to the members' mean. The learner's training ends with this."""
    observation = torch.zeros(2, learner.setup.observation_size)
    action = torch.tensor(actions.to_task(np.zeros((2, actions.size), np.float32)))
    return _exported(_Reward(learner, actions), "reward model", observation, action)


@torch.no_grad()
def _exported(module: nn.Module, what: str, *examples: Tensor) -> bytes:
    rows = torch.export.Dim("rows")
    file = io.BytesIO()
    try:
        program = torch.export.export(
            module.eval(), examples, dynamic_shapes=[{0: rows}] * len(examples)
        )
        for node in program.graph.nodes:  # They name the user's files, and so perhaps the user.
            node.meta.pop("stack_trace", None)
        torch.export.save(program, file)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise Unusable(f"torch.export cannot follow this {what}: {reason}") from error
    return file.getvalue()
