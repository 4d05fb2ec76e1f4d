"""The report's opening: which condition did best, by how much, and how surely."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from orchestrator.report.control.inference import difference_of_means
from orchestrator.report.control.study import ControlStudy
from orchestrator.report.interface import Finding
from pbrl.labellers import labeller_of

_MOST_TASKS = 12  # That get a finding each.


def findings(study: ControlStudy) -> Iterator[Finding]:
    """One for each task, after one on them all if there are several."""
    if not study.finished_runs:
        yield Finding("", ["No run has finished, so there is no final result yet."])
        return
    outcomes = [_Outcome(study, task) for task in study.spec.tasks]
    winners = Counter(each.ranked[0] for each in outcomes if len(each.ranked) > 1)
    if len(outcomes) > 1 and winners:
        (leader, wins), *others = winners.most_common()
        text = f"{study.label(leader)} did best on {wins} of the {len(outcomes)} tasks"
        text += "".join(f", and {study.label(name)} on {count}" for name, count in others)
        yield Finding("", [f"{text}."])
    for outcome in outcomes[:_MOST_TASKS]:
        yield Finding(outcome.task, [" ".join(outcome.sentences())])


class _Outcome:
    """The final evaluations on one task."""

    def __init__(self, study: ControlStudy, task: str) -> None:
        self._study, self.task = study, task
        column = study.scored_column(task)
        self._is_success = column == "final_success"
        self._values = {
            name: study.unit_means(runs, column)
            for (their_task, name), runs in study.finished_runs.items()
            if their_task == task
        }
        conditions = study.spec.conditions
        # The task's own reward is the yardstick, and no rival, of those that learn from labels.
        rivals = [k for k in conditions if labeller_of(conditions[k]).gives_labels] or [*conditions]
        order = sorted(self._values, key=lambda name: -self._values[name].mean())
        self.ranked = [name for name in order if name in rivals]
        self._yardsticks = [name for name in order if name not in rivals]

    def sentences(self) -> Iterator[str]:
        label = self._study.label
        measure = "success rate" if self._is_success else "return"
        if self.ranked:
            best = self.ranked[0]
            verb = "did best, with" if len(self.ranked) > 1 else "reached"
            yield f"{label(best)} {verb} a final {measure} of {self._result(best)}."
        if len(self.ranked) > 1:
            yield from self._lead(*self.ranked[:2])
        for name in self._yardsticks[:1]:
            yield f"On the task's own reward, {label(name)} reached {self._result(name)}."
        lacking = [label(k) for k in self._study.planned_on(self.task) if k not in self._values]
        if lacking:
            more = f" and {len(lacking) - 5:,} more" if len(lacking) > 5 else ""
            yield f"No run has finished of {', '.join(lacking[:5])}{more}."

    def _lead(self, best: str, second: str) -> Iterator[str]:
        gap = difference_of_means(*(self._values[name].to_numpy() for name in (best, second)))
        unit = self._study.unit
        yield (
            f"That is {self._number(gap.value)} above {self._study.label(second)}, which has "
            f"{self._result(second)}."
        )
        if np.isnan(gap.low):
            yield f"One {unit} cannot tell whether that is more than chance."
            return
        interval = f"{self._number(gap.low, '+')} to {self._number(gap.high, '+')}"
        verdict = "so chance is unlikely to explain it"
        if gap.low <= 0:
            verdict = f"so these {unit}s cannot tell the two apart"
        yield f"The 95% interval of the difference is {interval}, {verdict}."
        if gap.low > 0 and len(self.ranked) > 2:
            yield f"It does not allow for having picked the best of {len(self.ranked):,}."

    def _result(self, condition: str) -> str:
        values = self._values[condition]
        error = "" if pd.isna(values.sem()) else f" ± {self._number(values.sem())}"
        covers = self._study.covers([self.task], condition, len(values))
        return f"{self._number(values.mean())}{error} ({covers})"

    def _number(self, value: float, sign: str = "") -> str:
        return f"{value:{sign}.0%}" if self._is_success else f"{value:{sign},.1f}"
