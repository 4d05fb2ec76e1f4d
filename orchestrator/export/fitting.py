"""`pbrl fit`: a reward model from exported data, with no environment and no store."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch

from orchestrator.errors import BadInput, quoted
from orchestrator.export import dataset
from orchestrator.plan.effects import keys_affecting
from orchestrator.spec import values, yaml_text
from orchestrator.system.plugin_errors import explained
from orchestrator.user_files.outputs import write_out
from pbrl.compute.logger import MetricsLogger
from pbrl.compute.streams import Streams
from pbrl.data.pairs import LabelledPairs
from pbrl.feedback import feedback_of
from pbrl.portable import programs
from pbrl.rewards import make_reward_learner
from pbrl.rewards.base import RewardLearner, RewardSetup
from pbrl.settings import Settings
from pbrl.settings.declaring import Feature, Role
from pbrl.settings.keys import DECLARATIONS, flatten, unflatten

_HELD_OUT = 0.2
_FEWEST_TO_HOLD_OUT = 25

_OF_FITTING = [key for key in keys_affecting(["reward"], Role.RESULT) if key.startswith("reward.")]
_NEEDING_A_REPLAY = [key for key in _OF_FITTING if Feature.REPLAY in DECLARATIONS[key].needs]


def fit(folder: Path, out: Path, changes: Sequence[str] = (), seed: int = 0) -> dict[str, Any]:
    """Fit twice: on most of the labels for an honest accuracy, and then on all of them."""
    found = dataset.read(folder)
    data = found.labelled
    settings = _changed(found.settings, changes)
    if not feedback_of(settings).tells_apart(data.label):
        raise BadInput(f"{folder}: its labels tell no two segments apart")

    streams = Streams(seed, "offline")
    order = streams.numpy("held out").permutation(len(data))
    trial = MetricsLogger(0)
    with explained("reward.network" if settings.reward.network else "reward"):
        if len(data) >= _FEWEST_TO_HOLD_OUT:
            count = round(_HELD_OUT * len(data))
            learner = _fitted(data[order[count:]], settings, streams, trial)
            learner.log_accuracy("held out", data[order[:count]])
        final = MetricsLogger(0)
        learner = _fitted(data[order], settings, streams, final)
        program = programs.reward_program(learner, found.actions)

    write_out(out.parent, {out.name: program})
    return {
        "reward": str(out),
        "labels": len(data),
        "train_accuracy": final.latest.get("reward/train_accuracy"),
        "held_out_accuracy": trial.latest.get("held out"),
    }


def describe(fitted: Mapping[str, Any]) -> str:
    """A fit in words."""
    lines = [f"{fitted['reward']} is fitted to {fitted['labels']:,} labels."]
    for key, name in (("train", "on those"), ("held_out", "on a fifth left out of a trial fit")):
        share = fitted[f"{key}_accuracy"]
        if share is not None:
            lines.append(f"Accuracy {name}: {share:.0%}")
    return "\n".join(lines)


def _changed(settings: Settings, changes: Sequence[str]) -> Settings:
    """With what needs a replay turned off, and then with the user's changes."""
    flat = {k: v for k, v in flatten(settings).items() if k not in _NEEDING_A_REPLAY}
    flat["reed.objective"] = "none"
    keys = [key for key in _OF_FITTING if key not in _NEEDING_A_REPLAY]
    for change in changes:
        written, _, text = change.partition("=")
        key = written.strip().lower().replace("-", "_")
        if key not in keys:
            raise BadInput(f"--set: {quoted(written)} is none of {', '.join(keys)}")
        flat[key] = values.setting(key, yaml_text.parse(text, f"--set {key}"), key)
    return unflatten(flat)


def _no_replay() -> NoReturn:
    raise LookupError("exported data have no replay")


def _fitted(
    data: LabelledPairs, settings: Settings, streams: Streams, logger: MetricsLogger
) -> RewardLearner:
    observation = data.pairs.observation.reshape(-1, data.pairs.observation.shape[-1])
    sizes = observation.shape[1], data.pairs.action.shape[-1]
    learner = make_reward_learner(RewardSetup(*sizes, settings, torch.device("cpu"), logger))
    learner.initialise(observation, streams.torch("networks"))
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(streams.short("own network"))
        for _ in learner.fit(data, _no_replay, streams.torch("batches")):
            pass
    return learner
