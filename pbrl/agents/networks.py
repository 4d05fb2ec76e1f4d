"""Plain networks on `torch.nn`, for the agents that learn with autograd."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from pbrl.compute.adam import Adam


def perceptron(
    sizes: Sequence[int], activation: type[nn.Module], *, normalised: int = 0
) -> nn.Sequential:
    """Linear layers of these sizes, yet to be drawn. The first `normalised` have layer norm."""
    layers: list[nn.Module] = []
    for place, (inputs, outputs) in enumerate(pairwise(sizes)):
        layers.append(nn.Linear(inputs, outputs))
        if place < normalised:
            layers.append(nn.LayerNorm(outputs, elementwise_affine=False))
        layers.append(activation())
    return nn.Sequential(*layers[:-1])


@torch.no_grad()
def draw_orthogonal(
    network: nn.Sequential, generator: torch.Generator, *, gain: float = 1, last_gain: float = 1
) -> None:
    """Orthogonal weights and zero biases, drawn on the CPU so that every device agrees."""
    layers = [layer for layer in network if isinstance(layer, nn.Linear)]
    for layer in layers:
        scale = last_gain if layer is layers[-1] else gain
        layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), scale, generator))
        layer.bias.zero_()


def policy_arrays(state: dict[str, Tensor], lr_key: str) -> dict[str, np.ndarray]:
    """A copy of a policy's state for NumPy, unless it has diverged."""
    arrays = {name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in state.items()}
    if not math.isfinite(sum(array.sum() for array in arrays.values())):
        raise FloatingPointError(
            f"training diverged: NaN or infinity in the policy; lower {lr_key}"
        )
    return arrays


class Descent:
    """Adam on some named parameters, with the gradient's norm clipped if that is asked for."""

    def __init__(
        self,
        parameters: Iterable[tuple[str, Tensor]],
        lr: float,
        max_norm: float | None = None,
        weight_decay: float = 0.0,
    ) -> None:
        self._parameters = dict(parameters)
        self._max_norm = max_norm
        self.adam = Adam(self._parameters, lr, weight_decay)

    def minimise(self, loss: Tensor) -> None:
        """One step."""
        found = torch.autograd.grad(loss, list(self._parameters.values()))
        gradients = [gradient.contiguous() for gradient in found]
        if self._max_norm:
            norm = torch.cat([gradient.flatten() for gradient in gradients]).norm()
            scale = (self._max_norm / (norm + 1e-6)).clamp(max=1)
            gradients = [gradient * scale for gradient in gradients]
        self.adam.step(gradients)
