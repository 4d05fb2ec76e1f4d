"""The networks that a run has stored."""

from collections.abc import Sequence
from dataclasses import dataclass

import safetensors.numpy

from orchestrator.errors import BadInput
from orchestrator.experiments.experiment import Experiment
from orchestrator.formats.files import POLICY
from orchestrator.formats.summaries import LearningSummary
from orchestrator.kinds import kind_of
from orchestrator.plan.graph import Stage
from orchestrator.system.plugin_errors import explained
from pbrl import agents
from pbrl.agents.policies import Policy
from pbrl.envs.actions import ActionSpace, action_space
from pbrl.queries.schedule import keeps_policy
from pbrl.settings.declaring import LEARNING


@dataclass(frozen=True)
class Trained:
    """A stored policy, with what its stage has noted of the task."""

    policy: Policy
    observation_size: int
    actions: ActionSpace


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


def read_trained(experiment: Experiment, stage: Stage) -> Trained:
    """The policy of a learning stage."""
    size = experiment.ledger.summary(stage.id, LearningSummary).sizes[0]
    actions = actions_of(experiment, stage)
    state = safetensors.numpy.load(experiment.ledger.read(stage.id, POLICY))
    with explained("agent"):
        policy = agents.read_policy(state, size, actions, experiment.settings_of(stage))
    return Trained(policy, size, actions)
