"""`--extend` and judging. It can be added, and changed until it begins. Then it can only grow."""

from dataclasses import replace

from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling.answered import voted_rounds
from orchestrator.spec import history
from orchestrator.spec.plan import Plan
from orchestrator.spec.resolved import Cell, Spec
from orchestrator.spec.usage import judge_uses, run_uses
from pbrl.settings import Settings
from pbrl.settings.declaring import Role
from pbrl.settings.keys import declaration_of, flatten, unflatten


def settled_plan(stored: Experiment) -> Plan:
    """Its plan without the rounds of judging that have not begun, which are planned anew."""
    if not stored.plan.judging:
        return stored.plan
    begun = stored.ledger.listed() | {label.id for label in voted_rounds(stored)}
    dropped: set[str] = set()
    for rounds in stored.plan.judging.values():
        for stages in reversed(rounds):  # Their numbers must leave no gap.
            if any(stage.id in begun for stage in stages):
                break
            dropped.update(stage.id for stage in stages)
    return stored.plan.part(lambda stage: stage.id not in dropped)


def changed(stored: Experiment, asked: Spec) -> dict[Cell, Settings]:
    """The stored settings that `asked` has judged otherwise, with that change and no other."""
    found, begun = {}, settled_plan(stored).judging
    for cell in (cell for cell in stored.spec.settings if cell in asked.settings):
        old, new = stored.spec.settings[cell], asked.settings[cell]
        if not (old.judging.pairs or new.judging.pairs):
            continue
        if old.judging.pairs and cell[0] in begun:
            pairs = max(old.judging.pairs, new.judging.pairs)
            grown = replace(old, judging=replace(old.judging, pairs=pairs), earlier=None)
        else:
            of_the_judge = {
                key: value
                for key, value in flatten(new).items()
                if judge_uses(new, key)
                and declaration_of(key).role is not Role.RESERVATION  # It may change at any time.
                and not any(run_uses(each, key) for each in old.history())
            }
            grown = replace(unflatten(flatten(old) | of_the_judge), judging=new.judging)
        if grown != replace(old, earlier=None):
            found[cell] = history.with_records(grown, history.to_records(old))
    return found


def with_notices(settled: Experiment, grown: Experiment) -> Experiment:
    """`grown`, saying how many more pairs it has judged where some have been already."""
    notices = list(grown.spec.warnings)
    for task, rounds in settled.plan.judging.items():
        if more := sum(play.pairs[1] for play, *_ in grown.plan.judging[task][len(rounds) :]):
            notices.append(f"note: the judgements of {task} stand, and {more:,} pairs are added")
    return replace(grown, spec=replace(grown.spec, warnings=tuple(notices)))
