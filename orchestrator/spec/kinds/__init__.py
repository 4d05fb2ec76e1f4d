"""The kinds of experiment: control tasks and bandits. `make_plan` plans a spec of either.

To add one, implement `base.ExperimentKind` in a new file and put it in `KINDS`.
"""

from itertools import product

from orchestrator.errors import BadInput
from orchestrator.spec.judging import with_judging
from orchestrator.spec.kinds.bandit import BanditSweep
from orchestrator.spec.kinds.base import ExperimentKind, PlanBuilder
from orchestrator.spec.kinds.control import Control
from orchestrator.spec.plan import MOST_STAGES, Plan, Run
from orchestrator.spec.resolved import Spec
from orchestrator.spec.sharing import SharedFolders

KINDS: dict[str, ExperimentKind] = {
    "control": Control(),
    "bandit": BanditSweep(),
}


def kind_of_task(task: str) -> ExperimentKind:
    """The kind of experiment that a task belongs in."""
    return next(kind for kind in KINDS.values() if kind.has(task))


def kind_of(spec: Spec) -> ExperimentKind:
    """The kind that all of a spec's tasks have."""
    return kind_of_task(spec.tasks[0])


def method_of(spec: Spec) -> str:
    """Its conditions' parts in a line: "agent sac; learner ensemble; labeller oracle, noisy"."""
    by_condition = [kind_of(spec).parts(each) for each in spec.settings.values()]
    phrases = []
    for part in max(by_condition, key=len):
        names = dict.fromkeys(parts[part] for parts in by_condition if part in parts)
        phrases.append(f"{part} {', '.join(names)}")
    return "; ".join(phrases)


def preset_and_method(spec: Spec) -> str:
    """The same after the preset's name, which only a spec that has just been read knows."""
    return f"preset {spec.preset}; {method_of(spec)}" if spec.preset else method_of(spec)


def make_plan(
    spec: Spec, before: Plan | None = None, reused: tuple[Spec, Plan] | None = None
) -> Plan:
    """The stages of `before`, the plan of a part of the spec, stay as they are.

    Those that it can share with a `reused` experiment get the ids that they have there.
    """
    kind = kind_of(spec)
    # Counted first, so that a vast plan is refused without being built.
    count = sum(map(kind.count_stages, spec.settings.values()))
    count *= len(spec.seeds) * spec.replicates
    if count > MOST_STAGES:
        raise BadInput(
            f"tasks x conditions x seeds come to {count:,} stages, and the limit is "
            f"{MOST_STAGES:,}; split the experiment, or raise checkpoint_steps or rounds.every"
        )
    builder = PlanBuilder(spec, SharedFolders((spec, before) if before else reused))
    replicates = range(spec.replicates)
    # A condition that matches another's labels comes after it, as children follow their parents.
    in_order = sorted(
        spec.settings, key=lambda k: (spec.tasks.index(k[0]), bool(spec.settings[k].rounds.match))
    )
    for (task, condition), replicate in product(in_order, replicates):
        kind.add_stages(builder, [Run(task, condition, seed, replicate) for seed in spec.seeds])
    grid = product(spec.tasks, spec.conditions, replicates, spec.seeds)
    runs = [Run(task, condition, seed, replicate) for task, condition, replicate, seed in grid]
    return with_judging(spec, builder.plan(runs, before), before)
