"""MLflow as a projection of the store. Projecting twice changes nothing.

Each of our runs is an MLflow run. The seeds of one task and condition lie under a parent run,
which has their means, their standard errors and the report.
"""

import re
import shutil
import subprocess
import sys
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from orchestrator.errors import Damaged
from orchestrator.experiments import code_history
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.metrics import all_points, over_seeds
from orchestrator.experiments.snapshot import overall
from orchestrator.experiments.status import read_status
from orchestrator.experiments.versions import devices
from orchestrator.results import stored_report
from orchestrator.results.export.artifacts import Filming
from orchestrator.results.tracking import location
from orchestrator.results.tracking.attachments import Attachments
from orchestrator.results.tracking.client import connect, experiment_id
from orchestrator.results.tracking.tracked_run import (
    MEMBERS_TAG,
    PARENT_TAG,
    REPAIRS_TAG,
    TrackedRun,
    all_runs,
    belongs_to,
    delete,
)
from orchestrator.spec import history
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.plan import Stage
from orchestrator.store import layout, records
from orchestrator.store.base import Store
from orchestrator.store.redaction import Redactor
from orchestrator.store.schemas import RepairRecord, RunStatus, State
from pbrl.compute.logger import Point
from pbrl.labellers import has_model_votes

_CODE_TAG = "pbrl.code_versions"

_Done = Mapping[str, Sequence[Stage]]  # The committed stages of some runs, by their ids.


