"""How much faster eight rollout workers collect than one, from a simulator that sleeps 5 ms a step.

python -m benchmarks.rollouts
"""

import tempfile
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import pbrl_api
from orchestrator.experiments.experiment import open_experiment
from orchestrator.store.base import open_store

COPIES, STEPS = 8, 1600


class Slow(gymnasium.Env):  # type: ignore[misc, type-arg, unused-ignore]
    """It waits, as for a simulator on other cores, so that two are enough to measure on."""

    observation_space = Box(-1, 1, (24,))
    action_space = Box(-1, 1, (6,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 24), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Any]:
        time.sleep(0.005)
        return self.np_random.uniform(-1, 1, 24), float(action[0]), False, False, {}


def collecting(workers: int, repeat: int, store: str) -> tuple[float, str]:
    """The seconds that a run's policy has spent on collecting, and its digest."""
    spec = {
        "name": f"workers-{workers}-{repeat}",
        "tasks": ["benchmarks.rollouts:Slow"],
        "seeds": [0],
        "labeller": "none",
        "steps": 160 + STEPS,
        "episode_steps": 100,
        "action_repeat": repeat,
        "eval_episodes": 1,
        "videos": False,
        "explore": {"random_steps": 160, "entropy_steps": 0},
        "sac": {"width": 16, "batch": 16},
        "rollout": {"envs": COPIES, "workers": workers},
    }
    digest = pbrl_api.run(spec, store=store).runs.digest[0]
    experiment = open_experiment(open_store(store), str(spec["name"]))
    *_, last = experiment.plan.stages
    return experiment.ledger.commit(last).seconds["rollout"], digest


def main() -> None:
    """With each action held for two steps, as by default, and for one."""
    with tempfile.TemporaryDirectory() as store:
        for repeat in (2, 1):
            (one, digest), (eight, again) = (collecting(n, repeat, store) for n in (1, COPIES))
            print(
                f"action_repeat {repeat}: one worker collects {STEPS / one:.0f} steps a second, "
                f"and eight {STEPS / eight:.0f}, which is {one / eight:.1f} times as many. "
                f"The digests are {'the same' if digest == again else 'NOT the same'}."
            )


if __name__ == "__main__":
    main()
