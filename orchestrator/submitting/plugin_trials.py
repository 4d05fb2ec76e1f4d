"""Trying a spec's own environments, teachers, queries and networks before any training."""

import os
import random
import sys
import sysconfig
import time
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from orchestrator.errors import BadInput
from orchestrator.plan.spec import Spec
from pbrl import plugins
from pbrl.compute.streams import Streams
from pbrl.data.pairs import Pairs
from pbrl.data.transitions import Transitions
from pbrl.envs.scenes import Scene
from pbrl.envs.suite_tasks import TASKS
from pbrl.labellers import teachers
from pbrl.queries import choosing
from pbrl.rewards import alarms
from pbrl.settings import Settings
from pbrl.training.rollout import Rollout

if TYPE_CHECKING:
    from pbrl.envs.gym_env import GymEnv

_DECISIONS, _PAIRS = 300, 3
_SHORTEST_CLIP = 0.5  # Seconds.
_NOT_THE_USER_S = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib")),
    *(os.path.dirname(file) + os.sep for file in (__file__, plugins.__file__)),
)


def check(spec: Spec) -> list[str]:
    """Gives warnings. Raises BadInput, naming the part, for one that cannot work."""
    if not spec.modules() and not spec.gym_tasks:
        return []
    warnings, tried = [], set()
    for task in spec.tasks:
        for settings in spec.conditions.values():
            kind = task, settings.labeller, settings.feedback, *settings.own_parts().values()
            if kind not in tried and (task not in TASKS or settings.own_parts()):
                tried.add(kind)
                with naming(f"tasks: {task}"):
                    rows = _random_rows(task, settings)
                    found = () if task in TASKS else _try_environment(task, settings, rows)
                    warnings += [f"warning: {task}: {text}" for text in found]
                _try_parts(settings, rows)
    return list(dict.fromkeys(warnings))


def lend_folder() -> None:
    """Let the processes that we start find the modules in this one's folder."""
    os.environ[plugins.CODE] = plugins.code_folder()


@cache
def measure(task: str) -> tuple[int, int, int, int]:
    """A Gymnasium task's observations, actions and pose, and the microseconds of a step."""
    with naming(f"tasks: {task}"), closing(_open(task)) as environment:
        size, action = len(environment.reset(0)), np.zeros(environment.action_size)
        start = time.perf_counter()
        for seed in range(_DECISIONS):
            if environment.step(action)[2] or environment.truncated:
                environment.reset(seed)
        return size, len(action), 1, round((time.perf_counter() - start) / _DECISIONS * 1e6)


def _open(task: str) -> "GymEnv":
    from pbrl.envs.gym_env import GymEnv

    return GymEnv(task, 1)


@contextmanager
def naming(where: str) -> Iterator[None]:
    """What users' code prints must not reach `--json`, and what it raises is bad input.

    An environment seeds the global generators, which in a notebook are the user's own.
    """
    states = random.getstate(), np.random.get_state()
    try:
        with redirect_stdout(sys.stderr):
            yield
    except plugins.Unusable as error:
        raise BadInput(f"{where}: {error}") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [f for f in frames if os.path.isabs(f.filename)]
        theirs = [f for f in theirs if not f.filename.startswith(_NOT_THE_USER_S)]
        place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
        raise BadInput(f"{where}: {type(error).__name__}: {error}{place}") from None
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _random_rows(task: str, settings: Settings) -> Transitions:
    with closing(Rollout()) as rollout:
        rollout.begin(task, settings, Streams(0, "trial"), 0)
        return rollout.collect(None, settings.decisions(_DECISIONS) + 2)


def _try_environment(task: str, settings: Settings, rows: Transitions) -> Iterator[str]:
    people = settings.labeller == "human"
    columns = zip(vars(rows).values(), vars(_random_rows(task, settings)).values(), strict=True)
    if not all(np.array_equal(*both) for both in columns):
        unseeded = "the same seed and actions gave another episode"
        if people:
            raise plugins.Unusable(f"{unseeded}, so clips cannot be drawn; use self.np_random")
        yield f"{unseeded}, so a resumed run will differ from an unbroken one"
    with closing(_open(task)) as environment:
        if environment.unbounded:
            yield "where an action has no bound it is held to a range of 2; give it bounds"
        seconds = settings.rounds.segment_steps * environment.decision_seconds
    if people and seconds < _SHORTEST_CLIP:
        yield f"a clip lasts {seconds:.2g} s, which is hard to judge; raise rounds.segment_steps"
    lengths = (rows.row - rows.episode)[rows.terminal | rows.truncated]
    if settings.labeller != "none" and len(set(lengths)) > 1:
        yield alarms.VARYING_EPISODES
    if settings.needs_reward and not np.ptp(rows.true_reward):
        yield "its reward did not vary in a short trial; if it has none, set labeller to human"
    if people:
        from pbrl.envs.clips import stills

        stills(task, settings.action_repeat, 32, Scene.cut(task, rows, 1, 1), 1, 1)


def _try_parts(settings: Settings, rows: Transitions) -> None:
    parts, generator = settings.own_parts(), np.random.default_rng(0)
    length = min(settings.decisions(settings.rounds.segment_steps), len(rows) - 1)
    starts = generator.integers(len(rows) - length + 1, size=(_PAIRS, settings.sides))
    pairs = Pairs.cut(rows, starts, length)
    if "labeller" in parts:
        with naming("labeller"):
            teachers.ask_own(pairs, settings, generator)
    if "rounds.query" in parts:
        with naming("rounds.query"):
            predicted = generator.uniform(-1, 1, (settings.reward.members, *starts.shape, length))
            choosing.own_scores(settings.rounds.query, pairs, predicted, generator)
    if "reward.network" in parts:
        import torch

        from pbrl.rewards.plugin_network import reward_model

        with naming("reward.network"):
            sizes = rows.observation.shape[1], rows.action.shape[1]
            model = reward_model(*sizes, settings, torch.device("cpu"))
            model.predict(pairs.observation, pairs.action)
