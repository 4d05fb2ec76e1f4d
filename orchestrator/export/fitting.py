"""`pbrl fit`: a reward model from exported data, with no environment and no store."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from orchestrator.errors import BadInput, quoted
from orchestrator.export import dataset
from orchestrator.plan.spec import flatten, unflatten
from orchestrator.spec import values, yaml_text
from orchestrator.submitting.plugin_trials import naming
from orchestrator.user_files.outputs import write_out
from pbrl.compute.logger import MetricsLogger
from pbrl.compute.streams import Streams
from pbrl.feedback import preference_loss, rating_loss
from pbrl.portable import programs
from pbrl.rewards.ensemble import RewardModel
from pbrl.rewards.plugin_network import reward_model
from pbrl.settings import Settings

_HELD_OUT, _FEWEST_TO_HOLD_OUT = 0.2, 25
_ONLINE = ("unlabelled", "confidence", "level", "bonus", "bonus_decay")  # They need a replay.


def fit(folder: Path, out: Path, changes: Sequence[str] = (), seed: int = 0) -> dict[str, Any]:
    """Fits twice: on most of the labels for an honest accuracy, and then on all of them."""
    data, streams, logger = dataset.read(folder), Streams(seed, "offline"), MetricsLogger(0)
    data = replace(data, settings=_changed(data.settings, changes))
    if np.all(data.labels == (data.labels[0] if data.settings.rates else 0.5)):
        raise BadInput(f"{folder}: its labels tell no two segments apart")
    order = streams.numpy("held out").permutation(len(data.labels))
    count = round(_HELD_OUT * len(order)) * (len(order) >= _FEWEST_TO_HOLD_OUT)
    with naming("reward.network" if data.settings.reward.network else "reward"):
        if count:
            model = _fitted(data, order[count:], streams, MetricsLogger(0))
            held = data.pairs[order[:count]], data.labels[order[:count]]
            (rating_loss if data.settings.rates else preference_loss).assess(model, *held, logger)
        program = programs.reward_program(_fitted(data, order, streams, logger), data.bounds)
    write_out(out.parent, {out.name: program})
    return {
        "reward": str(out),
        "labels": len(order),
        "train_accuracy": logger.latest.get("reward/train_accuracy"),
        "held_out_accuracy": logger.latest.get("reward/new_pair_accuracy"),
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
        flat[key] = values.setting(key, yaml_text.parse(text, f"--set {key}"), key)
    return unflatten(flat)


def _fitted(
    data: dataset.Dataset, chosen: np.ndarray, streams: Streams, logger: MetricsLogger
) -> RewardModel:
    pairs, settings = data.pairs[chosen], data.settings
    states = pairs.observation.reshape(-1, pairs.observation.shape[-1])
    model = reward_model(states.shape[1], pairs.action.shape[-1], settings, torch.device("cpu"))
    model.initialise(states, streams.torch("networks"))
    learning, shuffles = (
        rating_loss if settings.rates else preference_loss,
        streams.torch("batches"),
    )
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(streams.short("own network"))
        deque(learning.fit(model, pairs, data.labels[chosen], settings.reward, shuffles, logger), 0)
    return model
