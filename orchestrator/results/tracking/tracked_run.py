"""Keeping one MLflow run up to date.

The run's tags say how much of the store it has. Each tag is written after what it stands for, so
a writer that dies in between only sends something twice.
"""

import re
import socket
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from orchestrator.experiments.experiment import Experiment
from orchestrator.results.tracking import location
from orchestrator.results.tracking.client import (
    LoggedModelOutput,
    Metric,
    MlflowClient,
    Param,
    Run,
    RunTag,
    delete_points,
    get_artifact_repository,
)
from orchestrator.spec.plan import Stage
from orchestrator.store.base import Store
from orchestrator.store.envelope import checksum
from orchestrator.store.redaction import redacted
from orchestrator.store.schemas import State
from pbrl.compute.logger import Point

PARENT_TAG = "mlflow.parentRunId"
MEMBERS_TAG = "pbrl.members"
_EXPERIMENT_TAG = "pbrl.experiment"
REPAIRS_TAG = "pbrl.repairs"
_STORE_TAG = "pbrl.store"
_NAME_TAG = "pbrl.run"
CLIPS_TAG = "pbrl.clips"
VIDEO_TAG = "pbrl.video"
_DEVICE_TAG = "pbrl.device"
_MODEL_TAG = "pbrl.model"
_LISTED_TAG = "pbrl.model_id"
_GENERATION_TAG = "pbrl.generation"  # How many runs have had this one's place before it.
_REPLACED_TAG = "pbrl.replaced"
_OUR_FILES = r"report\.html|policy|policy\.mp4|reward\.png|round-\d+"

# MLflow's status for each of our states. Any other state is shown as KILLED.
_ONGOING = {"pending": "SCHEDULED", "waiting": "SCHEDULED", "running": "RUNNING"}
_ENDED = {"done": "FINISHED", "failed": "FAILED"}

_LONGEST_PARAM = 6000
_LONGEST_TAG = 1000
_POINTS_PER_CALL = 900  # MLflow takes 1,000 points and tags in a call.


