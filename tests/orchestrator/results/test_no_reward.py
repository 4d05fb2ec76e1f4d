"""A task that has no reward shows no return anywhere, and is still judged by its success."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import pbrl_api
from orchestrator.experiments import display
from orchestrator.experiments.status import read_status
from orchestrator.results.report.output import write_curves
from tests.orchestrator.results.test_success import Coin, Quiet, Silent, lines
from tests.support import finished


class Unpaid:
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, None, *rest


class UnpaidCoin(Unpaid, Coin):
    pass


class UnpaidQuiet(Unpaid, Quiet):
    pass


class UnpaidSilent(Unpaid, Silent):
    pass


def prefers_left(segments, true_reward, generator):
    return [1.0] * len(true_reward)


COIN, QUIET, SILENT = (f"{__name__}:Unpaid{name}" for name in ("Coin", "Quiet", "Silent"))


@pytest.fixture(scope="module")
def unpaid(tmp_path_factory):
    changes = (f"tasks=[{COIN}, {QUIET}, {SILENT}]", f"labeller={__name__}:prefers_left")
    return finished(tmp_path_factory.mktemp("store"), *changes, "seeds=[1]", "eval_episodes=8")


def test_the_terminal_has_no_return(unpaid, pbrl):
    status, store = read_status(unpaid), ("--store", str(unpaid.store.root))
    assert "return" not in lines(display.overview(status))[1] + lines(display.results(status))[0]
    coin, _, silent = (row.split()[5] for row in lines(display.results(status))[1:])
    assert (coin, silent) == (f"{status.runs[0].final_success:.0%}", "-")
    (listed,) = json.loads(pbrl("list", *store, "--json")[1])["experiments"]
    assert listed["results"] == [] and listed["runs_done"] == 3
    assert "return" not in pbrl("logs", "tiny", *store)[1]


def test_the_tables_keep_the_episodes_without_their_true_returns(unpaid):
    loaded = pbrl_api.load("tiny", store=unpaid.store.root)
    returns = loaded.returns
    for column in (loaded.runs.final_return, returns.true_return, loaded.pairs.left_return):
        assert len(column) and column.isna().all()
    assert list(returns[returns.task == COIN].step) == list(range(20, 141, 20))
    # While it explores there is no learned return either, so a silent failure leaves no trace.
    quiet = returns[returns.task == QUIET]
    assert list(quiet.step) == list(range(60, 141, 20)) and set(quiet.success) == {0, 1}


def test_the_report_has_success_rates_and_says_why_it_has_no_returns(unpaid, pbrl, drawn):
    code, out, _ = pbrl("report", "--store", str(unpaid.store.root), "--json")
    assert code == 0
    written = json.loads(out)
    for part in ("figure3", "final-returns", "final-intervals", "improvement", "scores", "table1"):
        assert written["left_out"][part] == "the task has no reward"
    assert list(pd.read_csv("tiny-report/final-success.csv").task) == [COIN, QUIET]
    page = re.sub('base64,[^"]*', "", Path(written["report"]).read_text())
    assert "reached a final success rate of" in page and "no return to report" in page
    assert "final return of" not in page and not re.search(r"\bnan\b", page, re.IGNORECASE)
    assert write_curves(unpaid)
