"""An experiment's results so far, as pandas tables. docs/python.md explains their columns."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.metrics import stored_points
from orchestrator.experiments.status import read_status
from orchestrator.labelling import sealed
from orchestrator.labelling.rounds import pair_id, round_key
from orchestrator.results import normalised
from orchestrator.results.comparison import Comparison
from orchestrator.results.standings import Contest, Standing, read_contests
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.plan import Run, Stage
from orchestrator.spec.resolved import Cell, in_common
from orchestrator.spec.usage import uses
from orchestrator.store.layout import DRAWN, EPISODES
from orchestrator.store.redaction import without_secrets
from pbrl.envs import has_reward
from pbrl.feedback import agreement, feedback_of, votes
from pbrl.feedback.votes import CHOICES
from pbrl.queries.schedule import pairs_asked

# Each table's columns, in order, with their types.
_RUN = {"task": str, "condition": str, "replicate": int, "seed": int}
_PAIR = {"pair_id": str, "round": int, "step": int}
_METRICS = {**_RUN, "metric": str, "step": int, "value": float}
_PAIRS = {
    **_RUN,
    **_PAIR,
    "left_return": float,
    "right_return": float,
    "oracle_label": float,
    "label": float,
    "matches_oracle": float,
    **dict.fromkeys(CHOICES, int),
    "agreement": float,
    "strength": float,
}
_RATINGS = {**_RUN, **_PAIR, "true_return": float, "label": float, "votes": int}
_VOTES = {
    "task": str,
    **_PAIR,
    "annotator": str,
    "choice": str,
    "counted": bool,
    "check": bool,
    "swapped": bool,
    "seconds": float,
    "reply": str,
}
_LABELS = {**_RUN, **_PAIR, "label": float}
_EPISODES = {**_RUN, "episode": str, "first_row": int, "rows": int}
_EPISODES |= dict.fromkeys(("learned_return", "learned_reward", "true_return"), float)

_POINT = [*_RUN, "step"]  # The columns that tell one point of a metric from the others.
_SUCCESSES = ("success/train", "success/eval", "success/final")

Columns = dict[str, object]  # By name: an array, or one value for every row.


class Results:
    """Tables of the stages that had committed when this was made. Each is read when first used."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        experiment.ledger.verified()  # First, so that the status knows of any damage.
        self.status = (
            experiment.status() if isinstance(experiment, Comparison) else read_status(experiment)
        )
        committed = experiment.ledger.verified()
        plan = experiment.plan
        # Each run's committed stages, in order.
        self.done = {run: plan.done(run.id, committed) for run in plan.runs.values()}

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run, with its state, its final return and its final success rate."""
        table = pd.DataFrame([run._asdict() for run in self.status.runs])
        own = ["state", "step", "steps", "labels", "final_return", "digest", "error", "warnings"]
        table["code_versions"] = table.code_versions.map(list)
        table = table[[*_RUN, *own, "code_versions", "final_success", "device"]]
        return table.astype({"final_return": float, "final_success": float})

    def settings(self, cell: Cell) -> dict[str, Any]:
        """Those of a task and condition as MLflow lists them, by key, and with no secret."""
        spec = self.experiment.spec
        listed = kind_of(spec).parameters(spec.settings[cell])
        return {key: without_secrets(key, value) for key, value in listed.items()}

    @cached_property
    def runs_with_settings(self) -> pd.DataFrame:
        """`runs`, with a column for each setting that varies. It is NaN where one is not used."""
        cells = self.experiment.spec.settings
        values = {cell: self.settings(cell) for cell in cells}
        common = in_common(values.values())
        rows = {
            cell: {k: v for k, v in own.items() if k not in common and uses(cells[cell], k)}
            for cell, own in values.items()
        }
        of_runs = [rows[run.task, run.condition] for run in self.status.runs]
        varying = pd.DataFrame(of_runs, self.runs.index)
        return self.runs.join(varying.drop(columns=self.runs.columns, errors="ignore"))

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row for each value that a run logged."""

        def of_run(run: Run) -> Columns:
            points = [
                point
                for stage in self.done[run]
                for point in stored_points(self.experiment, stage, run.task)
            ]
            return vars(run) | {
                "metric": [point.key for point in points],
                "step": [point.step for point in points],
                "value": [point.value for point in points],
            }

        return _table(map(of_run, self.done), _METRICS)

    @cached_property
    def returns(self) -> pd.DataFrame:
        """A row for each training episode, with its returns and whether it succeeded."""
        table = self._columns(
            true_return="return/true", learned_return="return/learned", success="success/train"
        )
        ratios = normalised.normalised(self.experiment.spec, self.runs, table)
        table.insert(table.columns.get_loc("success"), "normalised_return", ratios)
        return self.with_unsaid_failures(table, "success")

    @cached_property
    def evaluations(self) -> pd.DataFrame:
        """A row for each evaluation: those that `eval_every` asks for, and each run's final one."""

        def of_kind(kind: str) -> pd.DataFrame:
            table = self._columns(true_return=f"return/{kind}", success=f"success/{kind}")
            return table.assign(final=kind == "final")

        both = pd.concat([of_kind("eval"), of_kind("final")]).drop_duplicates(_POINT, keep="last")
        table = self.runs[list(_RUN)].merge(both.sort_values("step"))  # In the order of the runs.
        return self.with_unsaid_failures(table, "success")

    def with_unsaid_failures(self, table: pd.DataFrame, column: str) -> pd.DataFrame:
        """The table, with 0 for a missing success of any task that speaks only when it is solved.

        A mean over its reported episodes alone would always be 1. Where a task does report
        failures, a missing value is unknown, as in the stages of a release that logged none.
        """
        unsaid = table.task.isin(self._silent_on_failure) & table[column].isna()
        return table.assign(**{column: table[column].mask(unsaid, 0.0)})

    @cached_property
    def _silent_on_failure(self) -> set[str]:
        points = self.metrics[self.metrics.metric.isin(_SUCCESSES)]
        failures = points[(points.metric == "success/train") & (points.value == 0)]
        return set(points.task) - set(failures.task)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A row for each pair that a condition asked about, with its label and its votes."""
        parts = (
            vars(run) | _pair_columns(self.experiment, run, stage)
            for run, stage in self._rounds("pairs")
        )
        return _table(parts, _PAIRS)

    @cached_property
    def ratings(self) -> pd.DataFrame:
        """A row for each segment that a condition had rated."""
        parts = (
            vars(run) | _rating_columns(self.experiment, run, stage)
            for run, stage in self._rounds("ratings")
        )
        return _table(parts, _RATINGS)

    @cached_property
    def votes(self) -> pd.DataFrame:
        """A row for each vote of a sealed round, whether it counted or not."""
        if_absent: Columns = {"check": False, "swapped": False, "seconds": np.nan, "reply": ""}
        parts = []
        for stage in dict.fromkeys(stage for _, stage in self._stages("label")):
            if raw := sealed.raw_votes(self.experiment, stage):
                task = self.experiment.run_of(stage).task
                identity = _identity(self.experiment, stage, raw["pair"])
                parts.append({**if_absent, **raw, "task": task, **identity})
        return _table(parts, _VOTES)

    @cached_property
    def labels(self) -> pd.DataFrame:
        """A row for each label of its rounds that a run's reward model was fitted on."""
        parts = []
        for run, stage in self._stages("reward"):
            label_stage = self.experiment.plan.parent(stage, "label")
            if not label_stage:  # It has fitted `start.labels` alone.
                continue
            drawn = self.experiment.ledger.table(stage.id, DRAWN)
            identity = _identity(self.experiment, label_stage, drawn["pair"])
            parts.append(vars(run) | drawn | identity)
        return _table(parts, _LABELS)

    @cached_property
    def contests(self) -> list[Contest]:
        """The judging of each task, as far as it has been sealed."""
        return read_contests(self.experiment, self.status)

    @cached_property
    def standings(self) -> pd.DataFrame:
        """A row for each condition and step that has been judged, the strongest of a task first."""
        rows = [row for contest in self.contests for row in contest.rows]
        types = Standing.__annotations__
        return pd.DataFrame(rows, columns=list(types)).astype(types)

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """For each finished offline run, a row for each episode of its set, the best first."""
        ledger, stages_of = self.experiment.ledger, self.experiment.plan.stages_of
        parts = (
            vars(run) | ledger.table(done[-1].id, EPISODES)
            for run, done in self.done.items()
            if len(done) == len(stages_of[run.id]) and EPISODES in ledger.commit(done[-1].id).files
        )
        return _table(parts, _EPISODES)

    def _columns(self, **metrics: str) -> pd.DataFrame:
        """A row for each point at which any of the metrics was logged, with a column for each."""
        points = self.metrics[self.metrics.metric.isin(metrics.values())]
        # Where failures leave no trace, not even a return, the successes alone would mislead.
        one_sided = points.metric.isin(_SUCCESSES) & points.task.isin(self._silent_on_failure)
        table = points[~one_sided][_POINT].drop_duplicates()
        for name, metric in metrics.items():
            rows = self.metrics[self.metrics.metric == metric].drop(columns="metric")
            table = table.merge(rows.rename(columns={"value": name}), "left", _POINT)
        return self.runs[list(_RUN)].merge(table.sort_values("step"))  # In the order of the runs.

    def _stages(self, kind: str) -> list[tuple[Run, Stage]]:
        return [(run, s) for run, stages in self.done.items() for s in stages if s.kind == kind]

    def _rounds(self, table: str) -> Iterator[tuple[Run, Stage]]:
        """Each label stage once for each condition that uses it, with the first such run."""
        first: dict[tuple[str, Stage], Run] = {}
        for run, stage in self._stages("label"):
            if feedback_of(self.experiment.spec.of(run)).table == table:
                first.setdefault((run.condition, stage), run)
        return ((run, stage) for (_, stage), run in first.items())


