from contextlib import ExitStack, closing

import pytest

from orchestrator.system import live
from tests.labelling import opened
from workers.service import address
from workers.service.server import Service


@pytest.fixture(scope="module")
def redis():
    with live.private_server() as url:
        yield url


@pytest.fixture
def serve(tmp_path, redis):
    def start(*changes, experiment=None):
        experiment = experiment or opened(tmp_path, *changes)
        address.choose(experiment, None, None, None)
        stack.enter_context(closing(Service(experiment, redis)))
        return experiment

    with ExitStack() as stack:
        start.stop = stack.close
        yield start
