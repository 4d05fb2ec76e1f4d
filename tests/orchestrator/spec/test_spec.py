import json
import subprocess
import sys

import pytest

from orchestrator.spec.files import presets
from orchestrator.spec.kinds import make_plan
from orchestrator.spec.reader import read_spec
from orchestrator.spec.resolved import Spec
from orchestrator.spec.schema import spec_schema
from pbrl.settings.keys import flatten
from tests.commands import ROOT, tiny_arguments
from tests.support import conditions_of, finished_copy, tiny_spec

BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9)
)
BAD = {
    "stepz: 5": 'stepz: unknown key; did you mean "steps"?',
    "sac: {learning: 1}": "sac.learning: unknown key",
    "lr: 3e-4": 'did you mean "sac.lr" or "ppo.lr" or ',
    "tasks: [fish-swim,walker-wlak]": 'tasks[1]: no task "walker-wlak"; did you mean "walker-walk',
    "tasks: []": "tasks: give at least one",
    "tasks: [walker-walk, walker_walk]": "tasks: walker-walk is given twice",
    "steps: many": "steps: should be a valid integer",
    "steps: 1.5": "steps: should be a valid integer",
    "steps: 500,000": "write numbers as",
    "steps: [1]": "steps: expected one value",
    "steps:": "steps: should be a valid integer; got nothing",
    "steps: 1e99": "steps: ",
    "sac: {lr: nan}": "sac.lr: ",
    "sac: {lr: -1}": "sac.lr: should be greater than 0",
    "sac: 3": "sac: is a group",
    "labeller: oracel": "labeller: should be",
    "steps: 100000\nrounds.every: 10000": "rounds.count: round 20 would open at step 200,000",
    "steps: 1000": "steps: 1,000 leaves nothing after exploration",
    "steps: 300001": "steps: 300001 is no multiple of action_repeat",
    "episode_steps: 20": "rounds.segment_steps: a segment of 50 steps is longer than an episode",
    "rounds: {labels: 51}": "rounds.labels: 51 is more than",
    "conditions: {a: {rounds.every: 10000, steps: 100000}}": "(in condition a)",
    "conditions: {a: {seeds: 0-1}}": "conditions.a.seeds: is the same for all",
    "conditions: {../x: {}}": 'conditions: "../x" is not a usable name',
    "conditions: {a: {}, A: {}}": "conditions.a: is given twice",
    "replicates: 0": "replicates: should be greater than or equal to 1",
    "reuse: earlier": "reuse: takes over a shared start",
    "rounds.pick: lowest-agreement": "rounds.pick: needs a crowd",
    "preset: paper-table2\nshare_start: false": "rounds.match: needs the same pairs",
    "sweep: {sac.lr: [1, 1]}": "sweep.sac.lr: 1.0 is given twice",
    "sweep: {crowd.noise: [1, 2]}": "sweep.crowd.noise: would change nothing",
    "name: ../x": 'name: "../x" is not a usable name',
    "preset: labtop": 'did you mean "laptop"?',
    "preset: few-labels": "use fast-100-labels",
    "preset: paper\nlabeller: noisy": "labeller: would change nothing",
    "seeds: 0-999999": "seeds: more than 1,000 seeds",
    "seeds: 1000000": "seeds: 1000000 could be one seed or a count",
    "seeds: [1, 1]": "seeds: 1 is given twice",
    "seeds: [-1]": "seeds: cannot read",
    "seeds: 4-0": "seeds: 4-0 counts down",
    "seeds: 0-999\ncheckpoint_steps: 2": "stages, and the limit is 200,000",
    "steps: 1\nsteps: 2": '"steps" is given again on line 2',
    "sac.lr: 1\nsac: {lr: 2}": "sac.lr: is given twice",
    "sac:\n\tlr: 1": "line 2: not valid YAML",
    "": "a spec is lines of",
    "tasks: &a [*a]": "tasks: nested more than 20 deep",
    "tasks: " + "[" * 1000: "nested more than 20 deep",
    "#" * 300_000: "larger than 256 KB",
    BOMB: "a5: its aliases expand to more than 100,000 values",
}


@pytest.mark.parametrize("text", BAD, ids=lambda text: text[:30])
def test_a_bad_spec_is_refused_by_field_before_anything_starts(pbrl, tmp_path, text):
    (tmp_path / "spec.yaml").write_text(text)
    code, out, errors = pbrl("run", "spec.yaml")
    assert (code, out) == (2, "") and BAD[text] in errors
    assert [path.name for path in tmp_path.iterdir()] == ["spec.yaml"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run smok", 'did you mean "smoke"?'),
        ("run few-labels", "use fast-100-labels"),
        ("run .", "spec: cannot read"),
        ("run smoke --name ../x", "--name: "),
        ("run smoke --set steps", "--set: expected key=value"),
        ("run smoke --set conditions.x.steps=5", "for a NAME of oracle"),
        ("run smoke --store gs://bucket", "--store: "),
        ("resume ../x", "not a usable name"),
        ("status missing", 'no experiment "missing"'),
        ("ui", "no experiment in"),
    ],
)
def test_bad_arguments_are_refused_and_leave_nothing(pbrl, tmp_path, command, message):
    code, _, errors = pbrl(*command.split())
    assert code == 2 and message in errors and not list(tmp_path.iterdir())


CLEAN = "tasks: [walker-walk, cheetah-run]\nseeds: [0, 1, 2]\nsteps: 500000\nsac: {lr: 0.0003}\n"


