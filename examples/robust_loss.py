"""A reward loss that gives up on labels which the model finds hard to believe.

It is the generalised cross-entropy of Zhang and Sabuncu (2018): (1 - p^beta) / beta, where p is
the model's probability of the label. Near 0, beta gives the usual cross-entropy. At 1, a wrong
label can cost no more than 1.
"""

import torch
from torch.nn.functional import logsigmoid

import pbrl_api


def robust_loss(batch: pbrl_api.LossBatch, beta: float = 0.5) -> torch.Tensor:
    """The sum over the members of each one's mean loss."""
    returns = batch.rewards.sum(-1)  # (members, pairs, sides)
    gap = returns[:, :, 0] - returns[:, :, 1]
    if_left = 1 - (beta * logsigmoid(gap)).exp()
    if_right = 1 - (beta * logsigmoid(-gap)).exp()
    losses = (batch.label * if_left + (1 - batch.label) * if_right) / beta

    suspect = gap * (batch.label - 0.5) < 0
    batch.log("suspect_share", suspect.float().mean())
    return losses.mean(1).sum()
