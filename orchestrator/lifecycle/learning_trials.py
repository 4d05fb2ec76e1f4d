"""Two tiny rounds of `pbrl/loop.py`, to find faults in users' parts that would go unnoticed.

Each stage makes its parts anew from the store, so whatever a part does not hand over is lost at
every stage. And a batch holds rows of unrelated episodes, so no row may depend on another.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from orchestrator.errors import listed
from orchestrator.spec.kinds.control.checks import of_one_member
from pbrl import loop
from pbrl.agents.acting import Policy
from pbrl.agents.part import AgentPart
from pbrl.agents.sac import Sac
from pbrl.compute.logger import MetricsLogger
from pbrl.compute.optimizer import Optimizer
from pbrl.compute.streams import Streams
from pbrl.compute.tensors import digest
from pbrl.data.dataset import Dataset
from pbrl.data.pairs import LabelledPairs
from pbrl.data.pictures import Pictures, flat
from pbrl.data.transitions import Transitions
from pbrl.envs.actions import ActionSpace
from pbrl.feedback import feedback_of
from pbrl.labellers import labeller_of
from pbrl.parts import plugin_paths
from pbrl.plugins import Part, PartError
from pbrl.plugins.part import apart, globals_kept
from pbrl.queries.candidates import random_pairs
from pbrl.rewards.base import segment_inputs
from pbrl.rewards.ensemble import Ensemble
from pbrl.rewards.model import RewardModel
from pbrl.settings import Settings
from pbrl.settings.resources import RolloutSettings
from pbrl.training.rollout import Rollout
from pbrl.training.run import Run

_PAIRS = 6  # In a round.
_CHUNK = 7  # Rows. A prime, so that a lost counter shows in whatever goes by its remainder.
_BATCH = 32  # Rows.
_ROUNDING = 1e-5  # Of the largest output. A row that changes by more depends on the others.
_MODULE_BOOKKEEPING = vars(nn.Module()).keys()

# The user's object in a run, by its setting. A fault in one would show in the later ones too.
_OBJECTS: dict[str, Callable[[Any], Any]] = {
    "reward.network": lambda run: run.learner.learner.networks[0],
    "reward.learner": lambda run: run.learner.learner,
    "reward.loss": lambda run: None,  # It has no state but the learner's.
    "agent": lambda run: run.agent.agent,
}


def try_learning(
    task: str,
    settings: Settings,
    rows: Transitions,
    actions: ActionSpace,
    pictures: Pictures | None,
) -> list[str]:
    """Raise for a part that cannot work, and give the problems of settings that it leaves idle.

    `rows` are random steps of the task. torch's generator and threads are left as they were, since
    in a notebook they are the user's own.
    """
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.enter_context(globals_kept())
        run = _require_state_kept(partial(_TinyRun, task, settings, rows, actions, pictures))
        if "agent" in run.keys:
            _require_policy_alone(run, rows)
        for key in run.keys:
            if key != "reward.loss":
                _require_rows_apart(run, key, rows)
        return list(_idle_settings(run, rows))


def _idle_settings(run: "_TinyRun", rows: Transitions) -> Iterator[str]:
    """Those that only a trial of the user's reward learner can show to have no effect."""
    if "reward.learner" not in run.keys or not (model := run.learner):
        return
    path, learner = model.part.path, model.learner
    if len(model.of_rows(rows, beliefs=True)) == 1:
        yield from of_one_member(run.settings, f"have {path} predict (members, rows)")
    if "reward.loss" in run.keys and isinstance(learner, Ensemble) and not learner.named_loss:
        yield f"reward.loss: {path} has a loss() or a fit() of its own, which never calls this one"


class _Playback(Rollout):
    """Gives recorded rows with the policy's actions, so that no fault of the task is a part's."""

    def __init__(self, rows: Transitions, actions: ActionSpace, pictures: Pictures | None) -> None:
        self._rows, self._actions, self.pictures = rows, actions, pictures

    def begin(
        self, task: str, settings: Settings, streams: Streams, step: int, until: int | None = None
    ) -> ActionSpace:
        self._row, self._noise = settings.agent_steps(step), streams.numpy("actions", step)
        return self._actions

    def collect(self, policy: Policy | None, agent_steps: int) -> Transitions:
        rows = self._rows[self._row : self._row + agent_steps]
        self._row += agent_steps
        if not policy:
            return rows
        outputs = policy.act(rows.observation, policy.sample_noise(rows.action.shape, self._noise))
        return replace(rows, action=self._actions.nearest(outputs))

    def take_successes(self) -> list[bool | None]:
        return []


