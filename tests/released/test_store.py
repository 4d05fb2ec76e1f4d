"""A store that a release made still opens, and its experiments can be finished and added to.

New stages are not compared with frozen numbers, since their last bits depend on the type of CPU.
"""

import copy
import hashlib
import json
import signal
import socket
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

import pbrl_api
from orchestrator.experiments.experiment import open_experiment
from orchestrator.lifecycle.spec_text import printed
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from tests.commands import until
from tests.labelling import Person
from tests.released import observations
from tests.released.observations import PENDULUM_DATA
from tests.released.release import (
    FROZEN_EXPORT,
    FROZEN_TABLES,
    INLINE,
    OTHER_EXPORTS,
    RELEASES,
    STORE,
    assert_kept,
    losses,
    pbrl,
    pbrl_json,
)


def stored(*names, state=None):
    """Runs a test for each `release` and `name` of an experiment with such a name, or state."""
    cases = [
        pytest.param(release, name, id=f"{release.folder.name}-{name}")
        for release in RELEASES
        for name, found in release.states.items()
        if name in names or found == state
    ]
    assert cases
    return pytest.mark.parametrize(("release", "name"), cases)


def commits(name):
    """Gives each committed stage's record, by the stage's id."""
    files = (STORE / "experiments" / name / "commits").rglob("*.json")
    records = (json.loads(file.read_text())["record"] for file in files)
    return {record["stage"]: record for record in records}


def committed_files(name):
    """Gives the path and the checksum of each committed file, but for scratch files."""
    data = STORE / "experiments" / name / "data"
    return {
        data / stage / commit["attempt"] / file["path"]: file["sha256"]
        for stage, commit in commits(name).items()
        for file in commit["files"].values()
        if not file["path"].startswith("scratch/")
    }


@contextmanager
def leaving_untouched(name):
    """Checks that the experiment's commits, their files and its votes keep every byte."""
    folder = STORE / "experiments" / name
    paths = [*folder.glob("commits/**/*.json"), *folder.glob("votes/**/*"), *committed_files(name)]
    before = {path: path.read_bytes() for path in paths if not path.is_dir()}
    yield
    assert [path for path, data in before.items() if path.read_bytes() != data] == []


def frozen_status(release, name):
    status = copy.deepcopy(release.expected["experiments"][name]["status"])
    if (release.folder.name, name) == ("0.1.0", "human"):
        # Release 0.1.0 took a lone vote for full agreement. The one pair with two votes is split.
        status["labelling"]["rounds"][0] |= {"fleiss_kappa": -1.0, "mean_agreement": 2**0.5 - 1}
    for use in (use for each in status.get("code", []) for use in each["uses"]):
        del use["named_files"]  # The manual never had it.
    return status


def run_names(status):
    return {(run["task"], run["condition"], run["seed"]) for run in status["runs"]}


def assert_finished(status, frozen):
    """It has the frozen experiment's runs and stages, and all of them are done."""
    total = frozen["stages"]["total"]
    assert_kept({"state": "done", "stages": {"done": total, "total": total}}, status)
    assert run_names(status) == run_names(frozen)
    assert all(run["step"] == run["steps"] for run in status["runs"])


def test_status_is_as_released(release, in_unpacked):
    released = {name: frozen_status(release, name) for name in release.states}
    assert_kept(released, {each["name"]: each for each in pbrl_json("status")["experiments"]})
    for name in release.states:
        assert_kept(released[name], pbrl_json("status", name))
        assert released[name]["state"] in pbrl("status", name)


def test_logs_tell_of_each_commit(release, in_unpacked):
    for name in release.states:
        log = pbrl("logs", name)
        assert len(commits(name)) == frozen_status(release, name)["stages"]["done"]
        assert [stage for stage in commits(name) if stage not in log] == []


