"""A task's success, from its `info` to status, tables, curves, `play` and MLflow."""

import io
import shutil
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from rich.console import Console

import pbrl_api
from orchestrator.experiments import display
from orchestrator.experiments.status import read_status
from orchestrator.results.export import playback
from orchestrator.results.frames import Results
from orchestrator.results.report.control import REPORT, results
from orchestrator.results.tracking.projection import Projection
from tests.commands import mlflow_runs
from tests.support import finished

COIN, QUIET, SILENT = (f"{__name__}:{name}" for name in ("Coin", "Quiet", "Silent"))
SMALL = ("labeller=none", "eval_episodes=4", "reed.objective=none")


class Coin(gymnasium.Env):
    """A toss decides each episode. A win pays 1, and is a success, at the third step alone."""

    observation_space = Box(0, 1, (1,))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.toss, self.steps = self.np_random.random(1, np.float32), 0
        return self.toss.copy(), {}

    def step(self, action):
        self.steps += 1
        wins = bool(self.steps == 3 and self.toss[0] < 0.5)
        return self.toss.copy(), float(wins), False, False, self.info(wins)

    def info(self, wins):
        return {"success": wins}


class Quiet(Coin):
    def info(self, wins):
        return {"is_success": True} if wins else {}


class Silent(Coin):
    def info(self, wins):
        return {}


@pytest.fixture(scope="module")
def coin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    return finished(folder, *SMALL, f"tasks={COIN}", "seeds=0-2", "eval_every=60")


@pytest.fixture(scope="module")
def silent(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("store"), *SMALL, f"tasks={SILENT}")


def lines(renderable):
    console = Console(file=io.StringIO(), width=200)
    console.print(renderable)
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


def test_the_tables_have_a_success_wherever_the_coin_paid(coin):
    loaded = pbrl_api.load("tiny", store=coin.store.root)
    returns, evaluations, runs = loaded.returns, loaded.evaluations, loaded.runs
    assert list(returns.success) == list(returns.true_return) and set(returns.success) == {0, 1}
    assert list(evaluations.success) == list(evaluations.true_return)
    assert list(evaluations.seed) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert list(evaluations.step) == [60, 120, 140] * 3
    assert list(evaluations.final) == [False, False, True] * 3
    assert list(runs.final_success) == list(runs.final_return)
    as_json = read_status(coin).to_json()["runs"]
    assert [run["final_success"] for run in as_json] == list(runs.final_return)


def test_the_terminal_shows_success_rates(coin):
    def with_rates(*rates):
        runs = zip(status.runs, rates, strict=True)
        return replace(status, runs=[run._replace(final_success=rate) for run, rate in runs])

    status = read_status(coin)
    _, header, *rows = lines(display.overview(with_rates(0.0, 0.75, None)))
    assert header == "run phase step return success labels left"
    assert [row.split()[4] for row in rows] == ["0%", "75%", "-"]
    # The standard deviation is 0.5, and 0.5 / sqrt(3) is 0.29.
    assert lines(display.results(with_rates(0.0, 0.5, 1.0)))[1].endswith(" 50% ± 29%")
    assert lines(display.results(with_rates(None, 0.5, None)))[1].endswith(" 50% (reported by 1)")


def test_play_says_which_episodes_succeeded(coin):
    played = playback.play(coin, "seed-0", None, 10, None, 64)
    wins = [paid == 1 for paid in played["returns"]]
    assert played["successes"] == wins and 0 < sum(wins) < 10
    assert played["success_rate"] == sum(wins) / 10
    assert f"of which {sum(wins)} succeeded ({sum(wins)}0%)" in playback.describe(played)


def test_the_curves_are_the_seeds_mean_success_in_training_and_in_evaluation(coin):
    study = REPORT.study(Results(coin))
    drawn = {
        "".join(axes.get_title().split()): axes.lines[0]
        for axes in REPORT.overview(study).figure().axes
    }
    assert len(drawn) == 4
    for when, table in (("training", "returns"), ("evaluation", "evaluations")):
        paid = getattr(study.results, table).groupby("step").true_return.mean()
        line = drawn[f"{COIN}successin{when}"]  # Long titles are broken into lines.
        assert list(line.get_xdata()) == list(paid.index)
        assert list(line.get_ydata()) == pytest.approx(list(paid))
    figure = pbrl_api.load("tiny", store=coin.store.root).figure("figure3")
    assert [axes.get_title() for axes in figure.axes] == [COIN]


@pytest.mark.parametrize("which", ["coin", "silent"])
def test_only_a_report_with_success_and_evaluations_mentions_them(
    which, request, pbrl, tmp_path, drawn, no_films
):
    store = request.getfixturevalue(which).store.root
    code, said, _ = pbrl("report", "--store", str(store), "--out", str(tmp_path / "out"))
    assert code == 0
    for name in ("success-curves.png", "evaluation-curves.png", "final-success.csv"):
        assert (tmp_path / "out" / name).exists() == (which == "coin")
    assert "Success" not in said and "Evaluations" not in said  # Nor are they said to be left out.


def test_a_task_that_reports_no_success_shows_none(silent):
    status = read_status(silent)
    assert lines(display.overview(status))[1] == "run phase step return labels left"
    assert lines(display.results(status))[0].endswith("standard error")
    played = playback.play(silent, "seed-0", None, 2, None, 64)
    assert (played["successes"], played["success_rate"]) == (None, None)
    assert playback.describe(played).endswith("in 2 episodes")
    study = REPORT.study(Results(silent))
    assert study.results.returns.success.isna().all()
    assert [axes.get_title() for axes in REPORT.overview(study).figure().axes] == [SILENT]


@pytest.mark.slow
def test_silence_is_failure_if_a_task_speaks_only_when_solved(tmp_path):
    quiet = finished(tmp_path, *SMALL, f"tasks={QUIET}", "seeds=0-3", "eval_episodes=1")
    study = REPORT.study(Results(quiet))
    returns, finals = study.results.returns, study.results.runs.final_return
    assert list(returns.success) == list(returns.true_return)
    assert set(finals) == {0, 1}
    assert list(results.final_success(study).success_rate) == [finals.mean()]


def test_mlflow_s_parent_has_the_mean_and_standard_error_of_each(coin, empty_mlflow, monkeypatch):
    monkeypatch.setattr(
        "orchestrator.results.tracking.attachments.Attachments.results", lambda *_: None
    )
    shutil.copy(empty_mlflow, coin.store.root)
    Projection(coin).update()
    parent = mlflow_runs(coin)[1][f"{COIN}/true-reward"].data.metrics
    metrics = pbrl_api.load("tiny", store=coin.store.root).metrics
    for key in ("return/eval", *(f"success/{k}" for k in ("train", "per_stage", "eval", "final"))):
        last = metrics[metrics.metric == key].groupby("seed").value.last()
        found = (parent[f"{key}_mean"], parent[f"{key}_se"])
        assert found == pytest.approx((last.mean(), last.sem())), key
