"""Stacks of ReLU networks in one flat tensor, with the backward pass written out.

Small networks spend most of their time in autograd's bookkeeping and in allocation. Here a pass
is a handful of batched products into buffers that are reused.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

_relu_backward = torch.ops.aten.threshold_backward.grad_input
_layer_norm_backward = torch.ops.aten.native_layer_norm_backward.default


class Mlp:
    """`members` networks of one shape. `weights[i]` is (members, in, out), a view of `flat`."""

    def __init__(self, members: int, sizes: Sequence[int], device: torch.device) -> None:
        self.members, self.sizes = members, sizes
        self._shapes = [(members, rows, n) for m, n in pairwise(sizes) for rows in (m, 1)]
        self.flat = torch.zeros(sum(e * m * n for e, m, n in self._shapes), device=device)
        self.weights, self.biases = self.views(self.flat)

    def views(self, flat: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The weights and the biases within a tensor that is laid out like `flat`."""
        parts = flat.split([e * m * n for e, m, n in self._shapes])
        shaped = [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]
        return shaped[::2], shaped[1::2]

    def initialise(self, generator: torch.Generator) -> None:
        """Orthogonal weights and zero biases, drawn on the CPU so that every device agrees."""
        self.flat.zero_()
        for stack in self.weights:
            for weight in stack:
                drawn = torch.nn.init.orthogonal_(torch.empty(weight.shape), generator=generator)
                weight.copy_(drawn)

    def named(self, prefix: str) -> dict[str, Tensor]:
        named = {}
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            named |= {f"{prefix}.{layer}.weight": weight, f"{prefix}.{layer}.bias": bias}
        return named


class Pass:
    """Forward and backward through an `Mlp` at one batch size. Each call reuses the buffers.

    `layer_norm` normalises the first layer's output. `bf16` rounds the operands of the products
    between hidden layers, where the time goes; inputs, outputs and parameters stay float32.
    """

    def __init__(self, net: Mlp, batch: int, *, layer_norm: bool, bf16: bool) -> None:
        self._net, self._layer_norm = net, layer_norm
        self._last = len(net.weights) - 1
        self._products = [
            _bf16_product if bf16 and 0 < layer < self._last else torch.bmm
            for layer in range(self._last + 1)
        ]
        self._outputs = [net.flat.new_empty(net.members, batch, n) for n in net.sizes[1:]]
        self._deltas = [torch.empty_like(output) for output in self._outputs[:-1]]
        self._transposed = [weight.mT for weight in net.weights]
        self.gradient = torch.empty_like(net.flat)
        self._d_weights, self._d_biases = net.views(self.gradient)

    def forward(self, x: Tensor) -> Tensor:
        """(batch, in) to (members, batch, out)."""
        x = x.expand(self._net.members, -1, -1)
        self._inputs = []
        for layer, output in enumerate(self._outputs):
            self._inputs.append(x)
            self._products[layer](x, self._net.weights[layer], out=output)
            x = output.add_(self._net.biases[layer])
            if layer == 0 and self._layer_norm:
                x, self._mean, self._rstd = torch.native_layer_norm(
                    x, x.shape[2:], None, None, 1e-5
                )
            if layer < self._last:
                x.relu_()
        return x

    def backward(self, delta: Tensor) -> Tensor:
        """The flat gradient of the parameters, given that of the last `forward`'s result."""
        for layer in range(self._last, -1, -1):
            self._products[layer](self._inputs[layer].mT, delta, out=self._d_weights[layer])
            torch.sum(delta, 1, keepdim=True, out=self._d_biases[layer])
            if layer:
                delta = self._below(layer, delta)
        return self.gradient

    def backward_to_input(self, delta: Tensor, first: int) -> Tensor:
        """The gradient of the input's columns from `first` on, summed over the members."""
        for layer in range(self._last, 0, -1):
            delta = self._below(layer, delta)
        return torch.bmm(delta, self._transposed[0][..., first:]).sum(0)

    def _below(self, layer: int, delta: Tensor) -> Tensor:
        """From the gradient of `layer`'s linear output to that of the layer beneath it."""
        below = self._deltas[layer - 1]
        self._products[layer](delta, self._transposed[layer], out=below)
        _relu_backward(below, self._inputs[layer], 0, grad_input=below)
        if layer == 1 and self._layer_norm:
            seen = (self._outputs[0], below.shape[2:], self._mean, self._rstd)
            below = _layer_norm_backward(below, *seen, None, None, [True, False, False])[0]
        return below


def _bf16_product(a: Tensor, b: Tensor, *, out: Tensor) -> Tensor:
    return out.copy_(torch.bmm(a.bfloat16(), b.bfloat16()))
