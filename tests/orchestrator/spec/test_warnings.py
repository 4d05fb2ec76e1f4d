"""`plan` says when no episode can finish."""

import json

import pytest

from orchestrator.spec.files import presets
from orchestrator.spec.reader import read_spec
from tests.commands import tiny_arguments
from tests.support import finished, series, tiny_spec


@pytest.mark.parametrize(
    ("changes", "said", "returns_at"),
    [
        (["episode_steps=41"], "logged at all", []),
        (["episode_steps=40", "rounds.every=30", "steps=100"], "logged after exploration", [40]),
        (["episode_steps=40"], None, [40, 80, 120]),
    ],
)
def test_plan_warns_just_if_training_logs_no_return(pbrl, tmp_path, changes, said, returns_at):
    warnings = json.loads(pbrl("plan", *tiny_arguments(*changes), "--json")[1])["warnings"]
    assert [said in warning for warning in warnings] == ([True] if said else [])
    returns = series(finished(tmp_path / "store", *changes), "return/true")
    assert [step for step, _ in returns] == returns_at


def test_the_warning_names_the_conditions_that_it_is_about():
    (warning,) = tiny_spec("conditions={fine: {}, cut: {checkpoint_steps: 10}}").warnings
    assert "more than 10 of its 20 steps" in warning and warning.endswith("(in cut)")


@pytest.mark.parametrize("preset", presets())
def test_no_preset_has_a_warning(preset):
    assert read_spec(preset).warnings == ()


def test_checkpoints_leave_room_for_a_whole_episode_unless_the_user_sets_them():
    changes = ["labeller=none", "episode_steps=30_000"]
    spec = read_spec("laptop", changes=changes)
    assert (spec.all_settings()[0].checkpoint_steps, spec.warnings) == (30_000, ())
    assert read_spec("laptop", changes=[*changes, "checkpoint_steps=20_000"]).warnings