class TrackedRun:
    """An MLflow run, and how much of the store it has."""

    def __init__(
        self, client: MlflowClient, experiment: Experiment, run: Run, *, afresh: bool = False
    ) -> None:
        """With `afresh`, the run is taken to have nothing, whatever its tags say."""
        self._client = client
        self._experiment = experiment
        self.id: str = run.info.run_id
        self._started: int = run.info.start_time
        self._artifact_uri: str = run.info.artifact_uri
        self._mlflow_experiment: str = run.info.experiment_id

        tags: Mapping[str, str] = run.data.tags
        self.members = tags.get(MEMBERS_TAG)  # Of a parent: how many runs its means are over.
        self.repairs = tags.get(REPAIRS_TAG, "0")  # How often its points had been made void.
        # Of a parent: how many runs had finished, if it has means over those alone.
        partial = (re.fullmatch(r".*_mean_of_(\d+)", key) for key in run.data.metrics)
        self.survivors = {int(found[1]) for found in partial if found}
        self._finals = [key for key in run.data.metrics if re.match(r"(return|success)/final", key)]
        self._params: Mapping[str, str] = run.data.params
        self._tags = dict(tags)
        if afresh:
            progress = ("pbrl.stages", "pbrl.state", "pbrl.report", CLIPS_TAG, VIDEO_TAG)
            self._tags |= dict.fromkeys([*progress, _MODEL_TAG, _LISTED_TAG], "")
        self.stages = int(self.tag("pbrl.stages") or 0)  # How many stages' points it has.
        self.state = self.tag("pbrl.state")
        self.has_model = bool(self.tag(_MODEL_TAG))

    @classmethod
    def create(
        cls,
        client: MlflowClient,
        experiment: Experiment,
        mlflow_experiment: str,
        name: str,
        tags: Mapping[str, str],
        started: float,
        instead_of: "TrackedRun | None" = None,
    ) -> Self:
        """Make a new run, with the tags by which `find_all` finds it again."""
        generation = instead_of._generation + 1 if instead_of else 0
        ours = {_EXPERIMENT_TAG: experiment.id, _NAME_TAG: name, _GENERATION_TAG: str(generation)}
        run = client.create_run(
            mlflow_experiment,
            start_time=_milliseconds(started),
            tags={**tags, **ours},
            run_name=_shown_name(experiment, name),
        )
        made = cls(client, experiment, run)
        if instead_of:
            instead_of._give_way_to(made)
        return made

    @classmethod
    def find_all(
        cls, client: MlflowClient, experiment: Experiment, mlflow_experiment: str, *, afresh: bool
    ) -> dict[str, Self]:
        """The runs that MLflow has of the experiment, by name.

        Those of an earlier experiment that had its name in this store are deleted. So are those
        that others have replaced: restoring an MLflow experiment brings back all that it ever had.
        """
        ours = []
        for run in all_runs(client, mlflow_experiment):
            if run.data.tags.get(_EXPERIMENT_TAG) == experiment.id:
                ours.append(cls(client, experiment, run, afresh=afresh))
            elif belongs_to(run, experiment.store, None):
                delete(client, mlflow_experiment, run.info.run_id)
        found: dict[str, Self] = {}
        ours.sort(key=lambda run: run._generation)
        for each in reversed(ours):
            newest = found.setdefault(each._tags[_NAME_TAG], each)
            if newest is not each:
                each._give_way_to(newest)
        return found

    def tag(self, key: str) -> str | None:
        """The value of one of its tags."""
        return self._tags.get(key)

    @property
    def clips(self) -> int:
        """Of how many stages it has the clips."""
        return int(self.tag(CLIPS_TAG) or 0)

    @property
    def devices(self) -> list[str]:
        """Where it has been trained, in order of first use."""
        return [device for device in (self.tag(_DEVICE_TAG) or "").split(", ") if device]

    @property
    def report(self) -> str | None:
        """The checksum of the report that is attached."""
        return self.tag("pbrl.report") or None

    @property
    def has_video(self) -> bool:
        """Of the policy that it ended with."""
        return bool(self.tag(VIDEO_TAG))

    @property
    def is_unlisted(self) -> bool:
        """Whether it has a model that MLflow's list of models lacks."""
        return bool(self.tag(_MODEL_TAG)) and not self.tag(_LISTED_TAG)

    @property
    def _generation(self) -> int:
        return int(self.tag(_GENERATION_TAG) or 0)

    def set_params(self, params: Mapping[str, object]) -> None:
        """Send those that it lacks. One cannot change, so a new value is a tag `pbrl.now.KEY`."""
        texts = {key: str(redacted(key, value))[:_LONGEST_PARAM] for key, value in params.items()}
        if new := [Param(key, text) for key, text in texts.items() if key not in self._params]:
            self._client.log_batch(self.id, params=new)
        self._params = {**texts, **self._params}
        changed = {f"pbrl.now.{k}": text for k, text in texts.items() if self._params[k] != text}
        self.set_tags(changed | {_STORE_TAG: _store_mark(self._experiment.store)})

    def set_tags(self, tags: Mapping[str, str]) -> None:
        """Send those that it does not have with these values. An empty one is as good as none."""
        texts = {key: text[:_LONGEST_TAG] for key, text in tags.items()}
        if new := {key: text for key, text in texts.items() if (self.tag(key) or "") != text}:
            self._client.log_batch(self.id, tags=[RunTag(*item) for item in new.items()])
            self._tags |= new

    def log(self, points: Iterable[Point]) -> None:
        """Send points. They carry their stored times, so MLflow drops any that it has already."""
        metrics = [Metric(p.key, p.value, _milliseconds(p.time), p.step) for p in points]
        for start in range(0, len(metrics), _POINTS_PER_CALL):
            self._client.log_batch(self.id, metrics[start : start + _POINTS_PER_CALL])

    def advance(self, stages: int, new_points: Iterable[Point]) -> None:
        """Bring the run to that many stages, given the points of those that it lacks."""
        if stages > self.stages:
            if self.has_model:  # The run has been made longer, and will end with another.
                self.set_tags(dict.fromkeys((_MODEL_TAG, _LISTED_TAG, VIDEO_TAG), ""))
                self.has_model = False
            self.log(new_points)
            self._client.set_tag(self.id, "pbrl.stages", stages)
            self.stages = stages

    def end_at(self, step: int) -> bool:
        """Take back any final evaluation at another step. Returns False if that cannot be done.

        The run's points are then sent again, among which it is one along the way.
        """
        keys, self._finals = self._finals, []
        points = (each for key in keys for each in self._client.get_metric_history(self.id, key))
        if all(point.step == step for point in points):
            return True
        if location.outside_uri():
            return False
        self._client.set_tag(self.id, "pbrl.stages", 0)
        self.stages = 0
        delete_points(self._experiment.store, self.id, keys, but_at=step)
        return True

    def add_devices(self, devices: Iterable[str]) -> None:
        """Note that it has been trained on these too."""
        self.set_tags({_DEVICE_TAG: ", ".join(dict.fromkeys([*self.devices, *devices]))})

    def set_warning(self, text: str) -> None:
        """Show a warning as a tag, or remove the tag if the text is empty."""
        if text:
            self.set_tags({"pbrl.warning": text})
        elif self._tags.pop("pbrl.warning", None):
            self._client.delete_tag(self.id, "pbrl.warning")

    def set_state(self, state: State, committed: Iterable[Stage], error: str = "") -> None:
        """Set the run's status. If it has ended, it did so with the last of those stages."""
        if state != self.state:
            # Unset first: were we killed between the status and its tag, a stale tag could hide it.
            self._client.set_tag(self.id, "pbrl.state", "")
            if state in _ONGOING:
                self._client.update_run(self.id, _ONGOING[state])
            else:
                times = [self._experiment.ledger.commit(stage.id).finished for stage in committed]
                end = max([self._started, *map(_milliseconds, times)])
                self._client.set_terminated(self.id, _ENDED.get(state, "KILLED"), end)
            tags = {"pbrl.error": error[:_LONGEST_TAG], "pbrl.state": state}
            self._client.log_batch(self.id, tags=[RunTag(*item) for item in tags.items()])
            self._tags |= tags
            self.state = state
        self.set_tags({"pbrl.error": error})

    def attach_file(self, path: Path) -> None:
        """Copy a file to the run's artifacts."""
        self._client.log_artifact(self.id, str(path))

    def attach_text(self, text: str, name: str) -> None:
        """In place of any earlier file of that name."""
        self._client.log_text(self.id, text, name)

    def remove_file(self, name: str) -> None:
        """Take a file from the run's artifacts, if it is there."""
        if any(each.path == name for each in self._client.list_artifacts(self.id)):
            get_artifact_repository(self._artifact_uri).delete_artifacts(name)

    def attach_folder(self, folder: Path, name: str) -> None:
        """Copy a folder's files to the run's artifacts, under that name."""
        self._client.log_artifacts(self.id, str(folder), name)

    def attach_model(self, folder: Path) -> None:
        """Copy a folder's files to the run's artifacts. Its `policy/` is an MLflow model."""
        self._client.log_artifacts(self.id, str(folder))
        self.set_tags({_MODEL_TAG: f"runs:/{self.id}/policy", "pbrl.no_model": ""})
        self.has_model = True

    def attach_without_model(self, folder: Path, reason: str) -> None:
        """Copy a folder's files, and say why they have no model. A later projection retries."""
        self._client.log_artifacts(self.id, str(folder))
        self.set_tags({"pbrl.no_model": reason})
        self.has_model = True

    def list_model(self) -> None:
        """Put the attached model in MLflow's list of models, in place of any earlier one."""
        client = self._client
        _unlist_models(client, self._mlflow_experiment, self.id)
        name = re.sub(r"[^\w -]", "_", _shown_name(self._experiment, self._tags[_NAME_TAG]))
        model = client.create_logged_model(self._mlflow_experiment, name, source_run_id=self.id)
        with tempfile.TemporaryDirectory() as folder:
            files = client.download_artifacts(self.id, "policy", folder)
            client.log_model_artifacts(model.model_id, files)
        client.finalize_logged_model(model.model_id, "READY")
        client.log_outputs(self.id, [LoggedModelOutput(model.model_id, step=0)])
        self.set_tags({_LISTED_TAG: model.model_id})

    def _give_way_to(self, successor: "TrackedRun") -> None:
        """Hand over the notes, tags, name and files that the user has added, and go."""
        client = self._client
        name = _shown_name(self._experiment, self._tags[_NAME_TAG])
        if not self.tag(_REPLACED_TAG):
            our_name = ("mlflow.runName", name)
            for key, text in client.get_run(self.id).data.tags.items():
                if not (key.startswith("pbrl.") or key == PARENT_TAG or (key, text) == our_name):
                    client.set_tag(successor.id, key, text)
            with tempfile.TemporaryDirectory() as folder:
                for each in client.list_artifacts(self.id):
                    if not re.fullmatch(_OUR_FILES, each.path):
                        client.download_artifacts(self.id, each.path, folder)
                if any(Path(folder).iterdir()):
                    client.log_artifacts(successor.id, folder)
            self.set_tags({_REPLACED_TAG: successor.id})
        client.update_run(self.id, name=f"outdated: {name}")  # A link to a deleted run still works.
        delete(client, self._mlflow_experiment, self.id)


