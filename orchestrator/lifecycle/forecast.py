"""`pbrl plan`: what a spec comes to."""

from collections.abc import Collection
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.experiments import code_notices
from orchestrator.experiments.experiment import Experiment
from orchestrator.lifecycle import reuse, start_files, submission, trials
from orchestrator.spec.kinds import kind_of, preset_and_method
from orchestrator.spec.kinds.base import Estimate
from orchestrator.spec.resolved import Spec
from orchestrator.system.processes import usable_cores
from orchestrator.system.terminal import duration
from orchestrator.system.user_sources import read_sources
from pbrl.queries.schedule import pairs_asked

_HIGHEST_PRICE = 10**9


def votes_needed(experiment: Experiment, spared: Collection[str] = (), *, of_people: bool) -> int:
    """How many votes people must give, or else a model, leaving out the label stages in `spared`.

    Retries and a first round's reserve are not counted.
    """
    asked = [
        (experiment.settings_of(stage), stage.round)
        for stage in filter(experiment.stores_votes, experiment.plan.stages.values())
        if experiment.awaits_people(stage) == of_people and stage.id not in spared
    ]
    return sum(pairs_asked(each, number) * each.votes_per_pair for each, number in asked)


def estimates(spec: Spec) -> list[Estimate]:
    """One for each run."""
    kind = kind_of(spec)
    found = [kind.estimate(task, each) for (task, _), each in spec.settings.items()]
    return found * len(spec.seeds) * spec.replicates


def forecast(experiment: Experiment, price_per_vote: float | None) -> dict[str, Any]:
    """The counts, time, disk and price, as `pbrl plan --json` prints them."""
    if price_per_vote is not None and not 0 <= price_per_vote <= _HIGHEST_PRICE:
        raise BadInput(f"--price-per-vote: expected 0 to {_HIGHEST_PRICE:,}; got {price_per_vote}")
    spec, plan = experiment.spec, experiment.plan
    read_sources(spec.modules())  # It refuses code that is too large to keep.
    warnings = [*spec.warnings, *trials.check(spec), *_code_changes(experiment)]

    copied: dict[str, int] = {}  # The store has each content once.
    if any(start_files.wanted(spec)):
        stored = submission.namesake(experiment.store, spec)
        is_same = stored and not stored.spec.differences(spec.as_spaced_in(stored.spec))
        copies = start_files.read(spec, stored if is_same else None)
        warnings += start_files.warnings(copies)
        copied = {each.content: each.size for each in copies.values()}

    seconds, stored_bytes = zip(*estimates(spec), strict=True)
    inherited = reuse.inheritance(experiment)
    reused = inherited.committed() if inherited else ()
    votes = votes_needed(experiment, reused, of_people=True)
    rounds = [stage for stage in plan.stages.values() if stage.kind == "label"]
    return {
        "name": spec.name,
        "runs": len(plan.runs),
        "stages": len(plan.stages),
        "steps": sum(stages[-1].end for stages in plan.stages_of.values()),
        "pairs": sum(pairs_asked(experiment.settings_of(stage), stage.round) for stage in rounds),
        "human_votes": votes,
        "model_calls": votes_needed(experiment, reused, of_people=False),
        "cost": None if price_per_vote is None else round(votes * price_per_vote, 2),
        "core_hours": round(sum(seconds) / 3600, 4),
        "hours": round(max(sum(seconds) / usable_cores(), *seconds) / 3600, 4),
        "disk_gb": round((sum(stored_bytes) + sum(copied.values())) / 1e9, 4),
        "warnings": warnings,
        "spec": spec.to_record(),
    }


def _code_changes(draft: Experiment) -> list[str]:
    """The notice for an experiment of this name that was made by other code, if there is one."""
    stored = submission.namesake(draft.store, draft.spec) if draft.spec.modules() else None
    notice = code_notices.changed(stored) if stored else None
    return [notice] if notice else []


def describe(spec: Spec, counts: dict[str, Any]) -> str:
    """A forecast in words."""
    rows = {
        "name": spec.name,
        "method": preset_and_method(spec),
        "tasks": ", ".join(spec.tasks),
        "conditions": ", ".join(spec.conditions),
        "seeds": ", ".join(map(str, spec.seeds)),
    }
    if spec.replicates > 1:
        rows["replicates"] = str(spec.replicates)
    for key in ("runs", "stages", "steps", "pairs", "human_votes"):
        rows[key.replace("_", " ")] = f"{counts[key]:,}"
    if counts["model_calls"]:
        rows["model calls"] = (
            f"{counts['model_calls']:,}, without retries; their time is not counted"
        )
    if counts["cost"] is not None:
        rows["cost"] = f"{counts['cost']:,.2f} for those votes, without attention checks or fees"
    rows["time"] = (
        f"roughly {duration(counts['hours'] * 3600)} on the {usable_cores()} CPU cores here "
        f"({duration(counts['core_hours'] * 3600)} on one; without a GPU, or waits for people)"
    )
    disk = counts["disk_gb"]
    rows["disk"] = f"about {disk:,.1f} GB" if disk >= 1 else f"about {max(1, disk * 1000):.0f} MB"
    return "\n".join([*(f"{name:13}{value}" for name, value in rows.items()), *counts["warnings"]])
