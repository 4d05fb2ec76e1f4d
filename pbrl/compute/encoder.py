"""The convolutions through which agents and reward networks see pictures."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pbrl.settings.agent import PixelSettings


class Encoder(nn.Module):
    """DrQ-v2's, for each picture: 3 x 3 convolutions, of which the first has a stride of 2.

    Any other numbers of the observation are passed on, with their large values damped.
    """

    def __init__(self, pictures: Any, settings: PixelSettings) -> None:
        """`pictures` is the `Pictures` of a setup."""
        super().__init__()
        self.pictures = pictures
        examples, numbers = pictures.split(torch.zeros(1, pictures.size))
        self.stacks = nn.ModuleList()
        self.size: int = numbers.shape[1]  # Of what it gives.
        for example in examples:
            channels, *sides = example.shape[1:]
            height, width = ((side - 1) // 2 - 2 * (settings.layers - 1) for side in sides)
            layers = nn.Sequential()
            for place in range(settings.layers):
                layer = nn.Conv2d(channels, settings.channels, 3, stride=1 if place else 2)
                nn.init.orthogonal_(layer.weight, 2**0.5)
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
                layers.extend([layer, nn.ReLU(inplace=True)])
                channels = settings.channels
            self.stacks.append(layers)
            self.size += channels * height * width

    def forward(self, observation: Tensor, shift: int = 0) -> Tensor:
        """From (rows, size). Each picture is first moved at random, by up to `shift` pixels."""
        pictures, numbers = self.pictures.split(observation)
        found = [
            stack(_shifted(picture, shift).div(255).sub_(0.5)).flatten(1)
            for stack, picture in zip(self.stacks, pictures, strict=True)
        ]
        return torch.cat([*found, numbers.float().asinh()], 1)


class Trunk(nn.Sequential):
    """From an encoder's many outputs to a few features in [-1, 1]."""

    def __init__(self, encoded: int, features: int) -> None:
        super().__init__(nn.Linear(encoded, features), nn.LayerNorm(features), nn.Tanh())


def _shifted(pictures: Tensor, most: int) -> Tensor:
    """Each by its own whole number of pixels, with the edge repeated."""
    if not most:
        return pictures
    rows, _, height, width = pictures.shape
    down, right = torch.randint(2 * most + 1, (2, rows), device=pictures.device)
    windows = pad(pictures, (most,) * 4, mode="replicate").unfold(2, height, 1).unfold(3, width, 1)
    return windows[torch.arange(rows, device=pictures.device), :, down, right]