class _TinyRun(Run):
    """A run with made-up labels, up to its first choice of pairs. Our agents do not learn in it."""

    def __init__(
        self,
        task: str,
        settings: Settings,
        rows: Transitions,
        actions: ActionSpace,
        pictures: Pictures | None,
    ) -> None:
        self.keys = [key for key in _OBJECTS if key in plugin_paths(settings)]
        rows = _after_a_long_episode(rows, settings)
        repeat, sac = settings.action_repeat, settings.sac
        entropy = repeat if settings.explore.entropy_steps and "agent" in self.keys else 0
        random = (len(rows) - 2 * _CHUNK) * repeat - entropy
        settings = replace(
            settings,
            device="cpu",
            threads=1,  # With more, two equal computations may differ in a last bit.
            steps=max(settings.steps, len(rows) * repeat),
            chunk_steps=_CHUNK * repeat,
            eval_every=0,
            rollout=RolloutSettings(),
            explore=replace(settings.explore, random_steps=random, entropy_steps=entropy),
            reward=replace(settings.reward, epochs=2),
            reed=replace(settings.reed, epochs=1),
            sac=replace(
                sac,
                updates=min(sac.updates, 2),
                reset_updates=min(sac.reset_updates, 2),
                replay_steps=len(rows) * repeat,
            ),
        )
        super().__init__(
            task,
            settings,
            partial(Streams, 0),
            MetricsLogger(0),
            _Playback(rows, actions, pictures),
        )
        if settings.data:
            self.dataset = Dataset(
                rows, actions.bounds, actions.discrete, (), (), pictures=pictures
            )
        list(loop.begin(self))
        self.choose_pairs(1)

    def choose_pairs(self, number: int) -> None:
        """The pairs are not used, so that a query cannot make two runs differ."""
        if labeller_of(self.settings).gives_labels:
            list(loop.choose_pairs(self, number, _PAIRS))

    def learn(self, number: int) -> None:
        """The rest of a round: take labels, fit the reward, and train on one chunk."""
        settings = self.settings
        if labeller_of(settings).gives_labels:
            generator = np.random.default_rng(number)
            pairs = random_pairs(self.read_recent(), _PAIRS, settings, generator)
            labels = np.resize(np.array(feedback_of(settings).label_range(settings), float), _PAIRS)
            self.rounds.append(LabelledPairs(pairs, labels, np.full(_PAIRS, number)))
            list(loop.fit_reward(self, number))
        if "agent" in self.keys:
            list(loop.improve_policy(self, self.logger.step + settings.chunk_steps))

    def second_round(self) -> "_TinyRun":
        """The first round in which the user's query is asked."""
        self.choose_pairs(2)
        self.learn(2)
        return self

    def reloaded(self) -> "_TinyRun":
        """Another run, as the next stage would have it from the store."""
        run = copy.copy(self)
        run.logger = MetricsLogger(self.logger.step)
        run.experience, run.rounds = [*self.experience], [*self.rounds]
        run.accuracies = [*self.accuracies]
        run.learner = self.learner and self.learner.copy(to_train=True)
        if "agent" in self.keys:
            run.agent = self.agent.copy()
        return run

    def result(self, key: str) -> str:
        """A digest of the state and the latest outputs of the agent, or of the reward learner."""
        rows = self.experience[-1].read()
        with apart(seed=0):
            if key == "agent" or not self.learner:
                best = self.agent.acting_policy().act(rows.observation[:1])
                state = self.agent.policy_state() | self.agent.training_state()
                return digest(state | {"actions": torch.tensor(np.vstack([rows.action, best]))})
            state = self.learner.model_state() | self.learner.training_state()
            return digest(state | {"rewards": self.learner.of_rows(rows)})

    def differences(self, other: "_TinyRun") -> dict[str, list[str]]:
        """By each part's key, the attributes in which its two instances differ."""
        return {key: _differences(*map(_OBJECTS[key], (self, other))) for key in self.keys}


def _after_a_long_episode(rows: Transitions, settings: Settings) -> Transitions:
    """`rows`, after a made-up episode that is as long as any that the first update could find."""
    longest = min(settings.time_limit(), settings.explore.steps + settings.chunk_steps)
    place = np.arange(settings.agent_steps(max(longest, 2 * settings.rounds.segment_steps)))
    episode = replace(
        rows[place % len(rows)],
        row=place,
        episode=np.zeros_like(place),
        terminal=np.zeros(len(place), bool),
        truncated=place == place[-1],
    )
    return Transitions.join([episode, rows.shifted(len(place))])


