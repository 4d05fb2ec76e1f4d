"""A command that is refused changes nothing, in a folder and on S3."""

import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Barrier, Event

import pytest

from orchestrator.errors import BadInput
from orchestrator.experiments import locks
from orchestrator.experiments.sessions import begin_session
from orchestrator.labelling import imports
from orchestrator.lifecycle import forks, submission
from orchestrator.store.base import open_store, overlapped
from orchestrator.system import live
from testbed import services
from tests.commands import tiny_arguments
from tests.labelling import HUMAN, cast, opened_copy, the_round
from tests.support import tiny_spec
from workers.commands import launch
from workers.executors import cluster_jobs
from workers.executors.jobs_api import JobOutcome
from workers.service.server import Service

RECORD = "experiments/{}/experiment.json"


@pytest.fixture(scope="module")
def study_store(tmp_path_factory):
    experiment = opened_copy(tmp_path_factory.mktemp("study"))
    cast(experiment, ["left", "right"], "ann")
    return experiment.store


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def study(request, user, study_store, monkeypatch):
    """The user, with an open round that has two votes, in either kind of store."""
    if request.param == "s3":
        request.getfixturevalue("s3_server")
        monkeypatch.setenv("XDG_CACHE_HOME", str(user.store.root / "cache"))
        user.store = open_store(f"s3://{services.BUCKET}/{uuid.uuid4().hex}")
        monkeypatch.setenv("PBRL_STORE", user.store.uri)
    files = contents(study_store)
    overlapped(user.store, lambda key: user.store.write(key, files[key]), files)
    return user


def contents(store):
    return {key: store.read(key) for key in store.keys("experiments") if not key.endswith(".lock")}


def test_of_two_extensions_at_once_the_refused_one_leaves_no_trace(study, monkeypatch):
    begin, coordinate, tried = launch.begin_session, launch._coordinate, Event()
    acquire, rivals = locks._acquire, []

    def rival():
        return submission.submit(study.store, tiny_spec(*HUMAN, "steps=200"), extend=True)

    def acquiring(*arguments):
        tried.set()
        return acquire(*arguments)

    def with_a_rival(*arguments, **options):  # It comes after the record is saved.
        monkeypatch.setattr(locks, "_acquire", acquiring)
        rivals.append(threads.submit(rival))
        assert tried.wait(60)
        return begin(*arguments, **options)

    def after_the_rival(*arguments):
        with pytest.raises(BadInput, match="already running"):
            rivals[0].result()
        coordinate(*arguments)

    monkeypatch.setattr(launch, "begin_session", with_a_rival)
    monkeypatch.setattr(launch, "_coordinate", after_the_rival)
    with ThreadPoolExecutor(1) as threads:
        study.run(*HUMAN, "steps=160", extend=True)
    assert study.runs(key="steps") == [160]


def test_an_extension_that_finds_its_port_taken_is_not_stored(study):
    before = contents(study.store)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ("--extend", "--executor=inline", f"--port={taken.getsockname()[1]}")
        said = study("run", *tiny_arguments(*HUMAN, "steps=160"), *flags, code=2)
    assert "cannot listen" in said and contents(study.store) == before


def test_of_two_forks_to_one_name_one_is_stored_whole(study, monkeypatch):
    together, holding = Barrier(2), locks.holding
    monkeypatch.setattr(locks, "holding", lambda *both: (together.wait(60), holding(*both))[1])
    with ThreadPoolExecutor(2) as threads:
        tries = {
            epochs: threads.submit(forks.fork, study.open(), "new", 0, [f"reward.epochs={epochs}"])
            for epochs in (7, 9)
        }
    (winner,) = (epochs for epochs, fork in tries.items() if not fork.exception())
    assert "exists" in str(tries[7 if winner == 9 else 9].exception())
    stored = study.open("new")
    assert stored.id == tries[winner].result().id
    assert [each.reward.epochs for each in stored.spec.settings.values()] == [winner]