class Projection:
    """Brings MLflow up to date with one experiment.

    There may be one writer at a time: see `tracker.exclusive`. After an error, make a new one.
    """

    def __init__(
        self,
        experiment: Experiment,
        *,
        afresh: bool = False,
        tell: Callable[[str], None] = lambda activity: None,
        filming: Filming | None = None,
    ) -> None:
        """With `afresh`, everything is sent again. `tell` is told of each step before it begins.

        A caller who warms up a `filming` must close it too.
        """
        tell("connecting")
        self._experiment, self._tell = experiment, tell
        self._client = connect(experiment.store)
        self._id = experiment_id(self._client, experiment)
        self._runs = TrackedRun.find_all(self._client, experiment, self._id, afresh=afresh)
        self._redact = Redactor(experiment.spec.settings.values())
        filming = filming or Filming(experiment)
        self._attachments = Attachments(experiment, self._redact, tell, filming)
        folder = layout.repairs(experiment.folder)
        repairs = records.load_all(experiment.store, folder, RepairRecord, skip_damaged=True)
        self._repairs = Counter(run for repair in repairs for run in repair.runs)
        self._last_seen: object = None  # Tells whether anything has changed since the last update.

    @property
    def trouble(self) -> str:
        """Which files could not be attached, and why. It is empty if all is well."""
        failures = self._attachments.failures
        for what, reason in failures.items():
            others = f", with {len(failures) - 1:,} more," if len(failures) > 1 else ""
            return f"{what}{others} is missing: {reason}"
        return ""

    def update(self, most_videos: int | None = None) -> None:
        """Send all that the store has and MLflow lacks: first the metrics, and then the files."""
        status = read_status(self._experiment)
        report = stored_report.checksum(self._experiment, status)
        seen = (status.stages, [run.state for run in status.runs], report)
        if seen == self._last_seen and not self._attachments.has_more:
            return
        committed = self._experiment.ledger.committed()
        uses = {(each["task"], each["condition"]): each["uses"] for each in status.code}
        parents = {}
        for (task, condition), seeds in status.by_condition().items():
            with suppress(Damaged):  # Their means wait for a repair.
                parent = self._update_seeds(seeds, committed, status.state)
                versions = code_history.versions_in(uses.get((task, condition), []))
                parent.set_tags({_CODE_TAG: ",".join(versions)})
                parents[f"{task}/{condition}"] = parent

        attachments, runs = self._attachments, [r for r in status.runs if r.id in self._runs]
        attachments.has_more = False
        attachments.reports(parents, report)
        for run in runs:
            attachments.clips(
                run.id, self._runs[run.id], self._experiment.plan.done(run.id, committed)
            )
        if kind_of(self._experiment.spec).has_policies:
            finished = {run.id: self._runs[run.id] for run in runs if run.state == "done"}
            attachments.results(finished, most_videos)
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
            **kind_of(spec).parameters(spec.settings[task, condition]),
        }
        done = {run.id: self._experiment.plan.done(run.id, committed) for run in seeds}
        state = overall([run.state for run in seeds], experiment_state)
        finished = [done[run.id] for run in seeds if run.state == "done"]
        parent = self._parent(name, params, done, {"done": 0, "failed": len(finished)}.get(state))
        parent.set_tags(self._past(task, condition))
        for run in seeds:
            self._tell(f"sending the metrics of {run.id}")
            with suppress(Damaged):  # The other seeds go on.
                self._update_child(run, done[run.id], parent, params)

        warned = [run.id.removeprefix(f"{name}/") for run in seeds if run.warnings]
        parent.set_warning(f"see {', '.join(warned)}" if warned else "")

        # A mean is written once, so it waits for the slowest seed.
        done_by_all = min(len(stages) for stages in done.values())
        new_stages = [stages[parent.stages : done_by_all] for stages in done.values()]
        parent.advance(done_by_all, self._means(task, new_stages))

        if state == "failed" and finished and parent.state != state:
            parent.log(self._means(task, finished, suffix=f"_of_{len(finished)}"))
            parent.survivors = {len(finished)}
        last = [stages[-1] for stages in done.values() if stages]
        parent.set_tags(self._versions(last))
        errors = [f"{run.id.removeprefix(f'{name}/')}: {run.error}" for run in seeds if run.error]
        parent.set_state(state, last, self._redact("; ".join(errors)))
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
        tags = {PARENT_TAG: parent.id, _CODE_TAG: ",".join(run.code_versions)}
        child = self._find_or_create(run.id, own_params, tags, {run.id: done})
        child.set_tags(tags | self._past(run.task, run.condition) | self._versions(done[-1:]))
        new_stages = done[child.stages :]
        child.add_devices(devices(self._experiment, new_stages))
        parent.add_devices(child.devices)
        points = (
            point for stage in new_stages for point in all_points(self._experiment, stage, run.task)
        )
        child.advance(len(done), points)
        child.set_warning(self._redact("; ".join(run.warnings)))
        child.set_state(run.state, done, self._redact(run.error or ""))

    def _parent(
        self, name: str, params: Mapping[str, object], done: _Done, survivors: int | None
    ) -> TrackedRun:
        """The parent of these runs. Its points cannot be changed, so it may need a successor.

        That is when it has more seeds, or has ended with means over other `survivors` than these.
        """
        spec, members, old = self._experiment.spec, str(len(done)), self._runs.get(name)
        is_stale = bool(
            old
            and (old.members != members or (survivors is not None and old.survivors - {survivors}))
        )
        grid = {"seeds": ",".join(map(str, spec.seeds)), "replicates": spec.replicates}
        tags = {MEMBERS_TAG: members}
        return self._find_or_create(name, {**params, **grid}, tags, done, is_stale=is_stale)

    def _find_or_create(
        self,
        name: str,
        params: Mapping[str, object],
        tags: Mapping[str, str],
        done: _Done,
        *,
        is_stale: bool = False,
    ) -> TrackedRun:
        """A repair has made void the points of the runs that it set back, so those begin anew.

        So does a run that has been made longer, where its former end cannot be taken back.
        """
        repairs = str(sum(self._repairs[run] for run in done))
        old = self._runs.get(name)
        settings = self._experiment.spec.of(self._experiment.plan.runs[next(iter(done))])
        if old and settings.earlier and not is_stale:
            is_stale = not old.end_at(settings.steps)
        if not old or is_stale or old.repairs != repairs:
            tags = {key: text for key, text in tags.items() if text} | {REPAIRS_TAG: repairs}
            started = min(map(self._started, done.values()))
            self._runs[name] = TrackedRun.create(
                self._client, self._experiment, self._id, name, tags, started, instead_of=old
            )
        self._runs[name].set_params(params)
        return self._runs[name]

    def _started(self, done: Sequence[Stage]) -> float:
        """When a run's own work began. Stages that it shares may be older than it is."""
        for stage in done:
            if len(stage.runs) == 1:
                with suppress(Damaged):
                    return self._experiment.ledger.commit(stage.id).started
        return time.time()

    def _versions(self, stages: Sequence[Stage]) -> dict[str, str]:
        """The tags that say what these stages ran on."""
        found: defaultdict[str, set[str]] = defaultdict(set)
        for stage in stages:
            for name, version in self._experiment.ledger.commit(stage.id).versions.items():
                found[re.sub(r"[^\w.-]", "_", name)].add(version)
        return {f"pbrl.version.{name}": ", ".join(sorted(each)) for name, each in found.items()}

    def _past(self, task: str, condition: str) -> dict[str, str]:
        """The tags that say where a run and its labels come from, and what it was set to before."""
        origin = self._experiment.forked_from
        settings = self._experiment.spec.settings[task, condition]
        tags = {
            "pbrl.forked_from": f"{origin['name']}, round {origin['round']}" if origin else "",
            "pbrl.labels": "model-labelled" if has_model_votes(settings) else "",
            "pbrl.earlier": self._redact("; ".join(history.described(settings))),
        }
        return {key: text for key, text in tags.items() if text}

    def _means(
        self, task: str, stages_by_seed: Sequence[Sequence[Stage]], suffix: str = ""
    ) -> Iterator[Point]:
        """Each metric's mean and standard error over the seeds, stage by stage."""
        for stages in zip(*stages_by_seed, strict=True):
            # Seeds may share a stage, which is then read once.
            points = {stage: all_points(self._experiment, stage, task) for stage in set(stages)}
            for point, spread in over_seeds([points[stage] for stage in stages]):
                yield point._replace(key=f"{point.key}_mean{suffix}", value=spread.mean)
                if spread.standard_error is not None:
                    yield point._replace(key=f"{point.key}_se{suffix}", value=spread.standard_error)


