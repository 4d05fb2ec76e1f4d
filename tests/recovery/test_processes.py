"""The resume promise, held against real signals to real actors and coordinators."""

import signal

import pytest

from orchestrator.experiments.sessions import latest_session
from orchestrator.experiments.status import read_status
from tests.commands import assert_projected_once, mlflow_runs, tiny_arguments, until
from tests.gates import Gate
from tests.support import finished_copy, outcome


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return outcome(finished_copy(tmp_path_factory.mktemp("inline")))


@pytest.fixture
def shell(shell):
    shell.skip_videos()
    return shell


def start(shell, *options):
    """Gives the coordinator, the experiment, and a gate that no stage has passed yet."""
    (gate := Gate(shell.modules())).move_to(0)
    return shell.start("run", *tiny_arguments(), *options), shell.experiment(), gate


def await_commits(experiment, count):
    until(lambda: len(experiment.ledger.committed()) >= count)


def test_killed_and_hung_actors_are_replaced_and_change_nothing(shell, unbroken):
    coordinator, experiment, gate = start(shell, "--stall-seconds", "20", "--set=cpus.reward=0.5")
    for stage, role in ((3, "RewardTrainer"), (4, "PolicyTrainer"), (6, "Labeller")):
        gate.hold(stage)
        for actor in shell.processes(f"ray::{role}"):
            actor.kill()
    gate.hold(9)
    for actor in shell.processes("ray::PolicyTrainer"):
        actor.suspend()
    gate.open()
    assert "trying again: no progress for 20 s" in shell.finish(coordinator)
    reasons = [failure.reason for failure in latest_session(experiment).failures()]
    deaths = [reason for reason in reasons if "no progress" not in reason]
    assert len(deaths) >= 3 and "its actor died" in deaths
    assert outcome(experiment) == unbroken and not shell.processes()
    assert_projected_once(experiment)


def test_a_killed_coordinator_leaves_no_process_and_resumes_exactly(shell, unbroken):
    coordinator, experiment, gate = start(shell)
    gate.hold(5)
    assert not shell.processes("ray::RewardTrainer")  # It has no reservation of its own here.
    assert "already running" in shell.run("resume", "tiny", code=2)
    coordinator.kill()
    coordinator.wait()
    assert shell.json("status", "tiny")["state"] == "interrupted"
    until(lambda: not shell.processes())
    _, before = mlflow_runs(experiment)
    assert [run.info.status for run in before.values()] == ["KILLED"] * 2

    gate.open()
    assert shell.json("resume", "tiny")["state"] == "done"
    assert outcome(experiment) == unbroken and not shell.processes()
    assert_projected_once(experiment)
    for name, run in mlflow_runs(experiment)[1].items():
        assert run.info.run_id == before[name].info.run_id
    assert "coordinator 1 was killed" in shell.run("logs", "tiny")


def test_ctrl_c_stops_cleanly_and_says_how_to_resume(shell, unbroken):
    shell.skip_mlflow()
    coordinator, experiment, gate = start(shell)
    gate.hold(5)
    coordinator.send_signal(signal.SIGINT)
    printed = shell.finish(coordinator, 130)
    assert "resume tiny" in printed and "/seed-0: starting, step 0/140" in printed
    assert read_status(experiment).state == "interrupted" and not shell.processes()
    shell.run("resume", "tiny", "--executor", "inline")
    assert outcome(experiment) == unbroken


@pytest.mark.parametrize(("command", "state"), [("pause", "paused"), ("cancel", "cancelled")])
def test_a_request_from_another_terminal_stops_the_run(shell, command, state):
    # A stage of the first kind ends soon; one of the second would take hours.
    stage = 200 if command == "pause" else 10**7
    coordinator = shell.start("run", *tiny_arguments("steps=1e7", f"checkpoint_steps={stage}"))
    await_commits(experiment := shell.experiment(), 8)
    if command == "cancel":  # Far ahead of the last commit, which only Redis can tell.
        until(lambda: read_status(experiment).runs[0].step > 200)
    assert state in shell.run(command, "tiny")
    assert "resume tiny" in shell.finish(coordinator)
    assert read_status(experiment).state == state and not shell.processes()
    assert {run.info.status for run in mlflow_runs(experiment)[1].values()} == {"KILLED"}
