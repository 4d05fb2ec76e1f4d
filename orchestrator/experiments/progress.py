"""Working out each run's status from the commits, the failures and what is running now."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from orchestrator.experiments import code_history
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.snapshot import Activity, Status, overall, run_digest
from orchestrator.spec.plan import Plan, Run, Stage
from orchestrator.store.schemas import (
    CodeUse,
    ConditionCode,
    Failure,
    JudgingStatus,
    RunStatus,
    RunSummary,
    StageCounts,
    State,
)
from pbrl.settings.declaring import LEARNING

_IDLE = Activity()
_NO_SUMMARY = RunSummary()


class _Finished(NamedTuple):
    """The committed part of one run."""

    run: Run
    stages: Sequence[Stage]
    last_policy: str | None  # The id of its latest learning stage, or of a bandit's trials.
    last_reward: str | None  # The id of its latest reward stage.


class AtRest(NamedTuple):
    """What its commits tell of a run. It holds until the run gains another."""

    finished: _Finished
    status: RunStatus


class _Standing(NamedTuple):
    state: State
    error: str | None = None
    activity: Activity = _IDLE


def summarise(
    experiment: Experiment,
    committed: Collection[str],
    state: State,
    failures: Sequence[Failure],
    activity: Mapping[str, Activity],
    unmoved: Mapping[str, AtRest],
) -> Status:
    """Return the experiment's status, reading at most two commits for each run.

    `state` is the coordinator's, and holds for the runs that are neither done nor failed.
    `activity` is by the id of the run, and so is `unmoved`: what is already known of the runs that
    have gained no commit since, which saves those two.
    """
    plan = experiment.plan
    committed, finished = _sound_parts(experiment, committed, unmoved)
    errors = {
        failure.stage: failure.reason or "failed"
        for failure in failures
        if failure.final and failure.stage not in committed
    } | experiment.ledger.damaged
    histories = _code_histories(experiment, finished)
    runs, returns = [], []
    for name, part in finished.items():
        remaining = plan.stages_of[name][len(part.stages) :]
        now = activity.get(name, _IDLE)
        standing = _standing(experiment, name, remaining, committed, state, errors, now)
        known = unmoved.get(name)
        status = known.status if known else _status_of(experiment, part, histories)
        step = plan.stages[part.last_policy].end if part.last_policy else 0
        runs.append(_with_standing(status, step, standing))
        returns.append(status.last_return)
    judging = [
        _judging_status(experiment, stages, committed, state, errors, runs)
        for rounds in plan.judging.values()
        for stages in rounds
    ]
    begun = [each["state"] for each in judging if each["state"] != "pending"]
    return Status(
        name=experiment.name,
        state=overall([*(run.state for run in runs), *begun], state),
        coordinated=state == "running",
        stages=StageCounts(done=len(committed), total=len(plan.stages)),
        runs=runs,
        code=_code_by_condition(histories),
        judging=judging,
        committed_returns=returns,
    )


def at_rest(
    experiment: Experiment, run: str, committed: Collection[str], status: RunStatus | None = None
) -> AtRest:
    """Return what its commits tell of a run. If its `status` is known, none of them is read."""
    part = _finished_part(experiment.plan, run, committed)
    if status is None:
        status = _status_of(experiment, part, _code_histories(experiment, {run: part}))
    return AtRest(part, status)


def _sound_parts(
    experiment: Experiment, committed: Collection[str], unmoved: Mapping[str, AtRest]
) -> tuple[Collection[str], dict[str, _Finished]]:
    """Read the commits that the status needs. Where one is damaged, its run ends before it."""
    plan, ledger = experiment.plan, experiment.ledger
    while True:
        damaged = len(ledger.damaged)
        if damaged:
            committed = set(committed) - ledger.unsound()
        parts = {
            name: unmoved[name].finished
            if name in unmoved and not damaged
            else _finished_part(plan, name, committed)
            for name in plan.runs
        }
        moved = (part for name, part in parts.items() if name not in unmoved)
        latest = (stage for part in moved for stage in (part.last_policy, part.last_reward))
        ledger.fetch([*filter(None, latest), *_with_code(experiment, parts).values()])
        if len(ledger.damaged) == damaged:
            return committed, parts


def _finished_part(plan: Plan, run: str, committed: Collection[str]) -> _Finished:
    done = plan.done(run, committed)
    last_policy = _last(done, *LEARNING, "simulate")
    return _Finished(plan.runs[run], done, last_policy, _last(done, "reward"))


def _last(stages: Sequence[Stage], *kinds: str) -> str | None:
    for stage in reversed(stages):
        if stage.kind in kinds:
            return stage.id
    return None


def _code_histories(
    experiment: Experiment, finished: Mapping[str, _Finished]
) -> dict[Run, list[CodeUse]]:
    """Return the history of each run that names modules of the user's and has begun."""
    named = experiment.named_modules
    return {
        run: code_history.up_to(experiment, stage, named[run.task, run.condition])
        for run, stage in _with_code(experiment, finished).items()
    }


