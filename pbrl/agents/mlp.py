"""SAC's networks: stacks of ReLU layers in one flat tensor, with the backward pass written out.

Small networks spend most of their time in autograd's bookkeeping and in allocation. Here a pass
is a handful of batched products into buffers that are reused.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from pbrl.agents.policies import NORM_EPSILON

_relu_backward = torch.ops.aten.threshold_backward.grad_input
_layer_norm_backward = torch.ops.aten.native_layer_norm_backward.default


class Mlp:
    """`members` networks of one shape. `weights[i]` is (members, in, out), a view of `flat`."""

    def __init__(self, members: int, sizes: Sequence[int], device: torch.device) -> None:
        self.members, self.sizes = members, sizes
        self._shapes = [(members, rows, n) for m, n in pairwise(sizes) for rows in (m, 1)]
        self._shapes[-2] = (members, sizes[-1], sizes[-2])  # The head lies transposed: see `Pass`.
        self.flat = torch.zeros(sum(e * m * n for e, m, n in self._shapes), device=device)
        self.weights, self.biases = self.views(self.flat)

    def views(self, flat: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The weights and the biases within a tensor that is laid out like `flat`."""
        parts = flat.split([e * m * n for e, m, n in self._shapes])
        shaped = [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]
        return [*shaped[:-2:2], shaped[-2].mT], shaped[1::2]

    def initialise(self, generator: torch.Generator) -> None:
        """Orthogonal weights and zero biases, drawn on the CPU so that every device agrees."""
        self.flat.zero_()
        for stack in self.weights:
            for weight in stack:
                drawn = torch.nn.init.orthogonal_(torch.empty(weight.shape), generator=generator)
                weight.copy_(drawn)

    def named(self, prefix: str) -> dict[str, Tensor]:
        """The live weights and biases, under the names that they are stored by."""
        named: dict[str, Tensor] = {}
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            named |= {f"{prefix}.{layer}.weight": weight, f"{prefix}.{layer}.bias": bias}
        return named


class Pass:
    """Forward and backward through an `Mlp` at one batch size. Each call reuses the buffers.

    Inputs and outputs have the batch as their *last* axis. They are only a few numbers wide, and
    BLAS and the elementwise kernels are up to eight times faster along the long axis.

    The first `normalised` hidden layers have layer norm. `bf16` rounds the operands of the
    products between hidden layers, where the time goes; all else stays float32.
    """

    def __init__(self, net: Mlp, batch: int, *, normalised: int, bf16: bool) -> None:
        self._net = net
        self._normalised = normalised
        self._hidden = range(len(net.weights) - 1)
        self._products = [_bf16_product if bf16 and i else torch.baddbmm for i in self._hidden]
        self._outputs = [net.flat.new_zeros(net.members, batch, n) for n in net.sizes[1:-1]]
        self._deltas = [torch.zeros_like(output) for output in self._outputs]
        self._transposed = [weight.mT for weight in net.weights]
        self._head_bias = net.biases[-1].mT
        self.gradient = torch.zeros_like(net.flat)
        self._d_weights, self._d_biases = net.views(self.gradient)
        self._d_head, self._d_head_bias = self._d_weights[-1].mT, self._d_biases[-1][:, 0]

    def forward(self, x: Tensor) -> Tensor:
        """(in, batch) to (members, out, batch)."""
        net = self._net
        x = x.T.expand(net.members, -1, -1)
        self._inputs = [x]
        self._moments = []
        for layer, output in enumerate(self._outputs):
            x = self._products[layer](net.biases[layer], x, net.weights[layer], out=output)
            if layer < self._normalised:
                x, *moments = torch.native_layer_norm(x, x.shape[2:], None, None, NORM_EPSILON)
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
        return torch.bmm(self._net.weights[0][:, first:], lowest.mT).sum(0)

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
