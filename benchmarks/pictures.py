"""The memory and the store that 100,000 frames of 84 x 84 x 3 take, and how often they are read.

python -m benchmarks.pictures [FRAMES, from 20000]

The frames are noise, which does not compress. They pass through real stages in this process, with
two rounds, tiny networks and next to no updates.
"""

import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from orchestrator.experiments.sessions import begin_session
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle.submission import submit
from orchestrator.scheduling.coordinator import Coordinator, RetryPolicy
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from orchestrator.store.layout import REPLAY
from workers.executors.inline import InlineExecutor

SHAPE = (84, 84, 3)
SPEC = (
    "tasks=benchmarks.pictures:Noise",
    "seeds=0",
    "agent=drq",
    "eval_episodes=1",
    "action_repeat=1",
    "checkpoint_steps=10000",  # The frames that the defaults have in a stage.
    "rollout.envs=10",
    "explore={random_steps: 5000, entropy_steps: 0}",
    "pixels={layers: 1, channels: 1}",
    "drq={features: 2, width: 4, batch: 4, update_every: 1000}",
    "rounds={count: 2, every: 10000, pairs: 10, segment_steps: 25, query: uniform}",
    "reward={members: 1, width: 4, depth: 1, epochs: 1}",
)


class Noise(gymnasium.Env):  # type: ignore[misc, type-arg, unused-ignore]
    """Each frame is new."""

    observation_space = Box(0, 255, SHAPE, np.uint8)
    action_space = Box(-1, 1, (6,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        return self.step(np.zeros(6))[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Any]:
        words = self.np_random.bit_generator.random_raw(np.prod(SHAPE) // 8)
        return words.view(np.uint8).reshape(SHAPE), float(action[0]), False, False, {}


class CountingStore(LocalStore):
    """It counts how often each stage's transitions are read."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.reads: Counter[str] = Counter()

    def read_expected(self, key: str) -> bytes | None:
        self.reads[key] += key.endswith(REPLAY)
        return super().read_expected(key)


def main(frames: int = 100_000) -> None:
    """Each step gives one frame."""
    with tempfile.TemporaryDirectory() as folder:
        spec = read_spec("laptop", name="noise", changes=[*SPEC, f"steps={frames}"])
        experiment = submit(store := CountingStore(Path(folder)), spec)
        session, executor = begin_session(experiment, []), InlineExecutor(experiment)
        Coordinator(session, executor, RetryPolicy(), show=lambda _: None, say=print).run()
        assert read_status(experiment).state == "done"
        stored = sum(each.stat().st_size for each in Path(folder).rglob("*") if each.is_file())
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(
        f"{frames:,} frames are {frames * np.prod(SHAPE) / 1e9:.2f} GB. The process has peaked at "
        f"{peak / 1e9:.2f} GB, and the store holds {stored / 1e9:.2f} GB. In "
        f"{len(experiment.plan.stages)} stages, the most reads of any frame were "
        f"{max(store.reads.values())}."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