def _with_code(experiment: Experiment, finished: Mapping[str, _Finished]) -> dict[Run, str]:
    """For each such run, the stage whose commit tells that history."""
    return {
        part.run: _latest_read(part)
        for part in finished.values()
        if part.stages and experiment.named_modules[part.run.task, part.run.condition]
    }


def _latest_read(part: _Finished) -> str:
    """The latest stage whose commit can be had without reading a third for the run."""
    return (part.last_reward and _last(part.stages, *LEARNING, "reward")) or part.stages[-1].id


def _code_by_condition(histories: Mapping[Run, list[CodeUse]]) -> list[ConditionCode]:
    uses: defaultdict[tuple[str, str], list[CodeUse]] = defaultdict(list)
    for run, history in histories.items():
        uses[run.task, run.condition] += history
    joined = {key: code_history.joined(each) for key, each in uses.items() if each}
    return [
        ConditionCode(
            task=task, condition=condition, mixed=code_history.is_mixed(history), uses=history
        )
        for (task, condition), history in joined.items()
    ]


def _standing(
    experiment: Experiment,
    run: str,
    remaining: Sequence[Stage],
    committed: Collection[str],
    coordinator: State,
    errors: Mapping[str, str],
    activity: Activity,
) -> _Standing:
    """Decide a run's state from the stages that it has left. `errors` is by stage."""
    if not remaining:
        return _Standing("done")
    if activity.phase and not errors:
        return _Standing(coordinator, activity=activity)
    awaited = experiment.plan.bottlenecks(remaining[0], committed)
    if errors:
        for stage in (*awaited, *remaining):
            if stage.id in errors:
                blame = "" if run in stage.runs else f"blocked by {stage.runs[0]}, which failed: "
                return _Standing("failed", error=blame + errors[stage.id])
    state = coordinator
    if coordinator == "running" and not activity.phase:
        if len(remaining) == len(experiment.plan.stages_of[run]):
            state = "pending"
        elif all(map(experiment.awaits_people, awaited)):
            state = "waiting"
    return _Standing(state, activity=activity)


def _judging_status(
    experiment: Experiment,
    stages: Sequence[Stage],
    committed: Collection[str],
    coordinator: State,
    errors: Mapping[str, str],
    runs: Sequence[RunStatus],
) -> JudgingStatus:
    """Decide the state of the round that has these stages. `errors` is by stage."""
    play, left = stages[0], [stage for stage in stages if stage.id not in committed]
    faults = [errors[stage.id] for stage in left if stage.id in errors]
    state, phase = coordinator, left[0].kind if left else None
    if not left:
        state = "done"
    elif not all(name in committed for name in play.parents):
        state, phase = "pending", None
        failed = (run.id for run in runs if run.state == "failed")
        faults += [f"blocked by {name}, which failed" for name in failed if name in play.runs]
    elif coordinator == "running" and experiment.awaits_people(left[0]):
        state = "waiting"
    return JudgingStatus(
        task=experiment.run_of(play).task,
        stage=stages[-1].id,
        pairs=play.pairs[1],
        state="failed" if faults else state,
        phase=phase,
        error=next(iter(faults), None),
    )


def _status_of(
    experiment: Experiment, finished: _Finished, histories: Mapping[Run, list[CodeUse]]
) -> RunStatus:
    """Return what a run's commits tell of it. `_with_standing` adds the rest."""
    run, stages = finished.run, experiment.plan.stages_of[finished.run.id]
    policy = _summary(experiment, finished.last_policy)
    reward = _summary(experiment, finished.last_reward)
    labels = reward.labels if finished.last_reward else policy.labels
    ended = policy if len(finished.stages) == len(stages) else _NO_SUMMARY  # It may be longer now.
    return RunStatus(
        task=run.task,
        condition=run.condition,
        seed=run.seed,
        replicate=run.replicate,
        state="pending",
        phase=None,
        step=0,
        steps=stages[-1].end,
        labels=labels or 0,
        last_return=policy.last_return,
        final_return=ended.final_return,
        final_success=ended.final_success,
        digest=run_digest(policy.digest, reward.digest) if policy.digest else None,
        seconds_left=None,
        votes_missing=None,
        blocked=None,
        error=None,
        warnings=[*reward.alarms.values(), *policy.alarms.values()],
        accuracy=reward.accuracy,
        agreement=reward.agreement,
        code_versions=code_history.versions_in(histories.get(run, [])),
        device=finished.last_policy and experiment.ledger.commit(finished.last_policy).device,
    )


def _with_standing(run: RunStatus, committed_step: int, standing: _Standing) -> RunStatus:
    now = standing.activity
    return run._replace(
        state=standing.state,
        phase=now.phase,
        step=max(now.step, committed_step),
        last_return=run.last_return if now.last_return is None else now.last_return,
        seconds_left=now.seconds_left,
        votes_missing=now.votes_missing,
        blocked=now.blocked,
        error=standing.error,
    )


def _summary(experiment: Experiment, stage: str | None) -> RunSummary:
    return experiment.ledger.summary(stage, RunSummary) if stage else _NO_SUMMARY
