"""Networks in the store, as safetensors: loading them runs no pickled code."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

from orchestrator.plan import Stage
from orchestrator.tables import REWARD
from pbrl.own_network import reward_model
from pbrl.reward import RewardModel
from pbrl.tensors import require_finite
from workers.stages.work import Work

TRAINING = "training.safetensors"  # Critics, optimisers and the like: only the next stage needs it.


def save(work: Work, name: str, state: Mapping[str, Tensor], *, scratch: bool) -> None:
    with work.journal.timing("save"):
        require_finite(state)
        copies = {
            key: tensor.detach().to("cpu", copy=True).contiguous() for key, tensor in state.items()
        }
        work.attempt.write(name, safetensors.torch.save(copies), scratch=scratch)


def load(work: Work, stage: Stage, *names: str) -> dict[str, Tensor]:
    state: dict[str, Tensor] = {}
    for name in names:
        state |= safetensors.torch.load(work.experiment.ledger.read(stage.id, name))
    return state


def save_reward(work: Work, model: RewardModel, *, scratch: bool) -> None:
    save(work, REWARD, model.model_state(), scratch=scratch)
    save(work, TRAINING, model.training_state(), scratch=True)
    work.summary["sizes"] = model.sizes


def load_reward(work: Work, stage: Stage, device: torch.device, *, to_train: bool) -> RewardModel:
    with work.journal.timing("load"):
        observations, actions = work.summary_of(stage)["sizes"]
        model = reward_model(observations, actions, work.settings, device)
        model.load(load(work, stage, *[REWARD, TRAINING][: 1 + to_train]), to_train=to_train)
    return model
