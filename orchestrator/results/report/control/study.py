"""What the report on control tasks adds to a study: returns, references, forks and labels."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from orchestrator.errors import BadInput
from orchestrator.results import effects, normalised
from orchestrator.results.frames import Results
from orchestrator.results.report.study import RUN, Groups, NoData, Options, Study
from orchestrator.results.standings import Contest
from pbrl.data.dataset import NO_SIMULATOR
from pbrl.envs import family_of
from pbrl.feedback.votes import CHOICES
from pbrl.labellers import labeller_of
from pbrl.queries.schedule import round_steps

NO_REWARD = "the task has no reward"
RETURN, NORMALISED = "return/true", "return/normalised"  # Of training episodes.
FINAL_RETURN, FINAL_SUCCESS = "return/final", "success/final"
ACCURACY, HELD_OUT = "reward/recent_accuracy", "reward/held_out_accuracy"
AGREEMENT = "votes/krippendorff_alpha"


class ControlStudy(Study):
    """The results of runs on control tasks."""

    def __init__(self, results: Results, options: Options | None = None) -> None:
        super().__init__(results, options)
        conditions = self.spec.settings.values()
        has_oracle = any(each.labeller == "oracle" for each in conditions)
        self.follows_paper = any(
            labeller_of(each).gives_votes and (each.votes_per_pair > 1 or has_oracle)
            for each in conditions
        )
        self.is_offline = all(each.data for each in conditions)
        self.is_played = any(
            task != NO_SIMULATOR and each.has_policy
            for (task, _), each in self.spec.settings.items()
        )
        if not any(each.has_policy for each in conditions):
            self.step_label = "Steps"
        elif any(each.data for each in conditions):
            self.step_label = "Updates" if self.is_offline else "Environment steps, or updates"
        points = results.metrics
        learned = set(points.task[points.metric == "return/learned"])
        has_played = learned | {run.task for run in self.runs if run.state == "done"}
        # Those that have shown no return, by now when they would have. Our own all have a reward.
        self.unscored = [
            task
            for task in results.status.unscored
            if task == NO_SIMULATOR
            or not self.is_played
            or (task in has_played and not family_of(task).is_built_in)
        ]
        self.has_no_reward = bool(self.unscored) and all(
            run.last_return is None and run.final_return is None for run in self.runs
        )
        self._floors: dict[tuple[str, str], float] = {}  # What a random policy earns.

    def _standard_points(self) -> pd.DataFrame:
        """These come from the notebook's tables, where an unreported failure counts as one."""
        results, evaluated = self.results, self.results.evaluations
        evaluated = evaluated[~evaluated.groupby(["task", "condition"]).final.transform("all")]
        done = results.runs[results.runs.state == "done"]
        done = results.with_unsaid_failures(done.assign(step=done.steps), "final_success")
        sources = {
            RETURN: (results.returns, "true_return"),
            NORMALISED: (results.returns, "normalised_return"),
            "success/train": (results.returns, "success"),
            "return/eval": (evaluated, "true_return"),
            "success/eval": (evaluated, "success"),
            FINAL_RETURN: (done, "final_return"),
            FINAL_SUCCESS: (done, "final_success"),
        }
        for metric in (ACCURACY, HELD_OUT, AGREEMENT):
            sources[metric] = results.metrics[results.metrics.metric == metric], "value"
        return pd.concat(
            rows[[*RUN, "step"]].assign(metric=metric, value=rows[column])
            for metric, (rows, column) in sources.items()
        )

    def rounds(self, task: str, condition: str) -> Sequence[int]:
        """The steps at which it asks for labels."""
        return round_steps(self.spec.settings[task, condition])

    def asks(self, condition: str) -> bool:
        """Whether it learns from labels."""
        cells = self.spec.across_tasks(condition).values()
        return any(labeller_of(each).gives_labels for each in cells)

    def is_method(self, condition: str) -> bool:
        """Whether it does without the task's own reward, which is the yardstick."""
        return not all(map(normalised.has_task_reward, self.spec.across_tasks(condition).values()))

    @cached_property
    def finished_runs(self) -> Groups:
        """The runs that are done. On a task without a reward, they have no final return."""
        return self.grouped(self.results.runs[self.results.runs.state == "done"])

    @cached_property
    def contests(self) -> list[Contest]:
        """The judging of each task, if any of the chosen conditions has taken part."""
        every = self.results.contests
        return [each for each in every if any(k.condition in self.labels for k in each.entrants)]

    @cached_property
    def rankings(self) -> Groups:
        """The episodes of a data set, as each finished run ranks them."""
        return self.grouped(self.results.episodes)

    @cached_property
    def scored_metrics(self) -> dict[str, str]:
        """By task. Success counts only if every finished run has it, as older runs do not."""
        rates = self.table[self.table.metric == FINAL_SUCCESS]
        lacking = set(rates.task[rates.value.isna()])
        return {k: FINAL_RETURN if k in lacking else FINAL_SUCCESS for k in self.spec.tasks}

    def reference(self, task: str, condition: str) -> str:
        """The task-reward condition, of `whole`, that this one is scored by. Raises `NoData`."""
        if (found := normalised.reference(self.whole.spec, task, condition)) is None:
            raise NoData(normalised.NO_REFERENCE)
        return found

    def zero_of_scores(self, task: str, baseline: str, reference: float) -> tuple[float, str]:
        """Where returns are negative: that of a random policy, and a note that says so.

        `reference` is the return that scores 1. Raises `NoData` unless it is the higher of the two.
        """
        try:
            if (floor := self._floors.get((task, baseline))) is None:
                floor = normalised.mean_return(task, self.whole.spec.settings[task, baseline])
                self._floors[task, baseline] = floor
        except BadInput as error:
            raise NoData(f"a random policy cannot be played here ({error})") from None
        start = "returns are negative,"
        if reference - floor <= normalised.LEAST_REFERENCE:
            raise NoData(f"{start} and the task-reward runs' is not above random ({floor:,.1f})")
        return floor, f"{start} so 0 is a random policy ({floor:,.1f}) and 1 the task reward"

    def share_stages(self, ours: str, theirs: str) -> bool:
        """Whether the runs of one began as copies of the other's, as a fork's do."""
        our_starts, their_starts = self._first_stages[ours], self._first_stages[theirs]
        return any(their_starts.get(commit, stage) != stage for commit, stage in our_starts.items())

    @cached_property
    def _first_stages(self) -> dict[str, dict[tuple[str, float], str]]:
        """By condition, its runs' first stages, each under what a copy of its commit keeps."""
        found: dict[str, dict[tuple[str, float], str]] = {k: {} for k in self.spec.conditions}
        for run, done in self.results.done.items():
            if done and run.condition in self.labels:
                commit = self.results.experiment.ledger.commit(done[0].id)
                found[self.labels[run.condition]][commit.attempt, commit.started] = done[0].id
        return found

    def matched(
        self, ours: str, theirs: str, our_values: pd.Series, their_values: pd.Series
    ) -> tuple[np.ndarray, np.ndarray]:
        """Two conditions' `unit_means`. If they share stages, only the pairs that both have."""
        if self.share_stages(ours, theirs):
            our_values, their_values = our_values.align(their_values, join="inner")
        return our_values.to_numpy(), their_values.to_numpy()

    def copies(self, task: str, conditions: Sequence[str]) -> dict[str, str]:
        """Those whose finished runs another of them has too, bit for bit, each with that other."""
        runs = {
            k: self.finished_runs[task, k] for k in conditions if (task, k) in self.finished_runs
        }
        copies: dict[str, str] = {}
        owners: dict[str, str] = {}  # By digest.
        for name in sorted(runs, key=lambda name: -len(runs[name])):
            owner, *others = {owners.setdefault(digest, name) for digest in runs[name].digest}
            if owner != name and not others:
                copies[name] = owner
        return copies

    @cached_property
    def voted_pairs(self) -> Groups:
        """The pairs that a crowd voted on. Of conditions with the very same votes, the first."""
        pairs = self.results.pairs
        groups = self.grouped(pairs[pairs[list(CHOICES)].any(axis=1)])
        first_with: dict[frozenset[str], tuple[str, str]] = {}
        for key, group in groups.items():
            first_with.setdefault(frozenset(group.pair_id), key)
        return {key: groups[key] for key in first_with.values()}

    @cached_property
    def pairs_to_match(self) -> Groups:
        """The pairs whose labels are compared with the oracle's: the crowds', or else teachers'."""
        return {
            (task, name): pairs
            for (task, name), pairs in (
                self.voted_pairs or self.grouped(self.results.pairs)
            ).items()
            if self.spec.settings[task, name].labeller != "oracle"
            and pairs.matches_oracle.notna().any()
        }

    @cached_property
    def effects(self) -> Groups:
        """A row for each `curve` of each run's latest reward model, if its learner gives any."""
        rows = [
            vars(run) | {"input": curve.name, "share": float(curve.share), "curve": curve}
            for run, done in self.results.done.items()
            for curve in effects.latest_curves(self.results.experiment, done)
        ]
        return self.grouped(pd.DataFrame(rows)) if rows else {}
