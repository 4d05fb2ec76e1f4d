"""The stages of judging: for each task a play stage, any render stages, and a label stage.

They are part of no run, and their rounds count down from -1. A play stage's parents are the stages
whose policies it shows, and its first run is one of the *host*: the condition whose settings say
who judges, and how. A round that has begun never changes, so an experiment that grows gets another.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from orchestrator.errors import BadInput
from orchestrator.spec.plan import JUDGING, RENDER_PAIRS, Plan, Run, Stage
from orchestrator.spec.resolved import Spec
from pbrl.agents import agent_kind
from pbrl.data.dataset import NO_SIMULATOR
from pbrl.labellers import labeller_of
from pbrl.queries.schedule import keeps_policy
from pbrl.settings import Settings
from pbrl.settings.declaring import LEARNING
from pbrl.settings.keys import flatten
from pbrl.settings.labelling import MOST_PAIRS

_MOST_TRUSTED = ("human", "model", "oracle")
# Besides the judge's own: a difference in these would show in the clips, or make them unfair.
_SHARED_KEYS = ("judging.", "action_repeat", "episode_steps", "observation", "args.task.")


class Entrant(NamedTuple):
    """A condition at one step of its training. It has a policy for each of its runs."""

    condition: str
    step: int


def entrants_of(plan: Plan, play: Stage) -> list[Entrant]:
    """Whose each policy of a play stage is, in the order of its parents."""
    places = {run: place for place, run in enumerate(play.runs)}
    found = []
    for stage in map(plan.stages.__getitem__, play.parents):
        first = min(places.keys() & stage.runs, key=places.__getitem__)  # It may be a shared start.
        found.append(Entrant(plan.runs[first].condition, stage.end))
    return found


def shown_before(plan: Plan, play: Stage) -> set[str]:
    """The policies of the task's earlier rounds of judging."""
    rounds = plan.judging[plan.runs[play.runs[0]].task]
    return {name for each, *_ in rounds if each.round > play.round for name in each.parents}


def with_judging(spec: Spec, plan: Plan, before: Plan | None) -> Plan:
    """The plan with the rounds of judging that `before` has, and any more that the spec needs.

    Raises BadInput if its conditions cannot be judged.
    """
    stages = dict(plan.stages)
    for task in spec.tasks:
        if not (judged := {k: each for k, each in spec.on(task).items() if each.judging.pairs}):
            continue
        rounds = before.judging.get(task, []) if before else []
        plays = [play for play, *_ in rounds]
        host = plan.runs[plays[0].runs[0]].condition if plays else _host(judged)
        conditions = {host: judged[host]} | judged
        for problem in _problems(task, conditions):
            raise BadInput(problem)
        runs = [
            run
            for name in conditions
            for run in plan.runs.values()
            if (run.task, run.condition) == (task, name)
        ]
        stages |= {stage.id: stage for each in rounds for stage in each}
        stages |= {stage.id: stage for stage in _new_rounds(plan, conditions, runs, plays)}
    return Plan(plan.runs, stages)


def _host(conditions: dict[str, Settings]) -> str:
    """The first that has the judge as its own labeller. By default, that is the most trusted."""

    def rank(name: str) -> tuple[bool, int]:
        own = conditions[name].labeller
        judge = conditions[name].of_judge().labeller
        return own != judge, [*_MOST_TRUSTED, judge].index(judge)

    return min(conditions, key=rank)


def _problems(task: str, conditions: dict[str, Settings]) -> Iterator[str]:
    """The host comes first."""
    (host, settings), *_ = conditions.items()
    if task == NO_SIMULATOR:
        yield "judging.pairs: policies cannot be played without a simulator; name one in tasks"
    ours = flatten(settings)
    for name, other in conditions.items():
        if not other.has_policy:
            yield f"judging.pairs: with agent: none, {name} has no policy to judge; leave it out"
        theirs = flatten(other)
        if not agent_kind(other).needs_reward:  # Its judge is the labeller that it has no use for.
            theirs["judging.labeller"] = ours["judging.labeller"]
        for key in ours | theirs:
            if key.startswith(_SHARED_KEYS) and ours.get(key) != theirs.get(key):
                yield (
                    f"{key}: differs between {host} and {name}, which are judged against each "
                    f"other; give them the same, or set conditions.{name}.judging.pairs to 0"
                )
    judge = settings.of_judge()
    yield from labeller_of(judge).problems(judge)


