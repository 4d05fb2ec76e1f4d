"""Reading how far an experiment is, from the store and, while it runs, from Redis."""

from collections.abc import Mapping
from dataclasses import replace

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.progress import AtRest, at_rest, summarise
from orchestrator.experiments.sessions import CoordinatorSession, Lease, latest_session
from orchestrator.experiments.snapshot import Activity, Status
from orchestrator.store.schemas import PostedStatus, State
from orchestrator.system import live
from pbrl.data.dataset import NO_SIMULATOR
from pbrl.envs import family_of
from pbrl.labellers import labeller_of
from pbrl.queries.schedule import round_sizes


def read_status(experiment: Experiment) -> Status:
    """Return the experiment's status now, whether or not a coordinator is running it."""
    # The lease first: if it has ended, then the commits that are read next are all there.
    session = latest_session(experiment)
    lease = session.lease()
    state = _coordinator_state(session, lease)
    activity = _live_activity(experiment, lease) if lease and state == "running" else {}
    posted = _posted_for_this_plan(session)
    if posted and (current := _if_current(experiment, posted, state, activity)):
        return current

    committed, unmoved = _caught_up(experiment, posted) or (experiment.ledger.committed(), {})
    failures = session.failures()
    status = summarise(experiment, committed, state, failures, activity, unmoved)
    # A coordinator that left of its own accord, with only people to wait for, was not interrupted.
    if state == "interrupted" and lease and lease.ended:
        if_running = summarise(experiment, committed, "running", failures, activity, unmoved)
        if if_running.state == "waiting":
            return replace(if_running, coordinated=False)
    return status


def leading_metrics(experiment: Experiment) -> list[str]:
    """Return the metrics that say best how a control experiment goes, logged so far or not."""
    status, cells = read_status(experiment), experiment.spec.settings
    silent = set(status.unscored)
    fitted = {run.task for run in status.runs if run.labels}
    returns, of_labels = [], []
    for (task, _), settings in cells.items():
        labeller = labeller_of(settings)
        is_played = task != NO_SIMULATOR and settings.has_policy
        is_known = family_of(task).is_built_in or labeller.needs_task_reward or task not in silent
        if is_played and (is_known or task not in fitted):
            offline = "return/eval" if settings.eval_every else "return/final"
            returns.append(offline if settings.data else "return/per_stage")
        if not (is_played and is_known):
            of_labels += ["reward/recent_accuracy"] * (len(round_sizes(settings)) > 1)
            of_labels += ["reward/held_out_accuracy"] * bool(settings.data)
            of_labels += ["votes/krippendorff_alpha"] * (settings.votes_per_pair > 1)
    return list(dict.fromkeys(of_labels + returns)) or ["labels/total"]


def post(session: CoordinatorSession, status: Status) -> None:
    """Leave `status` in the store, for readers far from it or from Redis. It is only a copy."""
    state: State = "running"
    if not status.coordinated:
        request = session.stop_request()
        state = request.state if request else "interrupted"
    session.post(PostedStatus(state, status, status.frontier, status.committed_returns))


def _coordinator_state(session: CoordinatorSession, lease: Lease | None) -> State:
    if lease and lease.held:
        return "running"
    if request := session.stop_request():
        return request.state
    return "interrupted" if lease else "pending"


def _live_activity(experiment: Experiment, lease: Lease) -> dict[str, Activity]:
    """Ask the coordinator's Redis what each run is doing."""
    published = live.fetch(lease.live, experiment.id) if lease.live else {}
    return {run: Activity(**fields) for run, fields in published.items()}


def _posted_for_this_plan(session: CoordinatorSession) -> PostedStatus | None:
    """Return the posted copy, unless runs have been added since."""
    posted = session.posted()
    is_same = posted and posted.status.stages["total"] == len(session.experiment.plan.stages)
    return posted if is_same else None


def _caught_up(
    experiment: Experiment, posted: PostedStatus | None
) -> tuple[set[str], dict[str, AtRest]] | None:
    """Return the committed stages, and the runs that have gained none since the copy was posted.

    That takes about one request for each run, where doing without takes three and a long listing.
    """
    if not posted or posted.frontier is None or not experiment.store.remote:
        return None
    plan, ledger = experiment.plan, experiment.ledger
    before = plan.stages.keys() - plan.with_descendants(posted.frontier)
    since = ledger.committed_beyond(posted.frontier)
    if len(before) != posted.status.stages["done"] or ledger.damaged:
        return None
    moved = {run for stage in since for run in plan.stages[stage].runs}
    runs = (
        run._replace(last_return=last_return)
        for run, last_return in zip(posted.status.runs, posted.committed_returns, strict=True)
    )
    committed = before | since
    unmoved = (run for run in runs if run.id not in moved and not run.error)
    return committed, {run.id: at_rest(experiment, run.id, committed, run) for run in unmoved}


def _if_current(
    experiment: Experiment, posted: PostedStatus, state: State, activity: Mapping[str, Activity]
) -> Status | None:
    """Return the posted copy with the live activity laid over it, unless it may be stale."""
    if state != "running" and experiment.asks_people:
        return None  # Sealing a round adds a commit even with no coordinator about.
    if posted.under != state:
        return None
    copy = posted.status
    if state != "running" and not copy.code and experiment.spec.modules():
        return None  # It does not say which of the user's code has run.
    runs = []
    for run in copy.runs:
        if run.state == "running" and run.id in activity:
            run = run._replace(**activity[run.id]._asdict())
        runs.append(run)
    return Status(
        copy.name, copy.state, copy.coordinated, copy.stages, runs, copy.code, copy.judging
    )
