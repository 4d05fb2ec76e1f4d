"""A round after its label stage: its pairs, its votes, and the labels that they come to."""

import numpy as np

from orchestrator.experiments.experiment import Experiment
from orchestrator.formats import tables
from orchestrator.formats.files import LABELS, PAIRS, VOTES
from orchestrator.plan.graph import Stage
from pbrl.data.pairs import Pairs
from pbrl.envs.suite_tasks import TASKS
from pbrl.feedback import votes
from pbrl.settings import Aggregation


def pairs(experiment: Experiment, label: Stage, task: str) -> Pairs:
    """Its source's, and then any more that it had to ask."""
    ledger = experiment.ledger
    askers = [label.parents[0]] + [label.id] * (PAIRS in ledger.commit(label.id).files)
    found = (tables.decode(ledger.read(name, PAIRS), task) for name in askers)
    return Pairs.join([Pairs(**columns) for columns in found])


def has_reward(task: str, pairs: Pairs) -> bool:
    """Whether there is an oracle to speak of. A suite's reward is there even where it is zero."""
    return task in TASKS or bool(np.ptp(pairs.true_reward))


def raw_votes(experiment: Experiment, label: Stage) -> dict[str, np.ndarray] | None:
    """None for a teacher's round."""
    if VOTES not in experiment.ledger.commit(label.id).files:
        return None
    return tables.decode(experiment.ledger.read(label.id, VOTES))


def counted_votes(experiment: Experiment, label: Stage, pairs: int) -> votes.Votes | None:
    if not (raw := raw_votes(experiment, label)):
        return None
    columns = (raw[name][raw["counted"]].tolist() for name in ("pair", "annotator", "choice"))
    choices = votes.choices(experiment.settings_of(label))
    return votes.Votes.of(pairs, zip(*columns, strict=True), choices)


def labels(experiment: Experiment, label: Stage, aggregation: Aggregation) -> np.ndarray:
    """NaN where a pair has none. Conditions that share votes each aggregate them their own way."""
    found = tables.decode(experiment.ledger.read(label.id, LABELS))["label"]
    if experiment.ledger.commit(label.id).summary.get("aggregation", aggregation) == aggregation:
        return found
    counted = counted_votes(experiment, label, len(found))
    assert counted
    return votes.labels(counted, aggregation)