def delete(client: MlflowClient, mlflow_experiment: str, run_id: str) -> None:
    """Remove a run from MLflow, with its entry in the list of models."""
    if _LISTED_TAG in client.get_run(run_id).data.tags:
        _unlist_models(client, mlflow_experiment, run_id)
    client.delete_run(run_id)


def _unlist_models(client: MlflowClient, mlflow_experiment: str, run_id: str) -> None:
    for model in client.search_logged_models([mlflow_experiment], f"source_run_id = '{run_id}'"):
        client.delete_logged_model(model.model_id)


def _shown_name(experiment: Experiment, name: str) -> str:
    """MLflow's table cuts a name short, so what tells it from its neighbours comes first."""
    if run := experiment.plan.runs.get(name):
        group = f"{run.task}/{run.condition}"
        return f"{name.removeprefix(f'{group}/')} {group}"
    return name


def all_runs(client: MlflowClient, mlflow_experiment: str) -> list[Run]:
    """Every run of an MLflow experiment that has not been deleted."""
    page = client.search_runs([mlflow_experiment])
    runs = list(page)
    while page.token:
        page = client.search_runs([mlflow_experiment], page_token=page.token)
        runs += page
    return runs


def parents_filter(experiment: Experiment) -> str:
    """The search that finds the experiment's parent runs."""
    return f"tags.`{_EXPERIMENT_TAG}` = '{experiment.id}' AND tags.`{MEMBERS_TAG}` LIKE '%'"


def belongs_to(run: Run, store: Store, experiment_id: str | None) -> bool:
    """Whether pbrl has made the run for this store, or for the experiment with this id."""
    tags = run.data.tags
    if _EXPERIMENT_TAG not in tags:
        return False
    is_of_store = not location.outside_uri() or tags.get(_STORE_TAG) == _store_mark(store)
    return bool(is_of_store or tags[_EXPERIMENT_TAG] == experiment_id)


def _store_mark(store: Store) -> str:
    """Tells apart the stores that share an MLflow. Two machines may have a folder of one path."""
    where = store.uri if store.remote else f"{socket.gethostname()} {store.uri}"
    return checksum(where.encode())[:16]


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
