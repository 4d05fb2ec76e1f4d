"""Trying the users' parts that learn: a few steps, a save and a load, and a few steps more.

Each stage makes its parts anew from the store. So what a part does not hand over is lost at every
stage without a word, and this is the only place where that can show.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pbrl.agents.base import AgentSetup
from pbrl.agents.plugin import PluginAgent
from pbrl.agents.replay import Replay
from pbrl.compute.logger import MetricsLogger
from pbrl.compute.streams import Streams
from pbrl.compute.tensors import digest
from pbrl.data.pairs import LabelledPairs, Pairs
from pbrl.data.transitions import Transitions
from pbrl.envs.actions import ActionSpace
from pbrl.feedback import feedback_of
from pbrl.plugins import Part, Unusable, state
from pbrl.plugins.part import seed_globals
from pbrl.rewards import make_reward_learner
from pbrl.rewards.base import RewardLearner, RewardSetup
from pbrl.rewards.plugin import PluginLearner
from pbrl.settings import Settings

_CPU = torch.device("cpu")
_PAIRS_A_ROUND = 6
_NEW_ROWS = 7  # A prime, so that a counter which is lost shows in whatever goes by its remainder.

_Trial = Callable[[Settings, Transitions, ActionSpace], Iterator[str]]


def _leaving_torch_as_it_was(trial: _Trial) -> _Trial:
    """In a notebook, torch's global generator and its threads are the user's own."""

    @wraps(trial)
    def run(settings: Settings, rows: Transitions, actions: ActionSpace) -> Iterator[str]:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # With more, two equal computations may differ in a last bit.
        try:
            with torch.random.fork_rng([]):
                return iter(list(trial(settings, rows, actions)))
        finally:
            torch.set_num_threads(threads)

    return run


@_leaving_torch_as_it_was
def try_network(settings: Settings, rows: Transitions, actions: ActionSpace) -> Iterator[str]:
    """One prediction."""
    pairs = _labelled(settings, rows, rounds=1).pairs
    _new_learner(settings, rows).predict(pairs.observation, pairs.action)
    return iter(())


@_leaving_torch_as_it_was
def try_loss(settings: Settings, rows: Transitions, actions: ActionSpace) -> Iterator[str]:
    """Two rounds, the second both with and without a save and a load before it."""
    settings = replace(settings, reward=replace(settings.reward, epochs=2))
    first, second = _fitted_and_restored(settings, rows)
    if _after_second_round(first, rows) != _after_second_round(second, rows):
        raise Part("reward.loss", settings).fault(
            "gave another fit from the same start. Keep what it must remember in batch.state, and "
            "draw only on the global generators"
        )
    return iter(())


@_leaving_torch_as_it_was
def try_learner(settings: Settings, rows: Transitions, actions: ActionSpace) -> Iterator[str]:
    """As for a loss. Gives warnings."""
    first, second = _fitted_and_restored(settings, rows)
    assert isinstance(first, PluginLearner) and isinstance(second, PluginLearner)
    lost = _differing_attributes(first.inner, second.inner)
    _seed(3)
    before = first.predict(rows.observation, rows.action)
    _seed(3)
    same = torch.equal(before, second.predict(rows.observation, rows.action))
    if not same or _after_second_round(first, rows) != _after_second_round(second, rows):
        raise _not_restored(first.part, first.inner, lost)
    yield from _maybe_lost(first.part, lost)
    if len(before) == 1 and (settings.rounds.query == "disagreement" or settings.reward.bonus):
        yield (
            f"{first.part.path} predicts with one member, so it never disagrees with itself: the "
            "query disagreement is then uniform, and reward.bonus is nothing"
        )


@_leaving_torch_as_it_was
def try_agent(settings: Settings, rows: Transitions, actions: ActionSpace) -> Iterator[str]:
    """Some updates, and then more, both with and without a save and a load. Gives warnings."""
    setup = AgentSetup(rows.observation.shape[1], actions, settings, _CPU, MetricsLogger(0))
    replay = Replay(setup.observation_size, actions.size, len(rows), _CPU)
    replay.add(rows, torch.tensor(rows.true_reward))

    def go_on(agent: PluginAgent) -> tuple[bytes, str]:
        _seed(2)
        taken = [agent.policy().act(rows.observation[0], noise) for noise in (None, np.empty(0))]
        list(agent.update(replay, _NEW_ROWS))
        return np.array(taken).tobytes(), digest(agent.policy_state() | agent.training_state())

    first = PluginAgent(setup)
    _seed(1)
    first.initialise(Streams(1, "trial"))
    list(first.end_exploration(replay, Streams(1, "trial")))
    go_on(first)
    second = PluginAgent(setup)
    second.load(first.policy_state() | first.training_state(), to_train=True)
    lost = _differing_attributes(first.inner, second.inner)
    if go_on(first) != go_on(second):
        raise _not_restored(first.part, first.inner, lost)
    yield from _maybe_lost(first.part, lost)


def _seed(seed: int) -> None:
    seed_globals(seed)
    torch.manual_seed(seed)


def _labelled(settings: Settings, rows: Transitions, rounds: int) -> LabelledPairs:
    """Random pairs with made-up labels. A later round adds to those of the earlier ones."""
    feedback = feedback_of(settings)
    count = rounds * _PAIRS_A_ROUND
    length = min(settings.decisions(settings.rounds.segment_steps), len(rows) - 1)
    starts = np.random.default_rng(0).integers(len(rows) - length + 1, size=(count, feedback.sides))
    labels = np.resize(np.array(feedback.label_range(settings), float), count)
    numbers = 1 + np.arange(count) // _PAIRS_A_ROUND
    return LabelledPairs(Pairs.cut(rows, starts, length), labels, numbers)


def _new_learner(settings: Settings, rows: Transitions) -> RewardLearner:
    sizes = rows.observation.shape[1], rows.action.shape[1]
    learner = make_reward_learner(RewardSetup(*sizes, settings, _CPU, MetricsLogger(0)))
    learner.initialise(rows.observation, torch.Generator().manual_seed(1))
    return learner


def _fit(learner: RewardLearner, rows: Transitions, rounds: int) -> None:
    _seed(rounds)
    data = _labelled(learner.setup.settings, rows, rounds)
    list(learner.fit(data, lambda: rows, torch.Generator().manual_seed(rounds)))


def _fitted_and_restored(
    settings: Settings, rows: Transitions
) -> tuple[RewardLearner, RewardLearner]:
    """A learner after one round, and another that has loaded its state."""
    first = _new_learner(settings, rows)
    first.predict(rows.observation, rows.action)  # A first round's pairs are chosen before any fit.
    _fit(first, rows, rounds=1)
    second = make_reward_learner(first.setup)
    second.load(first.model_state() | first.training_state(), to_train=True)
    return first, second


def _after_second_round(learner: RewardLearner, rows: Transitions) -> str:
    _fit(learner, rows, rounds=2)
    rewards = learner.predict(rows.observation, rows.action)
    return digest(learner.model_state() | learner.training_state() | {"rewards": rewards})


def _differing_attributes(first: object, second: object) -> list[str]:
    """Of those that can be compared. An `nn.Module` has its own parts in `_modules`."""
    ours, theirs = _fingerprints(first), _fingerprints(second)
    return [f"self.{name}" for name in ours if ours[name] != theirs.get(name)]


def _fingerprints(owner: object) -> dict[str, str]:
    attributes = dict(getattr(owner, "__dict__", {}))
    if isinstance(owner, torch.nn.Module):
        attributes.pop("training")
        attributes |= attributes.pop("_modules")
    found = {}
    for name, value in attributes.items():
        try:
            packed: Mapping[str, Tensor] = state.pack(_as_state(value), "attribute")
        except (Unusable, TypeError):
            continue
        found[name] = digest(packed)
    return found


def _as_state(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_state(each) for each in value]
    return value.state_dict() if hasattr(value, "state_dict") else value


def _not_restored(part: Part, inner: Any, lost: list[str]) -> Exception:
    cause = "It may keep something outside itself, or draw on a generator of its own"
    if lost:
        cause = f"state_dict() and load_state_dict() do not restore {', '.join(lost)}"
    return part.fault(f"goes on otherwise after a save and a load. {cause}", inner.state_dict)


def _maybe_lost(part: Part, lost: list[str]) -> Iterator[str]:
    if lost:
        yield (
            f"{part.path} does not restore {', '.join(lost)}. That changed nothing in a short "
            "trial, but whatever is not in state_dict() starts afresh at each stage"
        )
