"""Users' models that would break silently: lost state, mixed rows, and tensors that move."""

import io

import pytest
import torch

from orchestrator.errors import BadInput
from orchestrator.lifecycle import trials
from pbrl.agents.base import AgentSetup
from pbrl.agents.part import AgentPart
from pbrl.plugins import state
from pbrl.portable.programs import reward_program
from pbrl.rewards.base import LearnerSetup
from pbrl.rewards.model import RewardModel
from tests.support import tiny_spec

MODELS = "tests.plugins.models"
KINDS = {"network": "reward.network", "learner": "reward.learner", "agent": "agent"}
CPU = torch.device("cpu")
CARD = torch.device("meta")  # It stands in for a GPU: a second device, though without numbers.

each_kind = pytest.mark.parametrize("kind", KINDS)


def spec_with(kind, name, *changes):
    part = f"{KINDS.get(kind, 'rounds.query')}={MODELS}:{name}"
    return tiny_spec("tasks=gym:Pendulum-v1", "rounds.query=uniform", part, *changes)


def try_layer(kind, layer):
    return trials.check(spec_with(kind, kind.title(), f"args.{kind}.layer={layer}"))


@each_kind
@pytest.mark.parametrize(
    "layer",
    ["buffer", "batch norm", "dropout", "monte carlo dropout", "spectral norm", "gru within a row"],
)
def test_a_sound_model_is_accepted(kind, layer):
    assert try_layer(kind, layer) == []


@each_kind
@pytest.mark.parametrize("layer", ["attribute", "unsaved buffer"])
def test_state_that_is_not_saved_is_refused_by_name(kind, layer):
    with pytest.raises(
        BadInput, match=rf"^{KINDS[kind]}: .* loses self(.policy)?.front.level when"
    ):
        try_layer(kind, layer)


@each_kind
@pytest.mark.parametrize("layer", ["gru", "attention"])
def test_a_model_that_mixes_the_rows_of_a_batch_is_refused(kind, layer):
    with pytest.raises(BadInput, match=f"^{KINDS[kind]}: .* mixes the rows of a batch"):
        try_layer(kind, layer)


def test_normalising_by_the_batch_at_hand_is_mixing_rows():
    with pytest.raises(BadInput, match="mixes the rows of a batch"):
        try_layer("network", "batch statistics")


@each_kind
def test_a_model_that_remembers_its_last_prediction_is_refused(kind):
    with pytest.raises(BadInput, match="when it is asked the same again"):
        try_layer(kind, "restless")


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("SlowsDownLate", "loses self.schedule.rows when"),
        ("OwnGenerator", "loses self.generator when"),
        ("KeepsItsPolicysState", "loses self.policy.front.level when .* loaded alone"),
    ],
)
def test_an_agent_s_lost_state_is_named_wherever_it_is(name, said):
    with pytest.raises(BadInput, match=said):
        trials.check(spec_with("agent", name))


def test_a_clock_and_what_each_update_overwrites_are_no_state():
    assert trials.check(spec_with("agent", "KeepsNotes")) == []


SUBCLASSES = {"agent": "MoreThanSac", "learner": "MoreThanEnsemble"}


@pytest.mark.parametrize("kind", SUBCLASSES)
@pytest.mark.parametrize(
    ("keeps", "lost", "remedy"),
    [("plain counter", "count", "register_buffer"), ("torch.optim", "adam", "pbrl_api.Optimizer")],
)
def test_a_subclass_that_loses_state_is_told_what_a_subclass_can_do(kind, keeps, lost, remedy):
    with pytest.raises(BadInput, match=f"loses self.{lost} when .*{remedy}.*get_extra_state"):
        trials.check(spec_with(kind, SUBCLASSES[kind], f"args.{kind}.keeps={keeps}"))


@pytest.mark.parametrize("kind", SUBCLASSES)
@pytest.mark.parametrize("keeps", ["buffers", "extra state"])
def test_a_subclass_that_does_so_is_accepted(kind, keeps):
    assert trials.check(spec_with(kind, SUBCLASSES[kind], f"args.{kind}.keeps={keeps}")) == []


MISTAKEN = {"agent": "Mistaken", "learner": "MistakenEnsemble"}


def try_mistake(kind, mistake, *changes):
    return trials.check(spec_with(kind, MISTAKEN[kind], f"args.{kind}.mistake={mistake}", *changes))


@pytest.mark.parametrize(
    ("kind", "mistake", "said"),
    [
        ("agent", "added", "parameters in self.added that no optimizer trains"),
        ("agent", "replaced", "critic_loss depends on none .* make its optimizer anew"),
        ("agent", "no mean", r"policy_loss must be a tensor with one number.*shape \(\d+,\)"),
        ("agent", "no return", "policy_loss must be a tensor .* got None"),
        ("agent", "detached", "policy_loss has no gradient"),
        ("agent", "old actions", "policy_loss depends on none of the parameters"),
        ("learner", "added", "parameters in self.rationality that no optimizer trains"),
        ("learner", "no mean", "loss must be a tensor with one number"),
        ("learner", "history", "With a history, override make_network"),
    ],
)
def test_the_usual_mistakes_in_a_subclass_are_named(kind, mistake, said):
    with pytest.raises(BadInput, match=f"^{KINDS[kind]}: .*{said}"):
        try_mistake(kind, mistake)


