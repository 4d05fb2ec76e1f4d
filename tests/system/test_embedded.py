"""The embedded mode as a whole: Ray, Redis and MLflow, started by the real command."""

import ipaddress
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import closing
from types import SimpleNamespace

import pytest

from orchestrator.experiments.experiment import open_experiment
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle.submission import submit
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from orchestrator.system import telemetry
from tests.commands import (
    Shell,
    assert_projected_once,
    free_port,
    mlflow_runs,
    tiny_arguments,
    until,
)
from tests.stand_ins import nvidia_smi
from tests.support import drive, finished_copy, outcome

NAMESPACE = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
linux = pytest.mark.skipif(sys.platform != "linux", reason="strace is Linux's")


def traced(shell):
    """The words before a command that record every address that it, or any descendant, names."""
    for name in telemetry.RAY | telemetry.MLFLOW:  # The product must set these itself.
        del shell.environment[name]
    calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
    return [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-s0",
        "-e",
        calls,
        "-o",
        shell.folder / "trace",
    ]


def isolated():
    """Where it is allowed, a fault in what is tested here still reaches nobody."""
    allowed = shutil.which("unshare") and not subprocess.run([*NAMESPACE, "true"]).returncode
    return NAMESPACE if allowed else []


def beyond_loopback(trace):
    lines, found = trace.splitlines(), []
    assert any("bind(" in line and "127.0.0.1" in line for line in lines)
    for line in lines:
        for text in re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', line):
            address = ipaddress.ip_address(text.removeprefix("::ffff:"))
            if not address.is_loopback or "htons(53)" in line:
                found.append(line)
    return found


@linux
def test_smoke_on_ray_stays_on_loopback_leaves_nothing_and_equals_inline(
    new_shell, tmp_path_factory
):
    (new_shell.folder / "workers.py").write_text("raise SystemExit('the user has such a file too')")
    store = new_shell.folder / "my runs 100%?#é"
    printed = new_shell.run("run", "smoke", "--store", store, before=isolated() + traced(new_shell))
    assert not new_shell.processes()
    assert beyond_loopback((new_shell.folder / "trace").read_text()) == []
    left = {path.name for path in new_shell.folder.iterdir() if path.suffix not in (".log", ".err")}
    assert left == {"workers.py", "trace", store.name}
    assert {path.name for path in store.iterdir()} == {
        "experiments",
        "mlflow.db",
        "mlflow-artifacts",
    }

    assert "mean final return" in printed and f"ui smoke --store '{store}'" in printed
    assert (store / "experiments/smoke/learning-curves.png").read_bytes().startswith(b"\x89PNG")
    drive(inline := submit(LocalStore(tmp_path_factory.mktemp("inline")), read_spec("smoke")))
    on_ray = open_experiment(LocalStore(store), "smoke")
    assert outcome(on_ray) == outcome(inline)
    assert_projected_once(on_ray)
    _, runs = mlflow_runs(on_ray)
    assert [runs[name].data.tags["pbrl.video"] for name in on_ray.plan.runs] == ["policy.mp4"] * 2


@linux
def test_ui_rebuilds_mlflow_and_serves_it_on_loopback(shell):
    shell.skip_videos()
    experiment, port = finished_copy(shell.store), free_port()
    viewer = shell.start("ui", "--port", port, "--no-browser", before=traced(shell))
    until(lambda: "MLflow: " in viewer.out() or viewer.poll() is not None)
    link = rf"http://127.0.0.1:{port}/#/experiments/(\d+)/runs\?workflowType=machine_learning"
    address = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get?experiment_id="
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(address + re.search(link, viewer.out())[1]) as answer:
        assert json.load(answer)["experiment"]["name"] == "tiny"
    assert_projected_once(experiment)
    (command,) = [p for p in shell.processes("cli.py ui") if p.pid != viewer.pid]
    command.send_signal(signal.SIGINT)
    shell.finish(viewer, 130)
    assert not shell.processes()
    assert beyond_loopback((shell.folder / "trace").read_text()) == []


