"""Uploads to stand-ins on loopback that read slowly, fall silent or ask us to slow down."""

import json
import random
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from orchestrator.errors import PbrlError, StoreDown
from orchestrator.store.base import open_store
from workers.executors import jobs_api

pytestmark = pytest.mark.slow

DATA = random.Random(0).randbytes(12 * 2**20)  # More than the kernel's buffers take.
PIECE = 2**16


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.answer(200, json.dumps({"ray_version": version("ray")}).encode())

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200)

    def do_PUT(self):
        body, size = bytearray(), int(self.headers["Content-Length"])
        while len(body) < size:
            self.server.pace(len(body))
            if not (piece := self.rfile.read(min(PIECE, size - len(body)))):
                return
            body += piece
        self.server.bodies.append(body)
        self.answer(self.server.statuses.pop(0) if self.server.statuses else 200)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "token")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, PIECE)
        server.pace, server.bodies, server.statuses = lambda received: None, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_upload_may_take_longer_than_any_time_out_and_tells_its_progress(server, monkeypatch):
    cluster, said = jobs_api.Jobs(server.url), []
    for name, seconds in {"_CONNECT": 1, "_SILENT": 2, "_PROGRESS": 0.5}.items():
        monkeypatch.setattr(jobs_api, f"{name}_SECONDS", seconds)
    server.pace = lambda received: time.sleep(0.02)  # About four seconds in all.
    cluster.submit("job", "true", DATA, said.append)
    assert server.bodies == [DATA]
    assert len(said) > 1 and all("of 12.6 MB" in line for line in said)


def test_an_upload_ends_on_silence_and_says_how_far_it_came(server, monkeypatch):
    monkeypatch.setattr(jobs_api, "_SILENT_SECONDS", 0.5)
    over = threading.Event()
    server.pace = lambda received: received > 2**20 and over.wait()
    with pytest.raises(PbrlError, match=r"fell silent or hung up after \d\.\d of 12\.6 MB"):
        jobs_api.Jobs(server.url).submit("job", "true", DATA, print)
    over.set()


def test_a_throttled_upload_is_sent_again_whole(server, monkeypatch):
    monkeypatch.setattr(jobs_api, "_THROTTLED_PAUSES", (0, 0, 0))
    server.statuses = [429, 429]
    jobs_api.Jobs(server.url).submit("job", "true", DATA, print)
    assert server.bodies == [DATA] * 3


@pytest.fixture
def s3(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.setenv(name, "none")
    return server


def test_a_write_to_s3_waits_for_a_link_that_pauses(s3, monkeypatch):
    monkeypatch.setattr("orchestrator.store.s3._CONNECT_SECONDS", 0.2)
    s3.pace = lambda received: received == 2**20 and time.sleep(1)
    open_store("s3://bucket").write("key", DATA)
    assert s3.bodies == [DATA]


@pytest.mark.parametrize(("status", "is_waited_for"), [(500, True), (503, True), (502, False)])
def test_a_command_waits_a_while_for_an_s3_server_that_is_up_and_fails(
    s3, monkeypatch, status, is_waited_for
):
    pauses = []
    clock = SimpleNamespace(sleep=pauses.append, monotonic=lambda: sum(pauses))
    monkeypatch.setattr("orchestrator.store.s3.time", clock)
    store = open_store("s3://bucket")
    if is_waited_for:
        s3.statuses = [status] * 8
        store.write("key", b"data")
        assert s3.bodies == [b"data"] * 9
    pauses.clear()
    s3.statuses = [status] * 99
    with pytest.raises(StoreDown, match=f"answers {status}"):
        store.write("key", b"data")
    assert 20 < sum(pauses) < 60 if is_waited_for else sum(pauses) < 1
