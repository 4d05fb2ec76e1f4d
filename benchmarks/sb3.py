"""Our environments and Stable-Baselines3's policies, each as the other side takes them."""

from typing import Any

import gymnasium
import numpy as np

from pbrl.envs import make_env
from pbrl.settings import Settings


class AsGym(gymnasium.Env):  # type: ignore[misc, type-arg, unused-ignore]
    """One of our environments."""

    def __init__(self, task: str, settings: Settings) -> None:
        self._env = make_env(task, settings)
        self._length = settings.agent_steps(settings.time_limit())
        self._decisions = 0
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self._env.reset(0).shape)
        self.action_space = gymnasium.spaces.Box(-1, 1, (self._env.actions.size,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self._decisions = 0
        return self._env.reset(int(self.np_random.integers(2**32))), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Any]:
        step = self._env.step(action)
        self._decisions += 1
        return step.observation, step.reward, step.terminal, self._decisions == self._length, {}


class _TheirPolicy:
    def __init__(self, model: Any) -> None:
        self._model = model

    def act(self, observation: np.ndarray, noise: None = None) -> Any:
        if scaling := self._model.get_vec_normalize_env():
            observation = scaling.normalize_obs(observation)
        return self._model.predict(observation, deterministic=True)[0]


def policy_of(model: Any) -> Any:
    """As much of a `Policy` as it takes to evaluate a model of Stable-Baselines3's or SBX's."""
    return _TheirPolicy(model)
