"""MLflow and TensorBoard stay true to an experiment that grows while they are open."""

import base64
import datetime
import ipaddress
import json
import shutil
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import pytest

from orchestrator.lifecycle.submission import submit
from orchestrator.results.export import folder
from orchestrator.results.tracking import location, viewer
from orchestrator.results.tracking.attachments import Attachments
from orchestrator.results.tracking.projection import Projection
from tests.commands import assert_projected_once, mlflow_runs
from tests.support import drive, finished_copy, series, tiny, tiny_spec

PARENT = "cartpole-swingup/oracle"
SHORT = ("steps=80", "rounds.count=1")


@pytest.fixture
def store(tmp_path, empty_mlflow, monkeypatch):
    """With an MLflow that is given no policies."""
    monkeypatch.setattr(Attachments, "results", lambda *_, **__: None)
    shutil.copy(empty_mlflow, tmp_path)
    return tmp_path


def grown(experiment, *changes):
    drive(experiment := submit(experiment.store, tiny_spec(*SHORT, *changes), extend=True))
    return experiment


def test_a_link_that_is_printed_before_any_run_finds_the_current_parents_later(store):
    experiment = tiny(store, *SHORT)
    _, link = viewer._catch_up([], print, shown=experiment, rebuild=False)
    Projection(experiment).update()
    client, first = mlflow_runs(experiment)
    Projection(more := grown(experiment, "seeds=[1]", "sweep.labeller=[oracle, none]")).update()

    found = client.get_experiment_by_name("tiny")
    (key,) = parse_qs(link.partition("?")[2])["viewStateShareKey"]
    view = json.loads(json.loads(found.tags[f"mlflow.sharedViewState.{key}"])["state"])
    shown = client.search_runs([found.experiment_id], view["searchFilter"])
    assert {run.data.tags["pbrl.members"] for run in shown} == {"2"}
    assert len(shown) == len(more.spec.conditions) > 1
    for chart in view["compareRunCharts"]:
        assert all(chart["metricKey"] in run.data.metrics for run in shown)
    assert client.get_run(first[PARENT].info.run_id).info.run_name == f"outdated: {PARENT}"


def test_a_run_s_params_are_those_of_its_own_task(store):
    Projection(experiment := tiny(store, "tasks={fish-swim: {steps: 160}, cheetah-run: }")).update()
    steps = {name: run.data.params["steps"] for name, run in mlflow_runs(experiment)[1].items()}
    assert (steps["fish-swim/oracle/seed-0"], steps["cheetah-run/oracle"]) == ("160", "140")


@pytest.mark.parametrize("whose", ["the store's", "the user's"])
def test_a_run_that_is_made_longer_has_one_final_return(store, monkeypatch, whose):
    def steps(name, key):
        return [point.step for point in client.get_metric_history(runs[name].info.run_id, key)]

    if whose == "the user's":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", location.sqlite_uri(store / "mlflow.db"))
    Projection(experiment := finished_copy(store, *SHORT)).update()
    client, runs = mlflow_runs(experiment)
    client.set_tag(runs[f"{PARENT}/seed-0"].info.run_id, "verdict", "mine")
    Projection(experiment := grown(experiment, "steps=120")).update()
    runs = mlflow_runs(experiment)[1]
    assert steps(f"{PARENT}/seed-0", "return/final") == steps(PARENT, "return/final_mean") == [120]
    assert steps(f"{PARENT}/seed-0", "return/eval") == steps(PARENT, "return/eval_mean") == [80]
    assert runs[f"{PARENT}/seed-0"].data.tags["verdict"] == "mine"
    assert_projected_once(experiment)


@pytest.mark.slow
def test_a_running_tensorboard_shows_each_point_of_a_second_export_once(tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    monkeypatch.setattr(folder, "_write_learned", lambda *_: None)
    experiment, out = finished_copy(tmp_path, *SHORT), tmp_path / "out"
    (path,) = folder.export(experiment, out, tensorboard=True)["tensorboard"]
    board = EventAccumulator(str((out / path).parent)).Reload()
    index = folder.export(experiment := grown(experiment, "steps=120"), out, tensorboard=True)
    for key in ("return/true", "return/final"):
        steps = [event.step for event in board.Reload().Tensors(key)]
        assert steps == [step for step, _ in series(experiment, key)]
    with_points = [each for each in out.rglob("events.*") if each.stat().st_size]
    assert [out / each for each in index["tensorboard"]] == with_points
    assert folder.export(experiment, out, tensorboard=True) == index


def certificate(path):
    """One file with a key and its self-signed certificate, for the loopback address."""
    x509 = pytest.importorskip("cryptography.x509")
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    valid = datetime.datetime(2000, 1, 1), datetime.datetime(2200, 1, 1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    signed = draft.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path.write_bytes(
        key.private_bytes(pem, form, serialization.NoEncryption()) + signed.public_bytes(pem)
    )
    return str(path)


class AsksForPassword(BaseHTTPRequestHandler):
    def do_GET(self):
        is_known = self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:pw').decode()}"
        self.send_response(200 if is_known else 401)
        self.send_header("Content-Length", "0")
        self.end_headers()


def test_a_server_is_asked_with_the_certificates_and_the_file_that_mlflow_uses(
    tmp_path, monkeypatch
):
    pem = certificate(tmp_path / "both.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    context.load_cert_chain(pem)
    context.verify_mode = ssl.CERT_REQUIRED
    with HTTPServer(("127.0.0.1", 0), AsksForPassword) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"https://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MLFLOW_TRACKING_SERVER_CERT_PATH", pem)
        assert "does not answer" in location.outside_trouble()
        monkeypatch.setenv("MLFLOW_TRACKING_CLIENT_CERT_PATH", pem)
        assert "answers 401" in location.outside_trouble()
        (tmp_path / ".mlflow").mkdir()
        (tmp_path / ".mlflow/credentials").write_text(
            "[mlflow]\nmlflow_tracking_username = me\nmlflow_tracking_password = pw\n"
        )
        assert location.outside_trouble() is None
        server.shutdown()