@pytest.mark.parametrize("mended", ["added and frozen", "replaced with a new optimizer", "target"])
def test_a_network_that_is_frozen_or_trained_somehow_is_accepted(mended):
    assert try_mistake("agent", mended) == []


def test_a_loss_that_a_subclass_never_calls_is_refused():
    loss = f"reward.loss={MODELS}:squared_gap"
    with pytest.raises(BadInput, match=r"^reward\.loss: .* never calls this one"):
        try_mistake("learner", "its own loss", loss)
    assert try_mistake("learner", "both losses", loss) == []


LONG = ("episode_steps=1000", "explore.random_steps=1000", "steps=2000", "checkpoint_steps=1000")


@pytest.mark.parametrize(
    ("kind", "name", "changes"),
    [
        ("learner", "LooksBack", []),
        ("learner", "Observes", ["tasks=tests.plugins.ending:Ledge"]),
        ("agent", "ReadsLabels", []),
        ("agent", "ReadsLabels", ["reward.learner=none"]),
        ("agent", "ReadsLabels", ["reward.learner=bayesian", "feedback=rating"]),
        ("agent", "ReadsSequences", [*LONG, "tasks=tests.plugins.methods:Paying", "labeller=none"]),
        ("agent", "Drifter", [f"reward.learner={MODELS}:Observes", "action_repeat=5"]),
        ("agent", "MoreThanSac", ["args.agent.keeps=buffers", "tasks=gym:CartPole-v1"]),
        ("query", "query_that_reads_the_others", []),
    ],
)
def test_parts_that_look_back_or_read_each_other_are_accepted(kind, name, changes):
    trials.check(spec_with(kind, name, *changes))


def test_sequences_that_no_episode_can_hold_are_refused():
    with pytest.raises(BadInput, match=r"^agent: .*longest episode so far, which has 20 rows"):
        trials.check(spec_with("agent", "ReadsSequences"))


def test_what_is_observed_must_last_until_the_first_fit():
    with pytest.raises(BadInput, match=r"loses self\.seen when"):
        trials.check(spec_with("learner", "ForgetsWhatItObserved"))


def test_an_environment_that_does_not_repeat_itself_is_no_fault_of_the_agent():
    (warning,) = trials.check(spec_with("agent", "Drifter", "tasks=tests.plugins.parts:Unseeded"))
    assert "another episode" in warning


def test_a_trial_leaves_torch_s_generator_as_it_was():
    before = torch.get_rng_state()
    trials.check(spec_with("agent", "Drifter"))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("setting", ["rounds.query: disagreement", "reward.bonus: 1"])
def test_a_learner_with_one_member_cannot_disagree_with_itself(setting):
    conditions = "conditions={fine: {}, idle: {" + setting + "}}"
    spec = spec_with("learner", "Linear", conditions)
    with pytest.raises(BadInput, match=rf"{setting.split(':')[0]}: .* only one; have .* predict"):
        trials.check(spec)
    assert trials.check(spec, is_stored=True) == []  # It can still be resumed.


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_recurrent_reward_exports_without_a_warning_and_gives_the_same_rewards():
    (settings,) = spec_with("learner", "LooksBack").settings.values()
    rows, actions, _ = trials.random_rows("gym:Pendulum-v1", settings)
    model = RewardModel(LearnerSetup(3, 1, "preference", CPU, settings), seed=0)
    windows = torch.tensor(rows.observation[:20]).view(5, 4, 3), torch.zeros(5, 4, 1)
    inputs = *windows, torch.ones(5, 4, dtype=torch.bool)
    expected = model.rewards(*inputs).mean(0)
    exported = torch.export.load(io.BytesIO(reward_program(model, actions))).module()
    torch.testing.assert_close(exported(*inputs), expected)


def devices_after_loading(given, saved_on, loaded_on):
    packed = state.pack(given, "x", saved_on)
    stored = {key: torch.zeros(t.shape) if t.is_meta else t for key, t in packed.items()}
    return [tensor.device for tensor in state.unpack(stored, "x", loaded_on)]


def test_tensors_come_back_on_the_device_that_they_had():
    given = [torch.ones(shape, device=place) for place in (CPU, CARD) for shape in ((), (2,))]
    assert devices_after_loading(given, CARD, CARD) == [CPU, CPU, CARD, CARD]
    assert devices_after_loading(given, CARD, CPU) == [CPU] * 4


def test_a_state_from_the_cpu_moves_with_its_run_except_for_scalars():
    assert devices_after_loading([torch.ones(2), torch.ones(())], CPU, CARD) == [CARD, CPU]


def test_an_agent_and_a_learner_on_a_card_keep_their_cpu_tensors_there():
    (settings,) = spec_with("agent", "KeepsATensorOnTheCpu").settings.values()
    agent = AgentPart(AgentSetup(3, 1, False, CARD, settings), seed=0).copy()

    (settings,) = spec_with("learner", "KeepsATensorOnTheCpu").settings.values()
    model = RewardModel(LearnerSetup(3, 1, "preference", CARD, settings), seed=0)
    assert agent.agent.updates.device == model.copy(to_train=True).learner.updates.device == CPU
