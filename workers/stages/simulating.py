"""The Simulator's stage: a bandit run's trials at one number of answers."""

import numpy as np

from orchestrator.records import checksum
from orchestrator.tables import TRIALS
from pbrl.bandit.trials import Outcome, trials
from workers.stages.work import Steps, Work


def simulate(work: Work) -> Steps:
    settings, streams, n, outcomes = work.settings, work.streams, work.stage.end, []
    worlds, answers = streams.numpy("bandits"), streams.numpy("answers", n)
    with work.journal.timing("simulate"):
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
    work.write_table(TRIALS, dict(zip(Outcome._fields, table.T, strict=True)))
    for name, mean in zip(Outcome._fields, means := table.mean(0).tolist(), strict=True):
        work.journal.log(f"bandit/{name}", mean, n)
    work.summary.update(digest=checksum(table.tobytes()), last_return=means[0], labels=n)
    if n == settings.bandit.n[-1]:
        work.summary["final_return"] = means[0]
