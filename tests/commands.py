"""The real `pbrl` command in processes of its own, and what they leave in MLflow."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from orchestrator.experiments.experiment import open_experiment
from orchestrator.experiments.metrics import stored_points
from orchestrator.store.base import LocalStore
from testbed.programs import free_ports
from tests.support import TINY

ROOT = Path(__file__).parent.parent
TIMEOUT_SECONDS = 240  # It ends a test that hangs, and is no measure of speed.


def tiny_arguments(*changes, name="tiny"):
    """The arguments that name the tests' tiny spec, with these changes."""
    return ["smoke", "--name", name, *(f"--set={change}" for change in (*TINY, *changes))]


def until(condition):
    """Wait for the condition to give something true, and return that."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def free_port():
    """A port that nothing listens on."""
    return free_ports(1)[0]


class Shell:
    """A user's folder. Every process started from it, however remotely, carries its mark."""

    def __init__(self, folder):
        self.folder = folder
        self.store = folder / "pbrl-runs"
        self.program = [sys.executable, "-P", str(ROOT / "cli.py")]
        self._mark = tempfile.mkdtemp(dir="/tmp")
        # Without SPT_NOENV, a process that sets its title overwrites its environment. Redis does
        # all the same, but its title has its socket, which lies under the mark.
        self.environment = os.environ | {"PBRL_TEST_MARK": self._mark, "SPT_NOENV": "1"}
        self.environment["TMPDIR"] = self._mark

    def skip_mlflow(self):
        """Later commands cannot import MLflow. pbrl takes that for an outage, and goes on."""
        (self.modules() / "mlflow.py").write_text("raise ImportError('switched off')")

    def modules(self):
        """A folder that is on the PYTHONPATH of later commands."""
        (folder := Path(self._mark, "modules")).mkdir(exist_ok=True)
        self.environment["PYTHONPATH"] = str(folder)
        return folder

    def skip_videos(self):
        """Later commands cannot draw, so no time goes into videos for MLflow."""
        self.environment["MUJOCO_GL"] = "disable"

    def start(self, *arguments, before=(), **environment):
        """Start `pbrl`. The process's `out()` and `errors()` give what it has printed so far."""
        log = self.folder / f"{uuid.uuid4().hex}.log"
        with log.open("w") as out, log.with_suffix(".err").open("w") as errors:
            process = subprocess.Popen(
                [*before, *self.program, *map(str, arguments)],
                cwd=self.folder,
                env=self.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        process.out, process.errors = log.read_text, log.with_suffix(".err").read_text
        return process

    def finish(self, process, code=0):
        """Wait for a process to end with that code and no traceback. Gives all that it printed."""
        assert process.wait(TIMEOUT_SECONDS) == code, process.out() + process.errors()
        assert "Traceback" not in process.errors()
        return process.out() + process.errors()

    def run(self, *arguments, code=0, **options):
        """Run `pbrl` to its end, and give all that it printed."""
        return self.finish(self.start(*arguments, **options), code)

    def json(self, *arguments, code=0, **options):
        """Run `pbrl` with `--json`, and give the object."""
        process = self.start(*arguments, "--json", **options)
        self.finish(process, code)
        return json.loads(process.out())

    def experiment(self, name="tiny"):
        """Open an experiment in this folder's store, once it is there."""
        until((self.store / "experiments" / name / "experiment.json").exists)
        return open_experiment(LocalStore(self.store), name)

    def processes(self, title=""):
        """The processes started from here whose command line holds `title`."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                words = " ".join(process.cmdline())
                ours = self._mark in words or process.environ().get("PBRL_TEST_MARK") == self._mark
                if ours and title in words:
                    found.append(process)
        return found

    def close(self):
        """Kill whatever was started from here and is still alive."""
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        shutil.rmtree(self._mark, ignore_errors=True)


def mlflow_runs(experiment, uri=None):
    """The client, and the experiment's runs by name. No name occurs twice."""
    from orchestrator.results.tracking import location
    from orchestrator.results.tracking.client import MlflowClient

    client = MlflowClient(uri or location.tracking_uri(experiment.store))
    runs = client.search_runs([client.get_experiment_by_name(experiment.name).experiment_id])
    named = {run.data.tags["pbrl.run"]: run for run in runs}
    assert len(named) == len(runs)
    return client, named


def assert_projected_once(experiment, uri=None):
    """MLflow has a finished run for each seed, under its parent, with each stored point once."""
    client, runs = mlflow_runs(experiment, uri)
    parent_of = {run.id: f"{run.task}/{run.condition}" for run in experiment.plan.runs.values()}
    parents = set(parent_of.values())
    assert runs.keys() == parents | experiment.plan.runs.keys()
    for name, run in runs.items():
        assert run.info.status == "FINISHED"
        histories = (client.get_metric_history(run.info.run_id, key) for key in run.data.metrics)
        points = [(p.key, p.step, p.value) for history in histories for p in history]
        assert max(Counter(point[:2] for point in points).values()) == 1
        if name not in parents:
            parent = runs[parent_of[name]]
            assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
            stages, task = experiment.plan.stages_of[name], experiment.plan.runs[name].task
            stored = {p[:3] for stage in stages for p in stored_points(experiment, stage, task)}
            assert {p for p in points if not p[0].startswith(("speed/", "time_share/"))} == stored
