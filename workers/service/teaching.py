"""What the owner, and nobody else, is shown of a run: its round, its policies and its reward."""

from collections.abc import Collection, Sequence
from typing import TypedDict

from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling.rounds import asked_so_far
from orchestrator.results import effects
from orchestrator.results.export.models import policy_stages
from orchestrator.spec.plan import Stage
from orchestrator.store.schemas import RewardSummary
from orchestrator.system.terminal import counted
from pbrl.data.dataset import NO_SIMULATOR
from pbrl.queries import Difficulty, query_of
from pbrl.queries.schedule import round_sizes
from pbrl.rewards.alarms import pooled
from workers.service.films import Films, film_name

_RECENT_LABELS = 40  # As in the metric `reward/recent_accuracy`.


class Place(TypedDict):
    """Where a round stands in its run."""

    run: int  # Its place in the plan, since its name would tell the seed and the condition.
    round: int
    rounds: int


class Policy(TypedDict):
    """One of a run's policies."""

    step: int
    film: str | None  # Its name, once it has been made.
    failure: str | None  # Why none will be.


class Lesson(TypedDict):
    """What a run has been taught so far."""

    place: Place | None  # Of its first open round, or else of its last sealed one.
    judging: bool  # Whether people are judging policies.
    runs: dict[int, str]  # All that people teach, by their places in the plan.
    run: int
    policies: list[Policy]  # The first, and the latest if that is another.
    reward: list[str]  # Sentences. There are none, and no policies, if nothing may be shown.


def place_of(experiment: Experiment, label: Stage, run: str = "") -> Place | None:
    """Return the place of a round in one of its runs, by default the first. Judging has none."""
    if label.is_judging:
        return None
    run = run or label.runs[0]
    settings = experiment.spec.of(experiment.plan.runs[run])
    return Place(
        run=list(experiment.plan.runs).index(run),
        round=label.round,
        rounds=len(round_sizes(settings)),
    )


def lesson(
    experiment: Experiment, committed: Collection[str], number: int, films: Films, *, named: bool
) -> Lesson:
    """Return that of a run, or of the first that people teach, and begin a video that it lacks.

    Unless they are to be `named`, the runs are numbered.
    """
    plan = experiment.plan
    asked = list(filter(experiment.awaits_people, plan.stages.values()))
    taught = {run for stage in asked if not stage.is_judging for run in stage.runs}
    names = {place: run for place, run in enumerate(plan.runs) if run in taught}
    number = number if number in names else min(names, default=0)
    run = names.get(number, "")
    opened = list(asked_so_far(experiment, committed))
    own = [stage for stage in opened if run in stage.runs and not stage.is_judging]
    current = [stage for stage in own if stage.id not in committed] or own[-1:]
    found = Lesson(
        place=place_of(experiment, current[0], run) if current else None,
        judging=any(stage.is_judging and stage.id not in committed for stage in opened),
        runs=names if named else {place: f"run {count}" for count, place in enumerate(names, 1)},
        run=number,
        policies=[],
        reward=[],
    )
    # Whoever is to judge a run's final policy must not have seen it, nor see the others meanwhile.
    ahead = [stage for stage in asked if stage.id not in committed and run in stage.runs]
    only_judging_is_left = ahead and all(stage.is_judging for stage in ahead)
    if run and not (found["judging"] or only_judging_is_left):
        done = plan.done(run, committed)
        found["policies"] = _policies(experiment, run, done, films)
        found["reward"] = _reward_in_words(experiment, done)
    return found


def _policies(
    experiment: Experiment, run: str, done: Sequence[Stage], films: Films
) -> list[Policy]:
    """While the latest is being filmed, the newest that has been stands in for it."""
    about = experiment.plan.runs[run]
    settings = experiment.spec.of(about)
    if about.task == NO_SIMULATOR or not (settings.has_policy and settings.videos):
        return []
    kept = list(policy_stages(experiment, done).values())
    films.want(experiment, run, kept[:1] + kept[-1:])

    def policy(stage: Stage) -> Policy:
        name = film_name(experiment, run, stage)
        film = name if films.video(name) else None
        return Policy(step=stage.end, film=film, failure=films.failure(name))

    every = list(map(policy, kept))
    tried = [each for each in every[1:] if each["film"] or each["failure"]]
    return every[:1] + (tried or every[1:])[-1:]


def _reward_in_words(experiment: Experiment, done: Sequence[Stage]) -> list[str]:
    """What the reward depends on, or where the learner cannot tell, how well it predicts."""
    stages = [stage for stage in reversed(done) if stage.kind == "reward"]
    fits = [experiment.ledger.summary(stage.id, RewardSummary) for stage in stages]
    if not fits or not fits[0].labels:
        return ["Nothing has been learned from the answers yet."]
    labels = counted(fits[0].labels, "label")
    if not fits[0].digest:
        return [f"The agent learns straight from its {labels}, with no reward model."]
    words = [f"The reward has been learned from {labels}."]
    if curves := effects.latest_curves(experiment, done):
        words.append(effects.in_words(curves))
    else:
        words.append("This kind of reward model cannot say what it depends on.")
        accuracy, count, *_ = pooled(filter(None, (fit.new_pairs for fit in fits)), _RECENT_LABELS)
        if count:
            is_hard = (
                query_of(experiment.settings_of(stages[0])).difficulty is not Difficulty.TYPICAL
            )
            words.append(
                f"Before it learned from the last {counted(count, 'label')}, it put their clips "
                f"in the right order {accuracy:.0%} of the time, where guessing gives 50%."
                + " The questions are chosen to be hard for it."
                * is_hard
            )
    return words + [f"Warning: {alarm}." for alarm in fits[0].alarms.values()]
