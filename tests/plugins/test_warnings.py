"""Knowing when the reward is wrong."""

import json

import numpy as np
import pytest

from orchestrator.experiments import logs
from orchestrator.results.tracking.projection import Projection
from pbrl.queries import QUERIES
from pbrl.rewards import alarms
from tests.commands import mlflow_runs
from tests.support import finished

LEARNS = (
    "tasks=my_parts:Slider",
    "steps=1600",
    "checkpoint_steps=400",
    "explore={random_steps: 400, entropy_steps: 0}",
    "sac={width: 32, batch: 32, lr: 3e-3, discount: 0.8, policy_every: 2, target_rate: 0.05}",
    "rounds={count: 3, every: 400, pairs: 100, query: uniform}",
    "reward={width: 32, lr: 1e-2, batch: 50, epochs: 10}",
    "reed.objective=none",
)


def test_misleading_teachers_raise_the_warnings_everywhere_and_a_sound_one_none(
    shell, pbrl, only_metrics_in_mlflow
):
    conditions = json.dumps(
        {"oracle": {"labeller": "oracle"}}
        | {name: {"teacher.mistake_rate": rate} for name, rate in (("inverted", 1), ("coin", 0.5))}
    )
    changes = (*LEARNS, "labeller=mistake", f"conditions={conditions}")
    experiment = finished(shell.store, *changes)
    sound, inverted, coin = json.loads(pbrl("status", "tiny", "--json")[1])["runs"]
    assert sound["final_return"] > -20 and not sound["warnings"]
    assert "warning" not in "".join(logs.lines(experiment, run="oracle"))
    (gamed,), chance = inverted["warnings"], coin["warnings"][0]
    assert "while true return fell" in gamed and "near chance" in chance
    assert "".join(logs.lines(experiment, run="inverted")).count("true return fell") == 1

    Projection(experiment).update()
    tags = {k.partition("/")[2]: v.data.tags for k, v in mlflow_runs(experiment)[1].items()}
    assert "pbrl.warning" not in tags["oracle"] | tags["oracle/seed-0"]
    assert tags["inverted/seed-0"]["pbrl.warning"] == gamed
    assert tags["coin"]["pbrl.warning"] == "see seed-0"
    assert pbrl("report")[0] == 0
    for shown in (pbrl("status")[1], (shell.folder / "tiny-report/report.html").read_text()):
        assert gamed in shown and chance in shown


@pytest.mark.parametrize(
    ("rounds", "query", "warns"),
    [
        ([(0.5, 59)], "uniform", False),
        ([(0.53, 100)], "uniform", True),
        ([(0.54, 100)], "uniform", False),
        ([(0.59, 200)], "uniform", True),
        ([(0.61, 200)], "uniform", False),
        ([(0.4, 100)], "disagreement", False),
        ([(0.56, 200)], "disagreement", False),
        ([(0.55, 200)], "disagreement", True),
        ([(0.5, 1000)], "entropy", False),
        ([(0.5, 100)], "information", False),  # A learner without a posterior stakes nothing.
        ([(0.5, 200)], "information", True),
        ([(0.5, 79, 0, 4)], "information", False),
        ([(0.7, 40, 1.6, 2), (0.7, 40, 1.6, 2)], "information", True),
        ([(0.5, 40, 1.7, 2), (0.5, 40, 1.7, 2)], "information", False),
        ([(0.8, 10), (0.5, 100)], "uniform", True),
        ([(0.65, 400), (0.1, 400)], "uniform", False),
    ],
)
def test_accuracy_is_pooled_over_the_latest_rounds(rounds, query, warns):
    assert bool(alarms.near_chance(rounds, QUERIES[query].difficulty)) == warns


def test_ties_put_off_the_warning_of_informative_pairs():
    rounds, difficulty = [(0.5, 150, 0, 4)], QUERIES["information"].difficulty
    assert alarms.near_chance(rounds, difficulty, ties=70)
    assert not alarms.near_chance(rounds, difficulty, ties=71)


def test_only_a_clear_fall_under_a_clear_climb_is_gaming():
    generator, up = np.random.default_rng(0), np.linspace(0, 30, 100)
    hill, dip = 30 - abs(up - 15) * 2, np.where(up < 27, 10 * up, 240)

    def warned(true, learned):
        noises = generator.normal(size=(50, 2, 100))
        return sum(bool(alarms.reward_hacking(true + a, learned + b)) for a, b in noises)

    assert warned(-up, up) == warned(hill - 1000, up) == 50
    assert warned(up, up) == warned(-up, -up) == warned(dip, up) == 0
    assert warned(0, up) <= 3
