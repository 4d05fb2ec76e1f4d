"""Labels that refer to rows, in `start.labels` and in `pbrl fit`."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pbrl_api
from orchestrator.errors import BadInput
from orchestrator.lifecycle import start_files
from orchestrator.lifecycle.forks import fork
from orchestrator.lifecycle.submission import submit
from orchestrator.results.export import offline_fit
from orchestrator.spec.reader import read_spec
from orchestrator.store import tables
from orchestrator.store.base import LocalStore
from pbrl.compute.streams import Streams
from pbrl.data.pairs import Pairs
from pbrl.rewards import held_out
from tests.recordings import copies_of, episodes_table
from tests.support import drive, made_up_rows

PEOPLE = Path(__file__).resolve().parents[4] / "shared/data/people"
HEADER = "left_start,right_start,length,choice,annotator\n"


@pytest.fixture
def files(tmp_path):
    episodes_table().to_parquet(tmp_path / "set.parquet")
    return tmp_path / "set.parquet", tmp_path / "labels.csv"


def started(files, text, task="data", **changes):
    """Each pair's starts with its label, and the warnings."""
    files[1].write_text(text)
    copies = copies_of(files[0], task, **{"start.labels": str(files[1])} | changes)
    found = tables.decode(copies[f"{task}/a/start.labels"].data)
    starts = (1000 * found["observation"][:, :, 0, 0]).round().astype(int).tolist()
    return dict(zip(map(tuple, starts), found["label"], strict=True)), start_files.warnings(copies)


def test_votes_on_a_pair_are_aggregated_whichever_way_round(files):
    votes = "0,30,5,left,a\n30,0,5,Left,b\n0,30,5,right,c\n0,30,5,right,c\n25,60,5,Tie,a\n"
    assert started(files, HEADER + votes) == ({(0, 30): 0, (25, 60): 0.5}, [])
    assert started(files, HEADER + votes, aggregation="share")[0][0, 30] == pytest.approx(1 / 3)


def test_pairs_that_cross_an_end_are_left_out_and_counted(files):
    votes = "25,115,5,left\n26,0,5,left\n0,116,5,right\n0,60,5,can't tell\n"
    labels, (crossing, unsure) = started(files, HEADER + votes)
    assert labels == {(25, 115): 1}
    assert "2 of 4 pairs, with a segment that crosses the end" in crossing and "1 of 4" in unsure


def test_rows_are_those_of_the_file_though_it_has_other_tasks(files):
    episodes_table().assign(task=["other"] * 30 + ["Pendulum-v1"] * 90).to_parquet(files[0])
    labels, (warning,) = started(files, HEADER + "30,70,5,left\n0,70,5,left\n", "gym:Pendulum-v1")
    assert labels == {(30, 70): 1} and "of another task" in warning


def test_their_length_must_be_that_of_the_rounds_only_if_there_are_any(files):
    text = "Choice;Length;Right start;Left start\nright;8;30,0;2\n"
    assert started(files, text, **{"rounds.count": 0})[0] == {(2, 30): 0}
    with pytest.raises(BadInput, match=r"set rounds\.segment_steps to 16, or rounds\.count to 0"):
        started(files, text, action_repeat=2)


def test_a_run_without_rounds_learns_from_them_and_a_fork_must_keep_their_length(
    files, pbrl, no_tracker, monkeypatch
):
    monkeypatch.delenv("PBRL_CODE", raising=False)
    files[1].write_text(f"{HEADER}0,30,8,left\n60,90,8,right\n25,0,8,left\n")
    changes = [
        "data=set.parquet",
        "start.labels=labels.csv",
        "rounds={count: 0, segment_steps: 12}",
    ]
    arguments = ["offline", "--set=agent=none", *(f"--set={change}" for change in changes)]
    assert "left out 1 of 3 pairs" in "".join(pbrl("plan", *arguments)[1:])
    code, out, errors = pbrl("run", *arguments, "--executor=inline")
    assert code == 0 and "left out 1 of 3 pairs" in out + errors, out + errors
    assert pbrl_api.load("offline").runs.labels.tolist() == [2]
    refusal = pbrl("fork", "offline", "asking", "--round=0", "--set=rounds.count=1")[2]
    assert "has segments of 8 rows" in refusal and "labeller of start.labels" in out
    assert "PBRL_CODE" not in os.environ


