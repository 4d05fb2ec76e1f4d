"""What is hidden from those whom results are shared with, and what is not."""

import errno
from pathlib import Path

import pytest

from orchestrator.errors import Denied
from orchestrator.experiments.experiment import all_experiments, open_experiment
from orchestrator.lifecycle.submission import submit
from orchestrator.store.redaction import Redactor, has_secret_argument, redacted
from pbrl.settings import Settings
from pbrl.settings.keys import flatten, unflatten
from tests.support import tiny, tiny_spec

SECRET_NAMES = """api_key apiKey APIKEY openai_key key key2 hf_token token password db_passwd
client_secret aws_access_key_id credentials auth webhook_url jwt db_pw"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_an_argument_that_is_named_like_a_secret_is_hidden(name):
    assert redacted(f"args.labeller.{name}", "hunter") == "[hidden]"
    assert redacted(f"args.labeller.{name}", 123456) == "[hidden]"


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ({"X-Api-Key": "abc", "Accept": "*/*"}, {"X-Api-Key": "[hidden]", "Accept": "*/*"}),
        ([{"auth": ["ann", "abc"]}, 3], [{"auth": ["[hidden]", "[hidden]"]}, 3]),
        ("https://ann:p@s/s@host/v1", "https://[hidden]@host/v1"),
        ("redis://:abc@host:6379", "redis://[hidden]@host:6379"),
        ("https://host/a.pt?X-Amz-Signature=abc&b=c", "https://host/a.pt?[hidden]"),
        ("host=db password=abc port=1", "host=db password=[hidden] port=1"),
        ('{"token": "abc"}', '{"token": "[hidden]"}'),
        ("sim --token abc --fps 30", "sim --token [hidden] --fps 30"),
        (["--api-key", "abc", "--fps", "30"], ["--api-key", "[hidden]", "--fps", "30"]),
        (["--token=abc", "arm"], ["--token=[hidden]", "arm"]),
        ("Authorization: Basic YW5uOmFiYw==", "Authorization: Basic [hidden]"),
        ("curl -H 'X-Api-Key: abc'", "curl -H 'X-Api-Key: [hidden]'"),
        ("sk-proj-0123456789abcdefgh", "[hidden]"),
        ("/home/ann/My Models/arm.xml", "[hidden]/arm.xml"),
        ("/home/ann", "[hidden]"),
        ({"/home/ann/a.csv": 1}, {"[hidden]/a.csv": 1}),
        ("--in=/home/ann/a.csv", "--in=[hidden]/a.csv"),
        ("file:///home/ann/a.csv", "file:[hidden]/a.csv"),
        ("sqlite:////home/ann/a.db", "sqlite:[hidden]/a.db"),
    ],
)
def test_secrets_and_paths_are_found_inside_any_argument(value, shown):
    assert redacted("args.task.option", value) == shown


def test_what_says_how_a_result_came_about_is_shown():
    arguments = {
        "max_tokens": 4096,
        "token_size": 4096,
        "obs_key": "state",
        "use_auth": True,
        "low_pass": 0.3,
        "api_key": None,
        "weights": "models/arm.pt",
        "url": "http://127.0.0.1:8000/v1",
        "question": "Left and/or right? Aim for 2 m/s, or 1 / 2 of that.",
        "widths": [64, 64],
        "command": "sim --use-auth --obs-key state -H 'Content-Type: text/plain'",
    }
    flat = flatten(Settings()) | {f"args.task.{name}": each for name, each in arguments.items()}
    assert {key: redacted(key, value) for key, value in flat.items()} == flat


def test_a_message_loses_the_secrets_and_paths_that_it_quotes(monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "from-the-shell")
    settings = unflatten({"args.task.token": "a.b", "args.task.file": "/home/ann/My Arm/arm.xml"})
    message = (
        "gym:Arm/oracle/seed-0: a.b and from-the-shell cannot open '/home/ann/My Arm/arm.xml' "
        "(/home/ann/code/arm.py:7)"
    )
    assert Redactor([settings])(message) == (
        "gym:Arm/oracle/seed-0: [hidden] and [hidden] cannot open '[hidden]/arm.xml' "
        "([hidden]/arm.py:7)"
    )


@pytest.mark.parametrize(
    "value",
    ["postgres://ann:swordfish@db/runs", "user=ann password=swordfish", "--token swordfish"],
)
def test_a_message_loses_a_secret_that_it_quotes_out_of_a_longer_value(value):
    redact = Redactor([unflatten({"args.task.server": value})])
    assert redact("the server refuses swordfish") == "the server refuses [hidden]"


def test_a_message_loses_a_folder_whose_name_has_a_space(tmp_path, monkeypatch):
    (folder := tmp_path / "Ann Smith").mkdir()
    monkeypatch.chdir(folder)
    assert Redactor([])(f"failed ({folder}/arm.py, line 7)") == "failed ([hidden]/arm.py, line 7)"


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("api_key", "abc", True),
        ("options", {"auth": [123456]}, True),
        ("server", "https://ann:abc@host/v1", True),
        ("command", ["sim", "--token", "abc"], True),
        ("api_key", "", False),
        ("max_tokens", 4096, False),
        ("weights", "/home/ann/arm.pt", False),
    ],
)
def test_only_a_secret_counts_as_a_secret_argument(name, value, is_secret):
    assert has_secret_argument(unflatten({f"args.labeller.{name}": value})) == is_secret


def judge(segments, true_reward, generator, api_key=""):
    return (true_reward[:, 0].sum(1) > true_reward[:, 1].sum(1)).astype(float)


def test_a_secret_argument_closes_its_experiment_to_other_accounts(tmp_path):
    def is_open(name):
        return bool((tmp_path / "experiments" / name).stat().st_mode & 0o077)

    judged, secret = f"labeller={__name__}:judge", "args.labeller.api_key=hunter2"
    store = tiny(tmp_path, judged, secret, name="new").store
    tiny(tmp_path, judged, "conditions={a: {}}", name="extended")
    (tmp_path / "experiments/extended").chmod(0o755)
    open_experiment(store, "extended")
    assert not is_open("new") and is_open("extended")

    more = "conditions={a: {}, b: {args.labeller.api_key: hunter2}}"
    submit(store, tiny_spec(judged, more, name="extended"), extend=True)
    assert not is_open("extended")

    (tmp_path / "experiments/new").chmod(0o755)  # As a copy, or an earlier release, has it.
    open_experiment(store, "new")
    assert not is_open("new")


def test_another_account_s_closed_experiment_is_left_out_of_a_listing(tmp_path, monkeypatch):
    store, _ = (tiny(tmp_path, name=name).store for name in ("ours", "theirs"))
    read_bytes = Path.read_bytes

    def as_another_account(path):  # No permission stops root, who may be running the tests.
        if "theirs" in path.parts:
            raise PermissionError(errno.EACCES, "Permission denied")
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", as_another_account)
    found, damaged = all_experiments(store)
    assert [each.name for each in found] == ["ours"] and not damaged
    with pytest.raises(Denied, match=r"theirs/experiment\.json: Permission denied"):
        open_experiment(store, "theirs")
