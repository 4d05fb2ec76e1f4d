"""The Simulator's stage: a bandit run's trials at one number of answers."""

import numpy as np

from orchestrator.store.envelope import checksum
from orchestrator.store.layout import TRIALS
from orchestrator.store.schemas import RunSummary
from pbrl.bandit.trials import Outcome, trials
from pbrl.feedback import feedback_of
from pbrl.training.run import Working
from workers.stages.context import StageContext


def simulate(context: StageContext) -> Working[RunSummary]:
    """Run the trials. Their mean value stands in the place of a return."""
    settings, n = context.settings, context.stage.end
    outcomes = []
    with context.logger.timing("simulate"):
        for outcome in trials(
            settings.bandit,
            settings.mixture,
            n,
            rates=not feedback_of(settings).is_comparison,
            worlds=context.streams_in(context.task).numpy("bandits"),
            answers=context.streams_in(context.task).numpy("answers", n),
        ):
            outcomes.append(outcome)
            yield

    table = np.array(outcomes)
    context.write_table(TRIALS, dict(zip(Outcome._fields, table.T, strict=True)))
    means = Outcome(*table.mean(0).tolist())
    for name, mean in means._asdict().items():
        context.logger.log(f"bandit/{name}", mean, n)
    return RunSummary(
        digest=checksum(table.tobytes()),
        labels=n,
        last_return=means.value,
        final_return=means.value if n == settings.bandit.n[-1] else None,
    )
