"""Networks in the store, as safetensors: loading them runs no pickled code."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

from orchestrator.formats.files import REWARD
from orchestrator.plan.graph import Stage
from pbrl.compute.tensors import require_finite
from pbrl.rewards.ensemble import RewardModel
from pbrl.rewards.plugin_network import reward_model
from workers.stages.context import StageContext

TRAINING = "training.safetensors"  # Critics, optimisers and the like: only the next stage needs it.


def save(context: StageContext, name: str, state: Mapping[str, Tensor], *, scratch: bool) -> None:
    with context.logger.timing("save"):
        require_finite(state)
        copies = {
            key: tensor.detach().to("cpu", copy=True).contiguous() for key, tensor in state.items()
        }
        context.attempt.write(name, safetensors.torch.save(copies), scratch=scratch)


def load(context: StageContext, stage: Stage, *names: str) -> dict[str, Tensor]:
    state: dict[str, Tensor] = {}
    for name in names:
        state |= safetensors.torch.load(context.experiment.ledger.read(stage.id, name))
    return state


def save_reward(context: StageContext, model: RewardModel, *, scratch: bool) -> None:
    save(context, REWARD, model.model_state(), scratch=scratch)
    save(context, TRAINING, model.training_state(), scratch=True)
    context.summary["sizes"] = model.sizes


def load_reward(
    context: StageContext, stage: Stage, device: torch.device, *, to_train: bool
) -> RewardModel:
    with context.logger.timing("load"):
        observations, actions = context.summary_of(stage)["sizes"]
        model = reward_model(observations, actions, context.settings, device)
        model.load(load(context, stage, *[REWARD, TRAINING][: 1 + to_train]), to_train=to_train)
    return model