def _require_state_kept(new_run: Callable[[], _TinyRun]) -> _TinyRun:
    """Do each round beside a reloaded copy of the run, and give the run if they stay alike.

    Attributes count as well as results, since a lost counter may tell only after thousands of
    updates.
    """
    run = new_run()
    for key in run.keys:  # First, since the optimizer of a replaced layer looks like lost state.
        if _untrained(run, key):
            (twin := new_run()).learn(1)
            _require_trained(twin.second_round(), key)
    for work in (lambda run: run.learn(1), _TinyRun.second_round):
        reloaded = run.reloaded()
        lost = run.differences(reloaded)
        work(run)
        work(reloaded)
        for key in run.keys:
            if run.result(key) != reloaded.result(key):
                suspects = [each for each in lost if (each == "agent") == (key == "agent")]
                blamed = next((each for each in suspects if lost[each]), suspects[-1])
                raise _state_lost(run, blamed, lost[blamed])

    # What each round overwrites, such as the last loss, is no state.
    remaining = run.differences(reloaded)
    lost = {key: [name for name in lost[key] if name in remaining[key]] for key in lost}
    if any(lost.values()):
        (twin := new_run()).learn(1)
        for key, clocks in run.differences(twin.second_round()).items():  # Without any reload.
            if names := [name for name in lost[key] if name not in clocks]:
                raise _state_lost(run, key, names)
    return run


def _untrained(run: _TinyRun, key: str) -> list[str]:
    """The attributes of a subclass of ours with parameters that no optimizer holds, nor has moved.

    Our optimizers are made before a subclass adds a network or replaces one.
    """
    if not isinstance(owner := _OBJECTS[key](run), Sac | Ensemble):
        return []
    held = {id(p) for each in owner.modules() if isinstance(each, Optimizer) for p in each.trained}
    for each in vars(owner).values():
        held |= {id(p) for group in getattr(each, "param_groups", ()) for p in group["params"]}
    first: Any
    if key == "agent":
        first = AgentPart(run.agent_setup(), run.first_streams.short("networks")).agent
    else:
        first = RewardModel(run.learner_setup(), run.streams.short("reward networks")).learner
    initial, moved = dict(first.named_parameters()), dict[str, bool]()
    for name, each in owner.named_parameters():
        if each.requires_grad and id(each) not in held and name in initial:
            attribute = name.partition(".")[0]
            moved[attribute] = moved.get(attribute) or not torch.equal(each, initial[name])
    return [f"self.{attribute}" for attribute in moved if not moved[attribute]]


def _require_trained(run: _TinyRun, key: str) -> None:
    if names := _untrained(run, key):
        ours = (
            "self.policy_optimizer or self.critic_optimizer" if key == "agent" else "self.optimizer"
        )
        raise Part(key, run.settings).fault(
            f"has parameters in {', '.join(names)} that no optimizer trains. After adding or "
            f"replacing a network, make {ours} anew, or another pbrl_api.Optimizer. If they are "
            "to stay fixed, call requires_grad_(False)"
        )


def _state_lost(run: _TinyRun, key: str, names: list[str], remedy: str = "") -> PartError:
    part, owner = Part(key, run.settings), _OBJECTS[key](run)
    if key == "reward.loss":
        return part.fault(
            "gave another fit from the same start. Keep what it must remember in batch.state, and "
            "draw only on the global generators"
        )
    if not names:
        return part.fault(
            "behaves differently after it is reloaded. It may keep something outside itself, or "
            "draw on a generator of its own"
        )
    if not remedy and getattr(type(owner), "state_dict", None) is nn.Module.state_dict:
        remedy = (
            "A module stores only its parameters and persistent buffers: keep a number in a tensor "
            "from register_buffer(), and use pbrl_api.Optimizer in place of torch.optim. Hand "
            "anything else over in get_extra_state(), and take it back in set_extra_state()"
        )
    remedy = remedy or "Hand that over in state_dict(), and take it back in load_state_dict()"
    fault = f"loses {listed(names)} when it is saved and loaded. {remedy}"
    return part.fault(fault, owner.state_dict)


def _require_policy_alone(run: _TinyRun, rows: Transitions) -> None:
    """`play` and `export` load the policy without the rest of the agent's state."""
    alone = AgentPart.load(run.agent.setup, run.agent.policy_state())
    lost = _differences(run.agent.agent.policy, alone.agent.policy, "self.policy")
    if not torch.equal(_actions(run.agent, rows[:1]), _actions(alone, rows[:1])):
        remedy = "The policy is also loaded alone, so keep that in its own buffers"
        raise _state_lost(run, "agent", lost, remedy)


