"""Jobs on a real Ray head and two workers, with S3, Redis and MLflow as shared services."""

import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from orchestrator.experiments.experiment import open_experiment
from orchestrator.experiments.sessions import all_sessions
from orchestrator.experiments.status import read_status
from orchestrator.store.base import open_store
from orchestrator.system import live
from testbed.nodes import WORKERS
from tests import manual
from tests.commands import assert_projected_once, mlflow_runs, tiny_arguments, until
from tests.labelling import HUMAN, cast
from tests.support import finished, outcome
from workers.executors.jobs_api import Jobs

JOB = ("seeds=0-1", "device=cpu", "steps=440", "checkpoint_steps=100", "rounds.every=200")
JOB += ("episode_steps=100",)  # The stages with the numbers 4, 5 and 9 train the policy.
WORKER_GROUPS = sum(cpus for cpus, _ in WORKERS.values())


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return outcome(finished(tmp_path_factory.mktemp("local"), *JOB))


def submit(site, laptop, run, name, *changes, options=()):
    """`run` is `laptop.run`, or `here`."""
    arguments = tiny_arguments(*changes, name=name)
    assert "is the job" in run("submit", *arguments, "--address", site.cluster.address, *options)
    assert not laptop.processes()
    return open_experiment(open_store(laptop.uri), name)


def winners(experiment):
    """The attempts that have won so far."""
    return {name: experiment.ledger.commit(name).attempt for name in experiment.ledger.committed()}


def ended(experiment):
    until(lambda: not read_status(experiment).coordinated)
    return open_experiment(experiment.store, experiment.name)  # Anew: it remembers no commit.


def losses(experiment):
    return [failure for session in all_sessions(experiment) for failure in session.failures()]


def assert_unharmed(experiment, local, before, most_lost):
    experiment = ended(experiment)
    assert outcome(experiment) == local
    assert {name: experiment.ledger.commit(name).attempt for name in before} == before
    assert len(losses(experiment)) <= most_lost


def reservations(site, state="CREATED"):
    return [each for each in site.cluster.state("placement_groups") if each["state"] == state]


def write_own_modules(folder):
    """Gives the conditions that use them. They answer as the oracle and the default query do."""
    (folder / "mine.py").write_text(
        "import numpy as np\n"
        "def teacher(_, true, generator): return 0.5 - np.sign(np.diff(true.sum(2))[:, 0]) / 2\n"
        "def query(_, r, generator): return np.tanh(np.diff(r.sum(3, float))[..., 0] / 2).std(0)\n"
    )
    for name in ("workers", "random", "ray"):
        (folder / f"{name}.py").write_text("raise SystemExit('a namesake of the user')")
    (folder / "keys.txt").write_text("not a module")
    return "conditions={oracle: {labeller: mine:teacher, rounds.query: mine:query}}"


def assert_spread_with_only_its_own_module(site):
    for worker in site.cluster.workers:
        learner = until(lambda worker=worker: worker.members("ray::PolicyTrainer"))[0]
        first = learner.environ()["PYTHONPATH"].split(":")[0]
        assert set(os.listdir(f"/proc/{learner.pid}/root{first}")) - {"__pycache__"} == {"mine.py"}
    assert not site.cluster.head.members("ray::PolicyTrainer")


def interrupt_each_service(site, laptop, experiment, gate):
    """Gives the attempts that had won before the store went."""
    site.mlflow.kill()
    for _ in range(2):  # The progress is there, and is so again after a wipe.
        until(lambda: live.fetch(live.OUTSIDE, experiment.id))
        live.connect(os.environ["PBRL_REDIS_URL"], timeout=9).flushall()
    site.redis.kill()
    gate.hold(9, attempts=WORKER_GROUPS)
    before = winners(experiment)
    site.s3.kill()
    gate.open()
    site.mlflow.start()
    assert "does not answer" in laptop.run("status", experiment.name, code=1)
    site.redis.restart()
    site.mlflow.wait()
    site.s3.restart()
    return before


