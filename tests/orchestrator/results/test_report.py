"""`pbrl report`, and the tables that notebooks read."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PolyCollection
from matplotlib.text import Text

import pbrl_api
from orchestrator.lifecycle.submission import submit
from orchestrator.results.frames import Results
from orchestrator.results.report import control, figures
from orchestrator.results.report.control import behaviours, labels_and_votes
from orchestrator.results.tracking.attachments import Attachments
from orchestrator.results.tracking.projection import Projection
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from tests.commands import ROOT, mlflow_runs
from tests.support import STUDY, drive, finished, tiny
from workers.stages import training

SHORT = ("steps=80", "rounds.count=1")


@pytest.fixture
def report(pbrl, drawn, no_films):
    """Of the store in this folder, without MLflow or pictures. Gives the JSON and the page."""

    def call(*arguments):
        code, out, _ = pbrl("report", *arguments, "--store", ".", "--json")
        assert code == 0
        written = json.loads(out)
        return written, Path(written["report"]).read_text()

    return call


def test_the_smoke_study_gives_table_1_and_every_figure(tmp_path, empty_mlflow, monkeypatch, drawn):
    @contextmanager
    def tracked_here(experiment, say):
        yield
        Projection(experiment).update()

    monkeypatch.setattr("orchestrator.results.tracking.tracker.tracked", tracked_here)
    monkeypatch.setattr(Attachments, "results", lambda *_: None)
    monkeypatch.setattr(behaviours, "MOST_STRIPS", 2)
    drawn |= {*(f"figure{number}" for number in range(2, 9)), "figure7-column", "score-intervals"}
    small = ["steps=80", "episode_steps=20", "chunk_steps=10", "checkpoint_steps=40"]
    small += ["explore={random_steps: 20, entropy_steps: 20}", "eval_episodes=1"]
    small += ["rounds={every: 20, segment_steps: 5}", "sac={width: 8, batch: 8, reset_updates: 2}"]
    drive(stored := submit(LocalStore(tmp_path), read_spec("smoke-study", changes=small)))
    shutil.copy(empty_mlflow, tmp_path)
    experiment = pbrl_api.load("smoke-study", store=tmp_path)
    page = experiment.report(out := tmp_path / "out").read_text()
    for number in range(2, 9):
        assert (out / f"figure{number}.pdf").read_bytes().startswith(b"%PDF")
        assert (out / f"figure{number}.png").read_bytes().startswith(b"\x89PNG")
    table = pd.read_csv(out / "table1.csv").query("span == 'overall'")
    assert list(table.paper) == [0.82, 0.60, 0.77, 0.71, 0.53, 0.48]
    assert r"\toprule" in (out / "table1.tex").read_text()
    assert "Device: cpu in 18 runs" in page
    assert "The crowd is simulated" in page and "share one exploration" in page
    assert page.index("did best") < page.index('id="figure3"') < page.index("Where do synthetic")
    assert {link[:5] for link in re.findall(r'(?:src|srcset|href)="([^"]*)', page)} == {"data:"}
    client, runs = mlflow_runs(stored)
    attached = client.download_artifacts(runs["walker-walk/oracle"].info.run_id, "report.html")
    assert Path(attached).read_text() == page

    # The tables agree with each other, and with what the stages logged on their own.
    returns, pairs, votes = experiment.returns, experiment.pairs, experiment.votes
    drawn = pd.read_csv(out / "figure3.csv").query("task == 'walker-run' and condition == 'oracle'")
    own = (
        returns.query("task == 'walker-run' and condition == 'oracle'").groupby("step").true_return
    )
    assert np.allclose(drawn[["mean", "standard_error"]], own.agg(["mean", "sem"]))
    for name, inches in (("figure7", 6.75), ("figure7-column", 3.25)):
        assert f"/MediaBox [ 0 0 {72 * inches:g} ".encode() in (out / f"{name}.pdf").read_bytes()
    stand = (
        returns[returns.task == "walker-stand"].groupby(["condition", "step"]).true_return.mean()
    )
    ratio = (stand["oracle"] / stand["true-reward"]).mean()
    assert table.normalised_return.iloc[0] == pytest.approx(ratio)
    assert (len(experiment.runs), len(pairs), len(votes)) == (18, 3 * 2 * 2 * 20, 3 * 2 * 20 * 10)
    crowd = pairs[pairs.condition == "simulated-crowd"]
    lefts = (votes.choice == "left").groupby(votes.pair_id).sum()
    assert list(lefts[crowd.pair_id]) == list(crowd.left)
    logged = experiment.metrics.groupby(["metric", "task", "step"]).value.first()
    means = crowd.groupby(["task", "step"])[["matches_oracle", "agreement", "strength"]].mean()
    for column, metric in zip(means, ("oracle_matching", "agreement", "strength"), strict=True):
        assert np.allclose(means[column], logged[f"votes/{metric}"])


@pytest.mark.slow
def test_the_published_bandit_sweep_gives_five_figures_and_says_where_the_authors_err(
    tmp_path, pbrl, drawn
):
    quick = ["seeds=[0]", "bandit={trials: 300, n: [20, 300, 5000]}"]
    for name in ("t1-gaussian", "t1-cubic", "t2-unbiased", "t2-biased", "t3-comparisons"):
        quick.append(f"conditions.{name}.bandit={{trials: 20, n: [200, 20000]}}")
    for crowd, kind in product(("lenient", "uneven", "careless"), ("ratings", "comparisons")):
        quick.append(f"conditions.{crowd}-{kind}.bandit.trials=10")
    quick.append("conditions.t3-comparisons.bandit.trials=3")
    drive(submit(LocalStore(tmp_path / "pbrl-runs"), read_spec("bandit-paper", changes=quick)))
    drawn |= {"theorem1", "theorem2", "theorem3", "theorem4", "mixture"}
    assert pbrl("report", "--out", "out")[0] == 0
    pictures = {path.stem: path.read_bytes() for path in (tmp_path / "out").glob("*.png")}
    assert {name.removesuffix("-column") for name in pictures} == drawn
    assert all(pictures[name].startswith(b"\x89PNG") for name in drawn)
    page = (tmp_path / "out/report.html").read_text()
    assert page.count("contradicts Eq. 10") == 3 and "Every annotator is simulated" in page
    assert page.count("More ratings do not help") == page.count("breaks Condition 3") == 1
    matched = pd.read_csv("out/answers-needed.csv", index_col="ratings").comparisons
    assert matched["lenient-ratings"] == "lenient-comparisons"


def test_a_report_of_nothing_says_why_each_part_is_left_out(tmp_path, report, pbrl):
    assert pbrl("report", "--store", ".")[0] == 2
    tiny(tmp_path, *STUDY)
    written, page = report()
    assert written["report"] == "tiny-report/report.html" and written["files"] == ["report.html"]
    reasons = written["left_out"]
    assert reasons["figure3"] == "no run has finished an episode"
    assert reasons["figure6"] == "no round has been sealed with a crowd's votes"
    assert "paper-table2" in reasons["table2"] and "paper-table3" in reasons["table3"]
    assert "0 of 12 runs" in page and "no run has finished" in page
    assert pbrl_api.load("tiny", store=tmp_path).votes.columns[0] == "task"
    code, _, errors = pbrl("report", "--store", ".", "--out", written["report"])
    assert code == 2 and "--out: cannot write" in errors


@pytest.mark.slow
def test_a_report_names_failed_runs_and_keeps_their_errors_as_text(tmp_path, report, monkeypatch):
    def broken(context):
        assert context.experiment.run_of(context.stage).seed == 0 or context.stage.round < 2, (
            "<script>"
        )
        return (yield from policy(context))

    policy = training.policy
    monkeypatch.setattr(training, "policy", broken)
    drive(tiny(tmp_path, "seeds=0-1", "conditions={a_b: {labeller: noisy}, oracle: {}}"))
    written, page = report("tiny")
    assert "<td>cartpole-swingup/a_b/seed-1</td><td>failed</td>" in page
    assert "&lt;script&gt;" in page and "<script>" not in page
    assert "How do the labels compare?" in page and "So few runs cannot tell" in page
    assert "labeller: none" in written["left_out"]["table1"]
    assert "OpenGL" in written["left_out"]["figure2"] and "figure4.png" in written["files"]
    assert r"a\_b" in (tmp_path / "tiny-report/final-returns.tex").read_text()


@pytest.mark.slow
def test_a_study_s_report_has_the_ablations_that_reuse_its_votes(tmp_path, report):
    small = (*STUDY, "tasks=walker-walk", "seeds=[0]", "rounds.count=1")
    finished(tmp_path, *small)
    conditions = {
        "true-reward": {"labeller": "none"},
        "oracle": {"rounds.match": "crowd"},
        "crowd": {"labeller": "simulated-crowd"},
        "lowest": {"labeller": "simulated-crowd", "rounds.pick": "lowest-agreement"},
    }
    finished(tmp_path, *small, "reuse=tiny", f"conditions={json.dumps(conditions)}", name="more")
    assert "From more: done" in report("tiny", "--out", "out")[1]
    second, third = (pd.read_csv(tmp_path / f"out/table{number}.csv") for number in (2, 3))
    assert list(second.paper) == [0.69, 0.87] and list(third.paper) == [0.87, 0.49]
    assert list(third.condition) == ["crowd (simulated)", "lowest (simulated)"]
    after = pbrl_api.load("more", store=tmp_path).returns.query("step > 40")
    means = after.pivot(index="step", columns="condition", values="true_return")
    expected = means[["oracle", "crowd"]].div(means["true-reward"], axis=0).mean()
    assert list(second.normalised_return) == pytest.approx(list(expected))


@pytest.mark.slow
def test_a_report_on_control_tasks_does_not_import_cvxpy():
    modules = "orchestrator.results.report.output, orchestrator.results.report.control"
    script = f"import sys, {modules}; assert 'cvxpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_python_runs_a_spec_and_gives_its_tables(untracked_shell, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", untracked_shell.environment["PYTHONPATH"])
    spec = pbrl_api.spec("bandit", seeds=[4], bandit={"trials": 2, "n": [30]})
    runs = pbrl_api.run(spec, store=untracked_shell.store, executor="inline").runs
    assert set(zip(runs.seed, runs.state, strict=True)) == {(4, "done")}


def test_a_spec_from_python_is_checked_as_a_file_is(tmp_path):
    changes = {"sac": {"lr": 3e-5}, "labeller": "human", "instructions": "yes: é\n#"}
    spec = pbrl_api.spec("smoke", seeds=np.arange(3), **changes)
    resolved = pbrl_api.plan(spec, store=tmp_path)
    settings = resolved["spec"]["conditions"]["human"]
    assert resolved["runs"] == 3
    assert (settings["sac.lr"], settings["instructions"]) == (3e-5, "yes: é\n#")
    with pytest.raises(pbrl_api.Error, match='did you mean "walker-walk"'):
        pbrl_api.spec(tasks=["walker-wlak"])
    with pytest.raises(pbrl_api.Error, match="more than 1,000 seeds"):
        pbrl_api.spec(seeds=range(10**12))


@pytest.mark.parametrize("ends", [(0.125, 8), (20, 90), (2000, 50_000), (20, 2000)])
def test_the_numbers_along_a_logarithmic_axis_do_not_overlap(ends):
    points = pd.DataFrame({"panel": ["one", "two"]})
    figure = figures.Plot(points, lambda axes, _: axes.semilogx(ends, ends), "x", "y").figure()
    figure.draw_without_rendering()
    low, high = figure.axes[0].get_xlim()
    labels = figure.axes[0].get_xticklabels(which="both")
    shown = [each for each in labels if each.get_text() and low <= each.get_position()[0] <= high]
    spans = sorted(tuple(each.get_window_extent().intervalx) for each in shown)
    assert len(spans) >= 2 and all(left[1] < right[0] for left, right in pairwise(spans))


@pytest.mark.slow
def test_a_plain_comparison_opens_with_its_result_and_replaces_an_earlier_report(tmp_path, report):
    finished(tmp_path, "conditions={true-reward: {labeller: none}, oracle: {}}", *SHORT)
    (out := tmp_path / "out").mkdir()
    for name in ("figure5.csv", "figure6.png"):  # The user's own.
        (out / name).touch()
    written, page = report("tiny", "--out", "out")
    assert {path.name for path in out.iterdir()} == {
        *written["files"],
        "figure5.csv",
        "figure6.png",
    }
    assert re.findall("<h2>(.*?)<", page)[:3] == ["Result", "Learning curves", "Final returns"]
    assert not re.search(
        r"(Figure|Table) \d|crowd", re.sub('base64,[^"]*|<details>.*', "", page, flags=re.S)
    )

    tiny(tmp_path, name="empty")
    report("empty", "--out", "out")
    assert {path.name for path in out.iterdir()} == {"report.html", "figure5.csv", "figure6.png"}


def test_a_page_that_is_not_one_of_our_reports_is_not_written_over(tmp_path, pbrl, drawn):
    tiny(tmp_path / "pbrl-runs")
    (page := tmp_path / "report.html").write_text("<p>Mine")
    code, _, errors = pbrl("report", "--out", ".")
    assert code == 2 and "is not part of an earlier output" in errors
    assert page.read_text() == "<p>Mine"


@pytest.mark.slow
def test_figures_have_readable_type_lines_that_differ_in_grey_and_no_violins_of_two_values(
    tmp_path,
):
    study = control.REPORT.study(
        Results(finished(tmp_path, *STUDY, "tasks=cartpole-swingup", *SHORT))
    )
    figure = control.REPORT.overview(study).figure(figures.COLUMN_WIDTH)
    figure.draw_without_rendering()
    strengths = labels_and_votes.first_strengths(study).figure()
    assert min(text.get_size() for text in figure.findobj(Text)) >= 8
    assert "2 runs each" in figure.axes[0].get_xlabel()
    looks = (figures.look(place) for place in range(figures.MOST_SHOWN))
    assert len({(each["marker"], each["linestyle"]) for each in looks}) == figures.MOST_SHOWN
    assert not strengths.findobj(PolyCollection)