def _actions(agent: AgentPart, rows: Transitions) -> Tensor:
    with apart(seed=0), torch.no_grad(), agent.part.running():
        action = agent.agent.policy.eval()(torch.tensor(flat(rows.observation)).float(), False)
        return torch.as_tensor(action).float().reshape(len(rows), agent.setup.action_size)


def _require_rows_apart(run: _TinyRun, key: str, rows: Transitions) -> None:
    """Replace half of a batch, and then the other half: the rest must keep their outputs.

    Each call is seeded, and the batch keeps its size, so that noise is the same each time. It is in
    evaluation mode, in which batch normalisation mixes nothing.
    """
    part, what = Part(key, run.settings), "action" if key == "agent" else "reward"

    def outputs(batch: np.ndarray) -> Tensor:
        if key == "agent" or not (model := run.learner):
            return _actions(run.agent, rows[batch])
        observation, action = (
            torch.tensor(flat(rows.observation)).float(),
            torch.tensor(rows.action),
        )
        inputs = segment_inputs(observation, action, model.history)
        with apart(seed=0), torch.no_grad():
            return model.rewards(*(each[batch] for each in inputs)).T

    generator = np.random.default_rng(0)
    batch = generator.integers(len(rows), size=_BATCH)
    before = outputs(batch)
    tolerance = _ROUNDING * float(before.nan_to_num(posinf=0, neginf=0).abs().max())

    def changes(kept: np.ndarray) -> bool:
        after = outputs(np.where(kept, batch, generator.integers(len(rows))))
        return not torch.allclose(after[kept], before[kept], 0, tolerance, equal_nan=True)

    if changes(np.ones(_BATCH, bool)):
        raise part.fault(
            f"gives another {what} when it is asked the same again. Calls are about unrelated "
            "episodes, so it must remember nothing from one to the next unless it is training"
        )
    half = generator.permutation(_BATCH) < _BATCH // 2
    if changes(half) or changes(~half):
        raise part.fault(
            f"mixes the rows of a batch, as a GRU or attention over them does. They are steps of "
            f"unrelated episodes, so each row's {what} must depend on that row alone. If it needs "
            "earlier steps, give a reward learner a `history`, or put them in the observation"
        )


def _differences(first: Any, second: Any, name: str = "self") -> list[str]:
    """The attributes that differ, however deep, as in `self.scaler.mean`.

    A list, a dict or an optimiser is named as a whole. What cannot be looked into counts as equal.
    """
    visited: dict[tuple[int, int], object] = {}  # It holds the objects, so that no id is reused.

    def compare(ours: Any, theirs: Any, name: str) -> Iterator[str]:
        if ours is theirs or (id(ours), id(theirs)) in visited:
            return
        visited[id(ours), id(theirs)] = ours, theirs
        ours, theirs = _contents(ours), _contents(theirs)
        if isinstance(ours, _Attributes) and isinstance(theirs, _Attributes):
            for key in ours | theirs:
                yield from compare(ours.get(key), theirs.get(key), f"{name}.{key}")
        elif isinstance(ours, dict) and isinstance(theirs, dict):
            inner = (compare(ours.get(key), theirs.get(key), name) for key in ours | theirs)
            if any(any(each) for each in inner):
                yield name
        elif ours != theirs:
            yield name

    return list(compare(first, second, name))


class _Attributes(dict[str, Any]):
    """An object's attributes, by name."""


def _contents(value: Any) -> Any:
    """Its attributes, its items in a dict, or a plain value that `==` compares."""
    if isinstance(value, np.random.Generator):
        value = value.bit_generator.state
    elif isinstance(value, torch.Generator):
        value = value.get_state()
    elif isinstance(value, torch.optim.Optimizer):
        value = value.state_dict()
    if isinstance(value, Tensor):
        value = value.detach().cpu().to_dense()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    if isinstance(value, np.ndarray | np.number | np.bool_ | int | float):
        array = np.asarray(value)
        # As bytes, NaN equals itself. A number may come back from the store as another type.
        return array.tobytes() if array.size != 1 else repr(array.item())
    if value is None or isinstance(value, str | bytes | set | frozenset):
        return value
    if isinstance(value, nn.Module):
        own = {key: each for key, each in vars(value).items() if key not in _MODULE_BOOKKEEPING}
        tensors = [*value.named_parameters(recurse=False), *value.named_buffers(recurse=False)]
        return _Attributes(own | dict(tensors) | dict(value.named_children()))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    return _Attributes(getattr(value, "__dict__", {}))
