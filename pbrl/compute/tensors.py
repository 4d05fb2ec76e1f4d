"""Named tensors as a model's state: restoring, checking and fingerprinting it."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pbrl.plugins.state import OWN


@torch.no_grad()
def restore(live: Mapping[str, Tensor], saved: Mapping[str, Tensor]) -> None:
    """Copy in place, so that views and captured graphs stay valid."""
    for name, tensor in live.items():
        tensor.copy_(saved[name])


def require_finite(state: Mapping[str, Tensor]) -> None:
    """Raise FloatingPointError, naming the tensor, if any holds NaN or infinity."""
    for name, tensor in state.items():
        # Users' parts may keep infinity on purpose, and are checked where they hand it over.
        if not name.startswith(f"{OWN}.") and not tensor.isfinite().all():
            raise FloatingPointError(f"training diverged: NaN or infinity in {name}; lower the lr")


def digest(state: Mapping[str, Tensor]) -> str:
    """Equal exactly when every name, shape and bit is."""
    fingerprint = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        fingerprint.update(f"{name}{tuple(tensor.shape)}".encode())
        fingerprint.update(
            tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data
        )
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


def modules_of(owner: object) -> nn.Module:
    """An object as a module: itself, or one that holds the modules among its attributes."""
    if isinstance(owner, nn.Module):
        return owner
    found = nn.ModuleList()
    for value in vars(owner).values():
        members = value if isinstance(value, list | tuple) else [value]
        found.extend(each for each in members if isinstance(each, nn.Module))
    return found
