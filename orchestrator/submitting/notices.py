"""What to tell a user whose experiment goes on from stored work."""

from orchestrator.console.formatting import counted, duration
from orchestrator.experiments import recomputing
from orchestrator.experiments.experiment import Experiment


def of_recomputing(experiment: Experiment) -> list[str]:
    """What it will cost to make pruned files again, if any are needed."""
    stages = recomputing.ahead(experiment, experiment.ledger.verified())
    if not stages:
        return []
    seconds = recomputing.seconds_taken(experiment, stages)
    return [
        f"Critics or optimisers have been pruned, and will be recomputed from the stored labels "
        f"first: {counted(len(stages), 'stage')}, which took {duration(seconds)} of one core. "
        "Nobody is asked again."
    ]


def of_fork(forked: Experiment) -> list[str]:
    """Which of its runs were behind, in the parent."""
    committed = forked.ledger.committed()

    def is_behind(run: str) -> bool:
        point = forked.spec.conditions[forked.plan.runs[run].condition].earlier
        left = (stage for stage in forked.plan.stages_of[run] if stage.id not in committed)
        return bool(point and next(left).precedes(point.step, point.rounds))

    behind = list(filter(is_behind, forked.plan.runs))
    if not behind:
        return []
    return [
        f"{counted(len(behind), 'run')}, such as {behind[0]}, had not come so far, and will get "
        "there under the old settings."
    ]