def assert_no_secret_is_kept(site, experiment, told):
    store = experiment.store
    kept = told.encode() + b"".join(map(store.read, store.keys(experiment.folder)))
    kept += json.dumps(site.cluster.state("jobs")).encode()
    job = all_sessions(experiment)[-1].lease().job
    kept += Jobs(site.cluster.address).outcome(job).output.encode()
    _, runs = mlflow_runs(experiment, site.mlflow_uri)
    kept += repr([run.to_dictionary() for run in runs.values()]).encode()
    password = os.environ["PBRL_REDIS_URL"].split("@")[0].rpartition(":")[2]
    for secret in (password, os.environ["AWS_SECRET_ACCESS_KEY"], os.environ["RAY_AUTH_TOKEN"]):
        assert secret.encode() not in kept


def test_a_job_spreads_with_its_modules_outlasts_outages_and_equals_a_local_run(
    site, laptop, here, local, empty_mlflow, gate
):
    laptop.environment["MLFLOW_TRACKING_URI"] = site.mlflow_uri
    experiment = submit(site, laptop, laptop.run, "spread", *JOB, write_own_modules(laptop.folder))
    # One is on the node with a card. It has reserved none of that, and so sees none.
    assert gate.hold(4, attempts=WORKER_GROUPS) == [""] * WORKER_GROUPS
    assert_spread_with_only_its_own_module(site)
    before = interrupt_each_service(site, laptop, experiment, gate)
    assert_unharmed(experiment, local, before, most_lost=0)
    (version,) = {each for run in read_status(experiment).runs for each in run.code_versions}
    copy = experiment.store.read(f"{experiment.folder}/code/{version}/mine.py")
    assert copy == (laptop.folder / "mine.py").read_bytes()
    until(lambda: not site.cluster.head.members("orchestrator.results.tracking.tracker"))
    assert_projected_once(experiment, site.mlflow_uri)

    told = here("logs", "spread") + here("status", "spread")
    assert "as the Ray job pbrl-spread-" in told and "spread: done" in told
    assert_no_secret_is_kept(site, experiment, told)

    laptop.skip_videos()
    empty = f"sqlite:///{shutil.copy(empty_mlflow, laptop.folder)}"
    viewer = laptop.start("ui", "--rebuild", "--no-browser", MLFLOW_TRACKING_URI=empty)
    until(lambda: laptop.processes("mlflow server") or viewer.poll() is not None)
    assert_projected_once(experiment, empty)


def test_a_killed_node_and_a_zombie_cost_only_their_running_stages(site, here, laptop, local, gate):
    experiment, (killed, zombie) = submit(site, laptop, here, "nodes", *JOB), site.cluster.workers
    gate.hold(5, attempts=WORKER_GROUPS)
    before = winners(experiment)
    zombie.connect(False)
    killed.kill()
    gate.open()
    killed.start()
    until(lambda: not site.cluster.knows(zombie))
    assert zombie.members("ray::PolicyTrainer")  # It is still at its stage.
    interrupted = {stages[5].id for stages in experiment.plan.stages_of.values()}
    until(lambda: interrupted <= experiment.ledger.committed())
    before |= winners(experiment)
    zombie.connect(True)
    assert_unharmed(experiment, local, before, most_lost=WORKER_GROUPS)
    assert {failure.stage for failure in losses(experiment)} == interrupted
    zombie.restart()


# In a rollout worker it waits while the file is there, so that the run cannot end meanwhile.
HELD = """
import os, time
from gymnasium.envs.classic_control import PendulumEnv
class Held(PendulumEnv):
    def step(self, action):
        while os.path.exists({gate!r}) and "RolloutWorker" in open("/proc/self/cmdline").read():
            time.sleep(0.05)
        return super().step(action)
"""


