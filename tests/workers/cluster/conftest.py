import os
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from testbed import network, nodes, services
from tests.commands import Shell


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
        cluster = stack.enter_context(nodes.cluster(host))
        for server in servers.values():
            server.wait()
        yield SimpleNamespace(**servers, cluster=cluster, host=host, mlflow_uri=mlflow_uri)


@pytest.fixture
def laptop(site, tmp_path):
    """A user's machine, with a store of its own in the bucket."""
    shell = Shell(tmp_path)
    shell.environment["PBRL_STORE"] = shell.uri = f"s3://{services.BUCKET}/{tmp_path.name}"
    yield shell
    shell.close()
