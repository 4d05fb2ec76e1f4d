"""Bandit sweeps: each run simulates its trials at one number of answers after another."""

from collections.abc import Iterator, Sequence

from orchestrator.spec.kinds.base import Estimate, ExperimentKind, PlanBuilder
from orchestrator.spec.plan import Run, Stage
from pbrl.feedback import feedback_of
from pbrl.settings import Settings
from pbrl.settings.bandit import TASK
from pbrl.settings.declaring import StageKind

_MOST_WITH_TASTE = 100_000  # Each annotator has one for each of n / 2 actions.


class BanditSweep(ExperimentKind):
    """Ratings against comparisons in offline contextual bandits."""

    stages = frozenset[StageKind]({"simulate"})
    tasks = (TASK,)
    has_policies = False
    return_decimals = 4
    report = "orchestrator.results.report.bandit:REPORT"
    foreign_setting = "is for control tasks; a bandit has feedback, bandit and mixture"

    def has(self, task: str) -> bool:
        return task == TASK

    def condition_name(self, settings: Settings) -> str:
        return settings.feedback

    def problems(self, settings: Settings) -> Iterator[str]:
        bandit = settings.bandit
        if bandit.noise_degree % 2 == 0:
            yield "bandit.noise_degree: must be odd, so that the noise favours no direction"
        if bandit.instance == "theorem-1":
            if feedback_of(settings).is_comparison:
                yield (
                    "bandit.instance: theorem-1 has too many actions to compare; "
                    "set feedback to rating"
                )
            if settings.mixture.taste and bandit.n[-1] > _MOST_WITH_TASTE:
                yield f"mixture.taste: with theorem-1, bandit.n may be up to {_MOST_WITH_TASTE:,}"
        if bandit.instance == "theorem-2" and not bandit.noise:
            yield "bandit.noise: sets the gap of theorem-2, so it must be above 0"

    def count_stages(self, settings: Settings) -> int:
        return len(settings.bandit.n)

    def add_stages(self, builder: PlanBuilder, runs: Sequence[Run]) -> None:
        for run in runs:
            answers = 0
            parents: tuple[str, ...] = ()
            for n in builder.spec.of(run).bandit.n:
                name = builder.next_id(run, "simulate")
                builder.add(Stage(name, "simulate", (), answers, n, 0, parents), [run])
                answers, parents = n, (name,)

    def estimate(self, task: str, settings: Settings) -> Estimate:
        bandit, trials = settings.bandit, settings.bandit.trials * len(settings.bandit.n)
        states, actions = bandit.shape(bandit.n[-1])
        # Comparisons take a convex programme for each policy that is searched, but for two arms.
        is_searched = feedback_of(settings).is_comparison and states * actions > 2
        programmes = min(actions**states, 300) if is_searched else 0
        seconds = trials * (3e-4 + 4e-3 * programmes) + 1e-7 * bandit.trials * sum(bandit.n)
        return Estimate(seconds, 32 * trials + 12_000 * len(bandit.n))

    def parts(self, settings: Settings) -> dict[str, str]:
        return {"algorithm": "pessimistic MLE" if feedback_of(settings).is_comparison else "LCB"}
