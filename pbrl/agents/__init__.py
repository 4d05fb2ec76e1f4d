"""Agents, their policies, and the replay that they learn from.

To add one, implement `base.Agent` in a new file and put it in `AGENTS`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from pbrl.agents.acting import Arrays, NumpyPolicy, offline_policy, ppo_policy, sac_policy
from pbrl.settings import Settings


@dataclass(frozen=True)
class AgentKind:
    """An entry in the table of agents."""

    path: str  # Of its class, so that a spec can be checked without loading torch.
    numpy_policy: Callable[[Arrays, bool, Settings], NumpyPolicy] | None = None
    discrete_path: str | None = None  # Of another class, if discrete actions need one.
    is_online: bool = True  # It can learn from what it collects,
    is_offline: bool = True  # and from `data`.
    needs_reward: bool = True
    takes_pictures: bool = True


AGENTS = {
    "sac": AgentKind(
        "pbrl.agents.fast_sac:FastSac", sac_policy, "pbrl.agents.sac:Sac", takes_pictures=False
    ),
    "ppo": AgentKind("pbrl.agents.ppo:Ppo", ppo_policy, is_offline=False, takes_pictures=False),
    "drq": AgentKind("pbrl.agents.drq:Drq"),
    "iql": AgentKind("pbrl.agents.offline:Iql", offline_policy, is_online=False),
    "bc": AgentKind("pbrl.agents.offline:Bc", offline_policy, is_online=False, needs_reward=False),
    "none": AgentKind("pbrl.agents.offline:NoAgent", is_online=False),
}


def agent_kind(settings: Settings) -> AgentKind:
    """A condition's agent: one of ours by name, or else the user's by import path."""
    return AGENTS.get(settings.agent) or AgentKind(settings.agent)
