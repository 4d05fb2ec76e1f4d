"""Rounds whose segments are rated: by teachers, on the page, and through files."""

import csv
import json
from contextlib import closing

import numpy as np
import pytest

import pbrl_api
from orchestrator.errors import BadInput
from orchestrator.experiments.metrics import stored_points
from orchestrator.experiments.status import read_status
from orchestrator.labelling.overview import overview
from orchestrator.labelling.rounds import read_rounds
from orchestrator.labelling.vote_files import read_votes
from orchestrator.results.frames import Results
from orchestrator.results.report.control import findings, labels_and_votes
from orchestrator.results.report.control.study import ControlStudy
from orchestrator.store.schemas import Vote
from orchestrator.system import live
from tests.labelling import Person, cast, go_on, link, opened, table, the_round
from tests.support import drive, finished, series, tiny, tiny_spec
from workers.service.server import Service

pytestmark = pytest.mark.slow

RATED = "feedback=rating"


def test_one_spec_compares_ratings_and_preferences_at_equal_budgets(tmp_path):
    sweep = "sweep={feedback: [preference, rating], labeller: [biased, simulated-crowd]}"
    changes = (sweep, "share_start=true", "votes_per_pair=3", "rating.levels=10")
    experiment = finished(tmp_path, *changes)
    assert {run.labels for run in read_status(experiment).runs} == {8}
    results = pbrl_api.load("tiny", store=tmp_path)
    assert results.ratings.groupby("condition").votes.sum().to_dict() == {
        "rating_biased": 0,
        "rating_simulated-crowd": 24,
    }
    assert results.ratings.label.between(1, 10).all() and len(results.pairs) == 16
    run = "cartpole-swingup/rating_simulated-crowd/seed-0"
    assert len(series(experiment, "votes/krippendorff_alpha", run)) == 2
    assert not series(experiment, "votes/fleiss_kappa", run)
    study = ControlStudy(Results(experiment))
    panels = labels_and_votes.ratings(study).figure().axes
    assert [len(axes.lines[0].get_xdata()) for axes in panels] == [8, 8]
    said = {each.heading: each.paragraphs for each in findings.findings(study)}
    assert "that of preference_biased" in said["cartpole-swingup, rating_biased"][0]


def test_a_sweep_leaves_out_what_a_kind_of_feedback_ignores():
    sweep = (
        "sweep={feedback: [preference, rating], rating.levels: [3, 9], teacher.rationality: [2]}"
    )
    assert list(tiny_spec(sweep, "labeller=noisy").conditions) == [
        "preference_teacher.rationality-2.0",
        "rating_rating.levels-3",
        "rating_rating.levels-9",
    ]


def test_comparisons_are_not_held_against_an_oracle_that_rates(tmp_path):
    conditions = "conditions={stars: {feedback: rating}, noisy: {labeller: noisy}}"
    said = {
        each.heading: each.paragraphs
        for each in findings.findings(ControlStudy(Results(finished(tmp_path, conditions))))
    }
    assert said["cartpole-swingup, noisy"][1].startswith("No condition")


def test_equal_ratings_teach_nothing_and_fail_the_run(tmp_path):
    said = drive(experiment := tiny(tmp_path, RATED, "rating.top=1000"))
    assert read_status(experiment).state == "failed" and "no reward to learn" in said[-1]


@pytest.mark.parametrize(
    "change",
    ["labeller=mistake", "rounds.query=entropy", "teacher.noise_degree=2", "rating.levels=11"],
)
def test_what_ratings_cannot_do_is_refused(change):
    with pytest.raises(BadInput, match=f"^{change.partition('=')[0]}: "):
        tiny_spec(RATED, change)


def test_people_rate_under_quotas_and_training_goes_on(tmp_path):
    experiment = opened(tmp_path, RATED, "votes_per_pair=2", "page.check_every=1")
    stage = the_round(experiment).stage
    with live.server() as redis, closing(Service(experiment, redis)):
        a, b, c = (Person(link(experiment, name)) for name in "abc")
        (item, _), clip = a.ask("next", {})["items"], a.clips(a.tickets()[0])[0]
        assert item["levels"] == 5 and "Rate how well" in item["instructions"]
        assert clip == the_round(experiment).clip(int(item["ticket"].split("-")[1]), "left")
        for wrong in ("left", "6", "0"):
            assert (
                a.raw("vote", {"ticket": item["ticket"], "choice": wrong, "seconds": 1})[0] == 400
            )
        done = [
            who.work(lambda t, k=k: str(k + int(t.split("-")[1])))
            for k, who in ((1, a), (2, b), (1, c))
        ]
    assert list(map(len, done)) == [4, 4, 0]
    assert not any(vote.swapped or vote.check for vote in the_round(experiment).raw)
    go_on(experiment)
    assert table(experiment, stage.id, "labels")["label"][:4].tolist() == [1.5, 2.5, 3.5, 4.5]
    logged = {point.key: point.value for point in stored_points(experiment, stage)}
    assert logged["votes/krippendorff_alpha"] == pytest.approx(17 / 24)


