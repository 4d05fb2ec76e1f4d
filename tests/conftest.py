import os

import pytest

from orchestrator import offline

# Before any test imports Ray or MLflow; the user's own settings must not steer a test either.
os.environ.update(offline.MLFLOW | offline.RAY, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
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


@pytest.fixture
def shell(tmp_path):
    from tests.commands import Shell

    shell = Shell(tmp_path)
    yield shell
    shell.close()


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
