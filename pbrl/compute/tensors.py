"""Named tensors as a model's state: restoring, checking and fingerprinting it."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn


@torch.no_grad()
def restore(live: Mapping[str, Tensor], saved: Mapping[str, Tensor]) -> None:
    """Copy in place, so that views and captured graphs stay valid."""
    for name, tensor in live.items():
        tensor.copy_(saved[name])


def require_finite(state: Mapping[str, Tensor]) -> None:
    """Raise FloatingPointError, naming the tensor, if any holds NaN or infinity."""
    for name, tensor in state.items():
        if not tensor.isfinite().all():
            raise FloatingPointError(f"training diverged: NaN or infinity in {name}; lower the lr")


def digest(state: Mapping[str, Tensor]) -> str:
    """Equal exactly when every name, shape and bit is."""
    fingerprint = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        fingerprint.update(f"{name}{tuple(tensor.shape)}".encode())
        fingerprint.update(tensor.detach().cpu().numpy().tobytes())
    return fingerprint.hexdigest()


class ArrayFunction(nn.Module):
    """`function(arrays, input)` as a module, whose fixed parameters are the arrays."""

    def __init__(
        self, function: Callable[[Sequence[Tensor], Tensor], Tensor], arrays: Sequence[Any]
    ) -> None:
        super().__init__()
        self._function = function
        tensors = [torch.tensor(array).contiguous() for array in arrays]
        self.arrays = nn.ParameterList(tensors).requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        """The function's result."""
        return self._function(list(self.arrays), x)
