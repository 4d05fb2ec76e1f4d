"""The status of an experiment and of its runs at one moment."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from orchestrator.store.envelope import checksum
from orchestrator.store.schemas import ConditionCode, RunStatus, State, StatusRecord


class Activity(NamedTuple):
    """What a run is doing, ahead of its last commit. These are fields of `RunStatus` too."""

    phase: str | None = None
    step: int = 0
    last_return: float | None = None
    seconds_left: float | None = None
    votes_missing: int | None = None
    blocked: str | None = None


@dataclass(frozen=True)
class Status(StatusRecord):
    """How far an experiment is. Its base describes its fields."""

    # From a running coordinator: the uncommitted stages whose parents have all committed.
    frontier: Sequence[str] | None = field(default=None, compare=False)
    # Each run's `last_return` as of its commits, without that of a stage which is under way.
    committed_returns: Sequence[float | None] = field(default=(), compare=False)

    def to_json(self) -> dict[str, Any]:
        """Return the keys of the stored record alone, as `pbrl status --json` prints them."""
        whole = super().to_json()
        return {key: whole[key] for key in StatusRecord.stored_keys()}

    @property
    def mixed(self) -> list[ConditionCode]:
        """The tasks and conditions whose runs mix versions of the user's code."""
        return [each for each in self.code if each["mixed"]]

    @property
    def has_failures(self) -> bool:
        """Whether any run, or any round of judging, has failed."""
        states = [run.state for run in self.runs] + [each["state"] for each in self.judging]
        return "failed" in states

    @property
    def unscored(self) -> list[str]:
        """The tasks on which no run has had a return but 0, which is how many say "no reward"."""
        scored = {run.task for run in self.runs if run.last_return or run.final_return}
        return list(dict.fromkeys(run.task for run in self.runs if run.task not in scored))

    def by_condition(self) -> dict[tuple[str, str], list[RunStatus]]:
        """Return the runs of each task and condition."""
        groups: dict[tuple[str, str], list[RunStatus]] = {}
        for run in self.runs:
            groups.setdefault((run.task, run.condition), []).append(run)
        return groups

    def at_pace(self, steps_per_second: float) -> "Status":
        """Add each run's time left, given the pace of all runs together, shared evenly."""
        going = ("pending", "running")
        runs_going = len([run for run in self.runs if run.state in going])
        seconds_per_step = runs_going / steps_per_second

        def with_time_left(run: RunStatus) -> RunStatus:
            if run.state not in going:
                return run
            return run._replace(seconds_left=round((run.steps - run.step) * seconds_per_step))

        return replace(self, runs=[with_time_left(run) for run in self.runs])

    def activity(self) -> dict[str, dict[str, Any]]:
        """Return what the store cannot tell, for Redis: each active run's `Activity` as JSON."""
        return {
            run.id: {name: getattr(run, name) for name in Activity._fields}
            for run in self.runs
            if run.phase
            or run.blocked
            or run.seconds_left is not None
            or run.votes_missing is not None
        }


def overall(states: Collection[State], coordinator: State) -> State:
    """Return the state of several runs together, given that of their coordinator."""
    unfinished = set(states) - {"done", "failed"}
    if unfinished:
        return "waiting" if unfinished == {"waiting"} else coordinator
    return "failed" if "failed" in states else "done"


def run_digest(policy: str, reward: str | None) -> str:
    """Return a run's digest, from those of its latest policy and of any reward model."""
    return checksum((policy + (reward or "")).encode())
