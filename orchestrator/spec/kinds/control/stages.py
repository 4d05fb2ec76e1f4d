"""The stages of control runs: each run's chain, joined where runs share a stage."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from orchestrator.spec.kinds.base import PlanBuilder
from orchestrator.spec.plan import RENDER_PAIRS, Run, Stage
from orchestrator.spec.sharing import clips_folder
from orchestrator.store.layout import replicate_part
from pbrl.labellers import labeller_of
from pbrl.queries.schedule import (
    RESERVE_PAIRS,
    fits_without_asking,
    intervals,
    pairs_asked,
    pairs_in_round,
    round_steps,
    stretches,
)
from pbrl.settings import Settings
from pbrl.settings.declaring import StageKind

_Owner = Run | str  # The run whose own a stage is, or the start of the id of one that is shared.
_Latest = dict[Run, str]  # Each run's latest stage of some kind.
_Placed = tuple[Stage, Sequence[Run]]


class _Asked(NamedTuple):
    """A round whose labels are yet to be fitted."""

    number: int
    label: str | None
    stages: Sequence[_Placed]  # Those that are not in the plan yet.


class Cohort:
    """Adds the stages of runs that share their rounds, or of one run. The first is their lead."""

    def __init__(self, builder: PlanBuilder, runs: Sequence[Run]) -> None:
        self._builder = builder
        self._runs = runs
        self._lead = runs[0]
        self._settings = builder.spec.of(self._lead)
        self._step = 0
        self._round = 0
        self._policies: _Latest = {}
        self._proposals: _Latest = {}
        self._proposed_at = 0
        self._rewards: _Latest = {}
        self._unfitted: _Latest = {}  # With `rounds.lag`: a proposal that no fit has followed yet.
        self._held_back: list[_Placed] | None = None  # Where it is a list, `_add` fills that.

    def add_stages(self) -> None:
        """From the exploration to the last step."""
        settings = self._settings
        self._policies = self._add_exploration()
        self._step = settings.explored
        if fits_without_asking(settings):
            self._add_proposals(count=0)
            self._add_rewards(_Asked(0, None, []))
        asked = {}
        for interval in intervals(settings):
            self._step = interval.start
            if interval.opens:  # First, so that people have the next pairs while the last are late.
                self._round = interval.opens
                asked[interval.opens] = self._ask()
            for number in interval.due:
                self._add_rewards(asked.pop(number))
            for run in self._runs:
                parents = [self._policies[run], self._rewards.get(run), self._unfitted.get(run)]
                self._policies[run] = self._add(run, "policy", parents, end=interval.end)

    def _add_exploration(self) -> _Latest:
        end = self._settings.explored
        if not self._builder.spec.share_start:
            return {run: self._add(run, "explore", [], end=end) for run in self._runs}
        folder = self._builder.folders.of("explore", self._lead, self._settings)
        return dict.fromkeys(self._runs, self._add(f"{folder}/", "explore", [], end=end))

    def _ask(self) -> _Asked:
        """Add the round's proposals. The stages after them are named, and wait for their fit."""
        shared = self._builder.spec.share_start and self._step == self._settings.explored
        lead_policy = self._policies[self._lead]
        if shared:
            label = self._add_first_labels(lead_policy)
            self._add_proposals(count=0)
            return _Asked(self._round, label, [])
        self._add_proposals(pairs_in_round(self._settings, self._round))
        self._held_back = []
        label = self._add_labels(self._proposals, lead_policy)
        stages, self._held_back = self._held_back, None
        return _Asked(self._round, label, stages)

    def _add_proposals(self, count: int) -> None:
        """Every run has one, for REED. The `count` pairs are the lead's, or shared out evenly."""
        self._proposed_at = self._step
        givers = len(self._runs) if self._settings.rounds.pairs_from == "all" else 1
        edges = [-(-count * min(place, givers) // givers) for place in range(len(self._runs) + 1)]
        for run, share in zip(self._runs, pairwise(edges), strict=True):
            parents = [self._policies[run], self._rewards.get(run), self._unfitted.get(run)]
            self._proposals[run] = self._unfitted[run] = self._add(
                run, "propose", parents, pairs=share
            )

    def _add_rewards(self, asked: _Asked) -> None:
        """In the plan, a round's stages come just before its fit: they need not be done sooner."""
        for stage, runs in asked.stages:
            self._builder.add(stage, runs)
        for run in self._runs:
            # A late fit may have no proposal at its step, through which to reach the latest policy.
            is_late = self._proposed_at != self._step
            parents = [self._proposals[run], asked.label, self._rewards.get(run)]
            parents += [self._policies[run]] if is_late else []
            self._rewards[run] = self._add(run, "reward", parents, number=asked.number)
        self._unfitted.clear()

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
        folder = folders.of("gather", lead, settings)
        count = pairs_asked(settings, 1) + RESERVE_PAIRS
        source = self._add(f"{folder}/", "gather", [explore], pairs=(0, count))
        parents = [source, *self._add_renders(f"{folder}/{clips_folder(settings)}/", source)]
        if match := settings.rounds.match:
            theirs = self._builder.spec.settings[lead.task, match]
            parents.append(f"{folders.of('label', replace(lead, condition=match), theirs)}/label")
        return self._add(f"{folders.of('label', lead, settings)}/", "label", parents)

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
        number: int | None = None,
    ) -> str:
        if isinstance(owner, Run):
            name = self._builder.next_id(owner, kind)
        elif kind == "render":
            name = f"{owner}render-{pairs[0]:04d}"
        else:
            name = owner + kind
        known = tuple(filter(None, parents))
        number = self._round if number is None else number
        stage = Stage(name, kind, (), self._step, end or self._step, number, known, pairs)
        runs = [owner] if isinstance(owner, Run) else self._runs
        if self._held_back is None:
            return self._builder.add(stage, runs)
        self._held_back.append((stage, runs))
        return name


def count_stages(settings: Settings) -> int:
    """Of one run, with those that it shares."""
    rounds = range(1, len(round_steps(settings)) + 1)
    of_rounds = sum(3 + _count_renders(settings, number) for number in rounds)
    of_given_labels = 2 if fits_without_asking(settings) else 0
    return 1 + sum(map(len, stretches(settings))) + of_rounds + of_given_labels


def longest_policy_stage(settings: Settings) -> int:
    """In steps."""
    return max(min(each.step, each.stop - each.start) for each in stretches(settings))


def _count_renders(settings: Settings, number: int) -> int:
    if not labeller_of(settings).needs_clips:
        return 0
    return -(-pairs_in_round(settings, number) // RENDER_PAIRS)


def _render_shares(settings: Settings, number: int) -> list[tuple[int, int]]:
    """The range of a round's pairs that each of its render stages draws."""
    stages = _count_renders(settings, number)
    if not stages:
        return []
    count = pairs_in_round(settings, number)
    return list(pairwise(count * place // stages for place in range(stages + 1)))