@pytest.mark.parametrize(
    "typed",
    [
        b"tasks: [walker_walk, cheetah/run]\nseeds: 0-2\nsteps: 5e5\nsac:\n  lr: 3e-4\n",
        b"Tasks: Walker Walk; Cheetah-Run\nSEEDS: 0, 1..2\nsteps: 500_000\nsac.LR: '3E-4'\n",
        ("# Mine\n---\n\n" + CLEAN).replace("\n", " \r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b'{"tasks": ["walker-walk", "cheetah-run"], "seeds": "0-2", "steps":5.0e5, "sac.lr":3e-4}',
    ],
)
def test_a_spec_as_people_type_it_equals_the_clean_one(tmp_path, typed):
    path = tmp_path / "spec.yaml"
    path.write_bytes(typed)
    spec = read_spec(str(path))
    path.write_text(CLEAN)
    assert spec == read_spec(str(path))
    settings = conditions_of(spec)["oracle"]
    assert (spec.seeds, settings.steps, settings.sac.lr) == ((0, 1, 2), 500_000, 0.0003)


def test_a_condition_s_value_beats_the_command_line_s_the_file_s_and_the_preset_s(tmp_path):
    path = tmp_path / "my study.yaml"
    path.write_text(
        "preset: smoke\nsac: {width: 5, batch: 6}\n"
        "conditions: {no: &base {sac.width: 7}, '010': {<<: *base, labeller: skip}, c: {}}"
    )
    spec = read_spec(str(path), changes=["sac.width=9", "conditions.010.sac.batch=3"])
    found = {
        k: (s.sac.width, s.sac.batch, s.labeller, s.steps) for k, s in conditions_of(spec).items()
    }
    assert spec.name == "my-study"
    assert found == {
        "no": (7, 6, "oracle", 1200),
        "010": (7, 3, "skip", 1200),
        "c": (9, 6, "oracle", 1200),
    }


@pytest.mark.parametrize("preset", presets())
def test_a_preset_survives_the_store(preset):
    spec = read_spec(preset)
    assert Spec.from_record(json.loads(json.dumps(spec.to_record()))) == spec


def test_a_spec_without_a_preset_gets_the_defaults_that_the_schema_shows(tmp_path):
    (tmp_path / "spec.yaml").write_text("tasks: [walker-run]")
    (settings,) = read_spec(str(tmp_path / "spec.yaml")).settings.values()
    shown = {key: each["default"] for key, each in spec_schema()["definitions"].items()}
    assert len(shown) > 100 and shown.items() <= flatten(settings).items()


def test_the_graph_is_explore_then_rounds_with_checkpoints_between():
    stages = list(make_plan(tiny_spec()).stages.values())
    index = {stage.id: number for number, stage in enumerate(stages)}
    assert [(s.kind, s.start, s.end, [index[p] for p in s.parents]) for s in stages] == [
        ("explore", 0, 40, []),
        ("propose", 40, 40, [0]),
        ("label", 40, 40, [1]),
        ("reward", 40, 40, [1, 2]),
        ("policy", 40, 80, [0, 3]),
        ("propose", 80, 80, [4, 3]),
        ("label", 80, 80, [5]),
        ("reward", 80, 80, [5, 6, 3]),
        ("policy", 80, 120, [4, 7]),
        ("policy", 120, 140, [8, 7]),
    ]


def test_plan_counts_the_work_and_starts_nothing(pbrl, tmp_path):
    code, out, _ = pbrl("plan", "smoke", "--seeds", "3-5", "--json")
    expected = {"runs": 3, "stages": 30, "steps": 3600, "human_votes": 0}
    assert code == 0 and expected.items() <= json.loads(out).items()
    assert not list(tmp_path.iterdir())


def test_plan_and_run_name_the_method(pbrl, no_tracker):
    arguments = tiny_arguments("sweep={labeller: [none, noisy]}", "reed.objective=contrastive")
    method = "agent sac; learner ensemble with REED; query disagreement; labeller none, noisy"
    assert f"preset smoke; {method}\n" in pbrl("plan", *arguments)[1]
    arguments = tiny_arguments("labeller=none", "steps=60")
    for _ in ("new", "stored"):
        said = pbrl("run", *arguments, "--executor=inline")[1]
        assert "preset smoke; agent sac; labeller none\n" in said


@pytest.mark.slow
@pytest.mark.parametrize("command", ["--help", "status", "plan smoke"])
def test_the_quick_commands_import_nothing_heavy(tmp_path, command):
    finished_copy(tmp_path / "pbrl-runs")
    call = [sys.executable, "-X", "importtime", ROOT / "cli.py", *command.split()]
    log = subprocess.run(call, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "mlflow", "mujoco", "pyarrow", "matplotlib"}


@pytest.mark.parametrize("typed", ["1,5,9", "[1, 5, 9]", " [1,5,9] ", "1 5 9"])
def test_the_option_takes_seeds_as_a_file_spells_them(typed):
    assert read_spec("smoke", seeds=typed).seeds == (1, 5, 9)


@pytest.mark.parametrize(
    ("key", "values"),
    [("args.labeller.api_key", "[sk-one, sk-two]"), ("start.labels", "[/home/a/x, /home/a/y]")],
)
def test_a_swept_secret_or_path_stays_out_of_the_conditions_names(key, values):
    spec = read_spec("smoke", changes=["labeller=mine:teach", f"sweep.{key}={values}"])
    assert list(spec.conditions) == [f"{key}-1", f"{key}-2"]
