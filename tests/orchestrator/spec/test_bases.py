"""`preset: base.yaml`, and the earlier command line that `--extend` builds on."""

from functools import partial
from pathlib import Path

import pytest

import pbrl_api
from orchestrator.errors import BadInput
from orchestrator.lifecycle.submission import stored_overrides, submit
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from tests.support import conditions_of

TEACHER = "def teach(segments, reward, generator):\n    return [1.0] * len(reward)\n"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PBRL_CODE", raising=False)


def write(**files):
    for name, text in files.items():
        path = Path(name.replace("__", "/").replace("_py", ".py"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(path.suffix or ".yaml").write_text(text)


def test_files_that_build_on_each_other_come_to_the_one_file():
    write(
        common__deep__root="preset: smoke\nname: root\nsac: {lr: 0.1, width: 5}\nseeds: 3-4",
        common__base="preset: deep/root.yaml\ntasks: {fish-swim: {steps: 1400}, cheetah-run: }",
        paper__mine="preset: ../common/base.yaml\nsac.width: 7\ntasks: [fish-swim]",
        mine="preset: smoke\nsac: {lr: 0.1, width: 7}\nseeds: 3-4\ntasks: fish-swim\nsteps: 1400",
    )
    assert read_spec("paper/mine.yaml") == read_spec("mine.yaml")
    assert pbrl_api.spec(Path("common/base.yaml"), seeds=[1])["name"] == "base"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": "preset: ./a.yaml"}, "builds on itself: a.yaml -> a.yaml"),
        ({"a": "preset: x/b.yaml", "x__b": "preset: ../a.yaml"}, "a.yaml -> x/b.yaml -> a.yaml"),
        ({"a" * n: f"preset: {'a' * (n + 1)}.yaml" for n in range(1, 13)}, "more than 10 files"),
        ({"a": "preset: b.yaml"}, 'a.yaml builds on the missing file "b.yaml"'),
        ({"a": "preset: b.yaml", "b": "stepz: 1"}, "b.yaml: stepz: unknown key"),
        ({"a": "preset: ."}, "cannot read"),
        ({"a": "preset: [b.yaml]"}, "preset: no preset"),
    ],
)
def test_a_bad_base_is_refused_by_name(files, message):
    write(**files)
    with pytest.raises(BadInput) as refusal:
        read_spec("a.yaml")
    assert message in str(refusal.value)


def test_a_base_s_idle_setting_gets_a_note_and_the_spec_s_own_is_refused():
    write(base="ppo.lr: 0.1", sac="preset: base.yaml", ppo="preset: base.yaml\nagent: ppo")
    (note,) = read_spec("sac.yaml").warnings
    assert note.startswith("note: base.yaml: ppo.lr: would change nothing")
    assert not read_spec("ppo.yaml").warnings
    with pytest.raises(BadInput, match=r"^ppo\.lr: would change nothing"):
        read_spec("sac.yaml", changes=["ppo.lr=0.2"])


def test_data_is_found_here_or_else_beside_the_file_that_names_it():
    def path():
        return conditions_of(read_spec("paper/mine.yaml"))["oracle"].start.replay

    write(common__base="start.replay: '{task}.yaml'", paper__mine="preset: ../common/base.yaml")
    write(**{"common__walker-walk": "", "paper__walker-walk": ""})
    assert path() == "common/{task}.yaml"
    write(**{"walker-walk": ""})
    assert path() == "{task}.yaml"


def test_modules_are_found_beside_a_base_but_not_in_two_folders(pbrl):
    write(
        common__base="preset: smoke\nlabeller: of_base:teach",
        common__of_base_py=TEACHER,
        paper__mine="preset: ../common/base.yaml",
        paper__two="preset: mine.yaml\nconditions: {a: {}, b: {labeller: 'of_paper:teach'}}",
        paper__of_paper_py=TEACHER,
    )
    code, _, errors = pbrl("plan", "paper/mine.yaml")
    assert code == 0, errors
    assert "must lie in one folder" in pbrl("plan", "paper/two.yaml")[2]


def run(*changes, source="smoke", seeds=None, extend=True):
    store = LocalStore(Path("pbrl-runs").resolve())
    earlier = partial(stored_overrides, store) if extend else None
    spec = read_spec(source, name="x", seeds=seeds, changes=changes, extending=earlier)
    return submit(store, spec, extend=extend).spec


def test_each_extension_keeps_what_the_commands_before_it_have_set():
    run("labeller=noisy", "sac.lr=0.1", "tasks={fish-swim: {rounds.pairs: 5}}", seeds="5-6")
    spec = run("steps=1600")
    assert spec.warnings == ("note: as in the earlier command: tasks, seeds, sac.lr, labeller",)
    spec = run(seeds="7")
    ((cell, settings),) = spec.settings.items()
    assert (cell, spec.seeds) == (("fish-swim", "noisy"), (5, 6, 7))
    assert (settings.steps, settings.sac.lr, settings.rounds.pairs) == (1600, 0.1, 5)


@pytest.mark.parametrize("repeated", [1, 3])
def test_earlier_changes_may_be_repeated_though_a_later_one_has_made_them_idle(repeated):
    changes = ("sac.width=9", "agent=ppo", "ppo.lr=0.1")
    run(*changes)
    assert run(*changes[:repeated], seeds="5").seeds == (0, 1, 5)


def test_a_real_change_is_refused_and_so_is_a_bare_command_without_extend():
    run("sac.lr=0.1")
    for changes, options in [(["sac.lr=0.0005"], {}), ([], {"extend": False})]:
        with pytest.raises(BadInput, match=r"sac\.lr: 0\.1 -> 0\.0005"):
            run(*changes, **options)


def test_an_edit_of_the_file_is_not_hidden_by_an_earlier_set():
    text = "preset: smoke\nsteps: {}\nsac.lr: {}\nconditions: {{a: {{}}, {}}}"
    write(s=text.format(1200, 0.1, ""))
    run("steps=1400", "sac.lr=0.2", "conditions.a.sac.width=9", source="s.yaml")
    write(s=text.format(1600, 0.1, "b: {}"))
    grown = conditions_of(run(source="s.yaml"))
    found = [(each.steps, each.sac.lr, each.sac.width) for each in grown.values()]
    assert found == [(1600, 0.2, 9), (1600, 0.2, 32)]
    write(s=text.format(1600, 0.3, "b: {}"))
    with pytest.raises(BadInput, match=r"sac\.lr: 0\.2 -> 0\.3"):
        run(source="s.yaml")


def test_a_remembered_secret_closes_the_folder_even_if_no_run_takes_it():
    run("labeller=mine:teach", "args.labeller.api_key=hunter2", "labeller=oracle")
    assert not Path("pbrl-runs/experiments/x").stat().st_mode & 0o077
