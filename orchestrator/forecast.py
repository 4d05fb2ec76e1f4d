"""`pbrl plan`: what a spec comes to."""

from typing import Any

from orchestrator import costs
from orchestrator.display import duration
from orchestrator.plan import make_plan
from orchestrator.processes import usable_cores
from orchestrator.spec import Spec


def human_votes(spec: Spec) -> int:
    asked = (each for each in spec.conditions.values() if each.labeller == "human")
    votes = sum(each.rounds.count * each.rounds.pairs * each.votes_per_pair for each in asked)
    return votes * len(spec.tasks) * len(spec.seeds)


def forecast(spec: Spec) -> dict[str, Any]:
    plan = make_plan(spec)
    each = [spec.conditions[run.condition] for run in plan.runs.values()]
    kinds = [(task, settings) for task in spec.tasks for settings in spec.conditions.values()]
    seconds = [sum(costs.run_seconds(*kind).values()) for kind in kinds]
    total = sum(seconds) * len(spec.seeds)
    return {
        "name": spec.name,
        "runs": len(plan.runs),
        "stages": len(plan.stages),
        "steps": sum(stage.end - stage.start for stage in plan.stages.values()),
        "pairs": sum(len(settings.round_steps) * settings.rounds.pairs for settings in each),
        "human_votes": human_votes(spec),
        "core_hours": round(total / 3600, 4),
        "hours": round(max(total / usable_cores(), *seconds) / 3600, 4),
        "disk_gb": round(sum(costs.run_bytes(*kind) for kind in kinds) * len(spec.seeds) / 1e9, 4),
        "spec": spec.to_record(),
    }


def describe(spec: Spec, counts: dict[str, Any]) -> str:
    rows = {
        "name": spec.name,
        "tasks": ", ".join(spec.tasks),
        "conditions": ", ".join(spec.conditions),
        "seeds": ", ".join(map(str, spec.seeds)),
    }
    for key in ("runs", "stages", "steps", "pairs", "human_votes"):
        rows[key.replace("_", " ")] = f"{counts[key]:,}"
    rows["time"] = (
        f"about {duration(counts['hours'] * 3600)} on the {usable_cores()} CPU cores here "
        f"({duration(counts['core_hours'] * 3600)} on one; without a GPU, or waits for people)"
    )
    disk = counts["disk_gb"]
    rows["disk"] = f"about {disk:,.1f} GB" if disk >= 1 else f"about {max(1, disk * 1000):.0f} MB"
    return "\n".join(f"{name:13}{value}" for name, value in rows.items())
