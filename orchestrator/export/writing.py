"""`pbrl export`: each run's latest kept policy and reward model, and the preference data."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from orchestrator.console import display
from orchestrator.errors import BadInput
from orchestrator.experiments.experiment import Experiment
from orchestrator.export import dataset, trained
from orchestrator.formats.files import REWARD
from orchestrator.plan.graph import Run, Stage
from orchestrator.results.frames import Results
from orchestrator.submitting.plugin_trials import naming
from orchestrator.user_files.outputs import write_out
from pbrl.portable import programs
from pbrl.rewards.plugin_network import reward_model

INDEX = "export.json"


def export(experiment: Experiment, out: Path, only: str = "") -> dict[str, Any]:
    if experiment.spec.is_bandit:
        raise BadInput(f"{experiment.name} is a bandit sweep; `pbrl report` writes its tables")
    results, matching = Results(experiment), experiment.plan.matching(only)
    votes = dataset.anonymous_votes(results)
    index: dict[str, Any] = {"format": dataset.FORMAT, "name": experiment.name}
    index |= {"runs": [], "data": [], "left_out": {}}
    seen = set()
    for run in (run for run in results.done if run.id in matching):
        if not (kept := trained.policy_stages(experiment, results.done[run])):
            index["left_out"][run.id] = "it has no policy yet"
            continue
        stage, group = kept[max(kept)], f"{_folder(run.task)}/{run.condition}"
        own = group + run.id.removeprefix(f"{run.task}/{run.condition}")
        repeat = experiment.spec.conditions[run.condition].action_repeat
        programs, when = {}, {"round": stage.round, "step": stage.end, "action_repeat": repeat}
        try:
            for kind, program in _programs(experiment, run, stage):
                programs[kind] = program
        except BadInput as error:
            index["left_out"][run.id] = str(error)
        write_out(out / own, {f"{kind}.pt2": program for kind, program in programs.items()})
        paths = {"policy": None, "reward": None} | {kind: f"{own}/{kind}.pt2" for kind in programs}
        index["runs"].append(vars(run) | when | paths)
        if group not in seen:
            seen.add(group)
            if files := dataset.files(results, run, trained.bounds(experiment, stage), votes):
                write_out(out / group, files)
                index["data"].append(group)
    if not index["runs"]:
        raise BadInput(f"{experiment.name} has no policy yet; one is kept at each round")
    write_out(out, {INDEX: json.dumps(index, indent=1).encode()})
    return index


def describe(index: Mapping[str, Any], out: Path) -> str:
    lines = [f"Left out of {run}: {why}" for run, why in index["left_out"].items()]
    lines.append(f"Exported {display.counted(len(index['runs']), 'run')}; see {out / INDEX}")
    return "\n".join(lines + [f"Preference data: {out / group}" for group in index["data"]])


def _folder(task: str) -> str:
    """Windows allows no colon in a name."""
    return task.replace(":", ".").replace("/", ".")


def _programs(experiment: Experiment, run: Run, stage: Stage) -> Iterator[tuple[str, bytes]]:
    """The policy, and the reward model that it was learning from."""
    bounds = trained.bounds(experiment, stage)
    yield "policy", programs.policy_program(trained.read_policy(experiment, stage), bounds)
    if fitted := experiment.plan.parent(stage, "reward"):
        state = safetensors.torch.load(experiment.ledger.read(fitted.id, REWARD))
        observations, actions = experiment.ledger.commit(fitted.id).summary["sizes"]
        settings = experiment.spec.conditions[run.condition]
        with naming("reward.network"):
            model = reward_model(observations, actions, settings, torch.device("cpu"))
            model.load(state, to_train=False)
            program = programs.reward_program(model, bounds)
        yield "reward", program
