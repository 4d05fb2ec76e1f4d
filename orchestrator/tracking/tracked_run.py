"""Keeping one MLflow run up to date.

The run's tags say how much of the store it has. Each tag is written after what it stands for, so
a writer that dies in between only sends something twice.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.status import State
from orchestrator.plan.graph import Stage
from orchestrator.tracking.client import Metric, MlflowClient, Param, Run, RunTag
from pbrl.compute.logger import Point

PARENT_TAG = "mlflow.parentRunId"
MEMBERS_TAG = "pbrl.members"
_EXPERIMENT_TAG = "pbrl.experiment"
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
        self._parent_id = tags.get(PARENT_TAG)
        self._warning = tags.get("pbrl.warning", "")
        self._code_versions = tags.get(_CODE_TAG, "")

        sent = {} if afresh else tags
        self.stages = int(sent.get("pbrl.stages", 0))  # How many stages' points it has.
        self.state = sent.get("pbrl.state", "")
        self.report = sent.get("pbrl.report")  # The checksum of the report that is attached.
        self.has_model = "pbrl.model" in sent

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
        """The runs that MLflow has of the experiment, by name."""
        ours = f"tags.`{_EXPERIMENT_TAG}` = '{experiment.id}'"
        found = {}
        token = ""
        while True:
            page = client.search_runs([mlflow_experiment], ours, page_token=token)
            for run in page:
                found[run.data.tags[_NAME_TAG]] = cls(client, experiment, run, afresh=afresh)
            if not page.token:
                return found
            token = page.token

    def set_params(self, params: Mapping[str, object]) -> None:
        """Send the run's parameters, unless it is sure to have them."""
        if not self.state:  # The state is set last, so without one the params may be missing.
            texts = [Param(key, str(value)[:_LONGEST_PARAM]) for key, value in params.items()]
            self._client.log_batch(self.id, params=texts)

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


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
