"""Agents, their policies, and the replay that they learn from. It imports the folders before it.

To add one, implement `base.Agent` in a new file and put it in `AGENTS`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import numpy as np

from pbrl.agents import policies
from pbrl.agents.policies import Policy
from pbrl.compute.logger import MetricsLogger
from pbrl.envs.actions import ActionSpace
from pbrl.settings import Settings

if TYPE_CHECKING:
    from pbrl.agents.base import Agent, AgentSetup


@dataclass(frozen=True)
class AgentKind:
    """An entry in the table of agents."""

    path: str  # Of its class, so that a spec can be checked without loading torch.
    # Reads its stored policy without torch, whose LLVM can clash with Mesa's where videos are
    # drawn. Without this, the agent is made and asked for its policy.
    read_policy: Callable[[Mapping[str, np.ndarray], ActionSpace], Policy] | None = None


AGENTS = {
    "sac": AgentKind("pbrl.agents.sac:Sac", policies.read_sac_policy),
}


def make_agent(setup: "AgentSetup") -> "Agent":
    """The agent that the settings name, yet to be initialised or loaded."""
    agent: Agent = resolve_name(AGENTS[setup.settings.agent].path)(setup)
    return agent


def read_policy(
    state: Mapping[str, np.ndarray], observation_size: int, actions: ActionSpace, settings: Settings
) -> Policy:
    """The policy in an agent's stored `policy_state`."""
    if read := AGENTS[settings.agent].read_policy:
        return read(state, actions)
    import torch

    from pbrl.agents.base import AgentSetup

    cpu = torch.device("cpu")
    agent = make_agent(AgentSetup(observation_size, actions, settings, cpu, MetricsLogger(0)))
    agent.load({name: torch.tensor(array) for name, array in state.items()}, to_train=False)
    return agent.policy()
