"""The paths, keys and columns of the store's format, spelled out. Users' stores depend on them."""

import hashlib
import json
import re

import pyarrow.parquet as pq
import pytest

from orchestrator.errors import BadInput
from orchestrator.experiments.sessions import latest_session
from orchestrator.experiments.status import post, read_status
from orchestrator.labelling import annotators
from orchestrator.lifecycle.submission import submit
from orchestrator.results import stored_report
from orchestrator.spec.reader import read_spec
from orchestrator.store import columns, envelope, records
from orchestrator.store.base import LocalStore
from orchestrator.store.export_schemas import About
from orchestrator.store.schemas import (
    Failure,
    LearningSummary,
    PostedStatus,
    RunSummary,
    Vote,
    VoteBatch,
)
from tests.labelling import cast, go_on, opened
from tests.support import drive, stages

HASH = "[0-9a-f]"
RECORDS = {
    r"(backup/)?experiment\.json": "id created spec plan given forked_from overrides",
    r"commits/.+\.json": (
        "stage attempt files summary warnings seconds started finished versions code device gpu"
    ),
    r"terms/00000\d/lease\.json": (
        "host machine pid process_start started heartbeat ended live notices mlflow job lost"
    ),
    r"terms/000002/failures/attempt-a\.json": "stage attempt reason traceback final time",
    r"terms/000002/stop\.json": "state time",
    r"terms/000002/status\.json": "under status frontier committed_returns",
    r"report\.json": "sha256 stages",
    rf"(backup/)?votes/.+/{HASH}{{32}}\.json": "pairs segments votes",
    rf"people/links/{HASH}{{64}}\.json": (
        "kind name token signing_key created code pairs revoked return_code"
    ),
    rf"(backup/)?people/excluded/{HASH}{{64}}\.json": "annotator excluded time",
}
REWARD = "true_reward/cartpole-swingup"
TABLES = {
    "replay.parquet": (
        f"row episode episode_seed observation action next_observation {REWARD} terminal "
        "truncated pose"
    ),
    "pairs.parquet": f"row observation action {REWARD}",
    "scenes.parquet": "begins shown episode_seed pose observation action",
    "votes.parquet": (
        "pair annotator choice time source swapped seconds check revision reply counted"
    ),
    "labels.parquet": "label",
    "drawn.parquet": "pair label",
    "metrics.parquet": "key step value time",
    "trials.parquet": "value suboptimality error_rate greedy_suboptimality",
}


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    """It has a record of every kind, and a bandit beside it in the store has the trials."""
    made = opened(tmp_path_factory.mktemp("store"), "rounds.count=1", "votes_per_pair=1")
    cast(made, ["left", "right", "left", "equal"], "a")
    session = latest_session(go_on(made))
    session.record_failure(Failure("a stage", "attempt-a", "why", "", final=False, time=1.0))
    session.request_stop("paused")
    post(session, read_status(made))
    stored_report.write(made, "<html>", 1)
    annotators.invite(made, "crowd", ["crowd"])
    annotators.set_excluded(made, "b", True)
    bandit = ["seeds=[0]", "bandit={n: [5], trials: 2}"]
    drive(submit(made.store, read_spec("bandit", name="bandit", changes=bandit)))
    return made


def stored(experiment, pattern):
    """The content of each JSON file whose path matches, read without any of our code."""
    folder = experiment.store.root / "experiments/tiny"
    paths = folder.rglob("*.json")
    matching = [path for path in paths if re.fullmatch(pattern, str(path.relative_to(folder)))]
    assert matching
    return [json.loads(path.read_text()) for path in matching]


def keys(record):
    return " ".join(record)


@pytest.mark.parametrize("pattern", RECORDS)
def test_each_record_has_its_path_its_keys_and_a_checksum(experiment, pattern):
    for file in stored(experiment, pattern):
        digest = hashlib.sha256(json.dumps(file["record"]).encode()).hexdigest()
        assert file == {"format": 2, "sha256": digest, "record": file["record"]}
        assert keys(file["record"]) == RECORDS[pattern]


def test_no_other_record_is_stored(experiment):
    assert len(stored(experiment, ".*")) == len(stored(experiment, "|".join(RECORDS)))


