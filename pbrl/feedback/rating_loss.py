"""Fitting the reward ensemble to rated segments, whose ratings are taken as samples of reward."""

from collections.abc import Iterator

import numpy as np
import torch

from pbrl.compute.device import flushing_denormals
from pbrl.compute.logger import MetricsLogger
from pbrl.data.pairs import Pairs
from pbrl.feedback.ratings import concordance
from pbrl.rewards.ensemble import RewardModel
from pbrl.settings import RewardSettings

_REACH = 0.8  # Of the targets. Nearer to 1, the tanh that ends the network is flat.


def targets(labels: np.ndarray) -> np.ndarray:
    """Centred and stretched, since early ratings are all low. That changes no policy's rank."""
    centred = labels - labels.mean()
    stretched: np.ndarray = centred * float(_REACH / (np.abs(centred).max() or 1))
    return stretched


def fit(
    model: RewardModel,
    segments: Pairs,
    labels: np.ndarray,
    settings: RewardSettings,
    generator: torch.Generator,
    logger: MetricsLogger,
) -> Iterator[None]:
    """Least squares of each segment's mean reward, for all the epochs. Yields each batch."""
    observation, action, target = (
        torch.tensor(array, dtype=torch.float32, device=model.device)
        for array in (segments.observation, segments.action, targets(labels))
    )
    total = torch.zeros((), device=model.device)
    for _ in range(settings.epochs):
        orders = [torch.randperm(len(labels), generator=generator) for _ in range(model.members)]
        total.zero_()
        for chosen in torch.stack(orders).to(model.device).split(settings.batch, 1):
            with logger.timing("reward"), flushing_denormals():
                means = model.of_segments(observation[chosen], action[chosen])[:, :, 0].mean(-1)
                losses = (means - target[chosen]).square().mean(1)
                model.adam.step(model.gradients(losses.sum()))
                total += losses.detach().mean() * chosen.shape[1]
            yield
    logger.log("reward/epochs", settings.epochs)
    logger.log("reward/loss", total.item() / len(labels))
    assess(model, segments, labels, logger, "reward/train_accuracy")


def assess(
    model: RewardModel,
    segments: Pairs,
    labels: np.ndarray,
    logger: MetricsLogger,
    key: str = "reward/new_pair_accuracy",
) -> None:
    with logger.timing("reward"):
        returns = model.predict(segments.observation, segments.action).sum(-1).mean(0)
    if (share := concordance(labels, returns[:, 0].cpu().numpy())) is not None:
        logger.log(key, share)
