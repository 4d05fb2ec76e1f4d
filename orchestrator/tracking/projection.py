"""MLflow as a projection of the store. Projecting twice changes nothing.

Points carry their stored times, and MLflow drops a point that it has exactly. Runs are found by
tag. A tag on each run counts the stages that it has, which only saves sending them again.
"""

import logging
import math
import os
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.system import telemetry

os.environ.update(telemetry.MLFLOW)
# By default a call to a server that is down blocks for four minutes. Our next pass is the retry.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")

from mlflow import MlflowClient, pyfunc
from mlflow.entities import Metric, Param, RunTag
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from orchestrator.experiments import stored_report
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.metrics import over_seeds, stored_points, timing_points
from orchestrator.experiments.status import RunStatus, State, overall, read_status
from orchestrator.export import artifacts
from orchestrator.formats import tables
from orchestrator.labelling.rounds import Round
from orchestrator.plan.graph import Stage
from orchestrator.storage.store import Store
from orchestrator.tracking import tracker
from pbrl.compute.logger import Point

logging.getLogger("mlflow").setLevel(logging.ERROR)

_GOING = {"pending": "SCHEDULED", "waiting": "SCHEDULED", "running": "RUNNING"}
_STATUSES = _GOING | {"done": "FINISHED", "failed": "FAILED"}
_PARENT = "mlflow.parentRunId"
_SHOWN_PAIRS, _FILMED_TOGETHER = 3, 10
_MOST_REPORTS = 12  # Copies, each under a parent.
_LONGEST_PARAM, _LONGEST_TAG = 6000, 1000
_BATCH = 900  # MLflow takes 1,000 points and tags in a call.


def connect(store: Store) -> MlflowClient:
    if not tracker.outside_uri():
        if not tracker.database(store).exists():
            _create_database(store)
        _follow_move(store)
    return MlflowClient(tracker.tracking_uri(store))


def _create_database(store: Store) -> None:
    """Under another name first: MLflow's set-up survives neither a kill nor a second opener."""
    store.local.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=store.local) as folder:
        draft = Path(folder, "mlflow.db")
        SqlAlchemyStore(tracker.sqlite_uri(draft), tracker.artifacts(store)).engine.dispose()
        with suppress(FileExistsError):
            os.link(draft, tracker.database(store))


def _follow_move(store: Store) -> None:
    """MLflow keeps the artifacts' whole paths, and has no call to change them."""
    with closing(sqlite3.connect(tracker.database(store), timeout=60)) as database, database:
        query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
        then, now = (
            database.execute(query).fetchone()[0].removesuffix("/0"),
            tracker.artifacts(store),
        )
        if then != now:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                database.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (then, now)
                )


def experiment_id(client: MlflowClient, experiment: Experiment) -> str:
    if found := client.get_experiment_by_name(experiment.name):
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)
    location = f"{tracker.artifacts(experiment.store)}/{experiment.name}"
    return client.create_experiment(
        experiment.name,
        artifact_location=None if tracker.is_server(experiment.store) else location,
        tags={"mlflow.experimentKind": "custom_model_development"},
    )


@dataclass
class _Tracked:
    """An MLflow run, and how much it has of the store."""

    id: str
    stages: int = 0
    state: str = ""
    parent: str | None = None
    members: str | None = None  # Of a parent: the runs that its means are over.
    report: str | None = None  # The checksum of the one that is attached.
    warning: str = ""
    model: bool = False  # Whether its final policy is attached.


