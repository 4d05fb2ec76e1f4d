"""The stages of control runs: each run's chain, joined where runs share a stage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from orchestrator.plan.building import PlanBuilder
from orchestrator.plan.graph import Run, Stage, replicate_part
from orchestrator.plan.sharing import clips_folder
from pbrl.labellers import labeller_of
from pbrl.queries.schedule import (
    RESERVE_PAIRS,
    fits_without_asking,
    pairs_asked,
    pairs_in_round,
    round_steps,
)
from pbrl.settings import Settings
from pbrl.settings.declaring import StageKind

_RENDER_PAIRS = 20  # In one render stage: small enough to spread a round over the workers.

_Owner = Run | str  # The run whose own a stage is, or the start of the id of one that is shared.
_Latest = dict[Run, str]  # Each run's latest stage of some kind.


class Cohort:
    """Adds the stages of runs that share their rounds, or of one run. The first is their lead."""

    def __init__(self, builder: PlanBuilder, runs: Sequence[Run]) -> None:
        self._builder = builder
        self._runs = runs
        self._lead = runs[0]
        self._settings = builder.spec.conditions[self._lead.condition]
        self._step = 0
        self._round = 0

    def add_stages(self) -> None:
        """From the exploration to the last step."""
        policies = self._add_exploration()
        rewards: _Latest = {}
        self._step = self._settings.explore.steps
        if fits_without_asking(self._settings):
            proposals = self._add_proposals(policies, rewards, count=0)
            rewards = {run: self._add(run, "reward", [proposals[run]]) for run in self._runs}
        rounds = set(round_steps(self._settings))
        for start, end in pairwise(boundaries(self._settings)):
            self._step = start
            if self._step in rounds:
                self._round += 1
                rewards = self._add_round(policies, rewards)
            for run in self._runs:
                policies[run] = self._add(run, "policy", [policies[run], rewards.get(run)], end=end)

    def _add_exploration(self) -> _Latest:
        end = self._settings.explore.steps
        if not self._builder.spec.share_start:
            return {run: self._add(run, "explore", [], end=end) for run in self._runs}
        folder = self._builder.folders.exploration(self._lead, self._settings)
        return dict.fromkeys(self._runs, self._add(f"{folder}/", "explore", [], end=end))

    def _add_round(self, policies: _Latest, rewards: _Latest) -> _Latest:
        """Gives the round's reward stages."""
        if self._builder.spec.share_start and self._step == self._settings.explore.steps:
            label = self._add_first_labels(policies[self._lead])
            proposals = self._add_proposals(policies, rewards, count=0)
        else:
            count = pairs_in_round(self._settings, self._round)
            proposals = self._add_proposals(policies, rewards, count)
            label = self._add_labels(proposals, policies[self._lead])
        return {
            run: self._add(run, "reward", [proposals[run], label, rewards.get(run)])
            for run in self._runs
        }

    def _add_proposals(self, policies: _Latest, rewards: _Latest, count: int) -> _Latest:
        """Every run has one, for REED. The `count` pairs are the lead's, or shared out evenly."""
        givers = len(self._runs) if self._settings.rounds.pairs_from == "all" else 1
        edges = [-(-count * min(place, givers) // givers) for place in range(len(self._runs) + 1)]
        return {
            run: self._add(run, "propose", [policies[run], rewards.get(run)], pairs=share)
            for run, share in zip(self._runs, pairwise(edges), strict=True)
        }

    def _add_labels(self, proposals: _Latest, lead_policy: str) -> str:
        lead, pairs_from = self._lead, self._settings.rounds.pairs_from
        cohort = f"{lead.task}/{lead.condition}/cohort{replicate_part(lead.replicate)}"
        owner = lead if pairs_from == "own" else f"{cohort}/round-{self._round:02d}-"
        source = proposals[lead]
        if pairs_from == "all":
            source = self._add(owner, "gather", [*proposals.values(), lead_policy])
        return self._add(owner, "label", [source, *self._add_renders(owner, source)])

    def _add_first_labels(self, explore: str) -> str:
        """Of a shared start. Its pairs have people's reserve, since people may be added later."""
        lead, settings, folders = self._lead, self._settings.of_round(1), self._builder.folders
        folder = folders.pairs(lead, settings)
        count = pairs_asked(settings, 1) + RESERVE_PAIRS
        source = self._add(f"{folder}/", "gather", [explore], pairs=(0, count))
        parents = [source, *self._add_renders(f"{folder}/{clips_folder(settings)}/", source)]
        if match := settings.rounds.match:
            theirs = self._builder.spec.conditions[match]
            parents.append(f"{folders.labels(replace(lead, condition=match), theirs)}/label")
        return self._add(f"{folders.labels(lead, settings)}/", "label", parents)

    def _add_renders(self, owner: _Owner, source: str) -> list[str]:
        shares = _render_shares(self._settings.of_round(self._round), self._round)
        return [self._add(owner, "render", [source], pairs=share) for share in shares]

    def _add(
        self,
        owner: _Owner,
        kind: StageKind,
        parents: Sequence[str | None],
        *,
        end: int | None = None,
        pairs: tuple[int, int] = (0, 0),
    ) -> str:
        if isinstance(owner, Run):
            name = self._builder.next_id(owner, kind)
        elif kind == "render":
            name = f"{owner}render-{pairs[0]:04d}"
        else:
            name = owner + kind
        known = tuple(filter(None, parents))
        stage = Stage(name, kind, (), self._step, end or self._step, self._round, known, pairs)
        return self._builder.add(stage, [owner] if isinstance(owner, Run) else self._runs)


def count_stages(settings: Settings) -> int:
    """Of one run, with those that it shares."""
    rounds = round_steps(settings)
    last_start = rounds[-1] if rounds else settings.explore.steps
    count = 1 + len(range(last_start, settings.steps, settings.checkpoint_steps))
    if fits_without_asking(settings):
        count += 2
    if rounds:
        between = len(range(0, settings.rounds.every, settings.checkpoint_steps))
        count += 3 * len(rounds) + (len(rounds) - 1) * between
        count += sum(_count_renders(settings, number + 1) for number in range(len(rounds)))
    return count


def boundaries(settings: Settings) -> list[int]:
    """The steps at which exploration and each policy stage end."""
    steps = [step for stretch in _stretches(settings) for step in stretch] + [settings.steps]
    if not (earlier := settings.earlier):
        return steps
    past = [step for step in boundaries(earlier.settings) if step <= earlier.step]
    return past + [step for step in steps if step > earlier.step]


def longest_policy_stage(settings: Settings) -> int:
    """In steps."""
    return max(min(each.step, each.stop - each.start) for each in _stretches(settings))


def _stretches(settings: Settings) -> Iterator[range]:
    """From each round to the next, or to the end: the steps at which policy stages start."""
    marks = [*(round_steps(settings) or [settings.explore.steps]), settings.steps]
    return (range(start, end, settings.checkpoint_steps) for start, end in pairwise(marks))


def _count_renders(settings: Settings, number: int) -> int:
    if not labeller_of(settings).needs_clips:
        return 0
    return -(-pairs_in_round(settings, number) // _RENDER_PAIRS)


def _render_shares(settings: Settings, number: int) -> list[tuple[int, int]]:
    """The range of a round's pairs that each of its render stages draws."""
    stages = _count_renders(settings, number)
    if not stages:
        return []
    count = pairs_in_round(settings, number)
    return list(pairwise(count * place // stages for place in range(stages + 1)))
