"""All that it takes to open what earlier releases have stored. No stored file is rewritten.

    settings    a record lacks the keys that were added after it
    tensors     in format 1, our own agents and learners had names of their own for them
    votes       release 0.1.0 did not note which segments a vote was about
    inputs      nor what the numbers of an observation are called
    alarms      one has been dropped

A fork copies old files under new commits, so each is known by what it holds, and not by its format.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from orchestrator.store.schemas import Commit, VoteBatch
from pbrl.plugins.state import OWN, by_key
from pbrl.settings import Settings
from pbrl.settings.keys import unflatten

Tensors = Mapping[str, Any]  # NumPy's or torch's, on the CPU.
_Arrays = dict[str, np.ndarray]

FORMER_ALARM = "varying"  # Of episodes that end early, which need none now.

_ADAM = re.compile(r"adam\.(.+)\.(mean|square|steps)")
_LAYER = re.compile(r"(policy|value|critics|targets)(?:\.first|\.second)?\.(\d+)\.(weight|bias)")
_NETWORKS = {"value": "critic", **{n: f"{n}.network" for n in ("policy", "critics", "targets")}}
_TRAINING_ONLY = ("optimizer.", "reed.", "replay_segments")


def stored_settings(flat: Mapping[str, Any]) -> Settings:
    """The settings of a stored experiment or export, from their values by dotted key."""
    return unflatten({**STORED_DEFAULTS, **flat})


def takes_bare_votes(proposal: Commit) -> bool:
    """Whether votes that do not say what they are about can be about this stage's pairs.

    Only release 0.1.0 has stored such votes, and only its commits name no device.
    """
    return proposal.device is None


def bound_votes(
    batches: Sequence[VoteBatch], pairs: str, segments: Sequence[str]
) -> Iterator[VoteBatch]:
    """A round's bare votes again, with the checksum of its pairs and any fingerprints of them."""
    bound = {vote for batch in batches if batch.pairs for vote in batch.votes}
    for batch in batches:
        if not bound.issuperset(batch.votes):
            each = [segments[vote.pair] for vote in batch.votes] if segments else []
            yield replace(batch, pairs=pairs, segments=each)


def input_names(observation_size: int, action_size: int) -> list[str]:
    """For a run whose exploration has stored none."""
    sizes = {"observation": observation_size, "action": action_size}
    return [f"{part}[{place}]" for part, size in sizes.items() for place in range(size)]


def agent_tensors(saved: Tensors, settings: Settings) -> Tensors:
    """An agent's policy file, with or without its training file, as it would be stored today.

    One may be old and the other new, where a pruned file has been computed again.
    """
    if not (old := _unpacked(saved)):
        return saved
    state = {f"policy.{name}": np.asarray(v) for name, v in by_key(saved, "policy").items()}
    state |= _agent_parameters(old)
    state |= {f"policy.standardise.{n}": old[n] for n in ("centre", "scale") if n in old}
    policy = {k.removeprefix("policy."): v for k, v in state.items() if k.startswith("policy.")}
    found = {**saved, **_packed(policy, "policy")}
    if settings.agent == "ppo" and "waiting" in old:
        state |= {"waiting": old["waiting"], **_agent_optimizer(old, "optimizer", "")}
    elif "updates" in old:
        state |= _sac_training(old, policy)
    else:
        return found
    return found | _packed(state, "agent")


def learner_tensors(saved: Tensors, settings: Settings) -> Tensors:
    """The same of a reward learner's files."""
    state = _unpacked(saved)
    if settings.reward.learner == "ensemble":
        state = {_ensemble_name(name, settings): each for name, each in state.items()}
    if settings.reward.learner == "bayesian" and "weights" in state:
        state |= _bayesian_widened(state)
    training = {name: each for name, each in state.items() if name.startswith(_TRAINING_ONLY)}
    model = {name: each for name, each in state.items() if name not in training}
    if not settings.reward.standardise:  # It had a centre and a scale all the same.
        model = {name: each for name, each in model.items() if not name.startswith("standardise.")}
    nested = {}
    if "optimizer.steps" in training:  # A loss's state was packed by itself, and its tensors stay.
        loss = np.asarray(saved.get(f"{OWN}.loss", bytearray(b'{"dict": []}')))
        nested["loss_state._extra_state"] = json.loads(loss.tobytes())
    return {**saved, **_packed(model, "learner"), **_packed(training, "training", nested)}


