"""`tasks` as a mapping from each task to its own settings."""

import json

import pytest

from orchestrator.errors import BadInput
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle import in_process
from orchestrator.lifecycle.forks import fork
from orchestrator.lifecycle.submission import submit
from orchestrator.results.frames import Results
from orchestrator.results.report.control import results
from orchestrator.results.report.control.study import ControlStudy
from orchestrator.results.report.output import _settings
from orchestrator.spec.kinds import make_plan
from orchestrator.spec.resolved import Spec
from tests.support import drive, finished_copy, stages, tiny, tiny_spec

POLE, PEND = "cartpole-swingup", "pendulum-swingup"
OWN = f"{PEND}: {{steps: 100, episode_steps: 10, rounds.pairs: 3}}"
TASKS = f"tasks={{{POLE}: {{}}, {OWN}}}"
BOTH = "conditions={oracle: {}, plain: {labeller: none}}"


def steps(spec):
    return {cell: each.steps for cell, each in spec.settings.items()}


def digests(experiment):
    return {run.id: run.digest for run in read_status(experiment).runs}


def test_own_values_beat_shared_ones_and_those_of_one_cell_beat_all():
    spec = tiny_spec(
        f"tasks={{{POLE}: , {PEND}: {{steps: 200, conditions: {{b: {{steps: 400}}}}}}}}",
        "conditions={a: {}, b: {steps: 300}}",
        "steps=160",
    )
    assert steps(spec) == {(POLE, "a"): 160, (POLE, "b"): 300, (PEND, "a"): 200, (PEND, "b"): 400}
    assert spec.warnings == (f"note: steps stays the task's own on {PEND}",)
    record = json.loads(json.dumps(spec.to_record()))
    assert Spec.from_record(record) == spec and "steps" not in record["conditions"]["a"]


def test_the_command_line_reaches_a_task_s_own_and_a_list_keeps_them():
    changes = (f"tasks.{POLE}.steps=160", "Tasks.Pendulum_Swingup.conditions.plain.steps=60")
    assert list(steps(tiny_spec(TASKS, BOTH, *changes)).values()) == [160, 160, 100, 60]
    assert steps(tiny_spec(TASKS, f"tasks={PEND}")) == {(PEND, "oracle"): 100}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("conditions={a: {steps: 160}, b: {}}", f"as tasks.{PEND}.conditions.a.steps"),
        ("sweep.steps=[160, 180]", f"tasks.{PEND}.steps: is swept too"),
        (f"tasks.{PEND}.labeller=noisy", "a condition has one labeller on all tasks"),
        (f"tasks.{PEND}.ppo.lr=0.1", f"tasks.{PEND}.ppo.lr: would change nothing"),
        (f"tasks.{PEND}.steps=20", f"(on {PEND})"),
        (f"tasks.{PEND}.seeds=0-1", f"tasks.{PEND}.seeds: is the same for all"),
        (f"tasks.{PEND}.bandit.gap=0.1", "is for bandits"),
        ("tasks.fish-swim.steps=160", f"for a NAME of {POLE}, {PEND}"),
        (f"tasks={{{PEND}: {{conditions: {{orcale: {{steps: 160}}}}}}}}", 'mean "oracle"?'),
        (f"tasks={{{PEND}: 5}}", f"tasks.{PEND}: expected settings"),
        (f"tasks={{{PEND}: {{}}, pendulum_swingup: {{}}}}", "is given twice"),
        (f"tasks={{'{POLE}, {PEND}': {{}}}}", "a key of its own"),
        ("tasks={}", "give at least one"),
    ],
)
def test_what_is_ambiguous_or_idle_is_refused(change, message):
    with pytest.raises(BadInput) as refusal:
        tiny_spec(TASKS, change)
    assert message in str(refusal.value)


def test_a_shared_value_that_every_task_replaces_is_refused():
    with pytest.raises(BadInput, match=r"each task .* sets its own; set tasks\.NAME\.steps"):
        tiny_spec(f"tasks={{{OWN}}}", "steps=200")