def test_tables_are_as_released(release, in_unpacked):
    tables = json.loads(FROZEN_TABLES.read_text())
    for name, expected in release.expected["experiments"].items():
        experiment, today = pbrl_api.load(name), {}
        assert experiment.state == expected["status"]["state"]
        for table, rows in tables[name].items():
            frame = getattr(experiment, table)
            assert len(frame) == expected["rows"][table], (name, table)
            today[table] = observations.table_rows(frame, rows[0]) if rows else []
        assert_kept({name: tables[name]}, {name: today})
        pair_ids = {*experiment.pairs.pair_id, *experiment.ratings.pair_id}
        assert sorted(pair_ids) == expected["pair_ids"]


def test_each_committed_file_has_its_checksum(release, in_unpacked):
    for name in release.states:
        for path, checksum in committed_files(name).items():
            assert hashlib.sha256(path.read_bytes()).hexdigest() == checksum


@stored("rated")
def test_a_damaged_file_is_named(copy_in, name):
    copy_in(name)
    first, second, *_ = (path for path in committed_files(name) if path.stem == "drawn")
    first.write_bytes(second.read_bytes())
    with pytest.raises(pbrl_api.Error, match=first.parent.name):
        _ = pbrl_api.load(name).labels


@stored(state="interrupted")
def test_a_killed_experiment_goes_on_to_its_end(release, copy_in, name):
    """Where the spec has data or former defaults, by running that spec again."""
    by_spec = name in ("bandits", "given-labels", "ending", "ratings")
    command = ("run", f"{name}.yaml") if by_spec else ("resume", name)
    copy_in(name)
    frozen = frozen_status(release, name)
    assert 0 < frozen["stages"]["done"] < frozen["stages"]["total"]
    with leaving_untouched(name):
        assert_finished(pbrl_json(*command, *INLINE), frozen)
    old_points = json.loads(FROZEN_TABLES.read_text())[name]["metrics"]
    points = observations.table_rows(pbrl_api.load(name).metrics, old_points[0])
    assert [point for point in old_points if point not in points] == []


@stored("human", "lagged", state="done")
def test_the_same_spec_again_finds_the_stored_runs(release, copy_in, name):
    copy_in(name)
    before = commits(name)
    with leaving_untouched(name):
        status = pbrl_json("run", f"{name}.yaml", "--no-wait", *INLINE)
    assert_kept(frozen_status(release, name), status)
    assert commits(name) == before


def test_another_spec_under_a_stored_name_is_refused(copy_in):
    copy_in("finished")
    pbrl("run", "finished.yaml", "--set", "sac.lr=0.01", *INLINE, code=2)


@stored("shared", "swept")
def test_extending_by_a_seed_adds_only_that_seed(release, copy_in, name):
    copy_in(name)
    frozen, before = frozen_status(release, name), commits(name)
    with leaving_untouched(name):
        status = pbrl_json("run", f"{name}.yaml", "--seeds", "0-1", "--extend", *INLINE)
    assert status["state"] == "done"
    new_runs = {(task, condition, 1) for task, condition, _ in run_names(frozen)}
    assert run_names(status) == run_names(frozen) | new_runs
    assert_kept(frozen["runs"], [run for run in status["runs"] if run["seed"] == 0])
    added = {stage.rpartition("/")[0] for stage in commits(name).keys() - before.keys()}
    assert added == {f"{task}/{condition}/seed-1" for task, condition, _ in new_runs}


@stored("shared")
def test_a_new_experiment_reuses_every_shared_stage(copy_in, name):
    copy_in(name)
    changes = ("--set", "reuse=shared", "--set", "steps=60", "--set", "rounds.count=1")
    with leaving_untouched("shared"):
        status = pbrl_json("run", "shared.yaml", "--name", "sequel", *changes, *INLINE)
    assert status["state"] == "done"
    old, new = (
        {stage: commit for stage, commit in commits(each).items() if "/seed-" not in stage}
        for each in ("shared", "sequel")
    )
    shared = {stage: commit for stage, commit in old.items() if stage.startswith("shared")}
    assert new.keys() == shared.keys()
    assert_kept(shared, new)
    # One label stage for each of the two tasks and three labellers.
    assert sum(stage.endswith("label") for stage in new) == 6