def _table(parts: Iterable[Columns], types: Mapping[str, type]) -> pd.DataFrame:
    """Stack the parts. The table has these columns, of these types, even where it has no row."""
    frames = [pd.DataFrame({name: part[name] for name in types}) for part in parts]
    frames = [frame for frame in frames if len(frame)] or [pd.DataFrame(columns=list(types))]
    return pd.concat(frames, ignore_index=True).astype(types)


# What is known of each pair or rated segment of one round, as columns of shape (pairs,).

# The label that each result of `votes.plurality` stands for: left, right, equal, and then none for
# "cannot tell", for a tie and for a pair without votes.
_LABEL_OF_PLURALITY = np.array([1, 0, 0.5, np.nan, np.nan, np.nan])


def _identity(experiment: Experiment, stage: Stage, pairs: np.ndarray) -> Columns:
    """The `pair_id`, `round` and `step` of the pairs that have these numbers in a label stage."""
    key = round_key(experiment, stage)
    ids = [pair_id(key, pair) for pair in pairs]
    return {"pair_id": ids, "round": stage.round, "step": stage.start}


def _pair_columns(experiment: Experiment, run: Run, stage: Stage) -> Columns:
    """The true returns, labels and votes of the pairs that a label stage asked about."""
    settings = experiment.spec.of(run).at_step(stage.start)
    labels = sealed.labels(experiment, stage, settings.aggregation)
    pairs = sealed.pairs(experiment, stage, run.task)
    returns = pairs.true_reward.sum(-1)  # (pairs, sides)
    if has_reward(run.task, pairs):
        oracle = 0.5 + 0.5 * np.sign(returns[:, 0] - returns[:, 1])
    else:
        oracle = np.full(len(returns), np.nan)

    if counted := sealed.counted_votes(experiment, stage, len(labels)):
        counts = counted.counts()  # (pairs, choices)
        answers = _LABEL_OF_PLURALITY[votes.plurality(counts)]
    else:
        counts = np.zeros((len(labels), len(votes.CHOICES)), int)
        answers = labels
    columns = {
        "left_return": returns[:, 0],
        "right_return": returns[:, 1],
        "oracle_label": oracle,
        "label": labels,
        "matches_oracle": np.where(np.isnan(answers) | np.isnan(oracle), np.nan, answers == oracle),
        **dict(zip(votes.CHOICES, counts.T, strict=True)),
        "agreement": agreement.of_each_pair(counts),
        "strength": agreement.of_each_pair(counts, of_sides=True),
    }
    return _only_asked(experiment, stage, columns, voted=counts.sum(1) > 0)


def _rating_columns(experiment: Experiment, run: Run, stage: Stage) -> Columns:
    """The true returns, labels and numbers of votes of the segments that a stage had rated."""
    labels = sealed.labels(experiment, stage, experiment.settings_of(stage).aggregation)
    counted = sealed.counted_votes(experiment, stage, len(labels))
    cast = counted.counts().sum(1) if counted else np.zeros(len(labels), int)
    returns = sealed.pairs(experiment, stage, run.task).true_reward.sum((1, 2))
    columns = {"true_return": returns, "label": labels, "votes": cast}
    return _only_asked(experiment, stage, columns, voted=cast > 0)


def _only_asked(
    experiment: Experiment, stage: Stage, columns: dict[str, np.ndarray], voted: np.ndarray
) -> Columns:
    """Drop the reserve pairs that nobody was shown, and add the identity of the others."""
    numbers = np.arange(len(voted))
    in_reserve = numbers >= pairs_asked(experiment.settings_of(stage), stage.round)
    asked = ~in_reserve | ~np.isnan(columns["label"]) | voted
    kept: Columns = {name: column[asked] for name, column in columns.items()}
    return kept | _identity(experiment, stage, numbers[asked])
