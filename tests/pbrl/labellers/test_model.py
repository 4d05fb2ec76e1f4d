"""`labeller: model`, against a stand-in for its endpoint on loopback."""

import base64
import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from orchestrator.errors import BadInput
from orchestrator.experiments.status import read_status
from orchestrator.labelling.rounds import Round
from orchestrator.results.frames import Results
from orchestrator.results.report.control import labels_and_votes
from orchestrator.results.report.control.study import ControlStudy
from pbrl.envs.clips import frames_of
from pbrl.labellers import chat
from tests.commands import tiny_arguments
from tests.labelling import cast, go_on, table
from tests.support import drive, finished, stages, tiny, tiny_spec

pytestmark = pytest.mark.slow  # They render clips.

KEY = "sk-not-to-be-stored"


def completion(text, finish="stop"):
    return 200, json.dumps({"choices": [{"message": {"content": text}, "finish_reason": finish}]})


def error(status, message, **more):
    return status, json.dumps({"error": {"message": message, **more}})


def votes_of(experiment):
    return table(experiment, stages(experiment, "label")[0].id, "votes")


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
            "explore={random_steps: 40, entropy_steps: 0}",
            "steps=50",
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
    assert "answers 401 'bad ...'; check PBRL_MODEL_KEY" in said and KEY not in said
    moved = f"model.url=http://127.0.0.1:{endpoint.server_port}/v2"
    finished(tmp_path, *endpoint.spec, moved)
    assert [path[:3] for path, *_ in endpoint.calls] == ["/v1"] * 3 + ["/v2"] * 2


def test_passing_faults_are_retried_and_refusals_are_cannot_tell(endpoint, tmp_path):
    passing = [(429, ""), (503, ""), (0, ""), (200, "<html>"), completion("Answer: 1", "abort")]
    refusals = [completion(None), completion("Answer: 1", "content_filter")]
    endpoint.scripted = [*passing, *refusals, error(400, "Not allowed.", code="content_filter")]
    votes = votes_of(finished(tmp_path, *endpoint.spec, "model={concurrency: 1, retries: 5}"))
    assert list(votes["choice"][:3]) == ["cannot_tell"] * 3 and len(endpoint.calls) == 9
    assert list(votes["reply"][:3]) == ["", "Answer: 1", "Not allowed."]


@pytest.mark.parametrize("cut", [None, "Answer: 1"])  # The second was on its way to 10.
def test_a_reply_that_was_cut_off_is_no_vote_and_the_stop_says_how_to_go_on(
    endpoint, tmp_path, cut
):
    endpoint.scripted = [completion("Answer: 3")]
    endpoint.usual = lambda body: (
        completion(cut, "length") if body["max_tokens"] < 5000 else completion("Answer: 10")
    )
    spec = (*endpoint.spec, "model.concurrency=1", "feedback=rating", "rating.levels=10")
    (said,) = drive(tiny(tmp_path, *spec))
    advice = re.search(r"--set (model\.max_tokens=\d+)", said)[1]
    assert votes_of(finished(tmp_path, *spec, advice))["choice"].tolist() == ["3", "10", "10", "10"]
    assert len(endpoint.calls) == 5


def reasoning_model(body):
    if "max_tokens" in body:
        return error(400, "Unsupported parameter.", param="max_tokens")
    if body.get("temperature", 1) != 1:
        return error(400, "Only 1 is supported.", param="temperature")
    return completion("Answer: 1")


def test_a_reasoning_model_is_asked_in_its_own_terms_once_it_has_refused_ours(endpoint, tmp_path):
    endpoint.usual = reasoning_model
    finished(tmp_path, *endpoint.spec, "model={concurrency: 1, max_tokens: 77}")
    limits = [body.get("max_completion_tokens") for *_, body in endpoint.calls]
    assert limits == [None] + [77] * 5  # Two refusals, and four votes.


def test_a_temperature_that_the_user_chose_is_never_dropped(endpoint, tmp_path):
    endpoint.usual = reasoning_model
    (said,) = drive(tiny(tmp_path, *endpoint.spec, "model.temperature=0.5"))
    assert "Only 1 is supported." in said


def test_each_vote_has_its_reply_but_never_the_key(endpoint, tmp_path):
    replies = ["=Tr\u00e8s bien,\nAnswer: 1", "Half \ud83d", f"I was sent {KEY}", "Answer: equal"]
    endpoint.scripted = list(map(completion, replies))
    experiment = finished(tmp_path, *endpoint.spec, "model.concurrency=1")
    assert Results(experiment).votes.reply.tolist() == [
        replies[0],
        "Half ?",
        "I was sent ...",
        replies[3],
    ]


@pytest.mark.parametrize(
    ("answer", "calls", "message"),
    [
        ((500, ""), 3, "answers 500 (tries: 3)"),
        ((404, f"no such model for {KEY}"), 1, "no such model for ..."),
        ((307, ""), 1, "answers 307"),
        (error(500, "It takes no pictures."), 3, "answers 500 'It takes no pictures.' (tries: 3)"),
        (error(200, "Out of credit."), 3, "answers 'Out of credit.'"),
        (error(401, f"Key {KEY[:5]}***{KEY[-4:]} has expired."), 1, "'Key ... has expired.'"),
        (error(400, "Too large.", param="max_tokens"), 2, "answers 400 'Too large.'"),
        (completion("What a nice picture."), 9, "9 pairs, and its last reply ends 'What a nice"),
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
        return completion(f"Answer: {len(peaks)}")

    endpoint.usual = in_twos
    experiment = finished(tmp_path, *endpoint.spec, "model.concurrency=2", "feedback=rating")
    assert peaks == [2] * 4 and len(pictures(endpoint.calls[0][2])) == 1
    labels = table(experiment, stages(experiment, "label")[0].id, "labels")["label"]
    assert labels[:4].tolist() == [2, 2, 4, 4]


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
    found = labels_and_votes.side_by_side(ControlStudy(Results(go_on(experiment))))
    assert found.against.tolist() == ["the oracle", "the oracle", "people"]
    assert found.iloc[2][["condition", "pairs", "matching"]].tolist() == [
        "eye (model-labelled)",
        4,
        0.75,
    ]
    assert pbrl("export", "--run=eye", "--out=out")[0] == 0
    exported = pd.read_parquet(next(tmp_path.glob("out/*/eye/votes.parquet")))
    assert set(exported.annotator) == {"model:Org/Tiny"}
    assert exported.reply.str.startswith("Clip 2 is darker").all()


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