def test_a_setting_is_swept_if_any_task_uses_it():
    spec = tiny_spec(TASKS, f"tasks.{POLE}.agent=ppo", "sweep.ppo.lr=[0.1, 0.2]")
    assert spec.conditions == ("ppo.lr-0.1", "ppo.lr-0.2")


@pytest.mark.parametrize(("own", "starts"), [("steps: 200", 1), ("sac.width: 16", 2)])
def test_tasks_share_a_start_only_if_they_explore_alike(own, starts):
    spec = tiny_spec("share_start=true", f"tasks={{walker-stand: {{}}, walker-walk: {{{own}}}}}")
    assert sum(stage.kind == "explore" for stage in make_plan(spec).stages.values()) == starts


@pytest.mark.slow
def test_a_task_runs_as_it_would_alone_and_is_reported_with_its_own_steps(tmp_path):
    experiment = finished_copy(tmp_path, TASKS, BOTH)
    alone = tiny_spec(f"tasks={PEND}", "steps=100", "episode_steps=10", "rounds.pairs=3")
    digest = digests(experiment)[f"{PEND}/oracle/seed-0"]
    assert in_process.train(alone, 0, None, None).digest == digest
    assert in_process.train(tiny_spec(TASKS, BOTH), 0, PEND, "oracle").digest == digest

    study = ControlStudy(Results(experiment))
    assert list(study.results.runs.labels) == [8, 0, 6, 0]
    overall = results.normalised_returns(study).groupby("task").to_step.max()
    assert dict(overall) == {POLE: 140, PEND: 100}
    assert set(results.final_returns(study).task) == {POLE, PEND}  # Their episodes differ.
    shown = _settings(study.spec)
    assert shown["steps"] == f"{POLE}: 140; {PEND}: 100"
    assert (shown["labeller"], shown["sac.width"]) == ("oracle: oracle; plain: none", "8")


@pytest.mark.slow
def test_a_fork_changes_one_task_and_keeps_the_other_s_own(tmp_path):
    parent = finished_copy(tmp_path, TASKS, BOTH)
    drive(forked := fork(parent, "fork", 2, [f"tasks.{POLE}.reward.epochs=4"]))
    changed = {run for run, digest in digests(forked).items() if digest != digests(parent)[run]}
    assert changed == {f"{POLE}/oracle/seed-0"}
    assert Spec.from_record(json.loads(json.dumps(forked.spec.to_record()))) == forked.spec


def test_one_task_is_made_longer_and_another_is_added(tmp_path):
    store = tiny(tmp_path, TASKS).store
    more = f"tasks={{{POLE}: {{}}, {OWN}, fish-swim: {{steps: 120}}}}"
    grown = submit(store, tiny_spec(more, f"tasks.{PEND}.steps=180"), extend=True)
    assert list(steps(grown.spec).values()) == [140, 180, 120]
    assert {stage.end for stage in stages(grown, "policy")} == {80, 120, 140, 160, 180}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ((TASKS, f"tasks.{PEND}.rounds.pairs=2"), f"\n  tasks.{PEND}.rounds.pairs: 3 -> 2\n"),
        ((TASKS, "sac.lr=0.1"), "\n  sac.lr: 0.0005 -> 0.1\n"),
        (("tasks=fish-swim",), f"must name {POLE}, {PEND} too"),
        ((TASKS, f"tasks={PEND}", "labeller=noisy"), f"must name {POLE} too"),
    ],
)
def test_an_extension_neither_changes_nor_guesses_a_task_s_own(tmp_path, changes, message):
    store = tiny(tmp_path, TASKS).store
    with pytest.raises(BadInput) as refusal:
        submit(store, tiny_spec(*changes), extend=True)
    assert message in str(refusal.value)


def test_a_new_task_is_held_to_the_stored_settings_unless_it_has_its_own(tmp_path):
    store = tiny(tmp_path).store
    with pytest.raises(BadInput, match=r"sac\.lr: 0\.0005 -> 0\.1"):
        submit(store, tiny_spec(f"tasks={PEND}", "sac.lr=0.1"), extend=True)
    grown = submit(store, tiny_spec(f"tasks={PEND}", "steps=160"), extend=True)
    assert steps(grown.spec) == {(POLE, "oracle"): 160, (PEND, "oracle"): 160}
