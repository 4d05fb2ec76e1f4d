"""Networks in the store, as safetensors: loading them runs no pickled code."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

from orchestrator.experiments import recomputing
from orchestrator.formats.files import REWARD, TRAINING
from orchestrator.formats.summaries import RewardSummary
from orchestrator.plan.graph import Stage
from pbrl.compute.tensors import require_finite
from pbrl.rewards import make_reward_learner
from pbrl.rewards.base import RewardLearner, RewardSetup
from workers.stages.context import StageContext


def save(context: StageContext, name: str, state: Mapping[str, Tensor], *, scratch: bool) -> None:
    """Write named tensors as one file, unless training has diverged."""
    with context.logger.timing("save"):
        require_finite(state)
        copies = {
            key: tensor.detach().to("cpu", copy=True).contiguous() for key, tensor in state.items()
        }
        context.attempt.write(name, safetensors.torch.save(copies), scratch=scratch)


def load(context: StageContext, stage: Stage, *names: str) -> dict[str, Tensor]:
    """The tensors in some of a stage's files."""
    state: dict[str, Tensor] = {}
    for name in names:
        state |= safetensors.torch.load(recomputing.read(context.experiment, stage, name))
    return state


def save_reward(context: StageContext, learner: RewardLearner, *, scratch: bool) -> None:
    """`scratch` is of its model state. Its training state is never kept for long."""
    save(context, REWARD, learner.model_state(), scratch=scratch)
    save(context, TRAINING, learner.training_state(), scratch=True)


def load_reward(
    context: StageContext, stage: Stage, device: torch.device, *, to_train: bool
) -> RewardLearner:
    """The reward learner as a propose or a reward stage left it."""
    with context.logger.timing("load"):
        observation_size, action_size = context.summary_of(stage, RewardSummary).sizes
        setup = RewardSetup(observation_size, action_size, context.settings, device, context.logger)
        learner = make_reward_learner(setup)
        files = [REWARD, TRAINING] if to_train else [REWARD]
        learner.load(load(context, stage, *files), to_train=to_train)
    return learner
