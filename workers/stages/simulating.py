"""The Simulator's stage: a bandit run's trials at one number of answers."""

import numpy as np

from orchestrator.formats.files import TRIALS
from orchestrator.storage.records import checksum
from pbrl.bandit.trials import Outcome, trials
from workers.stages.context import StageContext, Steps


def simulate(context: StageContext) -> Steps:
    settings, streams, n, outcomes = context.settings, context.streams, context.stage.end, []
    worlds, answers = streams.numpy("bandits"), streams.numpy("answers", n)
    with context.logger.timing("simulate"):
        for outcome in trials(
            settings.bandit,
            settings.mixture,
            n,
            rates=settings.rates,
            worlds=worlds,
            answers=answers,
        ):
            outcomes.append(outcome)
            yield
    table = np.array(outcomes)
    context.write_table(TRIALS, dict(zip(Outcome._fields, table.T, strict=True)))
    for name, mean in zip(Outcome._fields, means := table.mean(0).tolist(), strict=True):
        context.logger.log(f"bandit/{name}", mean, n)
    context.summary.update(digest=checksum(table.tobytes()), last_return=means[0], labels=n)
    if n == settings.bandit.n[-1]:
        context.summary["final_return"] = means[0]
