"""`pbrl spec` prints what runs a stored experiment again."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.errors import BadInput
from orchestrator.lifecycle.spec_text import printed
from orchestrator.lifecycle.submission import draft, submit
from orchestrator.spec.files import presets
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from tests.support import STUDY, finished_copy, tiny, tiny_spec

TASKS = "tasks={cartpole-swingup: {}, pendulum-swingup: {steps: 100, episode_steps: 10}}"
KINDS = {
    "tasks": (TASKS, "conditions={a: {}, b: {labeller: none}, c: {reward.lr: 0.1}}"),
    "cells": (
        TASKS,
        "conditions={a: {}, 'no': {}}",
        "tasks.pendulum-swingup.conditions.no.sac.lr=0.1",
    ),
    "sweep": ("sweep={labeller: [none, oracle, mistake], teacher.mistake_rate: [0.2, 1e-5]}",),
    "study": (*STUDY, "seeds=[4, 1]", "replicates=2", "cpus.learner=2"),
    "judged": ("judging.pairs=10", "conditions={a: {}, b: {labeller: none}}"),
    "words": ("labeller=human", 'instructions=Größer: "ja"\n# nein', "rounds.schedule=[3, 2]"),
    "arguments": (
        "conditions={a: {labeller: 'mine:teach'}, b: {}}",
        "args.labeller={a: '3e-4', b: 'none', c: [1.0, 1e-9, {d: null}], e: true, f: /my/data}",
        "args.task.nothing=",
    ),
}


def assert_read_back(spec, folder):
    experiment = draft(LocalStore(folder), spec)
    again = read_spec(printed(experiment).text.encode())
    assert not spec.differences(again) + again.differences(spec) + spec.grid_differences(again)
    assert (again.seeds, list(again.settings)) == (spec.seeds, list(spec.settings))


@pytest.mark.parametrize("kind", KINDS)
def test_it_reads_back_as_the_same_spec(tmp_path, kind):
    assert_read_back(tiny_spec(*KINDS[kind]), tmp_path)


@pytest.mark.parametrize("preset", presets())
def test_so_does_that_of_each_preset(tmp_path, preset):
    spec = read_spec(preset, seeds="0")
    assert_read_back(spec.only(spec.tasks[:1], spec.conditions[:4]), tmp_path)


@pytest.mark.parametrize("agent", ["bc", "none"])
def test_and_that_of_an_agent_which_implies_other_settings(tmp_path, agent):
    assert_read_back(read_spec("offline", changes=[f"agent={agent}"]), tmp_path)


def test_it_rests_on_no_preset_or_default_and_has_no_idle_setting(tmp_path):
    text = printed(draft(LocalStore(tmp_path), read_spec("laptop"))).text
    assert "discount: 0.98" in text and len(text.splitlines()) < 40
    assert not re.search(r"preset:|ppo|bandit|cpus|null", text)


def test_a_secret_is_not_printed_and_must_be_given_again(tmp_path):
    secrets = "args.labeller={api_key: hunter2, url: 'https://me:hunter2@host/x'}"
    spec = tiny_spec("labeller=mine:teach", secrets)
    text = printed(draft(LocalStore(tmp_path), spec)).text
    assert "hunter2" not in text and "Replace [hidden] in args.labeller.api_key" in text
    with pytest.raises(BadInput, match=r"args\.labeller\.api_key: has \[hidden\]"):
        read_spec(text.encode())
    assert not spec.differences(read_spec(text.encode(), changes=[secrets]))


def test_it_says_if_added_seeds_have_missed_a_shared_choice_of_pairs(tmp_path):
    shared = ("rounds.pairs_from=all", "seeds=0-1")
    first = tiny(tmp_path, *shared)
    assert "will differ" not in printed(first).text
    grown = submit(first.store, tiny_spec(*shared, "seeds=0-2"), extend=True)
    assert "will differ" in printed(grown).text


def again(user, name):
    """Do as the printed spec says, in another store. Gives the commands' verbs."""
    text = user("spec", name).partition("note: the spec alone")[0]
    Path(f"{name}.yaml").write_text(text)
    commands = re.findall(r"^#   pbrl (.*)", text, re.M) or [f"run {name}.yaml"]
    for words in map(shlex.split, commands):
        user(*words, "--store=other", *["--executor=inline"] * (words[0] != "fork"))
    there = user.json("status", name, "--store=other")["runs"]
    assert [run["digest"] for run in there] == user.runs(name) and all(user.runs(name))
    return [each.split()[0] for each in commands]


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "verbs"), [(120, ["run"]), (100, ["run", "run"])])
def test_a_longer_run_needs_a_second_command_only_if_its_break_has_left_a_mark(user, steps, verbs):
    user.run(f"steps={steps}")
    user("run", "smoke", "--name=tiny", "--extend", "--set=steps=160", "--executor=inline")
    assert again(user, "tiny") == verbs


@pytest.mark.slow
def test_a_fork_that_was_made_longer_is_reached_through_its_parent(user):
    finished_copy(user.store.root, TASKS)
    changes = ["labeller=mistake", "teacher.mistake_rate=0.5", "tasks.cartpole-swingup.sac.lr=0.1"]
    user("fork", "tiny", "b", "--round=1", *(f"--set={each}" for each in changes))
    user.resume("b")
    spec = user.open("b").spec
    longer = {cell: replace(each, steps=160, earlier=None) for cell, each in spec.settings.items()}
    submit(user.store, replace(spec, settings=longer), extend=True)
    user.resume("b")
    assert again(user, "b") == ["run", "fork", "resume", "run"]
