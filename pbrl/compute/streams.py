"""Random streams that depend on what they are for, never on when or how often they are made."""

import hashlib
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Streams:
    """The streams of one seed within one scope, such as a task."""

    seed: int
    scope: str

    def number(self, purpose: str, counter: int = 0) -> int:
        """A 128-bit seed. `counter` tells apart the uses of one purpose, such as its rounds."""
        # Hashed, since NumPy seeds [7, 3] and [7, 3, 0] alike.
        key = json.dumps([self.seed, self.scope, purpose, counter])
        return int.from_bytes(hashlib.sha256(key.encode()).digest()[:16], "little")

    def short(self, purpose: str, counter: int = 0) -> int:
        """32 bits: all that dm_control and torch's CPU generator use."""
        return self.number(purpose, counter) % 2**32

    def numpy(self, purpose: str, counter: int = 0) -> np.random.Generator:
        """A new NumPy generator, at the start of this stream."""
        return np.random.default_rng(self.number(purpose, counter))

    def torch(
        self, purpose: str, counter: int = 0, device: "torch.device | str" = "cpu"
    ) -> "torch.Generator":
        """A new torch generator, at the start of this stream."""
        import torch  # Rollouts and teachers start faster, and stay smaller, without it.

        return torch.Generator(device).manual_seed(self.short(purpose, counter))
