"""A round after its label stage: its pairs, its votes, and the labels that they come to."""

import numpy as np

from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling.annotators import name_key
from orchestrator.spec.plan import Stage
from orchestrator.store.layout import LABELS, PAIRS, VOTES
from orchestrator.store.schemas import LabelSummary
from pbrl.data.pairs import Pairs
from pbrl.feedback import feedback_of, votes
from pbrl.settings import Aggregation


def pairs(experiment: Experiment, label: Stage, task: str) -> Pairs:
    """Return a round's pairs: those that were chosen for it, then any more that it had to ask."""
    sources = [label.parents[0]]
    if PAIRS in experiment.ledger.commit(label.id).files:
        sources.append(label.id)
    found = (experiment.tables.read(stage, PAIRS, task) for stage in sources)
    return Pairs.join([Pairs(**columns) for columns in found])


def raw_votes(experiment: Experiment, label: Stage) -> dict[str, np.ndarray] | None:
    """Return the round's table of votes, each column (votes,), or None for a teacher's round."""
    if VOTES not in experiment.ledger.commit(label.id).files:
        return None
    return experiment.ledger.table(label.id, VOTES)


def counted_votes(experiment: Experiment, label: Stage, pairs: int) -> votes.Votes | None:
    """Return the votes that counted in a round of so many pairs, or None for a teacher's round."""
    raw = raw_votes(experiment, label)
    if not raw:
        return None
    pair, annotator, choice = (
        raw[name][raw["counted"]].tolist() for name in ("pair", "annotator", "choice")
    )
    rows = zip(pair, map(name_key, annotator), choice, strict=True)
    settings = experiment.settings_of(label)
    choices = feedback_of(settings).choices(settings)
    return votes.Votes.of(pairs, rows, choices)


def labels(experiment: Experiment, label: Stage, aggregation: Aggregation) -> np.ndarray:
    """Return the round's labels, (pairs,), with NaN where a pair has none.

    Conditions that share votes each aggregate them their own way.
    """
    found = experiment.ledger.table(label.id, LABELS)["label"]
    stored_with = experiment.ledger.summary(label.id, LabelSummary).aggregation
    if stored_with is None or stored_with == aggregation:
        return found
    counted = counted_votes(experiment, label, len(found))
    assert counted
    return feedback_of(experiment.settings_of(label)).aggregate(counted, aggregation)