def _unpacked(saved: Tensors) -> _Arrays:
    """Those with names of format 1, sorted."""
    return {name: np.asarray(saved[name]) for name in sorted(saved) if name.split(".")[0] != OWN}


def _packed(state: _Arrays, name: str, nested: Mapping[str, Any] | None = None) -> _Arrays:
    """A flat state as `pack` gives it, but without torch. `nested` has layouts to add to it."""
    if not state:
        return {}
    keys = {key: f"{OWN}.{name}.{place}.{key}" for place, key in enumerate(state)}
    items = [*([key, {"tensor": keys[key]}] for key in state), *(nested or {}).items()]
    layout = np.frombuffer(bytearray(json.dumps({"dict": items}).encode()), np.uint8)
    return {f"{OWN}.{name}": layout, **{keys[key]: each for key, each in state.items()}}


def _agent_parameters(old: _Arrays) -> _Arrays:
    """Layers were numbered with their activations, and each member's were an `nn.Linear`."""
    state = {"policy.log_std": old["log_std"]} if "log_std" in old else {}
    layers = [match for name in old if (match := _LAYER.fullmatch(name))]
    for match in layers:
        network, place, kind = match.groups()
        number = sorted({int(each[2]) for each in layers if each[1] == network}).index(int(place))
        array = old[match[0]]
        if array.ndim < 3:
            array = array.T[None] if kind == "weight" else array[None, None]
        name = f"{_NETWORKS[network]}.layers.{number}.{kind}"
        state[name] = np.concatenate([state[name], array]) if name in state else array
    return state


def _agent_optimizer(old: _Arrays, optimizer: str, of: str) -> _Arrays:
    """The state of the Adam whose parameters' names began with `of`."""
    found: dict[str, _Arrays] = {"mean": {}, "square": {}, "steps": {}}
    for match in filter(None, map(_ADAM.fullmatch, old)):
        if match[1].startswith(of):
            found[match[2]][match[1]] = old[match[0]]
    state = {f"{optimizer}.steps": found.pop("steps").popitem()[1]}
    for moment, arrays in found.items():
        if of == "temperature":
            named = {"log_temperature": arrays[of].reshape(1)}
        else:
            named = {"flat": arrays[of]} if of in arrays else _agent_parameters(arrays)
        for name, array in named.items():
            state[f"{optimizer}.{moment}/{name.removeprefix(f'{of}.').replace('.', '/')}"] = array
    return state


def _sac_training(old: _Arrays, policy: _Arrays) -> _Arrays:
    state = {
        "log_temperature": old["log_temperature"].reshape(1),
        "updates": old["updates"],
        "rows_seen": old.get("scaling.rows_seen", np.array(0)),
        "moments": np.zeros((3, policy["network.layers.0.weight"].shape[1])),
        **_agent_optimizer(old, "policy_optimizer", "policy"),
        **_agent_optimizer(old, "critic_optimizer", "critics"),
        **_agent_optimizer(old, "temperature_optimizer", "temperature"),
    }
    if rows := old.get("scaling.rows_summed"):
        # Not from the stored sums: the scale had a floor, and the networks are trained on that.
        centre, scale = (policy[f"standardise.{n}"].astype(float) for n in ("centre", "scale"))
        state["moments"] = rows * np.stack([np.ones_like(centre), centre, centre**2 + scale**2])
    for name in (name for name in policy if name.startswith("standardise.")):
        state |= {f"{network}.{name}": policy[name] for network in ("critics", "targets")}
    return state


