"""The interface of an agent, for ours and users' alike. docs/own-methods.md describes it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import nn

from pbrl.agents.replay import Replay
from pbrl.data.pictures import Pictures
from pbrl.plugins import metrics
from pbrl.settings import Settings


@dataclass(frozen=True)
class AgentSetup:
    """What an agent is made from."""

    observation_size: int
    action_size: int  # Of discrete actions, how many there are.
    discrete: bool
    device: torch.device
    settings: Settings = field(default_factory=Settings)  # The condition's, as `settings.sac.lr`.
    pictures: Pictures | None = None  # Where they lie in an observation, if it has any.

    log = staticmethod(metrics.log)


class Agent(Protocol):
    """What `agent` names: a class that is made from an `AgentSetup` and its arguments.

    It may also have any of these:

    - `end_exploration(replay)`, which is called once, when the replay's rewards have changed from
      those of exploration to the learned ones;
    - `discount`, by which the rest after a true end is valued, and which is otherwise 0.99;
    - `latest_metrics()`, which gives metrics of the latest update by their full names.
    """

    @property
    def policy(self) -> nn.Module:
        """It is called with (rows, observation size), and with whether to explore.

        It gives (rows, action size): actions in [-1, 1], or a score for each discrete action, of
        which the highest is taken.
        """

    def update(self, replay: Replay, new_rows: int, /) -> Iterator[None] | None:
        """Learn, now that its policy has added `new_rows`. It may yield, to show progress.

        With `data` no row is new, and that is the number of updates to make.
        """

    def state_dict(self) -> Mapping[str, Any]:
        """All that it must remember. Its policy is stored anyway."""

    def load_state_dict(self, state: Any, /) -> object:
        """Take that back."""
