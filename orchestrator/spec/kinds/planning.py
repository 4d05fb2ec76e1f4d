"""From a spec of any kind to its plan."""

from itertools import product

from orchestrator.errors import BadInput
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.kinds.base import PlanBuilder
from orchestrator.spec.plan import MOST_STAGES, Plan, Run
from orchestrator.spec.resolved import Spec
from orchestrator.spec.sharing import SharedFolders


def make_plan(
    spec: Spec, before: Plan | None = None, reused: tuple[Spec, Plan] | None = None
) -> Plan:
    """The stages of `before`, the plan of a part of the spec, stay as they are.

    Those that it can share with a `reused` experiment get the ids that they have there.
    """
    kind = kind_of(spec)
    # Counted first, so that a vast plan is refused without being built.
    count = sum(map(kind.count_stages, spec.conditions.values()))
    count *= len(spec.tasks) * len(spec.seeds) * spec.replicates
    if count > MOST_STAGES:
        raise BadInput(
            f"tasks x conditions x seeds come to {count:,} stages, and the limit is "
            f"{MOST_STAGES:,}; split the experiment, or raise checkpoint_steps or rounds.every"
        )
    builder = PlanBuilder(spec, SharedFolders((spec, before) if before else reused))
    replicates = range(spec.replicates)
    # A condition that matches another's labels comes after it, as children follow their parents.
    in_order = sorted(spec.conditions, key=lambda name: bool(spec.conditions[name].rounds.match))
    for task, condition, replicate in product(spec.tasks, in_order, replicates):
        kind.add_stages(builder, [Run(task, condition, seed, replicate) for seed in spec.seeds])
    grid = product(spec.tasks, spec.conditions, replicates, spec.seeds)
    runs = [Run(task, condition, seed, replicate) for task, condition, replicate, seed in grid]
    return builder.plan(runs, before)