def test_rollout_workers_spread_over_the_nodes_and_outlast_the_loss_of_one(
    site, laptop, here, tmp_path
):
    (gate := tmp_path / "gate").touch()
    (laptop.folder / "held.py").write_text(HELD.format(gate=str(gate)))
    changes = ("tasks=held:Held", "labeller=none", "device=cpu", "rollout.envs=4")
    experiment = submit(
        site,
        laptop,
        here,
        "copies",
        *changes,
        "rollout.workers=3",
        "cpus={learner: 0.25, rollout: 0.5}",
    )
    workers = site.cluster.workers
    # Ray would start again one that had not begun to serve, and nothing would be lost.
    until(lambda: sorted(len(node.members("RolloutWorker.serve")) for node in workers) == [1, 2])
    (without_trainer,) = (node for node in workers if not node.members("ray::PolicyTrainer"))
    without_trainer.restart()
    gate.unlink()
    experiment = ended(experiment)
    assert "rollout workers died" in losses(experiment)[0].reason
    alone = finished(tmp_path / "alone", *changes)
    assert outcome(experiment)["files"] == outcome(alone)["files"]


def test_after_the_head_is_killed_resume_hands_the_job_over_again(site, laptop, here, local, gate):
    experiment = submit(site, laptop, here, "head", *JOB, options=["--workers", 1])
    gate.hold(4)
    before = winners(experiment)
    site.cluster.head.kill()
    assert "no Ray dashboard answers" in here("resume", "head", code=2)
    site.cluster.start()
    assert "is the job pbrl-head-" in here("resume", "head")
    gate.hold(5)
    assert len(reservations(site)) == 1  # As was asked at first.
    gate.open()
    assert_unharmed(experiment, local, before, most_lost=0)
    assert "coordinator 1 was killed" in here("logs", "head")


@pytest.fixture
def usable_gpu(site):
    """The nodes say that torch can use the GPU which one of them declares."""
    site.gpu_mark.touch()
    yield
    site.gpu_mark.unlink()


def test_learners_take_their_share_of_a_gpu_and_a_wait_for_people_holds_nothing(
    site, laptop, here, usable_gpu, gate
):
    conditions = "conditions={people: {}, big: {labeller: none, cpus.learner: 64, device: cpu}}"
    changes = (*HUMAN, "votes_per_pair=1", "rounds.count=1", "gpus.learner=0.5", conditions)
    experiment, gpu_node = submit(site, laptop, here, "gpu", *changes), site.cluster.workers[1]
    (share,) = until(
        lambda: [
            b for r in reservations(site) for b in r["bundles"] if "GPU" in b["unit_resources"]
        ]
    )
    assert share["unit_resources"] == {"CPU": 1, "GPU": 0.5}
    assert gate.hold(0) == ["0"] and gpu_node.members("ray::PolicyTrainer")
    assert not site.cluster.workers[0].members("ray::PolicyTrainer")
    gate.open()

    until(lambda: read_status(experiment).runs[0].state == "waiting" and not reservations(site))
    assert not [m for node in site.cluster.workers for m in node.members("ray::PolicyTrainer")]
    (pending,) = reservations(site, "PENDING")  # Which an autoscaler would supply.
    assert pending["bundles"][0]["unit_resources"] == {"CPU": 64}
    assert "asks for 64 CPU and 0 GPU, but the nodes are 1 with " in here("status", "gpu")

    assert "cancelled" in here("cancel", "gpu")
    submit(site, laptop, here, "gpu", *changes, "conditions.big.cpus.learner=0.5")
    assert '"pairs": 4' in here("label", "export", "gpu", "--out", "out", "--json")
    cast(experiment, ["left", "right"], "a")
    assert "Training goes on by itself" in here("label", "close", "gpu")
    assert read_status(ended(experiment)).state == "done"


