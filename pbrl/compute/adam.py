"""Adam on torch's fused kernel, with its state as plain tensors.

`torch.optim` would add two seconds to each worker's start and a third to a small SAC update.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


class Adam:
    """Updates the named parameters in place, with torch's default betas and epsilon.

    With `weight_decay` it is AdamW.
    """

    def __init__(
        self, parameters: Mapping[str, Tensor], lr: float, weight_decay: float = 0.0
    ) -> None:
        self._names = list(parameters)
        self._parameters = [parameter.detach() for parameter in parameters.values()]
        self._means = [torch.zeros_like(p) for p in self._parameters]
        self._squares = [torch.zeros_like(p) for p in self._parameters]
        self._steps = torch.zeros((), device=self._parameters[0].device)
        self._one = torch.ones_like(self._steps)
        self._lr = lr
        self._weight_decay = weight_decay

    def step(self, gradients: Sequence[Tensor]) -> None:
        """One update. The gradients are in the parameters' order, and laid out as those are."""
        self._steps.add_(self._one)
        torch._fused_adamw_(
            self._parameters,
            list(gradients),
            self._means,
            self._squares,
            [],
            [self._steps] * len(self._parameters),
            lr=self._lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def state(self) -> dict[str, Tensor]:
        """The live tensors, not copies."""
        state = {f"adam.{self._names[0]}.steps": self._steps}
        for name, mean, square in zip(self._names, self._means, self._squares, strict=True):
            state |= {f"adam.{name}.mean": mean, f"adam.{name}.square": square}
        return state