def _new_rounds(
    plan: Plan, conditions: dict[str, Settings], runs: Sequence[Run], plays: Sequence[Stage]
) -> Iterator[Stage]:
    """One for any policies that have not been shown, and one to make up `judging.pairs`."""
    host = conditions[runs[0].condition]
    policies = _policies(plan, conditions, runs, plays)
    shown = {name for play in plays for name in play.parents}
    new, asked = policies.keys() - shown, sum(play.pairs[1] for play in plays)
    entrants = len(set(policies.values()))
    sizes = []
    if not plays:
        _require_enough(entrants, host.judging.pairs)
    elif new:  # So that they are shown as often as the others have been.
        least = 2 * len({policies[name] for name in new})
        sizes.append(min(MOST_PAIRS, max(least, math.ceil(asked * len(new) / len(shown)))))
    if (lacking := host.judging.pairs - asked - sum(sizes)) > 0:
        sizes.append(lacking)

    for number, size in zip(count(len(plays) + 1), sizes):
        stem, ids = f"{JUDGING}{runs[0].task}/{number:02d}-", tuple(run.id for run in runs)
        step = host.steps
        play = Stage(f"{stem}play", "play", ids, step, step, -number, tuple(policies), (0, size))
        shares = math.ceil(size / RENDER_PAIRS) * labeller_of(host.of_judge()).needs_clips
        renders = [
            replace(
                play, id=f"{stem}render-{two[0]:04d}", kind="render", parents=(play.id,), pairs=two
            )
            for two in pairwise(size * place // max(1, shares) for place in range(shares + 1))
        ]
        parents = tuple(each.id for each in (play, *renders))
        yield from (play, *renders, replace(play, id=f"{stem}label", kind="label", parents=parents))


def _require_enough(entrants: int, pairs: int) -> None:
    if entrants < 2:
        raise BadInput(
            "judging.earlier: one condition's final policy has no other to be compared with; "
            "raise it, or add a condition"
        )
    if pairs < entrants - 1:
        raise BadInput(
            f"judging.pairs: {pairs:,} cannot rank {entrants:,} policies; raise it to about "
            f"{min(MOST_PAIRS, 25 * entrants):,}, or lower judging.earlier"
        )


def _policies(
    plan: Plan, conditions: dict[str, Settings], runs: Sequence[Run], plays: Sequence[Stage]
) -> dict[str, Entrant]:
    """By the id of its stage. The first is the host's final one, whose run a teacher goes by.

    A condition that has been judged keeps its steps, and gains the last if it has been made longer.
    """
    judged = {entrant for play in plays for entrant in entrants_of(plan, play)}
    found: dict[str, Entrant] = {}
    for run in runs:
        settings = conditions[run.condition]
        *earlier, final = (
            stage
            for stage in plan.stages_of[run.id]
            if stage.kind in LEARNING and keeps_policy(stage.settings_within(settings), stage.end)
        )
        if any(each.condition == run.condition for each in judged):
            earlier = [each for each in earlier if (run.condition, each.end) in judged]
        else:
            places = np.linspace(0, len(earlier) - 1, settings.judging.earlier).round()
            # Until their first labels, conditions mostly have the very same policy.
            is_host = run.condition == runs[0].condition
            earlier = [earlier[int(place)] for place in places if place or is_host]
        for stage in (final, *earlier):
            found.setdefault(stage.id, Entrant(run.condition, stage.end))
    return found
