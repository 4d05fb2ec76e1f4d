"""What a release offered is still offered. Later releases may add to it, and change none of it."""

import shutil
from pathlib import Path

import pytest

from tests.released import observations
from tests.released.release import RELEASES, STORE, assert_kept, losses


def test_there_is_a_release_to_compare_with():
    assert RELEASES


def test_commands_keep_their_arguments_and_options(release):
    released, today = release.surface["commands"], observations.commands()
    # Its only argument takes several names, and so still takes one.
    assert today["pbrl report"]["argument 1"]["type"] == "list"
    today["pbrl report"]["argument 1"]["type"] = released["pbrl report"]["argument 1"]["type"]
    assert_kept(released, today)


def test_the_python_api_keeps_its_names_signatures_and_columns(release, in_unpacked):
    assert_kept(release.surface["python"], observations.python_api())


def test_presets_keep_their_values(release, in_unpacked):
    surface, released, today = release.surface, {}, {}
    for name, preset in surface["presets"].items():
        base = surface["defaults"] | preset["settings"]
        conditions = {condition: base | own for condition, own in preset["conditions"].items()}
        released[name] = preset["grid"] | {"conditions": conditions}
        today[name] = observations.preset(name)
    assert_kept(released, today)


@pytest.mark.parametrize("output", observations.OUTPUTS)
def test_outputs_keep_their_keys_files_and_columns(release, copy_in, output):
    observe, experiments = observations.OUTPUTS[output]
    copy_in(*experiments)
    assert_kept(release.surface["outputs"][output], observe())


def test_mlflow_gets_the_same_names_from_old_and_new_stages(release, copy_in, empty_mlflow):
    copy_in("interrupted")
    Path("modules/mlflow.py").unlink()  # This switches MLflow on again.
    shutil.copy(empty_mlflow, STORE)
    assert_kept(release.surface["mlflow"], observations.mlflow_names())


@pytest.mark.parametrize(
    ("released", "today", "kept"),
    [
        ({"a": 1}, {"a": 1, "b": 2}, True),
        (["a"], {"a", "b"}, True),
        ({"a": None}, {}, False),
        ({"a": {"b": 0.1}}, {"a": {"b": 0.1001}}, False),
        (["a", "b"], {"a"}, False),
        (["a"], ["a", "b"], False),
        ([{"a": 1}], [{"a": 2}], False),
        (False, 0, False),
    ],
)
def test_only_additions_count_as_keeping(released, today, kept):
    assert (not losses(released, today)) == kept
