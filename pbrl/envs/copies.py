"""Copies of a run's environment, which take their steps side by side."""

import random
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from pbrl.envs import family_of, make_env
from pbrl.envs.actions import ActionSpace
from pbrl.envs.base import Step
from pbrl.settings import Settings

_Result = TypeVar("_Result")

Moved = tuple[np.ndarray, Step]  # The pose before a step, and what the step led to.


class Facts(NamedTuple):
    """What all the copies have in common."""

    actions: ActionSpace
    has_time_limit: bool
    input_names: list[str]
    parts: tuple[tuple[int, ...], ...]


class Copies(Protocol):
    """Each copy goes by a number. Where they are stepped changes nothing that they give."""

    def make(self, task: str, settings: Settings, numbers: Iterable[int]) -> Facts:
        """Have these copies ready, with nothing left of earlier episodes."""

    def reset(self, seeds: Mapping[int, int]) -> dict[int, np.ndarray]:
        """Begin an episode in some of them. Gives the first observations."""

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Moved]:
        """Make one agent step in some of them."""

    def close(self) -> None:
        """Free them all."""


class LocalCopies(Copies):
    """They are stepped one after another, in this process."""

    def __init__(self, *, has_process: bool = False) -> None:
        """With `has_process`, no agent runs beside them."""
        self._has_process = has_process
        self._envs: dict[int, Any] = {}
        self._made_from: object = None
        self._globals: dict[int, tuple[Any, Any, Any]] | None = None

    def make(self, task: str, settings: Settings, numbers: Iterable[int]) -> Facts:
        # Making one takes up to a second. Ours are known to keep nothing from episode to episode.
        is_ours = family_of(task).is_built_in
        seen = settings.observation == "pixels" and settings.pixels
        made_from = task, settings.action_repeat, settings.arguments("task"), seen
        if not (is_ours and made_from == self._made_from):
            self.close()
        self._made_from = made_from
        # SAC and PPO draw on no global generator while they collect, so one copy can have them.
        is_left_alone = self._has_process or settings.agent in ("sac", "ppo")
        numbers = list(numbers)
        may_be_disturbed = len(numbers) > 1 or not is_left_alone
        self._globals = {} if may_be_disturbed and not is_ours else None
        for number in numbers:
            if number not in self._envs:
                self._envs[number] = self._apart(number, make_env, task, settings)
        env = self._envs[number]
        return Facts(env.actions, env.has_time_limit, env.input_names(), env.parts)

    def reset(self, seeds: Mapping[int, int]) -> dict[int, np.ndarray]:
        return {n: self._apart(n, self._envs[n].reset, seed) for n, seed in seeds.items()}

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Moved]:
        envs = self._envs
        return {n: (envs[n].pose(), self._apart(n, envs[n].step, a)) for n, a in actions.items()}

    def close(self) -> None:
        self._made_from = None
        while self._envs:
            self._envs.popitem()[1].close()

    def _apart(self, number: int, call: Callable[..., _Result], *given: object) -> _Result:
        """A user's environment may draw on the global generators, so each copy gets its own."""
        if self._globals is None:
            return call(*given)
        outside = _get_globals()
        try:
            _set_globals(*self._globals.get(number, outside))
            return call(*given)
        finally:
            self._globals[number] = _get_globals()
            _set_globals(*outside)


def _get_globals() -> tuple[Any, Any, Any]:
    """A rollout worker has torch only if the environment imports it."""
    torch = sys.modules.get("torch")
    return random.getstate(), np.random.get_state(), torch and torch.get_rng_state()


def _set_globals(pythons: Any, numpys: Any, torchs: Any) -> None:
    random.setstate(pythons)
    np.random.set_state(numpys)
    if torchs is not None:
        sys.modules["torch"].set_rng_state(torchs)
