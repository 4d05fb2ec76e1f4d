"""A subclass of our agent or learner has its settings, and any other part of the user's has not."""

import json
import sys

import pytest

import pbrl_api
from orchestrator.errors import BadInput
from orchestrator.spec.kinds import kind_of, make_plan
from orchestrator.spec.reader import changed_settings, read_spec
from orchestrator.spec.resolved import Spec
from orchestrator.spec.usage import uses
from tests.orchestrator.spec import subclasses
from tests.support import TINY, finished_copy, tiny_spec

SAC = f"agent={subclasses.__name__}:PlainSac"
ENSEMBLE = f"reward.learner={subclasses.__name__}:PlainEnsemble"
OWN_NETWORK = f"reward.learner={subclasses.__name__}:LinearEnsemble"
OTHER_AGENT = "agent=tests.plugins.methods:Drifter"
OTHER_LEARNER = "reward.learner=tests.plugins.methods:Linear"


def read(*changes):
    (settings,) = read_spec("smoke", changes=changes).settings.values()
    return settings


@pytest.mark.parametrize(
    ("subclass", "other", "key"),
    [
        (SAC, OTHER_AGENT, "sac.lr"),
        (ENSEMBLE, OTHER_LEARNER, "reward.lr"),
        (ENSEMBLE, OTHER_LEARNER, "reward.smoothing"),
        (ENSEMBLE, OTHER_LEARNER, "reed.lr"),
        (ENSEMBLE, OWN_NETWORK, "reed.lr"),
    ],
)
def test_only_a_subclass_can_be_swept_over_our_settings(subclass, other, key):
    sweep = f"sweep.{key}=[0.1, 0.2]"
    assert list(read_spec("smoke", changes=[subclass, sweep]).conditions) == [
        f"{key}-0.1",
        f"{key}-0.2",
    ]
    with pytest.raises(BadInput, match=f"^sweep.{key}: would change nothing.* subclasses pbrl_api"):
        read(other, sweep)


def test_a_subclass_takes_a_loss_and_a_network():
    parts = "reward={loss: mine:loss, network: mine:Network}"
    assert read(ENSEMBLE, parts).reed.objective == "none"
    with pytest.raises(BadInput, match="is of our ensemble"):
        read(OTHER_LEARNER, parts)


def test_a_subclass_with_its_own_network_gives_up_reed():
    assert read(ENSEMBLE).reed.objective == "simsiam"
    assert read(OWN_NETWORK, "reward.width=5").reed.objective == "none"
    with pytest.raises(BadInput, match=r"^reward\.learner: cannot go with REED"):
        read(OWN_NETWORK, "reed.objective=contrastive")


def test_subclasses_that_differ_in_a_setting_explore_apart():
    spec = tiny_spec(SAC, "share_start=true", "sweep={sac.lr: [0.1, 0.2], reward.lr: [0.1, 0.2]}")
    assert [len(s.runs) for s in make_plan(spec).stages.values() if s.kind == "explore"] == [2, 2]
    shown = kind_of(spec).parameters(spec.all_settings()[0])
    assert shown["sac.lr"] == 0.1 and "subclass.sac" not in shown


def test_a_stored_spec_knows_the_base_without_the_module(monkeypatch):
    record = json.dumps(tiny_spec(SAC, ENSEMBLE).to_record())
    monkeypatch.setitem(sys.modules, subclasses.__name__, None)  # Importing it would raise.
    (settings,) = Spec.from_record(json.loads(record)).settings.values()
    assert uses(settings, "sac.lr") and uses(settings, "reed.lr")


def test_a_fork_can_change_a_subclass_s_settings():
    (changed,) = changed_settings(
        tiny_spec(SAC), ["sac.lr=0.1", ENSEMBLE, "reward.lr=0.2"]
    ).values()
    assert (changed.sac.lr, changed.reward.lr) == (0.1, 0.2)


@pytest.mark.slow
def test_a_notebook_s_subclass_has_the_settings(monkeypatch):
    mine = type("Mine", (pbrl_api.Sac,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "Mine", mine, raising=False)
    short = {"steps": 420, "rounds": {"count": 1}, "eval_episodes": 1, "reed.objective": "none"}
    spec = pbrl_api.spec("smoke", agent=mine, tasks="cartpole-swingup", sac={"width": 5}, **short)
    assert 5 in next(pbrl_api.train(spec).agent.policy.parameters()).shape


def test_a_module_that_is_missing_is_named_unless_its_part_is_replaced():
    with pytest.raises(BadInput, match=r"^agent: absent:Agent: no module absent"):
        read("agent=absent:Agent", "sac.lr=0.1")
    assert read("agent=absent:Agent", "sac.lr=0.1", "agent=sac").sac.lr == 0.1


def test_no_spec_can_claim_a_base():
    with pytest.raises(BadInput, match="unknown key"):
        read(OTHER_AGENT, "subclass.sac=true")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["agent=sac"], "reward.learner: with none, sac would have no reward"),
        (["reward.bonus=0.1"], "reward.bonus: would change nothing"),
        (["reward.lr=0.1"], "reward.lr: would change nothing"),
        (["rounds.query=entropy"], "rounds.query: entropy asks the reward model"),
    ],
)
def test_without_a_learner_nothing_can_ask_for_one(changes, message):
    with pytest.raises(BadInput, match=f"^{message}"):
        read(OTHER_AGENT, "reward.learner=none", *changes)


def test_without_a_learner_a_preset_s_query_is_uniform():
    assert read(SAC, "reward.learner=none").rounds.query == "uniform"
    assert read(SAC, "reward.learner=none", "rounds.query=k-centre").rounds.query == "k-centre"


@pytest.mark.slow
def test_fit_gives_a_subclass_its_settings(pbrl, tmp_path):
    finished_copy(tmp_path / "pbrl-runs")
    assert pbrl("export", "tiny", "--out=out")[0] == 0
    fit = ("fit", "out", "--out=reward.pt2", "--set=reward.smoothing=0.1")
    code, _, errors = pbrl(*fit, f"--set={ENSEMBLE}")
    assert code == 0, errors
    assert "cannot go with label smoothing" in pbrl(*fit, f"--set={OTHER_LEARNER}")[2]


@pytest.mark.slow
def test_a_subclass_is_found_beside_its_spec_or_else_its_copy_is_offered(
    pbrl, tmp_path, no_tracker, monkeypatch
):
    monkeypatch.setenv("PBRL_CODE", "")
    monkeypatch.setattr(sys, "path", [*sys.path])
    (folder := tmp_path / "study").mkdir()
    (folder / "beside.py").write_text("import pbrl_api\nclass Mine(pbrl_api.Sac): pass\n")
    (folder / "spec.yaml").write_text("preset: smoke\nagent: beside:Mine")
    run = ("run", folder / "spec.yaml", *(f"--set={each}" for each in TINY), "--executor=inline")
    code, _, errors = pbrl(*run)
    assert code == 0, errors
    (folder / "beside.py").unlink()
    code, _, errors = pbrl(*run)
    assert code == 2 and "no module beside" in errors and "PBRL_CODE=" in errors
