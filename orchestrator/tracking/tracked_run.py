"""Keeping one MLflow run up to date.

The run's tags say how much of the store it has. Each tag is written after what it stands for, so
a writer that dies in between only sends something twice.
"""

import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.status import State
from orchestrator.plan.graph import Stage
from orchestrator.storage.records import checksum
from orchestrator.storage.store import Store
from orchestrator.tracking import location
from orchestrator.tracking.client import Metric, MlflowClient, Param, Run, RunTag
from pbrl.compute.logger import Point

PARENT_TAG = "mlflow.parentRunId"
MEMBERS_TAG = "pbrl.members"
_EXPERIMENT_TAG = "pbrl.experiment"
REPAIRS_TAG = "pbrl.repairs"
_STORE_TAG = "pbrl.store"
_NAME_TAG = "pbrl.run"
_CODE_TAG = "pbrl.code_versions"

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

        tags: Mapping[str, str] = run.data.tags
        self.members = tags.get(MEMBERS_TAG)  # Of a parent: how many runs its means are over.
        self.repairs = tags.get(REPAIRS_TAG, "0")  # How often its points had been made void.
        self._params: Mapping[str, str] = run.data.params
        self._tags = dict(tags)
        self._parent_id = tags.get(PARENT_TAG)
        self._warning = tags.get("pbrl.warning", "")
        self._code_versions = tags.get(_CODE_TAG, "")

        sent = {} if afresh else tags
        self.stages = int(sent.get("pbrl.stages", 0))  # How many stages' points it has.
        self.state = sent.get("pbrl.state", "")
        self.report = sent.get("pbrl.report")  # The checksum of the report that is attached.
        self.has_model = bool(sent.get("pbrl.model"))

    @classmethod
    def create(
        cls,
        client: MlflowClient,
        experiment: Experiment,
        mlflow_experiment: str,
        name: str,
        tags: Mapping[str, str],
    ) -> Self:
        """Make a new run, with the tags by which `find_all` finds it again."""
        run = client.create_run(
            mlflow_experiment,
            start_time=_milliseconds(experiment.created),
            tags={**tags, _EXPERIMENT_TAG: experiment.id, _NAME_TAG: name},
            run_name=name,
        )
        return cls(client, experiment, run)

    @classmethod
    def find_all(
        cls, client: MlflowClient, experiment: Experiment, mlflow_experiment: str, *, afresh: bool
    ) -> dict[str, Self]:
        """The runs that MLflow has of the experiment, by name.

        Those of an earlier experiment that had its name in this store are deleted.
        """
        found = {}
        for run in all_runs(client, mlflow_experiment):
            if run.data.tags.get(_EXPERIMENT_TAG) == experiment.id:
                found[run.data.tags[_NAME_TAG]] = cls(client, experiment, run, afresh=afresh)
            elif belongs_to(run, experiment.store, None):
                client.delete_run(run.info.run_id)
        return found

    def set_params(self, params: Mapping[str, object]) -> None:
        """Send those that it lacks. One cannot change, so a new value is a tag `pbrl.now.KEY`."""
        texts = {key: str(value)[:_LONGEST_PARAM] for key, value in params.items()}
        if new := [Param(key, text) for key, text in texts.items() if key not in self._params]:
            self._client.log_batch(self.id, params=new)
        self._params = {**texts, **self._params}
        changed = {f"pbrl.now.{k}": text for k, text in texts.items() if self._params[k] != text}
        self.set_tags(changed | {_STORE_TAG: _store_mark(self._experiment.store)})

    def set_tags(self, tags: Mapping[str, str]) -> None:
        """Send those that it does not have with these values."""
        for key, text in tags.items():
            if self._tags.get(key) != text[:_LONGEST_TAG]:
                self._client.set_tag(self.id, key, text[:_LONGEST_TAG])
                self._tags[key] = text[:_LONGEST_TAG]

    def set_parent(self, parent: "TrackedRun") -> None:
        """Show the run under that one."""
        if self._parent_id != parent.id:
            self._client.set_tag(self.id, PARENT_TAG, parent.id)
            self._parent_id = parent.id

    def log(self, points: Iterable[Point]) -> None:
        """Send points. They carry their stored times, so MLflow drops any that it has already."""
        metrics = [Metric(p.key, p.value, _milliseconds(p.time), p.step) for p in points]
        for start in range(0, len(metrics), _POINTS_PER_CALL):
            self._client.log_batch(self.id, metrics[start : start + _POINTS_PER_CALL])

    def advance(self, stages: int, new_points: Iterable[Point]) -> None:
        """Bring the run to that many stages, given the points of those that it lacks."""
        if stages > self.stages:
            if self.has_model:  # The run has been made longer, and will end with another.
                self._client.set_tag(self.id, "pbrl.model", "")
                self.has_model = False
            self.log(new_points)
            self._client.set_tag(self.id, "pbrl.stages", stages)
            self.stages = stages

    def set_warning(self, text: str) -> None:
        """Show a warning as a tag, or remove the tag if the text is empty."""
        text = text[:_LONGEST_TAG]
        if text == self._warning:
            return
        if text:
            self._client.set_tag(self.id, "pbrl.warning", text)
        else:
            self._client.delete_tag(self.id, "pbrl.warning")
        self._warning = text

    def set_code_versions(self, versions: Iterable[str]) -> None:
        """Show the versions of the user's code that have made the run, if any, as a tag."""
        text = ",".join(versions)[:_LONGEST_TAG]
        if text and text != self._code_versions:
            self._client.set_tag(self.id, _CODE_TAG, text)
            self._code_versions = text

    def describe_reward(self, text: str) -> None:
        """Show what the learned reward depends on, as a tag."""
        self._client.set_tag(self.id, "pbrl.reward", text[:_LONGEST_TAG])

    def set_state(self, state: State, committed: Iterable[Stage], error: str = "") -> None:
        """Set the run's status. If it has ended, it did so with the last of those stages."""
        if state == self.state:
            return
        # Unset first: were we killed between the status and its tag, a stale tag could hide it.
        self._client.set_tag(self.id, "pbrl.state", "")
        if state in _ONGOING:
            self._client.update_run(self.id, _ONGOING[state])
        else:
            times = [self._experiment.ledger.commit(stage.id).finished for stage in committed]
            end = max(times, default=self._experiment.created)
            self._client.set_terminated(self.id, _ENDED.get(state, "KILLED"), _milliseconds(end))
        tags = [RunTag("pbrl.error", error[:_LONGEST_TAG]), RunTag("pbrl.state", state)]
        self._client.log_batch(self.id, tags=tags)
        self.state = state

    def attach_folder(self, folder: Path, name: str) -> None:
        """Copy a folder's files to the run's artifacts, under that name."""
        self._client.log_artifacts(self.id, str(folder), name)

    def attach_model(self, folder: Path) -> None:
        """Copy a folder's files to the run's artifacts. Its `policy/` is an MLflow model."""
        self._client.log_artifacts(self.id, str(folder))
        self._client.set_tag(self.id, "pbrl.model", f"runs:/{self.id}/policy")
        self.has_model = True

    def attach_without_model(self, folder: Path, reason: str) -> None:
        """Copy a folder's files, and say why they have no model. A later projection retries."""
        self._client.log_artifacts(self.id, str(folder))
        self._client.set_tag(self.id, "pbrl.no_model", reason[:_LONGEST_TAG])
        self.has_model = True

    def attach_report(self, page: str, checksum: str) -> None:
        """Attach the experiment's report, in place of any earlier one."""
        self._client.log_text(self.id, page, "report.html")
        self._client.set_tag(self.id, "pbrl.report", checksum)
        self.report = checksum

    def delete(self) -> None:
        """Remove the run from MLflow."""
        self._client.delete_run(self.id)


def all_runs(client: MlflowClient, mlflow_experiment: str) -> list[Run]:
    """Every run of an MLflow experiment that has not been deleted."""
    page = client.search_runs([mlflow_experiment])
    runs = list(page)
    while page.token:
        page = client.search_runs([mlflow_experiment], page_token=page.token)
        runs += page
    return runs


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
