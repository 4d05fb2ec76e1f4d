"""An `Mlp` of ReLU layers in one flat tensor, with the backward pass written out.

Small networks spend most of their time in autograd's bookkeeping and in allocation. Here a pass
is a handful of batched products into buffers that are reused.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from pbrl.agents.acting import NORM_EPSILON
from pbrl.compute.networks import Mlp

_relu_backward = torch.ops.aten.threshold_backward.grad_input
_layer_norm_backward = torch.ops.aten.native_layer_norm_backward.default


class Passes:
    """Forward and backward through an `Mlp` at one batch size. Each call reuses the buffers.

    The network's parameters become views of `flat`, so that one operation updates them all.

    Inputs and outputs have the batch as their *last* axis. They are only a few numbers wide, and
    BLAS and the elementwise kernels are up to eight times faster along the long axis. For the same
    reason the last layer lies transposed.

    `bf16` rounds the operands of the products between hidden layers, where the time goes; all else
    stays float32.
    """

    def __init__(self, network: Mlp, batch: int, *, bf16: bool) -> None:
        parameters = list(network.parameters())  # Each layer's weight, and then its bias.
        laid_out = [*parameters[:-2], parameters[-2].mT, parameters[-1]]
        self._shapes = [each.shape for each in laid_out]
        self.flat = torch.cat([each.detach().flatten() for each in laid_out])
        self._weights, self._biases = self._views(self.flat)
        for layer, weight, bias in zip(network, self._weights, self._biases, strict=True):
            layer.weight.data, layer.bias.data = weight, bias

        self._members = len(self._weights[0])
        self._normalised = network.normalised
        self._hidden = range(len(self._weights) - 1)
        self._products = [_bf16_product if bf16 and i else torch.baddbmm for i in self._hidden]
        self._outputs = [b.new_zeros(self._members, batch, b.shape[2]) for b in self._biases[:-1]]
        self._deltas = [torch.zeros_like(output) for output in self._outputs]
        self._transposed = [weight.mT for weight in self._weights]
        self._head_bias = self._biases[-1].mT
        self.gradient = torch.zeros_like(self.flat)
        self._d_weights, self._d_biases = self._views(self.gradient)
        self._d_head, self._d_head_bias = self._d_weights[-1].mT, self._d_biases[-1][:, 0]

    def _views(self, flat: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The weights and the biases within a tensor that is laid out like `flat`."""
        parts = flat.split([shape.numel() for shape in self._shapes])
        shaped = [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]
        return [*shaped[:-2:2], shaped[-2].mT], shaped[1::2]

    def forward(self, x: Tensor) -> Tensor:
        """(in, batch) to (members, out, batch)."""
        x = x.T.expand(self._members, -1, -1)
        self._inputs = [x]
        self._moments = []
        for layer, output in enumerate(self._outputs):
            x = self._products[layer](self._biases[layer], x, self._weights[layer], out=output)
            if layer < self._normalised:
                # A group for each row is layer norm, by a kernel that takes 0.6 of the time.
                members, rows, width = x.shape
                x, *moments = torch.native_group_norm(
                    x, None, None, members, rows, width, rows, NORM_EPSILON
                )
                self._moments.append(moments)
            self._inputs.append(x.relu_())
        return torch.baddbmm(self._head_bias, self._transposed[-1], x.mT)

    def backward(self, delta: Tensor) -> Tensor:
        """The flat gradient of the parameters, given that of the last `forward`'s result."""
        torch.bmm(delta, self._inputs[-1], out=self._d_head)
        torch.sum(delta, 2, out=self._d_head_bias)
        for layer, here in self._descend(delta):
            d_weight = self._d_weights[layer]
            self._products[layer](d_weight, self._inputs[layer].mT, here, beta=0, out=d_weight)
            torch.sum(here, 1, keepdim=True, out=self._d_biases[layer])
        return self.gradient

    def backward_to_input(self, delta: Tensor, first: int) -> Tensor:
        """The gradient of the inputs from the `first` on, summed over the members."""
        *_, (_, lowest) = self._descend(delta)
        return torch.bmm(self._weights[0][:, first:], lowest.mT).sum(0)

    def _descend(self, delta: Tensor) -> Iterator[tuple[int, Tensor]]:
        """The gradient of each hidden layer's linear output, from the top down."""
        from_head = torch.mul if delta.shape[1] == 1 else torch.bmm  # An outer product, if narrow.
        delta = from_head(delta.mT, self._transposed[-1], out=self._deltas[-1])
        for layer in reversed(self._hidden):
            _relu_backward(delta, self._inputs[layer + 1], 0, grad_input=delta)
            if layer < self._normalised:
                seen = (self._outputs[layer], delta.shape[2:], *self._moments[layer])
                delta = _layer_norm_backward(delta, *seen, None, None, [True, False, False])[0]
            yield layer, delta
            if layer:
                below = self._deltas[layer - 1]
                delta = self._products[layer](
                    below, delta, self._transposed[layer], beta=0, out=below
                )


def _bf16_product(start: Tensor, a: Tensor, b: Tensor, *, out: Tensor, beta: float = 1) -> Tensor:
    """As `torch.baddbmm`, for a `beta` of 0 or 1."""
    product = torch.bmm(a.bfloat16(), b.bfloat16())
    return torch.add(start, product, out=out) if beta else out.copy_(product)
