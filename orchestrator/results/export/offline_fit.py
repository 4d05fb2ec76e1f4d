"""`pbrl fit`: a reward model from stored labels, with no environment and no store."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from orchestrator.datasets import episodes, exported, row_labels
from orchestrator.datasets.episodes import Episodes
from orchestrator.errors import BadInput, quoted
from orchestrator.spec.reader import read_change, refuse_idle_changes
from orchestrator.spec.usage import affects, settings_from, uses
from orchestrator.store.redaction import is_redacted
from orchestrator.system.outputs import write_out
from orchestrator.system.plugin_errors import explained
from orchestrator.system.user_tables import sheet
from pbrl.compute.streams import Streams
from pbrl.data.pairs import LabelledPairs
from pbrl.data.pictures import Pictures
from pbrl.data.transitions import Transitions
from pbrl.envs.actions import ActionSpace
from pbrl.feedback import feedback_of
from pbrl.parts import CHOICES, displaced_switches
from pbrl.plugins import is_plugin
from pbrl.plugins.part import seed_globals
from pbrl.portable import programs
from pbrl.rewards import held_out, learner_kind
from pbrl.rewards.base import Labels
from pbrl.rewards.model import RewardModel
from pbrl.settings import Settings
from pbrl.settings.declaring import Feature, Role
from pbrl.settings.keys import DECLARATIONS, flatten, is_argument, unflatten, with_value
from pbrl.training.relabelling import ranked_episodes
from pbrl.training.run import Shape

_OF_ROW_LABELS = {"labeller": "human", "action_repeat": 1}

_OF_FITTING = [
    k
    for k in DECLARATIONS
    if k.startswith(("reward.", "bayesian.")) and affects(k, ["reward"], Role.RESULT)
]
_NEEDING_A_REPLAY = [key for key in _OF_FITTING if Feature.REPLAY in DECLARATIONS[key].needs]


@dataclass(frozen=True)
class Problem:
    """Labels, and how they are to be fitted."""

    data: LabelledPairs
    steps: np.ndarray  # (pairs, sides, length): a number for each, so that overlaps show
    settings: Settings
    actions: ActionSpace
    pictures: Pictures | None
    episodes: Episodes | None = None  # Those that the labels refer to, if they do.
    warnings: Sequence[str] = ()


def fit(
    path: Path, out: Path, changes: Sequence[str] = (), seed: int = 0, labels: Path | None = None
) -> dict[str, Any]:
    """Make trial fits for an honest accuracy, and then fit all the labels.

    `path` is an exported folder, or the data set whose rows the `labels` refer to.
    """
    problem, streams = read(path, labels, changes), Streams(seed, "offline")
    data, files = problem.data, {}
    with explained("reward"):
        held_out_accuracy, decided = held_out.accuracy(trials(problem, streams))
        shuffled = data[streams.numpy("order").permutation(len(data))]
        model = _fitted(problem, streams, shuffled)
        train_accuracy = model.accuracy(data)
        ranking = problem.episodes and out.with_name(f"{out.stem}-episodes.csv")
        if ranking and problem.episodes:
            files[ranking.name] = _ranking(model, problem.episodes)
        files[out.name] = programs.reward_program(model, problem.actions)

    write_out(out.parent, files)
    return {
        "reward": str(out),
        "episodes": ranking and str(ranking),
        "labels": len(data),
        "train_accuracy": train_accuracy,
        "held_out_accuracy": held_out_accuracy,
        "held_out_labels": decided,
        "warnings": list(problem.warnings),
    }


def describe(fitted: Mapping[str, Any]) -> str:
    """A fit in words."""
    lines = [f"warning: {text}" for text in fitted["warnings"]]
    lines.append(f"{fitted['reward']} is fitted to {fitted['labels']:,} labels.")
    if (share := fitted["train_accuracy"]) is not None:
        lines.append(f"Accuracy on those: {share:.0%}")
    if (share := fitted["held_out_accuracy"]) is not None:
        lines.append(
            f"Accuracy on {fitted['held_out_labels']:,} held out of trial fits: {share:.0%}"
        )
    else:
        lines.append(
            "None could be held out: they are too few, or their segments overlap too much."
        )
    if fitted["episodes"]:
        lines.append(f"The episodes, ranked by it: {fitted['episodes']}")
    return "\n".join(lines)


def read(path: Path, labels: Path | None, changes: Sequence[str] = ()) -> Problem:
    """Raises BadInput unless there is something to fit, and a learner that can."""
    problem = _of_rows(path, labels, changes) if labels else _of_export(path, changes)
    kind, pairs = learner_kind(problem.settings), problem.data.pairs
    if not kind.path:
        raise BadInput("reward.learner: is none, so there is nothing to fit; choose one with --set")
    if kind.most_inputs and pairs.observation.shape[3] + pairs.action.shape[3] > kind.most_inputs:
        raise BadInput(
            f"reward.learner: {problem.settings.reward.learner} takes at most {kind.most_inputs:,} "
            "numbers in an observation and an action; add --set reward.learner=ensemble"
        )
    if not feedback_of(problem.settings).tells_apart(problem.data.label):
        raise BadInput(f"{path}: its labels tell no two segments apart")
    return problem


def trials(problem: Problem, streams: Streams) -> Iterator[tuple[RewardModel, LabelledPairs]]:
    """Models of some of the labels, each with pairs of which it has seen no step."""
    fit, feedback = partial(_fitted, problem, streams), feedback_of(problem.settings)
    return held_out.trials(problem.data, problem.steps, fit, feedback, streams.numpy("held out"))


def _of_export(folder: Path, changes: Sequence[str]) -> Problem:
    if folder.is_file():
        raise BadInput(f"{folder} is no folder from `pbrl export`; a data set needs --labels FILE")
    found = exported.read(folder)
    steps = held_out.steps_by_content(found.labelled.pairs)
    return Problem(
        found.labelled, steps, _changed(found.settings, changes), found.actions, found.pictures
    )


def _of_rows(path: Path, labels: Path, changes: Sequence[str]) -> Problem:
    found = episodes.read_rows(path)
    pictures = found.dataset.pictures
    usual = _OF_ROW_LABELS | {"reward.learner": "ensemble" if pictures else "bayesian"}
    settings = _changed(unflatten(usual), changes, also=["aggregation"])
    given = row_labels.read(labels, found, settings)
    pairs = given.labelled.pairs
    length = pairs.action.shape[2]
    settings = with_value(settings, "rounds.segment_steps", length)
    steps = pairs.row[..., None] + np.arange(length)
    return Problem(given.labelled, steps, settings, found.actions, pictures, found, given.left_out)


def _ranking(model: RewardModel, found: Episodes) -> bytes:
    table = ranked_episodes(found.dataset, model)
    if np.isnan(table["true_return"]).all():
        del table["true_return"]
    return sheet(list(table), zip(*(column.tolist() for column in table.values()), strict=True))


def _changed(settings: Settings, changes: Sequence[str], also: Collection[str] = ()) -> Settings:
    """With the user's changes, and without what needs a replay or cannot go with their parts."""
    stored = {k: v for k, v in flatten(settings).items() if k not in _NEEDING_A_REPLAY}
    stored |= {"reed.objective": "none", "agent": "sac"}  # The user's agent need not be here.
    given: dict[str, Any] = {}
    for change in changes:
        given |= read_change(change)
    allowed = [key for key in (*_OF_FITTING, *also) if key not in _NEEDING_A_REPLAY]
    for key in given:
        if key not in allowed and not (is_argument(key) and affects(key, ["reward"], Role.RESULT)):
            raise BadInput(f"--set: {quoted(key)} is none of {', '.join(allowed)} or their args")
    for key in ("reward.network", "reward.learner", "reward.loss"):
        if given.get(key, stored[key]) != stored[key]:  # The old part's arguments go with it.
            prefix = f"args.{key.removeprefix('reward.')}."
            stored = {k: v for k, v in stored.items() if not k.startswith(prefix)}
    if not settings_from(stored | given).has_ensemble:
        stored |= {"reward.network": None, "reward.loss": None}
    for key, switch in displaced_switches(settings_from(stored | given)):
        if switch.key in given:
            raise BadInput(f"{key}: cannot go with {switch.name}; leave out {switch.key}")
        stored[switch.key] = switch.off
    refuse_idle_changes(unflatten(stored), changes)
    changed = settings_from(stored | given)
    for key in given:
        is_a_part = key in CHOICES and is_plugin(given[key])
        if (is_argument(key) or is_a_part) and not uses(changed, key):
            raise BadInput(f"{key}: would change nothing, since no part of this fit takes it")
    for key, value in (stored | given).items():
        is_needed = (
            is_argument(key) and affects(key, ["reward"], Role.RESULT) and uses(changed, key)
        )
        if is_needed and is_redacted(value):
            raise BadInput(
                f"{key}: an export holds no secret or absolute path; add --set {key}=VALUE"
            )
    return changed


def _as_rows(data: LabelledPairs) -> Transitions:
    """With no replay, a learner that asks for unlabelled rows gets those of the segments."""
    observation = data.pairs.observation.reshape(-1, data.pairs.observation.shape[-1])
    action = data.pairs.action.reshape(len(observation), -1)
    row = np.arange(len(observation))
    episode = row - row % data.pairs.action.shape[2]
    never, unknown = np.zeros(len(row), bool), np.full(len(row), np.nan)
    return Transitions(
        row, episode, episode, observation, action, observation, unknown, never, never, row
    )


def _fitted(problem: Problem, streams: Streams, data: LabelledPairs) -> RewardModel:
    rows, cpu = _as_rows(data), torch.device("cpu")
    setup = Shape.of(rows, problem.actions, problem.pictures).learner_setup(cpu, problem.settings)
    model = RewardModel(setup, streams.short("networks"))
    seed_globals(streams.short("globals"))
    torch.manual_seed(streams.short("batches"))
    for _ in model.learn("fit", Labels.of(data, cpu, lambda: rows, model.history)):
        pass
    return model