class Projection:
    """One writer at a time: see `tracker.exclusive`. After an error, make a new one."""

    def __init__(self, experiment: Experiment, *, afresh: bool = False) -> None:
        """`afresh` sends everything, whatever MLflow is said to have."""
        self._seen: object = None
        self._experiment, self._client = experiment, connect(experiment.store)
        self._id = experiment_id(self._client, experiment)
        self._tracked: dict[str, _Tracked] = {}
        token: str | None = ""
        while token is not None:
            mine = f"tags.`pbrl.experiment` = '{experiment.id}'"
            page = self._client.search_runs([self._id], mine, page_token=token)
            token = page.token or None
            for run in page:
                tags = run.data.tags
                counts = {} if afresh else tags
                self._tracked[tags["pbrl.run"]] = _Tracked(
                    run.info.run_id,
                    int(counts.get("pbrl.stages", 0)),
                    counts.get("pbrl.state", ""),
                    tags.get(_PARENT),
                    tags.get("pbrl.members"),
                    counts.get("pbrl.report"),
                    tags.get("pbrl.warning", ""),
                    "pbrl.model" in counts,
                )

    def update(self) -> None:
        status, plan = read_status(self._experiment), self._experiment.plan
        report = stored_report.checksum(self._experiment)
        if (seen := (status.stages, [run.state for run in status.runs], report)) == self._seen:
            return
        committed = self._experiment.ledger.committed()
        groups: defaultdict[tuple[str, str], list[RunStatus]] = defaultdict(list)
        for run in status.runs:
            groups[run.task, run.condition].append(run)
        for place, ((task, condition), runs) in enumerate(groups.items()):
            params: dict[str, object] = {"task": task, "condition": condition}
            params["share_start"] = self._experiment.spec.share_start
            params |= self._experiment.spec.settings_in_use(condition)
            parent = self._parent(f"{task}/{condition}", params, len(runs))
            done = [plan.done(run.id, committed) for run in runs]
            for run, stages in zip(runs, done, strict=True):
                own = {"seed": run.seed, "replicate": run.replicate}
                child = self._track(run.id, params | own, {_PARENT: parent.id})
                if child.parent != parent.id:
                    self._client.set_tag(child.id, _PARENT, parent.id)
                    child.parent = parent.id
                points = (p for stage in stages[child.stages :] for p in self._points(stage, task))
                for stage in filter(self._experiment.awaits_people, stages[child.stages :]):
                    self._attach_clips(child, stage)
                self._send(child, points, len(stages))
                self._warn(child, "; ".join(run.warnings))
                self._mark(child, run.state, stages, run.error or "")
            warned = [run.id.removeprefix(f"{task}/{condition}/") for run in runs if run.warnings]
            self._warn(parent, f"see {', '.join(warned)}" * bool(warned))
            # A mean is written once, so it waits for the slowest seed.
            level = min(map(len, done))
            self._send(parent, self._means(task, done, parent.stages, level), level)
            state = overall([run.state for run in runs], status.state)
            finished = [d for run, d in zip(runs, done, strict=True) if run.state == "done"]
            if state == "failed" and finished and parent.state != state:
                count = f"_of_{len(finished)}"
                self._log(parent, self._means(task, finished, 0, len(finished[0]), count))
            self._mark(parent, state, [stages[-1] for stages in done if stages], "")
            if report not in (None, parent.report) and place < _MOST_REPORTS:
                self._client.log_text(
                    parent.id, stored_report.read(self._experiment), "report.html"
                )
                self._client.set_tag(parent.id, "pbrl.report", report)
                parent.report = report
        if not self._experiment.spec.is_bandit:  # Last, since videos are slow.
            ended = (run.id for run in status.runs if run.state == "done")
            bare = [run for run in ended if not self._tracked[run].model]
            for start in range(0, len(bare), _FILMED_TOGETHER):
                self._attach_policies(bare[start : start + _FILMED_TOGETHER])
        self._seen = seen

    def _attach_policies(self, runs: Sequence[str]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            videos = artifacts.videos(self._experiment, runs, Path(scratch))
            for place, run in enumerate(runs):
                tracked, folder = self._tracked[run], Path(scratch, str(place))
                artifacts.write_weights(
                    self._experiment, run, weights := Path(scratch, "policy.npz")
                )
                pyfunc.save_model(
                    str(folder / "policy"),
                    loader_module=artifacts.LOADER.stem,
                    data_path=str(weights),
                    code_paths=[str(artifacts.LOADER)],
                    pip_requirements=["numpy"],
                )
                if run in videos:
                    videos[run].rename(folder / "policy.mp4")
                self._client.log_artifacts(tracked.id, str(folder))
                self._client.set_tag(tracked.id, "pbrl.model", f"runs:/{tracked.id}/policy")
                tracked.model = True

    def _parent(self, name: str, params: Mapping[str, object], members: int) -> _Tracked:
        """A point cannot be changed, so the means over more seeds need a new run."""
        spec = self._experiment.spec
        if name in self._tracked and self._tracked[name].members != str(members):
            self._client.delete_run(self._tracked.pop(name).id)
        grid = {"seeds": ",".join(map(str, spec.seeds)), "replicates": spec.replicates}
        return self._track(name, {**params, **grid}, {"pbrl.members": str(members)})

    def _points(self, stage: Stage, task: str) -> list[Point]:
        return stored_points(self._experiment, stage, task) + timing_points(self._experiment, stage)

    def _attach_clips(self, tracked: _Tracked, stage: Stage) -> None:
        sealed = Round(self._experiment, stage)
        labels = tables.decode(self._experiment.ledger.read(stage.id, "labels.parquet"))["label"]
        with tempfile.TemporaryDirectory() as folder:
            for pair, label in enumerate(labels[:_SHOWN_PAIRS]):
                for side, share in zip(sealed.sides, (label, 1 - label), strict=False):
                    verdict = "dropped" if math.isnan(share) else f"preferred-{share:.0%}"[:-1]
                    if sealed.settings.rates and not math.isnan(share):
                        verdict = f"rated-{label:.1f}"
                    name = f"{sealed.pair_id(pair)}-{side}-{verdict}.mp4"
                    Path(folder, name).write_bytes(sealed.clip(pair, side))
            self._client.log_artifacts(tracked.id, folder, f"round-{stage.round:02d}")

    def _means(
        self, task: str, seeds: Sequence[Sequence[Stage]], start: int, stop: int, suffix: str = ""
    ) -> Iterable[Point]:
        for index in range(start, stop):
            found = {stage: self._points(stage, task) for stage in {each[index] for each in seeds}}
            for point, spread in over_seeds([found[stages[index]] for stages in seeds]):
                yield point._replace(key=f"{point.key}_mean{suffix}", value=spread.mean)
                if spread.standard_error is not None:
                    yield point._replace(key=f"{point.key}_se{suffix}", value=spread.standard_error)

    def _track(self, name: str, params: Mapping[str, object], tags: Mapping[str, str]) -> _Tracked:
        if name not in self._tracked:
            run = self._client.create_run(
                self._id,
                start_time=_milliseconds(self._experiment.created),
                tags={**tags, "pbrl.experiment": self._experiment.id, "pbrl.run": name},
                run_name=name,
            )
            self._tracked[name] = _Tracked(
                run.info.run_id, parent=tags.get(_PARENT), members=tags.get("pbrl.members")
            )
        tracked = self._tracked[name]
        if not tracked.state:  # The state is set last, so without one the params may be missing.
            self._client.log_batch(
                tracked.id, params=[Param(k, str(v)[:_LONGEST_PARAM]) for k, v in params.items()]
            )
        return tracked

    def _log(self, tracked: _Tracked, points: Iterable[Point]) -> None:
        metrics = [Metric(p.key, p.value, _milliseconds(p.time), p.step) for p in points]
        for start in range(0, len(metrics), _BATCH):
            self._client.log_batch(tracked.id, metrics[start : start + _BATCH])

    def _send(self, tracked: _Tracked, points: Iterable[Point], stages: int) -> None:
        if stages > tracked.stages:
            self._log(tracked, points)
            self._client.set_tag(tracked.id, "pbrl.stages", stages)
            tracked.stages = stages

    def _warn(self, tracked: _Tracked, text: str) -> None:
        if (text := text[:_LONGEST_TAG]) != tracked.warning:
            if text:
                self._client.set_tag(tracked.id, "pbrl.warning", text)
            else:
                self._client.delete_tag(tracked.id, "pbrl.warning")
            tracked.warning = text

    def _mark(self, tracked: _Tracked, state: State, stages: Sequence[Stage], error: str) -> None:
        if state == tracked.state:
            return
        # Unset first: were we killed between the status and its tag, a stale tag could hide it.
        self._client.set_tag(tracked.id, "pbrl.state", "")
        status = _STATUSES.get(state, "KILLED")
        if state in _GOING:
            self._client.update_run(tracked.id, status)
        else:
            times = [self._experiment.ledger.commit(stage.id).finished for stage in stages]
            end = max(times, default=self._experiment.created)
            self._client.set_terminated(tracked.id, status, _milliseconds(end))
        tags = [RunTag("pbrl.error", error[:_LONGEST_TAG]), RunTag("pbrl.state", state)]
        self._client.log_batch(tracked.id, tags=tags)
        tracked.state = state


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
