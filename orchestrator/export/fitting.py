"""`pbrl fit`: a reward model from exported data, with no environment and no store."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from orchestrator import spec_values, yaml_text
from orchestrator.errors import BadInput, quoted
from orchestrator.export import dataset
from orchestrator.outputs import write_out
from orchestrator.own_parts import naming
from orchestrator.spec import flatten, unflatten
from pbrl import portable, preferences, regression
from pbrl.journal import Journal
from pbrl.own_network import reward_model
from pbrl.reward import RewardModel
from pbrl.settings import Settings
from pbrl.streams import Streams

_HELD_OUT, _FEWEST_TO_HOLD_OUT = 0.2, 25
_ONLINE = ("unlabelled", "confidence", "level", "bonus", "bonus_decay")  # They need a replay.


def fit(folder: Path, out: Path, changes: Sequence[str] = (), seed: int = 0) -> dict[str, Any]:
    """Fits twice: on most of the labels for an honest accuracy, and then on all of them."""
    data, streams, journal = dataset.read(folder), Streams(seed, "offline"), Journal(0)
    data = replace(data, settings=_changed(data.settings, changes))
    if np.all(data.labels == (data.labels[0] if data.settings.rates else 0.5)):
        raise BadInput(f"{folder}: its labels tell no two segments apart")
    order = streams.numpy("held out").permutation(len(data.labels))
    count = round(_HELD_OUT * len(order)) * (len(order) >= _FEWEST_TO_HOLD_OUT)
    with naming("reward.network" if data.settings.reward.network else "reward"):
        if count:
            model = _fitted(data, order[count:], streams, Journal(0))
            held = data.pairs[order[:count]], data.labels[order[:count]]
            (regression if data.settings.rates else preferences).assess(model, *held, journal)
        program = portable.reward_program(_fitted(data, order, streams, journal), data.bounds)
    write_out(out.parent, {out.name: program})
    return {
        "reward": str(out),
        "labels": len(order),
        "train_accuracy": journal.latest.get("reward/train_accuracy"),
        "held_out_accuracy": journal.latest.get("reward/new_pair_accuracy"),
    }


def describe(fitted: Mapping[str, Any]) -> str:
    lines = [f"{fitted['reward']} is fitted to {fitted['labels']:,} labels."]
    for key, name in (("train", "on those"), ("held_out", "on a fifth left out of a trial fit")):
        if (share := fitted[f"{key}_accuracy"]) is not None:
            lines.append(f"Accuracy {name}: {share:.0%}")
    return "\n".join(lines)


def _changed(settings: Settings, changes: Sequence[str]) -> Settings:
    flat = flatten(settings) | {"reed.objective": "none"}
    keys = [key for key in flat if key.startswith("reward.") and key[7:] not in _ONLINE]
    for change in changes:
        written, _, text = change.partition("=")
        if (key := written.strip().lower().replace("-", "_")) not in keys:
            raise BadInput(f"--set: {quoted(written)} is none of {', '.join(keys)}")
        flat[key] = spec_values.setting(key, yaml_text.parse(text, f"--set {key}"), key)
    return unflatten(flat)


def _fitted(
    data: dataset.Dataset, chosen: np.ndarray, streams: Streams, journal: Journal
) -> RewardModel:
    pairs, settings = data.pairs[chosen], data.settings
    states = pairs.observation.reshape(-1, pairs.observation.shape[-1])
    model = reward_model(states.shape[1], pairs.action.shape[-1], settings, torch.device("cpu"))
    model.initialise(states, streams.torch("networks"))
    learning, shuffles = regression if settings.rates else preferences, streams.torch("batches")
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(streams.short("own network"))
        deque(
            learning.fit(model, pairs, data.labels[chosen], settings.reward, shuffles, journal), 0
        )
    return model
