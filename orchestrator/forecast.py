"""`pbrl plan`: what a spec comes to."""

from typing import Any

from orchestrator.plan import make_plan
from orchestrator.spec import Spec


def forecast(spec: Spec) -> dict[str, Any]:
    plan = make_plan(spec)
    each = [spec.conditions[run.condition] for run in plan.runs.values()]
    return {
        "name": spec.name,
        "runs": len(plan.runs),
        "stages": len(plan.stages),
        "steps": sum(stage.end - stage.start for stage in plan.stages.values()),
        "pairs": sum(len(settings.round_steps) * settings.rounds.pairs for settings in each),
        "human_votes": 0,  # Every labeller is synthetic.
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
    return "\n".join(f"{name:13}{value}" for name, value in rows.items())