def test_a_fork_that_has_lost_its_record_keeps_its_name_and_its_votes(study):
    study("fork", "tiny", "new", "--round=0")
    study.resume("new")
    cast(study.open("new"), ["left"], "bo")
    written = study.store.read(RECORD.format("new"))
    study.store.delete(RECORD.format("new"))
    before = contents(study.store)
    assert "pbrl repair new" in study("fork", "tiny", "new", "--round=0", code=1)
    assert "pbrl repair new" in study.run("sac.width=4", name="new", code=1)
    assert [each["state"] for each in study.json("list")["experiments"]][-1] == "damaged"
    assert "experiment.json is missing" in study("repair", "new", code=1)
    assert contents(study.store) == before
    assert "Repaired" in study("repair", "new", "--yes")
    assert study.store.read(RECORD.format("new")) == written
    assert [vote.annotator for vote in the_round(study.open("new")).raw] == ["bo"]


@pytest.mark.parametrize(
    ("place", "has_backup"), [(700, True), (11, True), (700, False), (40, False)]
)
def test_a_record_with_a_flipped_bit_is_restored(study, place, has_backup):
    key = RECORD.format("tiny")
    written = study.store.read(key)  # At 11 is the number of its format, and at 40 its checksum.
    study.store.write(key, written[:place] + bytes([written[place] ^ 2]) + written[place + 1 :])
    if not has_backup:
        study.store.delete_folder("experiments/tiny/backup")
    assert "Repaired" in study("repair", "tiny", "--yes")
    assert study.store.read(key) == written and len(the_round(study.open()).raw) == 2
    assert "as it was written" in study("repair", "tiny")


def test_a_record_that_is_lost_for_good_is_said_to_be_and_only_delete_frees_the_name(study):
    study.store.delete(RECORD.format("tiny"))
    study.store.delete_folder("experiments/tiny/backup")
    before = contents(study.store)
    assert "is lost" in study("repair", "tiny", "--yes", code=1)
    study.run(code=1)
    assert "2 human votes" in study("delete", "tiny", code=2) and contents(study.store) == before
    study("delete", "tiny", "--yes")
    assert not contents(study.store)


def test_an_experiment_that_takes_votes_is_not_deleted(study):
    with live.private_server() as redis, closing(Service(study.open(), redis)):
        assert "taking votes" in study("delete", "tiny", "--yes", code=2)
        assert len(the_round(study.open()).raw) == 2
    stale = study.open()
    pair = the_round(stale).pair_id(0)
    study("delete", "tiny", "--yes")
    Path("votes.csv").write_text(f"pair_id,annotator,choice\n{pair},bo,left\n")
    with pytest.raises(BadInput, match="no experiment"):
        imports.import_votes(stale, "votes.csv", None)
    assert not contents(study.store)


@pytest.mark.parametrize("name", ["tiny", "new"])
def test_a_spec_that_a_coordinator_elsewhere_refuses_is_taken_back(study, name):
    spec, before = tiny_spec(*HUMAN, "steps=160", name=name), contents(study.store)
    with pytest.raises(BadInput, match="no GPU"):  # noqa: SIM117
        with submission.handing_on(study.store, spec, extend=True):
            assert study.runs(name, "steps") == [160]
            raise BadInput("no GPU")
    assert contents(study.store) == before

    with pytest.raises(BadInput), submission.handing_on(study.store, spec, extend=True) as stored:
        begin_session(stored, []).renew(ended=True)  # Another command has got in between.
        raise BadInput("already running")
    assert study.runs(name, "steps") == [160]


class Cluster:
    """Its jobs are refused at once, or else begin a session and end."""

    def __init__(self, address, experiment=None):
        self.address, self._experiment = address, experiment

    def submit(self, job, *_):
        if self._experiment:
            begin_session(self._experiment, [], job=job).renew(ended=True)

    def alive(self, job):
        return False

    def outcome(self, job):
        return JobOutcome(BadInput.exit_code, "head", "\nerror: no GPU")


def test_a_cluster_that_refuses_a_job_is_not_where_resume_goes_next(study):
    def hand_over(cluster, workers):
        cluster_jobs.hand_over(study.open(), cluster, cluster_jobs.JobOptions(workers), print)

    with pytest.raises(BadInput, match="no GPU"):
        hand_over(Cluster("http://refusing"), workers=9)
    assert cluster_jobs.last_submission(study.open()) is None

    hand_over(Cluster("http://working", study.open()), workers=2)
    before = contents(study.store)
    with pytest.raises(BadInput, match="no GPU"):
        hand_over(Cluster("http://refusing"), workers=9)
    assert contents(study.store) == before
    submitted = cluster_jobs.last_submission(study.open())
    assert (submitted.address, submitted.flags) == ("http://working", {"workers": 2})
