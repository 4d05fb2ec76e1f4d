"""Our PPO beside Stable-Baselines3's: the same settings, the task's reward, and the same episodes.

python -m benchmarks.ppo [--seeds 0-4] [TASK]...     prints each library's final returns
"""

import argparse
import json
import statistics
from typing import Any

import stable_baselines3
import torch

import pbrl_api
from benchmarks.sb3 import AsGym, policy_of
from orchestrator.spec.reader import read_spec
from pbrl.compute.streams import Streams
from pbrl.training.rollout import Rollout

TASKS = ("cartpole-swingup", "cheetah-run")
# Stable-Baselines3's defaults, over 2,048 agent steps between updates and 30 updates.
SETTINGS: dict[str, Any] = {
    "labeller": "none",
    "agent": "ppo",
    "action_repeat": 4,
    "steps": 245_764,
    "chunk_steps": 512,
    "checkpoint_steps": 245_760,
    "explore": {"random_steps": 4, "entropy_steps": 0},
    "ppo": {"width": 64, "depth": 2, "rollout_steps": 8192, "batch": 64, "epochs": 10}
    | {"lr": 3e-4, "discount": 0.99, "gae_lambda": 0.95, "clip": 0.2},
}


def ours(task: str, seed: int) -> float:
    """The final return of our PPO."""
    final = pbrl_api.train(pbrl_api.spec("laptop", tasks=[task], **SETTINGS), seed).final_return
    assert final is not None
    return final


def theirs(task: str, seed: int) -> float:
    """The final return of Stable-Baselines3's PPO, on the episodes that ours is judged on."""
    changes = [f"{key}={json.dumps(value)}" for key, value in SETTINGS.items()]
    (settings,) = read_spec("laptop", changes=changes).settings.values()
    ppo = settings.ppo
    model = stable_baselines3.PPO(
        "MlpPolicy",
        AsGym(task, settings),
        learning_rate=ppo.lr,
        n_steps=settings.agent_steps(ppo.rollout_steps),
        batch_size=ppo.batch,
        n_epochs=ppo.epochs,
        gamma=ppo.discount,
        gae_lambda=ppo.gae_lambda,
        clip_range=ppo.clip,
        policy_kwargs={"net_arch": [ppo.width] * ppo.depth},
        seed=seed,
        device="cpu",
    )
    model.learn(settings.agent_steps(settings.steps - settings.explore.steps))
    rollout = Rollout()
    rollout.begin(task, settings, Streams(seed, task), 0)
    policy = policy_of(model)
    episodes = range(settings.eval_episodes)
    return statistics.fmean(rollout.evaluate(policy, n).true_return for n in episodes)


def main() -> None:
    """Print a line for each task and library."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--seeds", default="0-4")
    asked = parser.parse_args()
    torch.set_num_threads(1)
    for task in asked.tasks:
        for name, train in (("pbrl", ours), ("Stable-Baselines3", theirs)):
            found = [train(task, seed) for seed in read_spec("laptop", seeds=asked.seeds).seeds]
            error = statistics.stdev(found) / len(found) ** 0.5 if len(found) > 1 else 0
            each = ", ".join(f"{value:.0f}" for value in found)
            print(
                f"{task}, {name}: {statistics.fmean(found):.0f} ± {error:.0f} ({each})", flush=True
            )


if __name__ == "__main__":
    main()
