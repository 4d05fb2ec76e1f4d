import copy
import os
import shutil
import sys
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path

import pytest

from orchestrator.system import telemetry

# Before any test imports Ray or MLflow; the user's own settings must not steer a test either.
os.environ.update(telemetry.MLFLOW | telemetry.RAY, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
# Ray would give its workers a low priority, and they would starve beside the other tests.
os.environ.update(RAY_worker_niceness="0")
for name in (
    "MLFLOW_TRACKING_URI",
    "PBRL_CODE",
    "PBRL_STORE",
    "PBRL_REDIS_URL",
    "RAY_ADDRESS",
    "AWS_PROFILE",
    "AWS_ENDPOINT_URL_S3",
):
    os.environ.pop(name, None)
# An S3 client that a test has not pointed at its own server reaches nothing.
os.environ.update(AWS_ENDPOINT_URL="http://127.0.0.1:1", AWS_EC2_METADATA_DISABLED="true")

# Each `pbrl` that a test starts would otherwise compile all our modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Stores and MLflow wait for the disk at every write, which takes longer than a tiny experiment's
# work. No test cuts the power, so tests' folders lie in memory where it has room for them.
MEMORY = "/dev/shm"
if (
    os.access(MEMORY, os.W_OK)
    and shutil.disk_usage(MEMORY).free > 2**32
    and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC
):
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", MEMORY)

pytest.register_assert_rewrite("tests.support", "tests.commands")


# `make check` leaves out the tests that are marked slow. Those in these folders, and those that use
# these fixtures, need no mark. The longest come first, so that pytest's workers end together.
SLOW_FOLDERS = (
    "workers/cluster",
    "recovery",
    "system",
    "workers/browser",
    "released",
    "workers/service",
    "deploy",
)
SLOW_FIXTURES = {"new_shell", "empty_mlflow", "s3_server"}


def pytest_ignore_collect(collection_path, config):
    """So the quick tests do not wait for the slow ones' libraries to be imported."""
    folders = (Path(__file__).parent / each for each in SLOW_FOLDERS)
    return (config.option.markexpr == "not slow" and collection_path in folders) or None


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    def folder_rank(path):
        inside = (path.is_relative_to(Path(__file__).parent / each) for each in SLOW_FOLDERS)
        return [*inside, True].index(True)

    for item in items:
        if folder_rank(item.path) < len(SLOW_FOLDERS) or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (folder_rank(item.path), item.path not in slow_files))


@pytest.fixture(scope="session", autouse=True)
def models_compiled_once():
    """Each stage compiles its task's MuJoCo model, which is half the time of a tiny experiment.

    In this process it gets a copy instead. The tests of real commands show that no result differs.
    """
    from pbrl.envs.suite import load_suite

    load_suite()  # It imports MuJoCo without OpenGL.
    from absl import logging
    from mujoco import MjModel

    # Configuring the logs, as uvicorn does, would close the stream that pytest has lent to absl.
    logging.get_absl_handler().python_handler.setStream(sys.__stderr__)
    compile_model = MjModel.from_xml_string

    @lru_cache(maxsize=4)
    def compiled(xml, assets):
        return compile_model(xml, dict(assets))

    def copied(xml, assets=None):
        return copy.copy(compiled(xml, tuple((assets or {}).items())))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MjModel, "from_xml_string", staticmethod(copied))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """For this process, on a machine where the tests' folders are not in memory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def folder_of_originals(tmp_path_factory):
    """Where `support.made_once` keeps things. Under xdist, all the workers have the same."""
    from tests import support

    own = tmp_path_factory.getbasetemp()
    support.originals = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "originals"
    support.originals.mkdir(exist_ok=True)


@pytest.fixture
def no_tracker(monkeypatch):
    """Commands in this process start no helper for MLflow, and draw no learning curves."""
    monkeypatch.setattr("orchestrator.results.report.output.write_curves", lambda _: None)
    tracked = "orchestrator.results.tracking.tracker.tracked"
    monkeypatch.setattr(tracked, lambda *_, **__: nullcontext())


@pytest.fixture(scope="session")
def empty_mlflow(folder_of_originals):
    """A new MLflow database, for tests to copy."""
    from orchestrator.results.tracking import location
    from orchestrator.store.base import LocalStore
    from tests.support import made_once

    def create(folder):
        from orchestrator.results.tracking import client

        client.connect(LocalStore(folder))

    return location.database(LocalStore(made_once("mlflow", create)))


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    from testbed import network, services

    if not services.weed():
        pytest.skip(services.NO_WEED)
    with network.private_network() as host, services.s3(host, tmp_path_factory.mktemp("s3")) as s3:
        s3.wait()
        yield


@pytest.fixture
def new_shell(tmp_path):
    """As a first-time user has it."""
    from tests.commands import Shell

    shell = Shell(tmp_path)
    yield shell
    shell.close()


@pytest.fixture
def shell(new_shell, empty_mlflow):
    """With MLflow's database there already, which takes seconds to make."""
    new_shell.store.mkdir(exist_ok=True)
    shutil.copy(empty_mlflow, new_shell.store)
    return new_shell


@pytest.fixture
def untracked_shell(new_shell):
    """Without MLflow, which adds several seconds to each command that trains."""
    new_shell.skip_mlflow()
    return new_shell


@pytest.fixture
def pbrl(tmp_path, monkeypatch, capsys):
    """The command in this process, for what starts no other: gives exit code, output and errors."""
    import cli

    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["pbrl", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return call
