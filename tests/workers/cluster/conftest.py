import os
import sys
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from testbed import network, nodes, services
from tests.commands import Shell
from tests.gates import Gate

# While a file named `usable` lies beside it, new processes find nothing wrong with a node's GPU.
GPU_STAND_IN = """
if os.path.exists(os.path.join(os.path.dirname(__file__), "usable")):
    from pbrl.compute import gpu_trial
    gpu_trial.trouble = lambda: None
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The services and the cluster. A test puts back what it breaks."""
    if not services.weed():
        pytest.skip(services.NO_WEED)
    with ExitStack() as stack:
        host = stack.enter_context(network.private_network())
        servers = {
            "s3": stack.enter_context(services.s3(host, tmp_path_factory.mktemp("s3"))),
            "redis": stack.enter_context(services.redis(host)),
            "mlflow": stack.enter_context(services.mlflow(host, tmp_path_factory.mktemp("mlflow"))),
        }
        # Only a job whose submitter names the server is tracked.
        mlflow_uri = os.environ.pop("MLFLOW_TRACKING_URI")
        stand_in = tmp_path_factory.mktemp("stand-in")
        gate = Gate(stand_in, GPU_STAND_IN)
        cluster = stack.enter_context(nodes.cluster(host, {"PYTHONPATH": str(stand_in)}))
        for server in servers.values():
            server.wait()
        yield SimpleNamespace(
            **servers,
            cluster=cluster,
            gate=gate,
            host=host,
            mlflow_uri=mlflow_uri,
            gpu_mark=stand_in / "usable",
        )


@pytest.fixture
def gate(site):
    """No stage commits until the test moves this on."""
    site.gate.move_to(0)
    yield site.gate
    site.gate.open()


@pytest.fixture
def laptop(site, tmp_path):
    """A user's machine, with a store of its own in the bucket."""
    shell = Shell(tmp_path)
    shell.environment["PBRL_STORE"] = shell.uri = f"s3://{services.BUCKET}/{tmp_path.name}"
    yield shell
    shell.close()


@pytest.fixture
def here(laptop, pbrl, no_tracker, monkeypatch):
    """A command of the laptop's in this process, which saves starting one. Gives what it prints."""

    monkeypatch.setattr(sys, "path", list(sys.path))  # Commands add the folder of the user's code.

    def call(*arguments, code=0, **environment):
        with patch.dict(os.environ, laptop.environment | environment):
            found, out, errors = pbrl(*arguments)
        assert (found or 0) == code, out + errors
        return out + errors

    return call
