"""The shared services: SeaweedFS as S3, Redis with a password, and an MLflow server."""

import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import requests
from botocore import session
from botocore.config import Config

from orchestrator.store.base import open_store
from orchestrator.system import live, telemetry
from testbed.programs import Program, free_ports

BUCKET = "runs"
NO_WEED = "SeaweedFS is not installed; `make test` gets it where micromamba, mamba or conda is"


def weed() -> str | None:
    """The path of SeaweedFS's program, if it is installed."""
    ours = Path(__file__).parent.parent / ".tools/seaweedfs/bin"
    return shutil.which("weed", path=ours) or shutil.which("weed")


@contextmanager
def _running(program: Program, environment: dict[str, str]) -> Iterator[Program]:
    """Run a server, with `environment` pointing clients to it. The caller waits for it to be up."""
    with patch.dict(os.environ, environment | {"no_proxy": "*"}):
        try:
            program.start()
            yield program
        finally:
            program.kill()


@contextmanager
def s3(host: str, folder: Path) -> Iterator[Program]:
    """Run an S3 server with the bucket `BUCKET`. Its data, in `folder`, outlive a restart."""
    keys = {"accessKey": secrets.token_hex(8), "secretKey": secrets.token_hex(16)}
    identity = {"name": "pbrl", "credentials": [keys], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    components = ("s3", "master", "volume", "filer")
    port_options = [f"{each}.{port}" for each in components for port in ("port", "port.grpc")]
    ports = dict(zip(port_options, free_ports(len(port_options)), strict=True))
    options = {
        **ports,
        "ip": host,
        "dir": folder,
        "s3.config": folder / "s3.json",
        "master.telemetry": "false",
        "master.peers": "none",
        "s3.port.iceberg": 0,
        "master.volumeSizeLimitMB": 256,
        "volume.max": 64,
        "volume.minFreeSpace": "100MiB",
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
    }

    def ready() -> bool:
        once = Config(retries={"total_max_attempts": 1})
        client = session.get_session().create_client("s3", config=once)
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=BUCKET)
        store = open_store(f"s3://{BUCKET}")
        # SeaweedFS 4.18 takes the first write, which makes a volume. Then, until it is 15 s old, it
        # holds up a lone write and answers parallel ones with 500. The second write waits that out.
        for _ in range(2):
            store.write("up", b"up" * 9999)
        return bool(store.read("up"))

    environment = {
        "AWS_ENDPOINT_URL": f"http://{host}:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": keys["accessKey"],
        "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "XDG_CACHE_HOME": str(folder / "cache"),
    }
    command = [weed(), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    try:
        with _running(Program(command, ready), environment) as server:
            yield server
    finally:
        for each in components:  # No option moves these sockets.
            port = ports[f"{each}.port.grpc"]
            Path(f"/tmp/seaweedfs-{each}-grpc-{port}.sock").unlink(missing_ok=True)


@contextmanager
def redis(host: str) -> Iterator[Program]:
    """Run a Redis server that asks for a password, and saves nothing."""
    (port,) = free_ports(1)
    password = secrets.token_hex(16)
    command = [live.server_program(), "--bind", host, "--port", port, "--save", ""]
    program = Program([*command, "--requirepass", password], lambda: not live.outside_trouble())
    with _running(program, {"PBRL_REDIS_URL": f"redis://:{password}@{host}:{port}"}) as server:
        yield server


@contextmanager
def mlflow(host: str, folder: Path) -> Iterator[Program]:
    """Run an MLflow server without telemetry, with its database and artifacts in `folder`."""
    (port,) = free_ports(1)
    url = f"http://{host}:{port}"
    command = [sys.executable, "-m", "mlflow", "server", "--host", host, "--port", port]
    command += ["--workers", 1, "--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
    command += ["--artifacts-destination", folder / "artifacts"]
    quiet = telemetry.MLFLOW | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    program = Program(command, lambda: requests.get(f"{url}/health", timeout=5).ok, quiet)
    with _running(program, {"MLFLOW_TRACKING_URI": url}) as server:
        yield server
