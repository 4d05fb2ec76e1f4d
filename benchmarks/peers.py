"""The SAC of Stable-Baselines3 ("sb3") and of SBX ("sbx"), on the same environment code as ours."""

from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
import sbx
import stable_baselines3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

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


def plain(peer: str, task: str, settings: Settings) -> Any:
    """At our size, as it comes: one update of critics, policy and targets after each agent step."""
    networks = {"net_arch": [settings.sac.width] * settings.sac.depth}
    return _sac(peer, AsGym(task, settings), settings, policy_kwargs=networks, seed=0)


def tuned(peer: str, task: str, settings: Settings, seed: int) -> Any:
    """With those of our agent's settings that it has. SBX compiles a chunk into one call."""
    sac, chunk = settings.sac, settings.agent_steps(settings.chunk_steps)
    env = VecNormalize(DummyVecEnv([lambda: AsGym(task, settings)]), norm_reward=False)
    networks: dict[str, Any] = {"net_arch": [sac.width] * sac.depth}
    options = {
        "gamma": sac.discount,
        "tau": sac.target_rate,
        "ent_coef": f"auto_{sac.temperature}",
        "target_entropy": sac.target_entropy * env.action_space.shape[0],
        "train_freq": chunk,
        "gradient_steps": chunk,
    }
    if peer == "sbx":
        networks["layer_norm"] = True
        options["policy_delay"] = sac.policy_every
    return _sac(peer, env, settings, policy_kwargs=networks, seed=seed, **options)


def stepper(model: Any, agent_steps: int) -> Callable[[], None]:
    """Each call trains for that many agent steps, after the random ones."""
    model.learn(model.learning_starts)

    def train() -> None:
        model.learn(agent_steps, reset_num_timesteps=False)
        if isinstance(model, sbx.SAC):  # JAX returns before it has finished.
            jax.block_until_ready(model.policy.actor_state)

    return train


def _sac(peer: str, env: Any, settings: Settings, **options: Any) -> Any:
    algorithm: Any = {"sb3": stable_baselines3.SAC, "sbx": sbx.SAC}[peer]
    model = algorithm(
        "MlpPolicy",
        env,
        learning_rate=settings.sac.lr,
        buffer_size=500_000,
        learning_starts=settings.agent_steps(settings.explore.random_steps),
        batch_size=settings.sac.batch,
        device="cpu",
        **options,
    )
    model.set_logger(stable_baselines3.common.logger.Logger(None, []))
    return model