@contextmanager
def serving(shell, name):
    """Gives the address of the labelling service, on a port that is free here."""

    def listening():
        assert process.poll() is None, process.errors()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = shell.start("label", "serve", name, "--port", port)
    until(listening)
    yield f"http://127.0.0.1:{port}"
    process.send_signal(signal.SIGINT)
    shell.finish(process)


def test_a_half_voted_round_is_finished_through_its_old_links(release, copy_in, new_shell):
    copy_in("human")
    links, tickets = release.expected["links"], release.expected["tickets of bob"]
    at_work = release.expected.get("participant at work", "p1")
    with leaving_untouched("human"):
        with serving(new_shell, "human") as address:
            ann, bob, eve, zed = (Person(address + links[n]) for n in ("ann", "bob", "eve", "zed"))
            participant = Person(address + links["crowd"], at_work)
            for old in tickets:
                assert hashlib.sha256(bob.clips(old["ticket"])[0]).hexdigest() == old["clip"]
                bob.vote(old["ticket"], "left")
            assert zed.raw("next", {})[0] == 404  # That link was revoked.
            assert [len(person.work()) for person in (eve, ann, bob, participant)] == [0, 0, 2, 2]
            assert participant.ask("next", {})["code"] == "THANKS"
        status = pbrl_json("resume", "human", "--no-wait", *INLINE)
    assert_finished(status, frozen_status(release, "human"))
    votes = pbrl_api.load("human").votes.query("round == 2")
    counted = votes.groupby("annotator").counted.sum().to_dict()
    assert counted == {"ann": 4, "bob": 4, "eve": 0, f"prolific:{at_work}": 4}
    choices = votes.query("annotator == 'bob'").set_index("pair_id").choice
    assert [choices[old["pair_id"]] for old in tickets] == [old["left_is"] for old in tickets]


@stored("lagged")
def test_lagged_rounds_are_finished_through_their_old_crowd_link(release, copy_in, new_shell, name):
    copy_in(name)
    with leaving_untouched(name):
        with serving(new_shell, name) as address:
            link = address + release.expected["lagged crowd link"]
            # The first has finished, and the second has answered one of the eight open pairs.
            for participant, left in ((Person(link, "p1"), 0), (Person(link, "p2"), 7)):
                assert len(participant.work()) == left
                assert participant.ask("next", {})["code"] == "THANKS"
        status = pbrl_json("resume", name, "--no-wait", *INLINE)
    assert_finished(status, frozen_status(release, name))
    votes = pbrl_api.load(name).votes.query("counted")
    assert votes.groupby("round").size().to_dict() == {1: 4, 2: 4, 3: 4}


@stored("ending", "ratings")
def test_an_export_of_episodes_that_end_is_fitted_and_started_from(release, copy_in, name):
    (about,) = (OTHER_EXPORTS / name).rglob("about.json")
    labels = pd.read_parquet(about.with_name("labels.parquet")).label.count()
    assert pbrl_json("fit", about.parent)["labels"] == labels > 0
    changes = ("--set", f"start.labels={about.parent}", "--set", "rounds.count=1")
    assert pbrl_json("run", f"{name}.yaml", *changes, *INLINE)["state"] == "done"
    totals = pbrl_api.load(name).metrics.query("metric == 'labels/total'").value
    assert totals.max() == labels + 4


def test_stored_models_export_as_they_did(release, copy_in):
    copy_in("finished")
    pbrl("export", "finished")
    today = Path("finished-export")
    for model, outputs in observations.model_outputs(today).items():
        assert outputs == pytest.approx(release.expected["model outputs"][model], abs=1e-5)
    for file in ("export.json", f"{PENDULUM_DATA}/about.json"):
        assert_kept(*(json.loads((each / file).read_text()) for each in (FROZEN_EXPORT, today)))
    for file in ("labels", "segments", "votes"):
        old, new = (
            pd.read_parquet(each / PENDULUM_DATA / f"{file}.parquet")
            for each in (FROZEN_EXPORT, today)
        )
        assert new[old.columns].to_json() == old.to_json()


@stored("fork")
def test_a_stored_experiment_is_reported(copy_in, name):
    copy_in(name)
    page = Path(pbrl_json("report", name)["report"]).read_text()
    assert "fork of finished" in page and "<img " in page


