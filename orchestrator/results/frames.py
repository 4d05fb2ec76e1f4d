"""An experiment's results so far, as pandas tables. docs/python.md lists their columns."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.metrics import stored_points
from orchestrator.experiments.status import read_status
from orchestrator.formats import tables
from orchestrator.formats.files import DRAWN
from orchestrator.labelling import sealed
from orchestrator.labelling.rounds import pair_id, round_key
from orchestrator.plan.graph import Run, Stage
from orchestrator.results import normalised
from pbrl.feedback import agreement, votes

RUN = ["task", "condition", "replicate", "seed"]

_KINDS = {"task": str, "condition": str, "replicate": int, "seed": int}
_PAIR = {"pair_id": str, "round": int, "step": int}
_RATES = ("left_return", "right_return", "oracle_label", "label", "matches_oracle")
_VOTE = {"annotator": str, "choice": str, "counted": bool, "check": bool, "swapped": bool}


class Results:
    """Of what had committed when it was made."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.status = experiment, read_status(experiment)
        committed, plan = experiment.ledger.committed(), experiment.plan
        experiment.ledger.fetch(committed)
        self.done = {run: plan.done(run.id, committed) for run in plan.runs.values()}

    @cached_property
    def runs(self) -> pd.DataFrame:
        table = pd.DataFrame([run._asdict() for run in self.status.runs])
        own = ["state", "step", "steps", "labels", "final_return", "digest", "error", "warnings"]
        return table[RUN + own].astype({"final_return": float})

    @cached_property
    def metrics(self) -> pd.DataFrame:
        def of(run: Run) -> dict[str, Any]:
            found = (stored_points(self.experiment, stage, run.task) for stage in self.done[run])
            points = [point for points in found for point in points]
            columns = ("metric", "step", "value")
            return vars(run) | {key: [p[n] for p in points] for n, key in enumerate(columns)}

        return _table(map(of, self.done), _KINDS | {"metric": str, "step": int, "value": float})

    @cached_property
    def returns(self) -> pd.DataFrame:
        true, learned = (
            self.metrics[self.metrics.metric == f"return/{kind}"]
            .drop(columns="metric")
            .rename(columns={"value": f"{kind}_return"})
            for kind in ("true", "learned")
        )
        table = true.merge(learned, "left", [*RUN, "step"])
        table["normalised_return"] = normalised.normalised(self.experiment.spec, self.runs, table)
        return table

    @cached_property
    def pairs(self) -> pd.DataFrame:
        kinds = _KINDS | _PAIR | dict.fromkeys(_RATES, float) | dict.fromkeys(votes.CHOICES, int)
        parts = (self._pairs(*both) for both in self._rounds("preference"))
        return _table(parts, kinds | {"agreement": float, "strength": float})

    @cached_property
    def ratings(self) -> pd.DataFrame:
        kinds = _KINDS | _PAIR | {"true_return": float, "label": float, "votes": int}
        return _table((self._ratings(*both) for both in self._rounds("rating")), kinds)

    @cached_property
    def votes(self) -> pd.DataFrame:
        def parts() -> Iterator[dict[str, Any]]:
            for stage in dict.fromkeys(stage for _, stage in self._stages("label")):
                if raw := sealed.raw_votes(self.experiment, stage):
                    simulated = {"check": False, "swapped": False, "seconds": np.nan}
                    task = {"task": self.experiment.run_of(stage).task}
                    yield simulated | raw | task | self._named(stage, raw["pair"])

        return _table(parts(), {"task": str} | _PAIR | _VOTE | {"seconds": float})

    @cached_property
    def labels(self) -> pd.DataFrame:
        def of(run: Run, stage: Stage) -> dict[str, Any]:
            drawn = tables.decode(self.experiment.ledger.read(stage.id, DRAWN))
            label = next(self.experiment.plan.lineage(stage, "label"))
            return vars(run) | drawn | self._named(label, drawn["pair"])

        parts = (of(*both) for both in self._stages("reward"))
        return _table(parts, _KINDS | _PAIR | {"label": float})

    def _stages(self, kind: str) -> list[tuple[Run, Stage]]:
        return [(run, s) for run, stages in self.done.items() for s in stages if s.kind == kind]

    def _rounds(self, feedback: str) -> Iterator[tuple[Run, Stage]]:
        """Each label stage once for each condition that uses it, with the first such run."""
        first: dict[tuple[str, Stage], Run] = {}
        for run, stage in self._stages("label"):
            if self.experiment.spec.conditions[run.condition].feedback == feedback:
                first.setdefault((run.condition, stage), run)
        return ((run, stage) for (_, stage), run in first.items())

    def _named(self, label: Stage, pairs: np.ndarray) -> dict[str, Any]:
        key = round_key(self.experiment, label)
        names = [pair_id(key, pair) for pair in pairs]
        return {"pair_id": names, "round": label.round, "step": label.start}

    def _pairs(self, run: Run, stage: Stage) -> dict[str, Any]:
        experiment, settings = self.experiment, self.experiment.spec.conditions[run.condition]
        labels = sealed.labels(experiment, stage, settings.aggregation)
        returns = (pairs := sealed.pairs(experiment, stage, run.task)).true_reward.sum(-1)
        oracle = 0.5 + 0.5 * np.sign(returns[:, 0] - returns[:, 1])
        oracle += 0 if sealed.has_reward(run.task, pairs) else np.nan
        counts, answers = np.zeros((len(labels), len(votes.CHOICES)), int), labels
        if counted := sealed.counted_votes(experiment, stage, len(labels)):
            counts = counted.counts()
            answers = np.array([1, 0, 0.5, np.nan, np.nan, np.nan])[votes.plurality(counts)]
        columns = {
            "left_return": returns[:, 0],
            "right_return": returns[:, 1],
            "oracle_label": oracle,
            "label": labels,
            "matches_oracle": np.where(np.isnan(answers + oracle), np.nan, answers == oracle),
            **dict(zip(votes.CHOICES, counts.T, strict=True)),
            "agreement": agreement.of_each_pair(counts),
            "strength": agreement.of_each_pair(agreement.sides(counts)),
        }
        return self._asked(run, stage, columns, counts.sum(1) > 0)

    def _ratings(self, run: Run, stage: Stage) -> dict[str, Any]:
        labels = sealed.labels(
            self.experiment, stage, self.experiment.settings_of(stage).aggregation
        )
        counted = sealed.counted_votes(self.experiment, stage, len(labels))
        cast = counted.counts().sum(1) if counted else np.zeros(len(labels), int)
        returns = sealed.pairs(self.experiment, stage, run.task).true_reward.sum((1, 2))
        columns = {"true_return": returns, "label": labels, "votes": cast}
        return self._asked(run, stage, columns, cast > 0)

    def _asked(
        self, run: Run, stage: Stage, columns: Mapping[str, np.ndarray], voted: np.ndarray
    ) -> dict[str, Any]:
        """Without the reserve that nobody was shown."""
        numbers, usual = np.arange(len(voted)), self.experiment.settings_of(stage).rounds.pairs
        asked = (numbers < usual) | ~np.isnan(columns["label"]) | voted
        columns = {name: column[asked] for name, column in columns.items()}
        return vars(run) | columns | self._named(stage, numbers[asked])


def _table(parts: Iterable[Mapping[str, Any]], kinds: Mapping[str, type]) -> pd.DataFrame:
    """It has these columns, of these types, even where it has no row."""
    frames = [pd.DataFrame({name: part[name] for name in kinds}) for part in parts]
    frames = [frame for frame in frames if len(frame)] or [pd.DataFrame(columns=list(kinds))]
    return pd.concat(frames, ignore_index=True).astype(kinds)