# Clearing MLflow of an experiment that is deleted.


def forget(store: Store, name: str, experiment_id: str | None) -> None:
    """Delete its runs. In an MLflow of the user's own, those of other stores stay."""
    if not location.outside_uri() and not location.database(store).exists():
        return
    client = connect(store)
    found = client.get_experiment_by_name(name)
    if not found:
        return
    if found.lifecycle_stage == "deleted":
        client.restore_experiment(found.experiment_id)
    runs = all_runs(client, found.experiment_id)
    ours = [run for run in runs if belongs_to(run, store, experiment_id)]
    if len(ours) < len(runs):
        for run in ours:
            delete(client, found.experiment_id, run.info.run_id)
        return
    # MLflow keeps a deleted experiment's name taken.
    client.rename_experiment(found.experiment_id, f"{name} (deleted {uuid.uuid4().hex[:8]})")
    client.delete_experiment(found.experiment_id)
    if not location.outside_uri():
        _free_disk(store, name, found.experiment_id)


def _free_disk(store: Store, name: str, mlflow_experiment: str) -> None:
    """Only MLflow's own command removes the rows for good."""
    shutil.rmtree(location.artifact_folder(store) / name, ignore_errors=True)
    uri = location.tracking_uri(store)
    command = [sys.executable, "-P", "-m", "mlflow", "gc", "--experiment-ids", mlflow_experiment]
    command += ["--backend-store-uri", uri, "--tracking-uri", uri]
    subprocess.run(command, capture_output=True, check=True)
