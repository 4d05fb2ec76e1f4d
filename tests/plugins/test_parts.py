"""Users' own teachers, queries and reward networks."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from orchestrator.errors import BadInput
from orchestrator.labelling import sealed
from orchestrator.lifecycle import trials
from orchestrator.lifecycle.submission import submit
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from tests.commands import mlflow_runs, tiny_arguments
from tests.labelling import table
from tests.plugins.test_environments import PARTS
from tests.support import (
    TINY,
    conditions_of,
    drive,
    finished,
    outcome,
    series,
    stages,
    tiny,
    tiny_spec,
)

PLAIN = "reed.objective=none"


def test_the_manual_s_examples_run_on_ray_as_they_do_inline(shell, tmp_path):
    changes = [each for each in TINY if not each.startswith(("tasks", "reward", "reed"))]
    changes.append("reward={batch: 4, epochs: 2}")
    status = shell.json("run", "mine.yaml", *(f"--set={each}" for each in changes))
    assert [run["condition"] for run in status["runs"]] == ["my_parts.calm_teacher"] * 2
    drive(inline := submit(LocalStore(tmp_path / "b"), read_spec("mine.yaml", changes=changes)))
    experiment = shell.experiment("mine")
    assert outcome(experiment) == outcome(inline)

    client, runs = mlflow_runs(experiment)
    for run in experiment.plan.runs:
        found = {each.path for each in client.list_artifacts(runs[run].info.run_id)}
        assert found == {"policy", "policy.mp4"}
    label = stages(experiment, "label")[0]
    pairs = sealed.pairs(experiment, label, "my_parts:Slider")
    left, right = (pairs.true_reward - 0.2 * pairs.action[..., 0] ** 2).sum(2).T
    assert table(experiment, label.id, "labels")["label"].tolist() == (left > right).tolist()


def test_an_own_query_s_highest_scores_are_asked(tmp_path):
    changes = (f"rounds.query={PARTS}:by_first_action", "rounds.candidates=200")
    experiment = finished(tmp_path, *changes)
    asked = table(experiment, stages(experiment, "propose")[1].id, "pairs")["action"][:, 0, 0, 0]
    rows = [
        table(experiment, s.id, "replay")
        for s in (*stages(experiment, "explore"), stages(experiment, "policy")[0])
    ]
    actions = np.concatenate([each["action"][each["row"] % 20 <= 15] for each in rows])
    assert set(asked) == {actions.max()}


def test_a_class_rates_and_cannot_change_the_segments(tmp_path):
    experiment = finished(tmp_path, f"labeller={PARTS}:Fours", "feedback=rating")
    assert all(4 <= mean <= 5 for _, mean in series(experiment, "labels/mean_rating"))
    assert sealed.pairs(
        experiment, stages(experiment, "label")[0], "cartpole-swingup"
    ).observation.any()


@pytest.mark.slow
def test_a_network_with_dropout_and_buffers_trains_alike_whatever_came_before(tmp_path, pbrl):
    found = []
    for store in ("pbrl-runs", "other"):
        torch.manual_seed(len(store))
        changes = (f"reward.network={PARTS}:Dropping", "reward={crops: 2, bonus: 1}", PLAIN)
        found.append(outcome(experiment := finished(tmp_path / store, *changes)))
    assert found[0] == found[1]
    assert all(spread > 0 for _, spread in series(experiment, "reward/disagreement"))
    (run,) = json.loads(pbrl("export", "--out", "out", "--json")[1])["runs"]
    reward = torch.export.load(f"out/{run['reward']}").module()
    assert b"parts.py" not in (tmp_path / "out" / run["reward"]).read_bytes()
    rows = table(experiment, stages(experiment, "policy")[-1].id, "replay")
    learned = reward(torch.tensor(rows["observation"]), torch.tensor(rows["action"])).sum()
    assert float(learned) == pytest.approx(series(experiment, "return/learned")[-1][1], rel=1e-4)


@pytest.mark.slow
def test_a_network_that_cannot_be_exported_leaves_the_rest(tmp_path, pbrl):
    finished(tmp_path / "pbrl-runs", f"reward.network={PARTS}:Branching", PLAIN)
    index = json.loads(pbrl("export", "--json")[1])
    assert "torch.export cannot follow" in index["left_out"]["cartpole-swingup/oracle/seed-0"]
    assert index["runs"][0]["policy"] and not index["runs"][0]["reward"] and index["data"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (f"labeller={PARTS}:one_number", "one number for each of 3 pairs"),
        (f"labeller={PARTS}:Fours", "a label is 0 to 1"),
        ("labeller=oracel", "or an import path"),
        ("labeller=my_parts:optimistic_query", r"AxisError.*my_parts.py, line \d+"),
        (f"rounds.query={PARTS}:one_number", "one number for each"),
        (f"reward.network={PARTS}:Wide", "one reward for each"),
        (f"reward.network={PARTS}:one_number", "a torch.nn.Module"),
        ("reward.network=mlp", "expected an import path"),
    ],
)
def test_a_part_that_breaks_its_protocol_is_refused(tmp_path, change, said):
    with pytest.raises(BadInput, match=f"^{change.partition('=')[0]}: .*{said}"):
        tiny(tmp_path, change, PLAIN)


@pytest.mark.slow
def test_a_run_tries_its_parts_once_and_gives_their_warnings(pbrl, no_tracker, monkeypatch):
    check = Mock(wraps=trials.check)
    monkeypatch.setattr(trials, "check", check)
    arguments = tiny_arguments(f"tasks={PARTS}:Open", "labeller=none")
    code, printed, errors = pbrl("run", *arguments, "--executor=inline")
    assert (code, check.call_count) == (0, 1) and "no bound" in printed + errors


def test_teachers_of_one_name_in_two_modules_are_two_conditions():
    spec = tiny_spec("sweep.labeller=[a:Teacher, b.c.Teacher]")
    assert {k: v.labeller for k, v in conditions_of(spec).items()} == {
        "a.Teacher": "a:Teacher",
        "b.c.Teacher": "b.c:Teacher",
    }
