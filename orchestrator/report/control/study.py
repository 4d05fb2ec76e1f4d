"""Results as a report reads them: which runs count, and what is one independent value."""

from functools import cached_property

import pandas as pd

from orchestrator.experiments.experiment import Experiment
from orchestrator.results import normalised
from orchestrator.results.frames import Results


class NoData(Exception):
    """Why a part of the report is left out."""


class Study:
    def __init__(self, experiment: Experiment) -> None:
        self.results, self.spec = Results(experiment), experiment.spec
        asking = (each for each in self.spec.conditions.values() if each.labeller != "none")
        self._cohorts = any(each.rounds.pairs_from != "own" for each in asking)
        shared = self.spec.share_start or self._cohorts
        by_replicate = shared and self.spec.replicates > 1
        self.unit = ["replicate"] if by_replicate else ["replicate", "seed"]
        self.noun = "replicate" if by_replicate else "run"

    @property
    def spread(self) -> str:
        """What an error bar covers."""
        if self.noun == "replicate":
            return (
                "Error bars and intervals are over replicates, which share nothing. The mean of a "
                "replicate's seeds counts as one value."
            )
        shared = ["one exploration and the first round"] * self.spec.share_start
        if shared := shared + ["each round's pairs and votes"] * self._cohorts:
            return (
                f"Error bars and intervals are over seeds that share {', and '.join(shared)}. "
                "They cover the draw of labels and the training, but not a new study; "
                "the setting replicates covers that."
            )
        return "Error bars and intervals are over seeds, which are independent."

    def label(self, condition: str) -> str:
        simulated = self.spec.conditions[condition].labeller == "simulated-crowd"
        return condition + " (simulated)" * (simulated and "simulated" not in condition.lower())

    @cached_property
    def episodes(self) -> dict[tuple[str, str], pd.DataFrame]:
        """By task and condition."""
        table = normalised.comparable(self.results.runs, self.results.returns)
        return self._in_order(table)

    @cached_property
    def finals(self) -> dict[tuple[str, str], pd.DataFrame]:
        return self._in_order(self.results.runs.dropna(subset="final_return"))

    @cached_property
    def crowds(self) -> dict[tuple[str, str], pd.DataFrame]:
        """The pairs that were voted on. Conditions with the very same votes appear once."""
        pairs = self._in_order(self.results.pairs[self.results.pairs.agreement.notna()])
        seen: dict[frozenset[str], tuple[str, str]] = {}
        for key, table in pairs.items():
            seen.setdefault(frozenset(table.pair_id), key)
        return {key: pairs[key] for key in seen.values()}

    @cached_property
    def rivals(self) -> dict[tuple[str, str], pd.DataFrame]:
        """The pairs to hold against the oracle: the crowds', or else the other teachers'."""
        pairs = self.crowds or self._in_order(self.results.pairs)
        return {
            key: table
            for key, table in pairs.items()
            if self.spec.conditions[key[1]].labeller != "oracle" and table.matches_oracle.count()
        }

    @cached_property
    def rated(self) -> dict[tuple[str, str], pd.DataFrame]:
        return self._in_order(self.results.ratings.dropna(subset="label"))

    def values(self, rows: pd.DataFrame, column: str) -> pd.Series:
        """The column's mean in each run, and then in each independent unit."""
        of_runs = rows.groupby(["replicate", "seed"])[column].mean()
        return of_runs.groupby(self.unit).mean().dropna()

    def _in_order(self, table: pd.DataFrame) -> dict[tuple[str, str], pd.DataFrame]:
        groups = dict(iter(table.groupby(["task", "condition"])))
        keys = ((task, name) for task in self.spec.tasks for name in self.spec.conditions)
        return {key: groups[key] for key in keys if key in groups}
