"""All that the coordinator knows of where stages run."""

from dataclasses import dataclass
from typing import Protocol

from orchestrator.plan import Stage


@dataclass(frozen=True)
class Progress:
    stage: str
    step: int
    true_return: float | None  # Of the stage's latest whole episode.


@dataclass(frozen=True)
class Ended:
    """An attempt is over. Whether it committed is for the store to say."""

    stage: str
    reason: str = ""  # What went wrong, if anything did.
    traceback: str = ""
    lost: bool = False  # The worker was at fault and not the stage, so another try may succeed.


Event = Progress | Ended


class Unplaceable(Exception):
    """The stage asks for more than any node has."""


class Executor(Protocol):
    def start(self, stage: Stage, attempt: str) -> bool:
        """Begin an attempt, or return False if there is no room now. May raise Unplaceable."""

    def poll(self, seconds: float) -> list[Event]:
        """What has happened, waiting up to `seconds` for something to."""

    def abort(self, stage: str) -> None:
        """End the stage's attempt, of which nothing more will be heard."""