def test_ratings_go_out_to_files_and_come_back(tmp_path, pbrl):
    experiment = opened(tmp_path / "pbrl-runs", RATED, "votes_per_pair=2")
    cast(experiment, "1234", "a")
    assert pbrl("label", "export", "tiny", "--out", "out")[0] == 0
    rows = list(csv.DictReader((tmp_path / "out/pairs.csv").read_text("utf-8-sig").splitlines()))
    assert {(row["right_clip"], row["levels"], row["votes_needed"]) for row in rows} == {
        ("", "5", "1")
    }
    assert len(list((tmp_path / "out/clips").iterdir())) == 4
    for name in ("mturk.html", "label-studio.xml"):
        layout = (tmp_path / f"out/rating-5-{name}").read_text()
        assert 'value="5"' in layout and "right" not in layout

    def sheet(*ratings):
        lines = (f"{row['pair_id']};b;{each}\n" for row, each in zip(rows, ratings, strict=True))
        (tmp_path / "in.csv").write_text("Pair ID;Annotator;Rating\n" + "".join(lines))
        return pbrl("label", "import", "tiny", "in.csv", "--json")

    for bad in ("6", "0", "2,5", "left"):
        code, _, errors = sheet("1", "2", bad, "3")
        assert code == 2 and "line 4" in errors and "a whole number from 1 to 5" in errors
    assert [json.loads(sheet("2", "2,0", "Can't tell", " 5 ")[1])["added"] for _ in "12"] == [4, 0]
    status = json.loads(pbrl("status", "tiny", "--json")[1])["labelling"]
    assert [each["mean_rating"] for each in status["annotators"]] == [2.5, 3]
    stage = the_round(experiment).stage
    labels = table(go_on(experiment), stage.id, "labels")["label"]
    np.testing.assert_array_equal(labels[:4], [1.5, 2, 3, 4.5])
    pbrl("label", "export", "tiny", "--out", "out")
    figures = json.loads(pbrl("agreement", "out/private/ratings.csv", "--json")[1])
    assert figures["krippendorff_alpha"] == pytest.approx(29 / 34)
    assert status["rounds"][0]["krippendorff_alpha"] == pytest.approx(29 / 34)


@pytest.mark.parametrize(
    "text",
    [
        "WorkerId,Input.pair_id,Answer.choice.2,Answer.choice.3\nw,p,false,true\n",
        "INPUT:pair_id\tOUTPUT:choice\tASSIGNMENT:worker_id\np\t3\tw\n",
        '[{"data": {"pair_id": "p"}, "annotations": [{"completed_by": "w", '
        '"result": [{"value": {"rating": 3}}]}]}]',
    ],
)
def test_the_platforms_ratings_are_read(tmp_path, text):
    (tmp_path / "file").write_text(text)
    assert [row[1:4] for row in read_votes(str(tmp_path / "file")).rows] == [("p", "w", "3")]


@pytest.mark.parametrize("shared", ["share_start=false", "share_start=true"])
def test_no_clip_is_asked_twice_in_a_round(tmp_path, shared):
    experiment = opened(tmp_path, "feedback=rating", "rounds={pairs: 15, candidates: 10}", shared)
    starts = table(experiment, the_round(experiment).stage.parents[0], "pairs")["row"]
    assert len(np.unique(starts)) == len(starts) == 20  # Of the 32 that there are.


def test_a_person_s_ratings_on_two_scales_are_not_averaged_together(tmp_path):
    both = "conditions={five: {}, ten: {rating.levels: 10}}"
    rounds = read_rounds(opened(tmp_path, "feedback=rating", both))
    for asked, rating in zip(rounds, "29", strict=True):
        asked.record([Vote(0, "ann", rating, 1.0, "page")])
    (ann,) = overview(rounds, ())["annotators"]
    assert (ann["mean_rating"], ann["mean_rating_by_scale"]) == (None, {5: 2, 10: 9})