def test_a_spec_and_a_fork_choose_how_their_votes_are_aggregated(files, tmp_path):
    def labels(experiment):
        return tables.decode(experiment.read_given("data/oracle/start.labels"))["label"].tolist()

    files[1].write_text(f"{HEADER}0,30,5,left,a\n0,30,5,left,b\n0,30,5,right,c\n")
    changes = [f"data={files[0]}", f"start.labels={files[1]}", "rounds.count=0", "agent=none"]
    assert read_spec("offline", changes=[*changes, "labeller=human", "aggregation=dawid-skene"])
    spec = read_spec("offline", changes=[*changes, "aggregation=share"])
    drive(parent := submit(LocalStore(tmp_path), spec))
    assert labels(parent) == [pytest.approx(2 / 3)]
    assert labels(fork(parent, "most", 0, ["aggregation=plurality"])) == [1]
    files[1].unlink()
    with pytest.raises(BadInput, match="aggregation: needs the votes"):
        fork(parent, "too-late", 0, ["aggregation=plurality"])


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("0,120,5,left", "line 3: there is no row 120"),
        ("-1,30,5,left", 'line 3: left_start is "-1"'),
        ("0,1.000,5,left", 'line 3: right_start is "1.000"'),
        ("0,,5,left", 'line 3: right_start is ""'),
        ("0,60,6,left", "line 3: length is 6, and 5 before"),
        ("0,60,5,1", 'line 3: the choice "1" could stand for either side'),
        ("0,30,5,right,A", "line 3: .* answers this pair otherwise"),
    ],
)
def test_a_faulty_line_is_named(files, line, said):
    with pytest.raises(BadInput, match=said):
        started(files, f"{HEADER}0,30,5,left,a\n{line}\n")


@pytest.mark.parametrize(("episode_rows", "least"), [(50, 100), (2000, 60)])
def test_no_step_of_a_held_out_pair_is_fitted(episode_rows, least):
    generator, rows = np.random.default_rng(0), made_up_rows(2000, episode_rows)
    episodes = generator.integers(2000 // episode_rows, size=(500, 2))
    starts = episode_rows * episodes + generator.integers(episode_rows - 19, size=(500, 2))
    steps, times_held = starts[..., None] + np.arange(20), 0
    pairs = Pairs.cut(replace(rows, row=rows.row * 0 - 1), starts, 20)  # As in an earlier export.
    for fitted, held in held_out.folds(held_out.steps_by_content(pairs), generator):
        assert not np.isin(steps[held], steps[fitted]).any() and fitted.sum() > 150
        times_held += held
    assert times_held.max() == 1 and times_held.sum() > least


def test_pairs_that_do_not_overlap_are_each_held_out_once():
    folds = list(held_out.folds(np.arange(600).reshape(100, 2, 3), np.random.default_rng(0)))
    assert [(fitted.sum(), held.sum()) for fitted, held in folds] == [(80, 20)] * 5


def test_a_fit_gives_the_held_out_accuracy_and_ranks_the_episodes(pbrl, monkeypatch):
    monkeypatch.setattr("pbrl.portable.programs.reward_program", lambda *_: b"")
    table = episodes_table(30, 10)
    table.assign(episode="take " + table.episode.astype(str)).to_parquet("set.parquet")
    starts = 5 * np.random.default_rng(0).permutation(60).reshape(30, 2)
    left, right = table.reward.to_numpy()[starts].T
    choice = np.select([left > right, left < right], ["left", "right"], "equal")
    lines = [f"{a},{b},5,{said}" for (a, b), said in zip(starts, choice, strict=True)]
    Path("labels.csv").write_text(HEADER + "\n".join([*lines, "8,20,5,left"]))

    fitted = json.loads(pbrl("fit", "set.parquet", "--labels=labels.csv", "--json")[1])
    with pytest.warns(match="left out 1 of 31"):
        assert pbrl_api.fit("set.parquet", "labels.csv", reward={"learner": "bayesian"}) == fitted
    assert fitted["labels"] == 30 and fitted["held_out_accuracy"] > 0.85
    assert "left out 1 of 31 pairs" in offline_fit.describe(fitted)
    ranked = pd.read_csv(fitted["episodes"]).episode.str.removeprefix("take ").astype(int)
    earned = table.groupby("episode").reward.mean()[ranked]
    assert np.corrcoef(earned, -np.arange(30))[0, 1] > 0.95
    assert "needs --labels FILE" in pbrl("fit", "set.parquet")[2]


@pytest.mark.outside_data
@pytest.mark.skipif(not PEOPLE.exists(), reason=f"people's labels are not in {PEOPLE}")
def test_the_crowd_s_labels_on_the_door_are_predicted_on_unseen_rows():
    problem = offline_fit.read(PEOPLE / "door/episodes.parquet", PEOPLE / "door/labels.csv")
    assert "left out 661 of 2,000 pairs" in problem.warnings[0]
    few = offline_fit.Problem(
        problem.data[:150], problem.steps[:150], problem.settings, problem.actions, None
    )
    model, unseen = next(offline_fit.trials(few, Streams(0, "offline")))
    assert model.accuracy(unseen) > 0.75
