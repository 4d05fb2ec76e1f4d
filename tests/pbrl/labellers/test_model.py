"""`labeller: model`, against a stand-in for its endpoint on loopback."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from orchestrator.errors import BadInput
from orchestrator.experiments.status import read_status
from orchestrator.labelling.rounds import Round
from orchestrator.report.control import labellers
from orchestrator.report.control.study import ControlStudy
from pbrl.envs.clips import frames_of
from pbrl.labellers import chat
from pbrl.labellers.model import choice_in
from tests.commands import tiny_arguments
from tests.labelling import cast, go_on, table
from tests.support import drive, finished, stages, tiny, tiny_spec

KEY = "sk-not-to-be-stored"


def completion(text):
    return 200, json.dumps({"choices": [{"message": {"content": text}}]})


def pictures(body):
    parts = [
        each["image_url"]["url"] for each in body["messages"][0]["content"] if "image_url" in each
    ]
    files = (io.BytesIO(base64.b64decode(url.partition(",")[2])) for url in parts)
    return [np.array(Image.open(file), float) for file in files]


def lean(picture):
    """Where its brightness lies, from left to right."""
    return np.average(np.arange(picture.shape[1]), weights=(picture**4).sum((0, 2)))


def prefers_rightmost(body):
    first, second = map(lean, pictures(body))
    return completion(f"Clip 2 is darker than clip 1.\nAnswer: {1 if first > second else 2}")


class Endpoint(ThreadingHTTPServer):
    """It gives the `scripted` answers first, and then those of `usual`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.scripted, self.usual, self.calls = [], prefers_rightmost, []
        url = f"http://127.0.0.1:{self.server_port}/v1/"
        self.spec = (
            "labeller=model",
            f"model={{url: '{url}', name: Org/Tiny, frames: 1}}",
            "page.clip_size=64",
            "rounds.count=1",
        )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.path, self.headers["Authorization"], body))
        scripted = self.server.scripted
        status, text = scripted.pop(0) if scripted else self.server.usual(body)
        if status:  # Or else it hangs up.
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv(chat.KEY_VARIABLE, KEY)
    monkeypatch.setattr(chat, "_FIRST_PAUSE_SECONDS", 0.001)
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_it_sees_both_clips_in_either_order_and_its_votes_are_about_the_pair_s_own_sides(
    endpoint, tmp_path
):
    experiment = finished(tmp_path, *endpoint.spec, "votes_per_pair=3", "instructions=Go right.")
    (stage,) = stages(experiment, "label")
    asked, votes = Round(experiment, stage), table(experiment, stage.id, "votes")
    assert len(endpoint.calls) == 12 and 0 < votes["swapped"].sum() < 12
    for pair in range(4):
        left, right = (lean(frames_of(asked.clip(pair, side), 1)[0] * 1.0) for side in asked.sides)
        (choice,) = set(votes["choice"][votes["pair"] == pair])
        assert abs(left - right) < 0.1 or choice == ("left" if left > right else "right")
    path, authorization, body = endpoint.calls[0]
    assert (path, authorization, body["model"]) == (
        "/v1/chat/completions",
        f"Bearer {KEY}",
        "Org/Tiny",
    )
    assert body["messages"][0]["content"][0]["text"].startswith("Go right.")
    assert list(experiment.plan.runs) == ["cartpole-swingup/model-labelled/seed-0"]
    assert not [path for path in tmp_path.rglob("*.*") if KEY.encode() in path.read_bytes()]


def test_a_resume_pays_only_for_what_is_missing_and_may_go_to_another_address(endpoint, tmp_path):
    endpoint.scripted = [completion("Answer: 1"), completion("Answer: equal"), (401, f"bad {KEY}")]
    experiment = tiny(tmp_path, *endpoint.spec, "model.concurrency=1")
    (said,) = drive(experiment)
    assert "answers 401; check PBRL_MODEL_KEY" in said and KEY not in said
    moved = f"model.url=http://127.0.0.1:{endpoint.server_port}/v2"
    finished(tmp_path, *endpoint.spec, moved)
    assert [path[:3] for path, *_ in endpoint.calls] == ["/v1"] * 3 + ["/v2"] * 2


def test_passing_faults_are_retried_and_refusals_are_cannot_tell(endpoint, tmp_path):
    passing = [(429, ""), (503, ""), (0, ""), (200, "<html>")]
    refusals = [completion(None), completion("I'm sorry."), (400, '{"code": "content_filter"}')]
    endpoint.scripted = passing + refusals
    experiment = finished(tmp_path, *endpoint.spec, "model.concurrency=1")
    choices = table(experiment, stages(experiment, "label")[0].id, "votes")["choice"]
    assert list(choices[:3]) == ["cannot_tell"] * 3 and len(endpoint.calls) == 8


