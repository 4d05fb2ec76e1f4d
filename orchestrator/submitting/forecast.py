"""`pbrl plan`: what a spec comes to."""

from collections.abc import Collection
from typing import Any

from orchestrator.console.display import duration
from orchestrator.errors import BadInput
from orchestrator.experiments.experiment import Experiment
from orchestrator.kinds import costs
from orchestrator.plan.spec import Spec
from orchestrator.submitting import plugin_trials, reuse
from orchestrator.system.processes import usable_cores
from pbrl.settings import Settings

_HIGHEST_PRICE = 10**9


def _rounds(experiment: Experiment, spared: Collection[str] = ()) -> list[Settings]:
    stages = experiment.plan.stages.values()
    return [experiment.settings_of(s) for s in stages if s.kind == "label" and s.id not in spared]


def human_votes(experiment: Experiment, spared: Collection[str] = ()) -> int:
    asked = (each for each in _rounds(experiment, spared) if each.labeller == "human")
    return sum(each.rounds.pairs * each.votes_per_pair for each in asked)


def forecast(experiment: Experiment, price_per_vote: float | None) -> dict[str, Any]:
    if price_per_vote is not None and not 0 <= price_per_vote <= _HIGHEST_PRICE:
        raise BadInput(f"--price-per-vote: expected 0 to {_HIGHEST_PRICE:,}; got {price_per_vote}")
    spec, plan = experiment.spec, experiment.plan
    warnings = plugin_trials.check(spec)
    kinds = [
        (task, settings, 1 if settings.rounds.pairs_from == "own" else len(spec.seeds))
        for task in spec.tasks
        for settings in spec.conditions.values()
    ]
    seconds, each = (
        [sum(costs.run_seconds(*kind).values()) for kind in kinds],
        len(plan.runs) / len(kinds),
    )
    total = sum(seconds) * each
    reused = {stage.id for stage in reuse.reusable(experiment)[1]} if spec.reuse else ()
    votes = human_votes(experiment, reused)
    return {
        "name": spec.name,
        "runs": len(plan.runs),
        "stages": len(plan.stages),
        "steps": sum(stages[-1].end for stages in plan.stages_of.values()),
        "pairs": sum(settings.rounds.pairs for settings in _rounds(experiment)),
        "human_votes": votes,
        "cost": None if price_per_vote is None else round(votes * price_per_vote, 2),
        "core_hours": round(total / 3600, 4),
        "hours": round(max(total / usable_cores(), *seconds) / 3600, 4),
        "disk_gb": round(sum(costs.run_bytes(*kind) for kind in kinds) * each / 1e9, 4),
        "warnings": warnings,
        "spec": spec.to_record(),
    }


def describe(spec: Spec, counts: dict[str, Any]) -> str:
    rows = {
        "name": spec.name,
        "tasks": ", ".join(spec.tasks),
        "conditions": ", ".join(spec.conditions),
        "seeds": ", ".join(map(str, spec.seeds)),
    }
    if spec.replicates > 1:
        rows["replicates"] = str(spec.replicates)
    for key in ("runs", "stages", "steps", "pairs", "human_votes"):
        rows[key.replace("_", " ")] = f"{counts[key]:,}"
    if counts["cost"] is not None:
        rows["cost"] = f"{counts['cost']:,.2f} for those votes, without attention checks or fees"
    rows["time"] = (
        f"about {duration(counts['hours'] * 3600)} on the {usable_cores()} CPU cores here "
        f"({duration(counts['core_hours'] * 3600)} on one; without a GPU, or waits for people)"
    )
    disk = counts["disk_gb"]
    rows["disk"] = f"about {disk:,.1f} GB" if disk >= 1 else f"about {max(1, disk * 1000):.0f} MB"
    return "\n".join([*(f"{name:13}{value}" for name, value in rows.items()), *counts["warnings"]])
