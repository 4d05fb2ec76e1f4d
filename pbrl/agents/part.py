"""A run's agent: making it, calling it, checking what it gives, and its state."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from pbrl.agents import agent_kind
from pbrl.agents.acting import Policy
from pbrl.agents.base import Agent, AgentSetup
from pbrl.agents.replay import Replay
from pbrl.data.pictures import flat
from pbrl.plugins import Part, state
from pbrl.plugins.part import apart


class AgentPart:
    """The only caller of an `Agent`, be it ours or a user's."""

    def __init__(self, setup: AgentSetup, seed: int) -> None:
        self.setup = setup
        self._kind = kind = agent_kind(setup.settings)
        path = kind.discrete_path if setup.discrete and kind.discrete_path else kind.path
        with apart(seed):
            self.part = Part("agent", setup.settings, path)
            methods = ("update", "state_dict", "load_state_dict")
            self.agent: Agent = self.part.make(setup, methods=methods)
        if not isinstance(getattr(self.agent, "policy", None), nn.Module):
            raise self.part.fault(
                "needs an attribute `policy` that is a torch.nn.Module. A subclass of ours gets "
                "one from super().__init__(setup)"
            )

    @classmethod
    def load(cls, setup: AgentSetup, saved: Mapping[str, Tensor]) -> Self:
        """The agent with this `policy_state`, and with the `training_state` if that is there."""
        loaded = cls(setup, seed=0)
        with apart(seed=0), loaded.part.running():
            if state.has(saved, "agent"):
                loaded.agent.load_state_dict(state.unpack(saved, "agent", setup.device))
            # Last, since a training state that was computed again may hold a policy of its own.
            loaded.agent.policy.load_state_dict(state.unpack(saved, "policy", setup.device))
        loaded.agent.policy.eval()
        return loaded

    def copy(self) -> Self:
        """Another that is just the same, as a store would give it back."""
        return self.load(self.setup, self.policy_state() | self.training_state())

    def policy_state(self) -> dict[str, Tensor]:
        """What it takes to act. It is kept for each round."""
        return self.part.packed(self.agent.policy, "policy", self.setup.device)

    def training_state(self) -> dict[str, Tensor]:
        """What further training needs. It is kept until the next stage has committed."""
        return self.part.packed(self.agent, "agent", self.setup.device)

    @property
    def discount(self) -> float:
        """For each step of the agent."""
        return float(getattr(self.agent, "discount", 0.99))

    def acting_policy(self) -> Policy:
        """The policy for a rollout. It holds until the next update, and stays on its device."""
        setup = self.setup
        if not self._kind.numpy_policy or setup.pictures or setup.device.type != "cpu":
            return _ModulePolicy(self.agent.policy.eval(), setup, self.part)
        arrays = {name: tensor.cpu().numpy() for name, tensor in self._policy_tensors.items()}
        if not math.isfinite(sum(array.sum() for array in arrays.values())):
            raise FloatingPointError(
                f"training diverged: NaN or infinity in the policy; lower {self.part.path}.lr"
            )
        return self._kind.numpy_policy(arrays, setup.discrete, setup.settings)

    def update(self, replay: Replay, new_rows: int) -> Iterator[None]:
        """Let it learn from the rows that its policy has just added."""
        return self._learn("update", replay, new_rows)

    def end_exploration(self, replay: Replay) -> Iterator[None]:
        """Tell it that the replay's rewards are no longer those of exploration."""
        return self._learn("end_exploration", replay)

    def latest_metrics(self) -> dict[str, float]:
        """Its metrics of the latest update, if it has any."""
        with self.part.running():
            return dict(getattr(self.agent, "latest_metrics", dict)())

    @cached_property
    def _policy_tensors(self) -> dict[str, Tensor]:
        """Our agents change theirs in place, so these stay current."""
        return self.agent.policy.state_dict()

    def _learn(self, method: str, *given: object) -> Iterator[None]:
        if not self.agent.policy.training:
            self.agent.policy.train()
        return self.part.steps(self.agent, method, *given)


class _ModulePolicy(Policy):
    """It explores with torch's global generator, so its rows of noise only say that it should."""

    def __init__(self, module: nn.Module, setup: AgentSetup, part: Part) -> None:
        self._module = module
        self._setup = setup
        self._part = part

    def sample_noise(self, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
        return np.empty((shape[0], 0))

    @torch.no_grad()
    def act(self, observation: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        rows = torch.tensor(flat(observation), device=self._setup.device).float()
        with self._part.running():
            action = self._module(rows, noise is not None)
        wanted = (len(rows), self._setup.action_size)
        if not isinstance(action, Tensor) or action.shape != wanted:
            given = tuple(action.shape) if isinstance(action, Tensor) else type(action).__name__
            raise self._part.fault(
                f"has a policy that must give a tensor of {wanted}, a row for each; got {given}",
                self._module.forward,
            )
        found: np.ndarray = action.float().cpu().numpy()
        if np.isnan(found).any():
            raise self._part.fault("has a policy that gave an action of NaN", self._module.forward)
        return found
