"""Agents, their policies, and the replay that they learn from. It imports the folders before it.

To add one, implement `base.Agent` in a new file and put it in `AGENTS`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import numpy as np

from pbrl.agents.costs import AgentCost, ppo_cost, sac_cost
from pbrl.agents.policies import Policy, read_ppo_policy, read_sac_policy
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
    # drawn. Without this, the agent is made and asked for its policy, and acts in its own process.
    read_policy: Callable[[Mapping[str, np.ndarray], ActionSpace, Settings], Policy] | None = None
    cost: Callable[[Settings, int, int], AgentCost] = sac_cost
    discrete_path: str | None = None  # Of another class, if discrete actions need one.


AGENTS = {
    "sac": AgentKind(
        "pbrl.agents.sac:Sac", read_sac_policy, sac_cost, "pbrl.agents.discrete_sac:DiscreteSac"
    ),
    "ppo": AgentKind("pbrl.agents.ppo:Ppo", read_ppo_policy, ppo_cost),
}

_PLUGIN = AgentKind("pbrl.agents.plugin:PluginAgent")


def agent_kind(settings: Settings) -> AgentKind:
    """A condition's agent: one of ours by name, or else the user's by import path."""
    return AGENTS.get(settings.agent, _PLUGIN)


def make_agent(setup: "AgentSetup") -> "Agent":
    """The agent that the settings name, yet to be initialised or loaded."""
    kind = agent_kind(setup.settings)
    path = kind.discrete_path if setup.actions.discrete and kind.discrete_path else kind.path
    agent: Agent = resolve_name(path)(setup)
    return agent


def read_policy(
    state: Mapping[str, np.ndarray], observation_size: int, actions: ActionSpace, settings: Settings
) -> Policy:
    """The policy in an agent's stored `policy_state`."""
    if read := agent_kind(settings).read_policy:
        return read(state, actions, settings)
    import torch

    from pbrl.agents.base import AgentSetup

    cpu = torch.device("cpu")
    agent = make_agent(AgentSetup(observation_size, actions, settings, cpu, MetricsLogger(0)))
    agent.load({name: torch.tensor(array) for name, array in state.items()}, to_train=False)
    return agent.policy()