@pytest.mark.parametrize(
    ("answer", "calls", "message"),
    [
        ((500, ""), 3, "answers 500 (tries: 3)"),
        ((404, f"no such model for {KEY}"), 1, "no such model for ..."),
        ((307, ""), 1, "answers 307"),
        (completion("What a nice picture."), 9, "could judge none of the first 9 pairs"),
    ],
)
def test_a_lasting_fault_fails_the_run_after_few_calls(endpoint, tmp_path, answer, calls, message):
    endpoint.usual = lambda _: answer
    drive(experiment := tiny(tmp_path, *endpoint.spec, "model={concurrency: 1, retries: 2}"))
    assert message in read_status(experiment).runs[0].error and len(endpoint.calls) == calls


def test_no_more_calls_are_under_way_than_allowed(endpoint, tmp_path):
    meeting, at_once, peaks = threading.Barrier(2, timeout=60), [], []

    def in_twos(body):
        at_once.append(body)
        meeting.wait()
        peaks.append(len(at_once))
        meeting.wait()
        at_once.pop()
        return completion("Answer: 4")

    endpoint.usual = in_twos
    experiment = finished(tmp_path, *endpoint.spec, "model.concurrency=2", "feedback=rating")
    assert peaks == [2] * 4 and len(pictures(endpoint.calls[0][2])) == 1
    assert (
        table(experiment, stages(experiment, "label")[0].id, "labels")["label"][:4].tolist()
        == [4] * 4
    )


@pytest.mark.parametrize(
    ("reply", "levels", "choice"),
    [
        ("Clip 1 falls.\n**Answer:** 2", None, "right"),
        (" Clip 1.", None, "left"),
        ("The answer is clip 2", None, "right"),
        ("answer: EQUAL.\nBoth lie still.", None, "equal"),
        ("Answer: 1 or 2", None, "cannot_tell"),
        ("Answer: 3", None, "cannot_tell"),
        ("In clip 1 it walks.", None, "cannot_tell"),
        ("Answer: cannot tell", 10, "cannot_tell"),
        ("Answer: 10", 10, "10"),
        ("Answer: 6", 5, "cannot_tell"),
    ],
)
def test_a_reply_is_a_vote_only_if_it_is_plain(reply, levels, choice):
    assert choice_in(reply, levels) == choice


def test_plan_counts_the_calls_and_there_is_no_default_endpoint_or_stored_secret(endpoint, pbrl):
    spec = tiny_arguments(*endpoint.spec, "votes_per_pair=2", "seeds=0-2")
    planned = json.loads(pbrl("plan", *spec, "--json")[1])
    assert (planned["model_calls"], planned["human_votes"], endpoint.calls) == (24, 0, [])
    with pytest.raises(BadInput, match=r"model\.url: is needed"):
        tiny_spec("labeller=model")
    for url in ("http://me:secret@127.0.0.1/v1", "http://127.0.0.1/v1?key=secret"):
        code, _, errors = pbrl("plan", *spec, f"--set=model.url={url}")
        assert code == 2 and "secret" not in errors


def test_its_votes_stand_beside_people_s_and_are_never_taken_for_them(endpoint, tmp_path, pbrl):
    both = "conditions={eye: {labeller: model}, people: {labeller: human}}"
    experiment = go_on(tiny(tmp_path / "pbrl-runs", *endpoint.spec, both, "share_start=true"))
    its = table(experiment, stages(experiment, "label")[0].id, "labels")["label"][:4]
    cast(experiment, [("right", "left")[int(label)] for label in (*its[:3], 1 - its[3])], "ann")
    found = labellers.side_by_side(ControlStudy(go_on(experiment)))
    assert found.against.tolist() == ["the oracle", "the oracle", "people"]
    assert found.iloc[2][["condition", "pairs", "matching"]].tolist() == [
        "eye (model-labelled)",
        4,
        0.75,
    ]
    assert pbrl("export", "--run=eye", "--out=out")[0] == 0
    assert set(pd.read_parquet(next(tmp_path.glob("out/*/eye/votes.parquet"))).annotator) == {
        "model:Org/Tiny"
    }


def by_its_frames(segments, true_reward, generator):
    assert segments.frames.shape[1:] == (2, 3, 32, 32, 3)
    left, right = segments.frames[:, :, -1].sum((2, 3, 4)).T
    return (left > right).astype(float)


def test_a_user_s_teacher_can_ask_for_frames(tmp_path):
    spec = (f"labeller={__name__}:by_its_frames", "teacher.frames=3", "page.clip_size=32")
    experiment = finished(tmp_path, *spec, "rounds.count=1")
    (stage,) = stages(experiment, "label")
    asked = Round(experiment, stage)
    sums = [
        [frames_of(asked.clip(pair, side), 1).sum() for side in asked.sides] for pair in range(4)
    ]
    assert table(experiment, stage.id, "labels")["label"][:4].tolist() == [a > b for a, b in sums]