def _bayesian_widened(old: _Arrays) -> _Arrays:
    """An input had four features where it has five, and a distance was along one axis."""
    fifth = (0, len(old["centre"]))
    return {
        "weights": np.pad(old["weights"], fifth),
        "deviations": np.pad(old["deviations"], [fifth, (0, 0)]),
        "pairs": np.pad(old["pairs"][..., None], [(0, 0), (0, 0), (0, 2)], constant_values=-1),
    }


def _ensemble_name(name: str, settings: Settings) -> str:
    if adam := _ADAM.fullmatch(name):
        path = _ensemble_name(adam[1], settings).removeprefix("networks.").replace(".", "/")
        return "optimizer.steps" if adam[2] == "steps" else f"optimizer.{adam[2]}/{path}"
    layer, _, rest = name.partition(".")
    if layer in ("dynamics", "projector", "predictor_in", "predictor_out"):
        return f"reed.{name}"
    return {
        "centre": "standardise.centre",
        "scale": "standardise.scale",
        "norm": f"reed.norm_{rest}",
        "trunk": f"networks.mlp.layers.{rest}",
        "head": f"networks.mlp.layers.{settings.reward.depth}.{rest}",
    }.get(layer, f"networks.{name}")


# What a stored record that lacks a key has run with: the defaults of format 1, and for a later key
# the value that does as was done before it. No value may change, so today's defaults are free to.
STORED_DEFAULTS: Mapping[str, Any] = {
    "labeller": "oracle", "feedback": "preference", "votes_per_pair": 1, "aggregation": "plurality",
    "instructions": None, "agent": "sac", "steps": 500_000, "episode_steps": 1000,
    "action_repeat": 1, "chunk_steps": 50, "checkpoint_steps": 20_000, "eval_episodes": 10,
    "eval_every": 0, "device": "auto", "precision": "fp32", "threads": 1,
    "videos": True,
    "cpus.learner": None, "cpus.rollout": 0.0, "cpus.reward": None, "cpus.labeller": 0.0,
    "gpus.learner": 0.25, "gpus.rollout": 0.0, "gpus.reward": None,
    "data": None, "start.labels": None, "start.replay": None,
    "explore.random_steps": 1000, "explore.entropy_steps": 9000, "explore.neighbours": 5,
    "sac.width": 1024, "sac.depth": 2, "sac.layer_norm": False, "sac.layer_norm_all": False,
    "sac.standardise": False, "sac.critic_value": "min", "sac.weight_decay": 0.0, "sac.batch": 1024,
    "sac.lr": 0.0005, "sac.discount": 0.99, "sac.target_rate": 0.005, "sac.target_every": 2,
    "sac.policy_every": 1, "sac.temperature": 0.1, "sac.temperature_lr": 0.0001,
    "sac.target_entropy": -1.0, "sac.discrete_entropy": 0.5, "sac.updates": 1,
    "sac.reset_critics": True, "sac.reset_updates": 100, "sac.replay_steps": 1_000_000,
    "sac.critics": 2, "sac.n_step": 1, "explore.correlation": 0.0,
    "rounds.recency": 1.0, "rounds.optimism": 0.0, "sac.entropy_decline": 0.0,
    "sac.decline_steps": 80_000,
    "ppo.width": 256, "ppo.depth": 3, "ppo.rollout_steps": 16_000, "ppo.batch": 64,
    "ppo.epochs": 20, "ppo.lr": 5e-05, "ppo.discount": 0.99, "ppo.gae_lambda": 0.92,
    "ppo.clip": 0.4, "ppo.entropy_weight": 0.0, "ppo.value_weight": 0.5, "ppo.max_grad_norm": 0.5,
    "rounds.count": 10, "rounds.every": 20_000, "rounds.pairs": 100, "rounds.schedule": "constant",
    "rounds.lag": 0, "rounds.labels": None, "rounds.segment_steps": 50,
    "rounds.recent_episodes": 100, "rounds.recent_replay": 0.0, "rounds.query": "disagreement",
    "rounds.candidates": 10, "rounds.pairs_from": "own", "rounds.pick": "random",
    "rounds.match": None,
    "reward.network": None, "reward.learner": "ensemble", "reward.loss": None, "reward.members": 3,
    "reward.width": 256, "reward.depth": 3, "reward.standardise": False, "reward.lr": 0.0003,
    "reward.batch": 100, "reward.epochs": 50, "reward.stop_accuracy": 0.97, "reward.crops": 0,
    "reward.unlabelled": 0, "reward.confidence": 0.99, "reward.smoothing": 0.0, "reward.bonus": 0.0,
    "reward.bonus_decay": 1e-05,
    "bayesian.bend": 0.5, "bayesian.distances": 0,
    "reed.objective": "simsiam", "reed.state_embedding": 20, "reed.action_embedding": 10,
    "reed.projection": 256, "reed.bottleneck": 32, "reed.temperature": 0.5, "reed.lr": 0.001,
    "reed.batch": 12, "reed.epochs": 20, "reed.replay_share": 0.8,
    "teacher.rationality": 1.0, "teacher.mistake_rate": 0.1, "teacher.discount": 0.9,
    "teacher.threshold": 0.1, "teacher.threshold_twice": False, "teacher.bias": 2.0,
    "teacher.noise": 0.025, "teacher.noise_degree": 1, "teacher.frames": 0,
    "rating.levels": 5, "rating.bottom": 0.0, "rating.top": 1.0,
    "page.clip_size": 256, "page.camera": None, "page.lease_seconds": 120.0, "page.check_every": 20,
    "page.linger_seconds": 1800.0, "page.example": None,
    "model.url": None, "model.name": None, "model.frames": 4, "model.temperature": 0.0,
    "model.max_tokens": 300, "model.concurrency": 4, "model.retries": 4,
    "model.timeout_seconds": 120.0,
    "crowd.annotators": 100, "crowd.noise": 0.1, "crowd.bias": 0.02, "crowd.ties": 0.03,
    "crowd.abstentions": 0.03, "crowd.careless": 0.1,
    "judging.pairs": 0, "judging.labeller": None, "judging.earlier": 3,
    "judging.segment_steps": None,
    "bandit.instance": "random", "bandit.states": 2, "bandit.actions": 3, "bandit.gap": 0.2,
    "bandit.on_best": None, "bandit.n": (100, 1000, 10000), "bandit.trials": 50, "bandit.bias": 1.0,
    "bandit.noise": 0.5, "bandit.noise_degree": 1, "bandit.c_b": 1.0, "bandit.delta": 0.1,
    "bandit.radius": None, "bandit.stochastic": False,
    "mixture.annotators": 50, "mixture.leniency": 0.0, "mixture.taste": 0.0,
    "mixture.bias_spread": 0.0, "mixture.careless": 0.0,
    "iql.width": 128, "iql.depth": 2, "iql.batch": 128, "iql.lr": 0.001, "iql.discount": 0.98,
    "iql.expectile": 0.7, "iql.temperature": 3.0, "iql.target_rate": 0.01,
    "bc.width": 128, "bc.depth": 2, "bc.batch": 128, "bc.lr": 0.001,
    "observation": "state", "pixels.size": 84, "pixels.camera": None, "pixels.frames": 3,
    "pixels.layers": 4, "pixels.channels": 32,
    "drq.features": 50, "drq.width": 256, "drq.batch": 128, "drq.lr": 0.0005, "drq.discount": 0.98,
    "drq.n_step": 3, "drq.target_rate": 0.02, "drq.update_every": 2, "drq.shift": 4,
    "drq.noise": 1.0, "drq.last_noise": 0.1, "drq.noise_steps": 100_000,
    "rollout.envs": 1, "rollout.workers": 0,
    "subclass.sac": False, "subclass.ensemble": False, "subclass.own_network": False,
}  # fmt: skip