def test_the_records_within_records_have_their_keys(experiment):
    def first(pattern):
        return stored(experiment, pattern)[0]["record"]

    top = first(r"experiment\.json")
    assert keys(top["spec"]) == "name tasks seeds conditions replicates share_start reuse"
    assert top["spec"]["conditions"]["human"]["rounds.pairs"] == 4
    assert keys(top["plan"]) == "runs stages"
    assert keys(top["plan"]["runs"][0]) == "task condition seed replicate"
    assert keys(top["plan"]["stages"][0]) == "id kind runs start end round parents pairs"
    assert keys(first("commits/.*explore.*")["files"]["replay.parquet"]) == "path sha256"
    assert keys(first("votes/.*")["votes"][0]) == (
        "pair annotator choice time source swapped seconds check revision"
    )
    status = first(r".*/status\.json")["status"]
    assert keys(status) == "name state coordinated stages runs code judging"
    assert keys(status["stages"]) == "done total"
    assert keys(status["runs"][0]) == (
        "task condition seed replicate state phase step steps labels last_return final_return "
        "digest seconds_left votes_missing blocked error warnings code_versions final_success "
        "device accuracy agreement"
    )


def test_a_copy_of_the_status_is_read_without_the_keys_that_release_0_1_0_lacks(experiment):
    (record,) = (file["record"] for file in stored(experiment, r".*/status\.json"))
    del record["frontier"], record["committed_returns"], record["status"]["runs"][0]["device"]
    posted = PostedStatus.from_json(record)
    assert posted.frontier is None
    assert [(run.device, run.labels) for run in posted.status.runs] == [(None, 4)]


@pytest.mark.parametrize("file", TABLES)
def test_each_table_has_its_columns_and_they_are_its_schema_s(experiment, file):
    (names,) = {tuple(pq.read_schema(path).names) for path in experiment.store.root.rglob(file)}
    assert sorted(names) == sorted(TABLES[file].split())
    columns.check(file, names)


def test_a_table_with_a_renamed_column_does_not_fit_its_schema():
    with pytest.raises(ValueError, match=r"missing \['label'\], unknown \['labels'\]"):
        columns.check("drawn.parquet", ["pair", "labels"])


def test_a_summary_is_read_with_its_type(experiment):
    (reward,) = stages(experiment, "reward")
    summary = experiment.ledger.summary(reward.id, RunSummary)
    assert (summary.labels, summary.final_return) == (4, None)


def test_a_learning_stage_s_summary_has_the_keys_of_what_it_has_to_tell():
    always = {"sizes": [3, 2], "bounds": [[0], [1]], "digest": "a"}
    assert keys(LearningSummary(**always).to_json()) == "digest alarms sizes bounds"
    results = {"last_return": 0.0, "final_return": 0.0, "final_success": 0.0}
    assert keys(LearningSummary(**always, **results, discrete=True).to_json()) == (
        "digest last_return final_return final_success alarms sizes bounds discrete"
    )


def test_an_export_s_about_json_has_its_keys():
    assert keys(About(action_bounds=[[0], [1]], settings={}).to_json()) == (
        "format experiment task condition labeller action_bounds discrete parts settings"
    )


def test_a_missing_key_reads_as_its_default_and_an_unknown_one_is_passed_over():
    vote = {"pair": 2, "annotator": "a", "choice": "left", "time": 1.5, "source": "page", "x": 0}
    (read,) = VoteBatch.from_json({"votes": [vote]}).votes
    assert read == Vote(2, "a", "left", 1.5, "page", False, None, False, 0)


def test_an_older_format_is_read_and_corrected_as_it_is_and_a_newer_one_is_refused(tmp_path):
    store, old = LocalStore(tmp_path), envelope.wrap({"time": 12.5}, 1)
    store.write("old.json", old)
    assert records.read(store, "old.json") == {"time": 12.5}
    assert envelope.corrected(old.replace(b"12.5", b"17.5")) == old
    store.write("new.json", envelope.wrap({}, 3))
    with pytest.raises(BadInput, match=r"store format 3.*upgrade pbrl"):
        records.read(store, "new.json")
