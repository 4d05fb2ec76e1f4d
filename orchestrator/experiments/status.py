"""How far an experiment and its runs are, from the store and, while it runs, from Redis."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.sessions import CoordinatorSession, Failure, latest_session
from orchestrator.plan.graph import LEARNING, Run, Stage, run_id
from orchestrator.storage import records
from orchestrator.system import live

State = Literal[
    "pending", "running", "waiting", "paused", "interrupted", "failed", "cancelled", "done"
]


class Activity(NamedTuple):
    """What a run is doing, ahead of its last commit."""

    phase: str | None
    step: int
    last_return: float | None
    seconds_left: float | None = None
    votes_missing: int | None = None
    blocked: str | None = None


class RunStatus(NamedTuple):
    task: str
    condition: str
    seed: int
    replicate: int
    state: State
    phase: str | None  # The kind of stage in flight.
    step: int
    steps: int
    labels: int
    last_return: float | None  # Of the latest training episode.
    final_return: float | None
    digest: str | None
    seconds_left: float | None
    votes_missing: int | None  # While it waits for people.
    blocked: str | None  # Why its next stage fits no node.
    error: str | None
    warnings: list[str]  # That its reward may be wrong, as of its latest stages.

    @property
    def id(self) -> str:
        return run_id(self.task, self.condition, self.seed, self.replicate)


@dataclass(frozen=True)
class Status:
    name: str
    state: State
    coordinated: bool  # A coordinator is alive.
    stages: Mapping[str, int]  # `done` and `total`.
    runs: Sequence[RunStatus]

    def to_record(self) -> dict[str, Any]:
        return vars(self) | {"runs": [run._asdict() for run in self.runs]}

    def at_pace(self, steps_per_second: float) -> "Status":
        """With times left, given the pace of all runs together, which they share evenly."""
        going = ("pending", "running")
        seconds_per_step = sum(run.state in going for run in self.runs) / steps_per_second
        runs = [
            run._replace(seconds_left=round((run.steps - run.step) * seconds_per_step))
            if run.state in going
            else run
            for run in self.runs
        ]
        return replace(self, runs=runs)

    def activity(self) -> dict[str, dict[str, Any]]:
        """What the store cannot tell of it."""
        return {
            run.id: {name: getattr(run, name) for name in Activity._fields}
            for run in self.runs
            if run.phase or run.blocked or (run.seconds_left, run.votes_missing) != (None, None)
        }


def read_status(experiment: Experiment) -> Status:
    # The lease first: if it has ended, then the commits that are read next are all there.
    session = latest_session(experiment)
    lease = session.lease()
    state: State = "interrupted" if lease else "pending"
    found = {}
    if lease and lease.held:
        state, found = "running", live.fetch(lease.live, experiment.id) if lease.live else {}
    elif request := session.stop_request():
        state = request[0]
    # With no coordinator about, only people's seals add commits.
    posted = session.posted() if state == "running" or not experiment.asks_people else None
    current = posted and posted["status"]["stages"]["total"] == len(experiment.plan.stages)
    if posted and current and posted["under"] == state:
        runs = [RunStatus(**run) for run in posted["status"]["runs"]]
        runs = [r._replace(**found.get(r.id, {})) if r.state == "running" else r for r in runs]
        return Status(**posted["status"] | {"runs": runs})
    activity = {run: Activity(**record) for run, record in found.items()}
    committed, failures = experiment.ledger.committed(), session.failures()
    status = summarise(experiment, committed, state, failures, activity)
    # A coordinator that left of its own accord, with only people to wait for, was not interrupted.
    if state == "interrupted" and lease and lease.ended:
        left = summarise(experiment, committed, "running", failures, activity)
        return replace(left, coordinated=False) if left.state == "waiting" else status
    return status


def post(session: CoordinatorSession, status: Status) -> None:
    """Leave `status` in the store, for readers far from it or from Redis. It is only a copy."""
    under = "running" if status.coordinated else (session.stop_request() or ["interrupted"])[0]
    session.post({"under": under, "status": status.to_record()})


def summarise(
    experiment: Experiment,
    committed: Collection[str],
    state: State,
    failures: Sequence[Failure],
    activity: Mapping[str, Activity],
) -> Status:
    """`state` is the coordinator's, and holds for the runs that are neither done nor failed."""
    errors = {
        f.stage: f.reason or "failed" for f in failures if f.final and f.stage not in committed
    }
    plan = experiment.plan
    done = {run: plan.done(run, committed) for run in plan.runs}
    kinds = (*LEARNING, "simulate")
    latest = {run: (_last(each, *kinds), _last(each, "reward")) for run, each in done.items()}
    experiment.ledger.fetch(name for both in latest.values() for name in both if name)
    runs = [
        _run_status(
            experiment,
            run,
            done[name],
            latest[name],
            *_standing(experiment, name, done[name], committed, state, errors, activity.get(name)),
        )
        for name, run in plan.runs.items()
    ]
    stages = {"done": len(committed), "total": len(experiment.plan.stages)}
    together = overall([run.state for run in runs], state)
    return Status(experiment.name, together, state == "running", stages, runs)


def overall(states: Collection[State], coordinator: State) -> State:
    """The state of several runs together."""
    if unfinished := set(states) - {"done", "failed"}:
        return "waiting" if unfinished == {"waiting"} else coordinator
    return "failed" if "failed" in states else "done"


def _last(stages: Sequence[Stage], *kinds: str) -> str | None:
    for stage in reversed(stages):
        if stage.kind in kinds:
            return stage.id
    return None


def _standing(
    experiment: Experiment,
    run: str,
    done: Sequence[Stage],
    committed: Collection[str],
    state: State,
    errors: Mapping[str, str],
    activity: Activity | None,
) -> tuple[State, str | None, Activity | None]:
    """The run's state, its error, and its activity if it can have any."""
    plan, stages = experiment.plan, experiment.plan.stages_of[run]
    if len(done) == len(stages):
        return "done", None, None
    awaited = plan.bottlenecks(stages[len(done)], committed)
    for stage in [*awaited, *stages[len(done) :]] if errors else []:
        if reason := errors.get(stage.id):
            blame = "" if run in stage.runs else f"blocked by {stage.runs[0]}, which failed: "
            return "failed", blame + reason, None
    if state == "running" and not (activity and activity.phase):
        if not done:
            state = "pending"
        elif all(map(experiment.awaits_people, awaited)):
            state = "waiting"
    return state, None, activity


def _run_status(
    experiment: Experiment,
    run: Run,
    done: Sequence[Stage],
    latest: tuple[str | None, str | None],
    state: State,
    error: str | None,
    activity: Activity | None,
) -> RunStatus:
    stages = experiment.plan.stages_of[run.id]
    policy, reward = (experiment.ledger.commit(name).summary if name else {} for name in latest)
    now = activity or Activity(None, 0, None)
    digests = policy.get("digest", "") + reward.get("digest", "")
    return RunStatus(
        **vars(run),
        state=state,
        phase=now.phase,
        step=max(now.step, done[-1].end if done else 0),
        steps=stages[-1].end,
        labels=(reward or policy).get("labels", 0),
        last_return=policy.get("last_return") if now.last_return is None else now.last_return,
        final_return=policy.get("final_return"),
        digest=records.checksum(digests.encode()) if digests else None,
        seconds_left=now.seconds_left,
        votes_missing=now.votes_missing,
        blocked=now.blocked,
        error=error,
        warnings=[text for each in (reward, policy) for text in each.get("alarms", {}).values()],
    )