@stored("finished", "shared")
def test_a_stored_policy_plays_to_its_final_return(release, in_unpacked, name):
    run = frozen_status(release, name)["runs"][-1]
    played = pbrl_json("play", name, "--run", f"{run['task']}/{run['condition']}", "--no-video")
    assert played["mean_return"] == pytest.approx(run["final_return"], rel=1e-3)


def test_a_released_export_still_loads_and_fits(release, copy_in):
    expected, data = release.expected, FROZEN_EXPORT / PENDULUM_DATA
    for model, outputs in observations.model_outputs(FROZEN_EXPORT).items():
        assert outputs == pytest.approx(expected["model outputs"][model], abs=1e-5)
    rewards = observations.wrapped_step(data / "seed-0/reward.pt2")
    assert rewards == pytest.approx(expected["wrapped step"], abs=1e-5)
    fitted = pbrl_json("fit", data)
    assert fitted["labels"] == expected["experiments"]["finished"]["rows"]["labels"]
    assert -1 < observations.wrapped_step(fitted["reward"])[0] < 1


@stored("finished")
def test_a_finished_experiment_goes_on_for_more_rounds_and_is_forked(copy_in, name):
    copy_in(name)
    settings = pbrl_json("plan", f"{name}.yaml")["spec"]["conditions"]["oracle"]
    steps, count = 2 * settings["steps"], settings["rounds.count"] + 1
    longer = ("--set", f"steps={steps}", "--set", f"rounds.count={count}", "--extend")
    with leaving_untouched(name):
        assert "recomputed" in pbrl("fork", name, "branch", "--round", 2, *longer[:-1])
        pbrl("run", f"{name}.yaml", *longer, *INLINE)
    for each in (name, "branch"):
        status = pbrl_json("resume", each, *INLINE)
        assert {(run["state"], run["step"]) for run in status["runs"]} == {("done", steps)}


@pytest.mark.parametrize("repaired", [True, False])
def test_the_votes_of_an_open_round_outlast_the_commits_of_its_pairs(copy_in, repaired):
    copy_in("human")
    before = pbrl_json("status", "human")["labelling"]["rounds"]
    pbrl("label", "export", "human", "--out", "before")
    ordered = sorted((STORE / "experiments/human/commits").rglob("*.json"))
    chosen = max(place for place, path in enumerate(ordered) if path.stem.endswith("propose"))
    if repaired:
        ordered[chosen].write_text("")
        assert "its pairs and its votes are kept" in pbrl("repair", "human", "--yes")
    else:
        for path in ordered[chosen:]:
            path.unlink()
    after = pbrl_json("resume", "human", "--no-wait", *INLINE)["labelling"]["rounds"]
    assert after == before and before[0]["votes"] > 0
    pbrl("label", "export", "human", "--out", "after")
    assert {path.name for path in Path("after").rglob("*.mp4")} == {
        path.name for path in Path("before").rglob("*.mp4")
    }


@pytest.mark.parametrize(
    ("released", "today", "kept"),
    [
        ({"a": 1}, {"a": 1, "b": 2}, True),
        ({"a": None}, {}, False),
        ({"a": {"b": 0.1}}, {"a": {"b": 0.1001}}, False),
        (["a"], ["a", "b"], False),
        ([{"a": 1}], [{"a": 2}], False),
        (False, 0, False),
    ],
)
def test_only_additions_count_as_keeping(released, today, kept):
    assert (not losses(released, today)) == kept


def test_the_printed_spec_of_each_stored_experiment_is_that_experiment(release, in_unpacked):
    store = LocalStore(STORE.resolve())
    for name in release.states:
        stored = open_experiment(store, name)
        text, commands = printed(stored)
        again = read_spec(text.encode())
        if commands:
            assert commands[0].startswith(f"pbrl fork {again.name} {name} ")
            stored = open_experiment(store, stored.forked_from["name"])
        assert not stored.spec.differences(again) + stored.spec.grid_differences(again), name
        assert "will differ" not in text, name
