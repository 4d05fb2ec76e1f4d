import os
import shutil

import pytest

from orchestrator.system import telemetry

# Before any test imports Ray or MLflow; the user's own settings must not steer a test either.
os.environ.update(telemetry.MLFLOW | telemetry.RAY, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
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

pytest.register_assert_rewrite("tests.support", "tests.commands")


@pytest.fixture(scope="session")
def empty_mlflow(tmp_path_factory):
    """A new MLflow database, for tests to copy."""
    from orchestrator.storage.store import LocalStore
    from orchestrator.tracking import client, location

    store = LocalStore(tmp_path_factory.mktemp("mlflow"))
    client.connect(store)
    return location.database(store)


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