@pytest.fixture(scope="module")
def started_at_once(tmp_path_factory):
    """Two commands on one new store, each with its own Ray. Only PolicyTrainers have work."""
    with closing(Shell(tmp_path_factory.mktemp("at-once"))) as shell:
        shell.skip_videos()
        mixed = "conditions={huge: {threads: 256}, wild: {sac.lr: 1e30}, fine: {}}"
        yield SimpleNamespace(
            shell=shell,
            plain=shell.start("run", *tiny_arguments("labeller=none", name="plain")),
            mixed=shell.start("run", *tiny_arguments("labeller=none", mixed), "--json"),
        )


def test_two_experiments_started_at_once_on_a_new_store_both_run(started_at_once):
    shell = started_at_once.shell
    assert "warning" not in shell.finish(started_at_once.plain)
    assert "warning:" not in shell.finish(started_at_once.mixed, code=1)
    assert_projected_once(shell.experiment("plain"))
    _, runs = mlflow_runs(shell.experiment())
    assert runs["cartpole-swingup/fine/seed-0"].info.status == "FINISHED"


def test_runs_that_cannot_be_placed_or_diverge_fail_alone_and_say_why(started_at_once):
    shell = started_at_once.shell
    shell.finish(started_at_once.mixed, code=1)
    status = json.loads(started_at_once.mixed.out())
    huge, wild, fine = status["runs"]
    assert [each["state"] for each in (status, huge, wild, fine)] == ["failed"] * 3 + ["done"]
    assert re.match(r"asks for 256 CPU .* but this machine has \d+ CPU", huge["error"])
    assert "diverged" in wild["error"]
    shell.finish(logs := shell.start("logs", "tiny", "--run", "wild"))
    assert "Traceback" in logs.out() and "asks for" not in logs.out()


def test_training_outlasts_an_mlflow_outage_and_the_points_arrive_later_once(
    new_shell, empty_mlflow
):
    new_shell.skip_videos()
    with socket.create_server(("127.0.0.1", 0)) as mute:  # It accepts, and never answers.
        port = mute.getsockname()[1]
        new_shell.environment["MLFLOW_TRACKING_URI"] = uri = f"http://127.0.0.1:{port}"
        coordinator = new_shell.start(
            "run", *tiny_arguments(), "--executor", "inline", MLFLOW_HTTP_REQUEST_TIMEOUT="9999"
        )
        experiment = new_shell.experiment()
        until(lambda: read_status(experiment).state == "done")
    assert "MLflow is behind" in new_shell.finish(coordinator)

    program, new_shell.program = new_shell.program, [sys.executable, "-m", "mlflow"]
    shutil.copy(empty_mlflow, new_shell.folder / "server.db")
    database = ("--backend-store-uri", f"sqlite:///{new_shell.folder}/server.db")
    options = ("--host", "127.0.0.1", "--port", port, "--workers", 1, *database)
    server = new_shell.start("server", *options, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    new_shell.program = program
    until(lambda: "startup complete" in server.errors() + server.out())
    assert "warning" not in new_shell.run("resume", "tiny")
    assert_projected_once(experiment, uri)
    assert not (new_shell.store / "mlflow.db").exists() and not list(
        new_shell.folder.rglob("mlruns")
    )


def test_doctor_tries_each_part_and_gives_remedies(new_shell):
    shell = new_shell
    nvidia_smi(shell.folder, "Tesla V100-SXM2-32GB, 580.65.06, 7.0")
    report = shell.json("doctor", PATH=str(shell.folder))
    checks = {check["part"]: check for check in report["checks"]}
    assert report["ok"] and all(checks[part]["works"] for part in ("store", "physics", "ray"))
    assert not checks["redis"]["works"] and "install redis-server" in checks["redis"]["remedy"]
    assert checks["gpu"]["works"] or "TORCH=cu126 make setup" in checks["gpu"]["remedy"]
    assert not shell.processes()


def test_under_a_cap_clips_for_people_go_before_training_that_reserves_otherwise(untracked_shell):
    shell = untracked_shell
    long = "{labeller: none, steps: 4e5, checkpoint_steps: 2000, cpus.learner: 0.5}"
    changes = (f"conditions={{people: {{labeller: human}}, long: {long}}}", "page.clip_size=32")
    process = shell.start("run", *tiny_arguments(*changes), "--workers", 1, "--no-wait")
    until(lambda: read_status(shell.experiment()).runs[0].state == "waiting")
    assert read_status(shell.experiment()).runs[1].state != "done"
    shell.run("cancel", "tiny")
    shell.finish(process)
