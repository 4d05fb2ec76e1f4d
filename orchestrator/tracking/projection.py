"""MLflow as a projection of the store. Projecting twice changes nothing.

Each of our runs is an MLflow run. The seeds of one task and condition lie under a parent run,
which has their means, their standard errors and the report.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from orchestrator.errors import Damaged
from orchestrator.experiments import code_history, stored_report
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.metrics import over_seeds, stored_points, timing_points
from orchestrator.experiments.status import RunStatus, State, Status, overall, read_status
from orchestrator.formats import layout
from orchestrator.formats.repairs import RepairRecord
from orchestrator.kinds import kind_of
from orchestrator.plan import history
from orchestrator.plan.graph import Stage
from orchestrator.storage import records
from orchestrator.tracking import attachments
from orchestrator.tracking.client import connect, experiment_id
from orchestrator.tracking.tracked_run import MEMBERS_TAG, PARENT_TAG, REPAIRS_TAG, TrackedRun
from pbrl.compute.logger import Point
from pbrl.labellers import has_model_votes

_MOST_REPORTS = 12  # Only this many parents get a copy of the report.


class Projection:
    """Brings MLflow up to date with one experiment.

    There may be one writer at a time: see `tracker.exclusive`. After an error, make a new one.
    """

    def __init__(self, experiment: Experiment, *, afresh: bool = False) -> None:
        """With `afresh`, everything is sent, whatever MLflow is said to have."""
        self._experiment = experiment
        self._client = connect(experiment.store)
        self._id = experiment_id(self._client, experiment)
        self._runs = TrackedRun.find_all(self._client, experiment, self._id, afresh=afresh)
        folder = layout.repairs(experiment.folder)
        repairs = records.load_all(experiment.store, folder, RepairRecord, skip_damaged=True)
        self._repairs = Counter(run for repair in repairs for run in repair.runs)
        self._last_seen: object = None  # Tells whether anything has changed since the last update.

    def update(self) -> None:
        """Send all that the store has and MLflow lacks."""
        status = read_status(self._experiment)
        report = stored_report.checksum(self._experiment)
        seen = (status.stages, [run.state for run in status.runs], report)
        if seen == self._last_seen:
            return
        committed = self._experiment.ledger.committed()
        uses = {(each["task"], each["condition"]): each["uses"] for each in status.code}
        for place, seeds in enumerate(_by_task_and_condition(status)):
            try:
                parent = self._update_seeds(seeds, committed, status.state)
            except Damaged:  # Their means wait for a repair.
                continue
            versions = code_history.versions_in(uses.get((seeds[0].task, seeds[0].condition), []))
            parent.set_code_versions(versions)
            if report is not None and report != parent.report and place < _MOST_REPORTS:
                parent.attach_report(stored_report.read(self._experiment), report)
        if kind_of(self._experiment.spec).has_policies:  # Last, since videos are slow.
            finished = (run.id for run in status.runs if run.state == "done")
            done = {name: self._runs[name] for name in finished if name in self._runs}
            without_model = {name: run for name, run in done.items() if not run.has_model}
            attachments.attach_policies(self._experiment, without_model)
        self._last_seen = seen

    def _update_seeds(
        self, seeds: Sequence[RunStatus], committed: set[str], experiment_state: State
    ) -> TrackedRun:
        """Update the runs of one task and condition, and then their parent, which is returned."""
        spec = self._experiment.spec
        task, condition = seeds[0].task, seeds[0].condition
        name = f"{task}/{condition}"
        params: dict[str, object] = {
            "task": task,
            "condition": condition,
            "share_start": spec.share_start,
            **kind_of(spec).parameters(spec.conditions[condition]),
        }
        parent = self._parent(name, params, seeds)
        parent.set_tags(self._past(condition))
        done = {run.id: self._experiment.plan.done(run.id, committed) for run in seeds}
        for run in seeds:
            with suppress(Damaged):  # The other seeds go on.
                self._update_child(run, done[run.id], parent, params)

        warned = [run.id.removeprefix(f"{name}/") for run in seeds if run.warnings]
        parent.set_warning(f"see {', '.join(warned)}" if warned else "")

        # A mean is written once, so it waits for the slowest seed.
        done_by_all = min(len(stages) for stages in done.values())
        new_stages = [stages[parent.stages : done_by_all] for stages in done.values()]
        parent.advance(done_by_all, self._means(task, new_stages))

        state = overall([run.state for run in seeds], experiment_state)
        finished = [done[run.id] for run in seeds if run.state == "done"]
        if state == "failed" and finished and parent.state != state:
            parent.log(self._means(task, finished, suffix=f"_of_{len(finished)}"))
        parent.set_state(state, [stages[-1] for stages in done.values() if stages])
        return parent

    def _update_child(
        self,
        run: RunStatus,
        done: Sequence[Stage],
        parent: TrackedRun,
        params: Mapping[str, object],
    ) -> None:
        """Update one seed's run, given its committed stages."""
        own_params = {**params, "seed": run.seed, "replicate": run.replicate}
        child = self._find_or_create(run.id, own_params, {PARENT_TAG: parent.id}, [run])
        child.set_tags(self._past(run.condition))
        child.set_parent(parent)
        new_stages = done[child.stages :]
        for stage in filter(self._experiment.stores_votes, new_stages):
            attachments.attach_clips(self._experiment, stage, child)
        points = (point for stage in new_stages for point in self._points(stage, run.task))
        child.advance(len(done), points)
        child.set_warning("; ".join(run.warnings))
        child.set_code_versions(run.code_versions)
        child.set_state(run.state, done, run.error or "")

    def _parent(
        self, name: str, params: Mapping[str, object], seeds: Sequence[RunStatus]
    ) -> TrackedRun:
        """The parent of these runs. A point cannot change, so more seeds need a new parent."""
        spec, members = self._experiment.spec, len(seeds)
        if name in self._runs and self._runs[name].members != str(members):
            self._runs.pop(name).delete()
        grid = {"seeds": ",".join(map(str, spec.seeds)), "replicates": spec.replicates}
        return self._find_or_create(name, {**params, **grid}, {MEMBERS_TAG: str(members)}, seeds)

    def _find_or_create(
        self,
        name: str,
        params: Mapping[str, object],
        tags: Mapping[str, str],
        of: Sequence[RunStatus],
    ) -> TrackedRun:
        """A repair has made void the points of the runs that it set back, so those begin anew."""
        repairs = str(sum(self._repairs[run.id] for run in of))
        if name in self._runs and self._runs[name].repairs != repairs:
            self._runs.pop(name).delete()
        if name not in self._runs:
            tags = {**tags, REPAIRS_TAG: repairs}
            self._runs[name] = TrackedRun.create(
                self._client, self._experiment, self._id, name, tags
            )
        self._runs[name].set_params(params)
        return self._runs[name]

    def _past(self, condition: str) -> dict[str, str]:
        """The tags that say where a run and its labels come from, and what it was set to before."""
        origin, settings = self._experiment.forked_from, self._experiment.spec.conditions[condition]
        tags = {
            "pbrl.forked_from": f"{origin['name']}, round {origin['round']}" if origin else "",
            "pbrl.labels": "model-labelled" if has_model_votes(settings) else "",
            "pbrl.earlier": "; ".join(history.described(settings)),
        }
        return {key: text for key, text in tags.items() if text}

    def _points(self, stage: Stage, task: str) -> list[Point]:
        return stored_points(self._experiment, stage, task) + timing_points(self._experiment, stage)

    def _means(
        self, task: str, stages_by_seed: Sequence[Sequence[Stage]], suffix: str = ""
    ) -> Iterator[Point]:
        """Each metric's mean and standard error over the seeds, stage by stage."""
        for stages in zip(*stages_by_seed, strict=True):
            points = {stage: self._points(stage, task) for stage in set(stages)}  # Some are shared.
            for point, spread in over_seeds([points[stage] for stage in stages]):
                yield point._replace(key=f"{point.key}_mean{suffix}", value=spread.mean)
                if spread.standard_error is not None:
                    yield point._replace(key=f"{point.key}_se{suffix}", value=spread.standard_error)


def _by_task_and_condition(status: Status) -> list[list[RunStatus]]:
    groups: defaultdict[tuple[str, str], list[RunStatus]] = defaultdict(list)
    for run in status.runs:
        groups[run.task, run.condition].append(run)
    return list(groups.values())
