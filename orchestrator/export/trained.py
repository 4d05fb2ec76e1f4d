"""The networks that a run has stored."""

from collections.abc import Sequence

import numpy as np
import safetensors.numpy

from orchestrator.experiments.experiment import Experiment
from orchestrator.formats.files import POLICY
from orchestrator.plan.graph import LEARNING, Stage
from pbrl.agents.policies import Policy


def policy_stages(experiment: Experiment, done: Sequence[Stage]) -> dict[int, Stage]:
    """By round: the stage whose policy is kept, having learned from that round until the next."""
    return {
        stage.round: stage
        for stage in done
        if stage.kind in LEARNING and experiment.settings_of(stage).keeps_policy(stage.end)
    }


def read_policy(experiment: Experiment, stage: Stage) -> Policy:
    """Without torch."""
    state = safetensors.numpy.load(experiment.ledger.read(stage.id, POLICY))
    layers = (
        (state[f"policy.{layer}.weight"][0], state[f"policy.{layer}.bias"][0, 0])
        for layer in range(len(state) // 2)
    )
    *hidden, (weight, bias) = layers
    return Policy((*hidden, (np.asfortranarray(weight), bias)))  # As in training, to the bit.


def bounds(experiment: Experiment, stage: Stage) -> np.ndarray:
    """(2, actions): the task's lowest and highest, which a learning stage has noted."""
    return np.array(experiment.ledger.commit(stage.id).summary["bounds"], np.float32)
