"""What the annotator's page is told: its next questions, or why there are none and how long for."""

import time
from collections.abc import Collection, Sequence
from typing import NotRequired, TypedDict

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.sessions import latest_session
from orchestrator.labelling.annotators import name_key
from orchestrator.labelling.rounds import Round
from orchestrator.spec.plan import Stage
from pbrl.settings.declaring import LEARNING
from workers.service.access import Assignment, Visitor
from workers.service.teaching import Place, place_of


class Item(TypedDict):
    """One question."""

    ticket: str
    instructions: str
    levels: NotRequired[int]  # Of the scale, if a clip is to be rated.
    example: NotRequired[bool]  # There is a clip of the goal.
    place: NotRequired[Place]  # For the owner alone.


class Offer(TypedDict):
    """The answer to a visit. Its counts take an attention check for a pair, so as to hide it."""

    items: list[Item]
    state: str  # This and the next are those of a row in `states.STATES`.
    ending: str | None
    answered: int
    left: int
    rounds: tuple[int, int]  # How many of the experiment's have their votes, and of how many.
    open: list[str]  # The keys of the open rounds, with which their tickets begin.
    paid: bool  # The visitor has come by a crowd's link.
    code: str | None  # The completion code of the study that they have come by, once it is earned.
    earlier_code: NotRequired[str]  # Of an earlier study, if they may have come back for that.
    return_code: NotRequired[str]  # In the state "full", if the link has one.
    wait_seconds: NotRequired[int]  # Where it can be told.
    in_time: NotRequired[bool]  # Whether the visit's vote came before its round's seal.
    owner: NotRequired[bool]


def items_for(asked: Round, pairs: Sequence[int], visitor: Visitor) -> list[Item]:
    """The questions on the visitor's next pairs, each after an attention check if one is due."""
    assignments: list[Assignment] = []
    for place, pair in enumerate(pairs):
        is_due = checks_due(asked, place + 1, visitor) > len(assignments) - place
        if is_due and (pair, name_key(visitor.annotator)) not in asked.checks:
            assignments.append(Assignment(asked.key, pair, check=True))
        assignments.append(Assignment(asked.key, pair, check=False))
    items = []
    for assignment in assignments:
        item = Item(ticket=assignment.ticket(visitor), instructions=asked.instructions)
        if levels := asked.feedback.levels(asked.settings):
            item["levels"] = levels
        if asked.example_name:
            item["example"] = True
        if visitor.is_owner and (where := place_of(asked.experiment, asked.stage)):
            item["place"] = where
        items.append(item)
    return items


def checks_due(asked: Round, pairs: int, visitor: Visitor) -> int:
    """How many attention checks come with the visitor's next so many pairs of a round.

    One comes at a random place in each block of `page.check_every` of their answers. That does not
    depend on which pairs they get, so the page can count the checks among the questions to come.
    """
    every = asked.settings.page.check_every
    if not every or visitor.is_owner or not asked.feedback.is_comparison:
        return 0
    done = asked.work(name_key(visitor.annotator))
    blocks, rest = divmod(done.pairs + pairs, every)
    in_all = blocks + (visitor.keyed_hash("check", asked.key, blocks) % every < rest)
    return max(0, min(in_all - done.checks, pairs))


# How long people will wait for the next round, going by how fast the run has been.

_MOST_RUNS = 8  # The furthest, of which one will be first.


def seconds_to_next_round(experiment: Experiment, committed: Collection[str]) -> float | None:
    """Return the work that comes before it, or None if nothing trains or nothing is known yet.

    Any votes that it waits for come on top.
    """
    lease = latest_session(experiment).lease()
    if not lease or not lease.held:
        return None
    ahead = [_before_next_round(experiment, run, committed) for run in experiment.plan.runs]
    nearest = sorted(filter(None, ahead), key=lambda stages: stages[-1].end - stages[0].start)
    found = (_seconds_for(experiment, stages, committed) for stages in nearest[:_MOST_RUNS])
    return min((each for each in found if each is not None), default=None)


def _before_next_round(experiment: Experiment, run: str, committed: Collection[str]) -> list[Stage]:
    """The stages that a run has to do before another of its rounds opens. None if none will."""
    stages = experiment.plan.stages_of[run]
    left = stages[len(experiment.plan.done(run, committed)) :]
    for label in filter(experiment.awaits_people, left):
        if not all(name in committed for name in label.parents):
            before = (each for each in left if each.precedes(label.start, label.round))
            return [each for each in before if each.id not in committed]
    return []


def _seconds_for(
    experiment: Experiment, stages: Sequence[Stage], committed: Collection[str]
) -> float | None:
    """Each stage is taken to be as fast as the run's latest of its kind."""
    done = experiment.plan.done(stages[0].runs[0], committed)
    if not done:
        return None
    latest = {_kind(stage): stage for stage in done}
    seconds = 0.0
    for stage in stages:
        if not experiment.awaits_people(stage) and (like := latest.get(_kind(stage))):
            commit = experiment.ledger.commit(like.id)
            share = (
                (stage.end - stage.start) / (like.end - like.start) if like.end > like.start else 1
            )
            seconds += share * (commit.finished - commit.started)
    is_under_way = not experiment.awaits_people(stages[0])
    since = time.time() - experiment.ledger.commit(done[-1].id).finished if is_under_way else 0
    return max(0, seconds - since)


def _kind(stage: Stage) -> str:
    return "learning" if stage.kind in LEARNING else stage.kind
