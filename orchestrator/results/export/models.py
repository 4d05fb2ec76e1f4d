"""The networks that a run has stored."""

from collections.abc import Sequence

import safetensors.numpy

from orchestrator.errors import BadInput
from orchestrator.experiments import checkpoints
from orchestrator.experiments.experiment import Experiment
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.plan import Stage
from orchestrator.store import migrations
from orchestrator.store.layout import POLICY, REWARD
from orchestrator.store.schemas import LearningSummary
from orchestrator.system.plugin_errors import explained
from pbrl.agents import agent_kind
from pbrl.agents.acting import NumpyPolicy, Policy
from pbrl.envs.actions import ActionSpace, action_space
from pbrl.plugins import state
from pbrl.queries.schedule import keeps_policy
from pbrl.settings.declaring import LEARNING


def require_policies(experiment: Experiment) -> None:
    """Refuse a kind of experiment whose runs store none."""
    if not kind_of(experiment.spec).has_policies:
        raise BadInput(
            f"{experiment.name} is a {experiment.spec.tasks[0]} sweep, which has no policy to play "
            "or export; `pbrl report` writes its tables"
        )


def policy_stages(experiment: Experiment, done: Sequence[Stage]) -> dict[int, Stage]:
    """By round: the stage whose policy is kept, having learned from that round until the next."""
    return {
        stage.round: stage
        for stage in done
        if stage.kind in LEARNING
        and keeps_policy(experiment.settings_of(stage), stage.end)
        and POLICY not in experiment.ledger.scratch_names(stage.id)  # If the round was added later.
    }


def actions_of(experiment: Experiment, stage: Stage) -> ActionSpace:
    """The task's actions, as a learning stage has noted them."""
    summary = experiment.ledger.summary(stage.id, LearningSummary)
    return action_space(summary.bounds, discrete=bool(summary.discrete))


def read_policy(experiment: Experiment, stage: Stage) -> Policy:
    """The policy of a learning stage, for a rollout. Most of ours need no torch for that."""
    if not experiment.settings_of(stage).has_policy:
        raise BadInput("agent: is none, so the run has learned a reward and no policy")
    return (
        read_numpy_policy(experiment, stage)
        or checkpoints.read_agent(experiment, stage).acting_policy()
    )


def read_numpy_policy(experiment: Experiment, stage: Stage) -> NumpyPolicy | None:
    """The same, if the agent is one of ours that sees no pictures."""
    settings = experiment.settings_of(stage)
    numpy_policy = agent_kind(settings).numpy_policy
    if not numpy_policy or checkpoints.shape_of(experiment, stage).pictures:
        return None
    saved = safetensors.numpy.load(experiment.ledger.read(stage.id, POLICY))
    arrays = state.by_key(migrations.agent_tensors(saved, settings), "policy")
    return numpy_policy(arrays, actions_of(experiment, stage).discrete, settings)


def policy_program(experiment: Experiment, stage: Stage) -> bytes | None:
    """The policy of a learning stage, if it has one, as `torch.export` saves it."""
    from pbrl.portable import programs

    if not experiment.settings_of(stage).has_policy:
        return None
    part = checkpoints.read_agent(experiment, stage)
    with explained("agent"):
        size = part.setup.observation_size
        return programs.policy_program(part.agent.policy, size, actions_of(experiment, stage))


def reward_program(experiment: Experiment, stage: Stage) -> bytes | None:
    """The same of the reward model that it was learning from, if there was one."""
    import torch

    from pbrl.portable import programs

    fitted = experiment.plan.parent(stage, "reward")
    if not fitted or REWARD not in experiment.ledger.commit(fitted.id).files:
        return None
    shape, settings = checkpoints.shape_of(experiment, stage), experiment.settings_of(fitted)
    setup = shape.learner_setup(torch.device("cpu"), settings)
    saved = checkpoints.tensors(experiment, fitted, REWARD)
    with explained("reward"):
        model = checkpoints.load_learner(setup, saved)
        return programs.reward_program(model, actions_of(experiment, stage))
