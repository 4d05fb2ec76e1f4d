"""Stable-Baselines3 and SBX, training on the same environment code as ours."""

from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
import sbx
import stable_baselines3

from pbrl.envs.suite import DmControlEnv
from pbrl.settings import Settings


class _Gym(gymnasium.Env):  # type: ignore[misc, type-arg, unused-ignore]
    def __init__(self, task: str, episode_steps: int) -> None:
        self._environment, self._limit, self._steps = DmControlEnv(task, 1), episode_steps, 0
        shape = self._environment.reset(0).shape
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape)
        self.action_space = gymnasium.spaces.Box(-1, 1, (self._environment.actions.size,))

    def reset(self, **_: Any) -> tuple[np.ndarray, dict[str, Any]]:
        return self._environment.reset(self._steps), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        step = self._environment.step(action)
        return step.observation, step.reward, step.terminal, self._steps % self._limit == 0, {}


def trainer(peer: str, task: str, settings: Settings, steps: int) -> Callable[[], None]:
    """Each call makes `steps` steps, with one update of critics, policy and targets for each."""
    sac = settings.sac
    algorithm: Any = {"sb3": stable_baselines3.SAC, "sbx": sbx.SAC}[peer]
    model = algorithm(
        "MlpPolicy",
        _Gym(task, settings.episode_steps),
        learning_rate=sac.lr,
        buffer_size=100_000,
        learning_starts=settings.explore.random_steps,
        batch_size=sac.batch,
        policy_kwargs={"net_arch": [sac.width] * sac.depth},
        seed=0,
        device="cpu",
    )
    model.set_logger(stable_baselines3.common.logger.Logger(None, []))
    model.learn(settings.explore.random_steps)

    def train() -> None:
        model.learn(steps, reset_num_timesteps=False)
        if peer == "sbx":  # JAX returns before it has finished.
            jax.block_until_ready(model.policy.actor_state)

    return train