def test_two_experiments_share_a_full_cluster_and_reserve_no_gpu_that_fails(site, laptop, here):
    endless = submit(site, laptop, here, "endless", *JOB, "steps=2e5", "labeller=none")
    until(lambda: len(reservations(site)) == WORKER_GROUPS)
    second = submit(site, laptop, here, "second", "device=auto", "labeller=none")
    held = until(lambda: [each for each in reservations(site) if second.id in each["name"]])
    assert all("GPU" not in b["unit_resources"] for each in held for b in each["bundles"])
    assert [(run.state, run.device) for run in read_status(ended(second)).runs] == [("done", "cpu")]
    assert here("logs", "second").count("is not used: ") == 1
    assert "paused" in here("pause", "endless")
    assert read_status(ended(endless)).state == "paused"
    again = tiny_arguments(*JOB, "steps=2e5", "labeller=none", name="endless")
    supervised = laptop.json("submit", *again, "--address", site.cluster.address, "--wait")
    assert (supervised["state"], supervised["job"]) == ("paused", None)
    until(lambda: not reservations(site))


class OldRay(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"ray_version": "2.9.3"}')


def test_a_wrong_address_token_bucket_key_or_version_is_explained(site, laptop, here):
    def refusal(address=site.cluster.address, *options, **environment):
        arguments = ("submit", *tiny_arguments(), "--address", address, *options)
        printed = here(*arguments, code=2, **environment)
        assert "s3cr3t" not in printed
        return printed

    assert "no Ray dashboard answers" in refusal(f"{site.host}:1")
    assert "is not a Ray dashboard" in refusal(site.mlflow_uri)
    assert "not like http://HEAD:8265" in refusal(f"ray://{site.host}:10001")
    assert "refuses this token" in refusal(RAY_AUTH_TOKEN="s3cr3t")
    assert "wants a token" in refusal(RAY_AUTH_TOKEN="", HOME=str(laptop.folder))
    assert 'no bucket "nope"' in refusal(PBRL_STORE="s3://nope/x")
    assert "refuses the credentials" in refusal(AWS_SECRET_ACCESS_KEY="s3cr3t")
    assert "keys go in the environment" in refusal(PBRL_STORE="s3://key:s3cr3t@runs")
    with HTTPServer((site.host, 0), OldRay) as old:
        threading.Thread(target=old.serve_forever, daemon=True).start()
        assert 'the cluster runs Ray "2.9.3"' in refusal(f"{site.host}:{old.server_port}")
        old.shutdown()
    assert not open_store(laptop.uri).keys("experiments")


def test_a_store_that_a_node_cannot_see_is_refused_naming_the_node(site, laptop, here):
    if not site.cluster.isolated:
        pytest.skip("on loopback the nodes share every folder")
    arguments = ("submit", *tiny_arguments(), "--address", site.cluster.address, "--store")
    printed = here(*arguments, f"{site.cluster.unshared}/runs", code=2)
    assert f"the store is not shared with the node {site.cluster.head.host}" in printed

    worker = site.cluster.workers[0]
    inside = ("nsenter", "--target", str(worker.members("raylet")[0].pid), "--mount")
    laptop.store.mkdir()
    assert not os.spawnvp(
        os.P_WAIT, "nsenter", [*inside, "mount", "-t", "tmpfs", "none", laptop.store]
    )
    printed = here(*arguments, laptop.store, code=2)
    assert "not shared with the node cpu-node" in printed and "gpu-node" not in printed


def test_the_guide_to_clusters(site, laptop, here):
    page = "docs/guides/cluster.md"
    manual.write_files(page, laptop.folder)
    plan, doctor, submitting, status, logs, report = manual.commands(page)
    here(*plan)
    assert laptop.uri in here(*doctor)
    where = (f"--address={site.cluster.address}", "--set=device=cpu")
    here(*submitting, *where, "--seeds=0", "--wait")
    assert "sweep: done" in here(*status)
    assert "mistake" in here(*logs)
    here(*report)
    assert (laptop.folder / "sweep-report/scores.csv").exists()
