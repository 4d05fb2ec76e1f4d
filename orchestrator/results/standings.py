"""The standings: how strong the judge has found each policy."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from rich.console import Console

from orchestrator.errors import Damaged
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.snapshot import Status
from orchestrator.spec.judging import entrants_of
from orchestrator.spec.plan import JUDGING, Stage
from orchestrator.store.layout import LABELS, MATCHES
from orchestrator.system.terminal import table
from pbrl.feedback.strengths import Strengths


class Standing(NamedTuple):
    """One entrant's Bradley-Terry strength, with its 95% interval."""

    task: str
    condition: str
    step: int
    strength: float
    low: float
    high: float


class Contest:
    """All the sealed rounds of judging of one task, in one experiment."""

    def __init__(self, experiment: Experiment, labels: Sequence[Stage]) -> None:
        plan, read = experiment.plan, experiment.ledger.table
        self.task = experiment.run_of(labels[0]).task
        self.experiment = f"/{labels[0].id}".rpartition(f"/{JUDGING}")[0][1:]  # In a comparison.
        self.judge = experiment.settings_of(labels[0]).labeller
        plays = [plan.stages[label.parents[0]] for label in labels]
        owners = [entrants_of(plan, play) for play in plays]
        self.entrants = list(dict.fromkeys(each for own in owners for each in own))
        sides = [
            np.array(list(map(self.entrants.index, own)))[read(play.id, MATCHES)["policy"]]
            for play, own in zip(plays, owners, strict=True)
        ]
        answers = np.concatenate([read(label.id, LABELS)["label"] for label in labels])
        self.asked, self.answered = len(answers), int((~np.isnan(answers)).sum())
        self.strengths = Strengths(len(self.entrants), np.concatenate(sides), answers)

    @cached_property
    def rows(self) -> list[Standing]:
        """The strongest first."""
        order = np.argsort(-self.strengths.values.round(6), kind="stable").tolist()
        found = ((self.entrants[place], self.strengths.of(place)) for place in order)
        return [Standing(self.task, name, step, *strength) for (name, step), strength in found]


def read_contests(experiment: Experiment, status: Status) -> list[Contest]:
    """One for each task that has been judged. Experiments that are compared each have their own."""
    sealed: dict[str, list[Stage]] = {}
    for name in (each["stage"] for each in status.judging if each["state"] == "done"):
        sealed.setdefault(name.rpartition("/")[0], []).append(experiment.plan.stages[name])
    return [Contest(experiment, labels) for labels in sealed.values()]


def tell(console: Console, experiment: Experiment, status: Status) -> None:
    """Print them as a table, if there are any."""
    try:
        found = [row for contest in read_contests(experiment, status) for row in contest.rows]
    except Damaged as error:
        console.print(f"warning: {error}")
        return
    rows = [
        [task, condition, f"{step:,}", f"{strength:z.2f}", f"{low:z.2f} to {high:z.2f}"]
        for task, condition, step, strength, low, high in found
    ]
    if rows:
        shown = table(["task", "condition"], ["step", "strength", "95% interval"], rows)
        console.print("", shown, sep="\n")
