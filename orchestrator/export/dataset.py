"""One task and condition's preference data, as Parquet. docs/exports.md gives the columns."""

import json

import numpy as np
import pandas as pd

from orchestrator.formats import tables
from orchestrator.formats.exports import (
    ABOUT,
    LABEL_COLUMNS,
    LABELS,
    SEGMENTS,
    VOTES,
    About,
)
from orchestrator.labelling import sealed
from orchestrator.labelling.rounds import SIDES, pair_id, round_key
from orchestrator.plan.graph import Run
from orchestrator.results.frames import Results
from pbrl.data.pairs import Pairs
from pbrl.envs.actions import ActionSpace
from pbrl.feedback import feedback_of
from pbrl.labellers import labellers_of, model
from pbrl.settings.keys import flatten


def anonymous_votes(results: Results) -> pd.DataFrame:
    """People are numbered by their first vote, which tells nothing of their names.

    A model keeps its name, so that nobody takes its votes for people's.
    """
    votes = results.votes.drop(columns=["task", "step"])
    numbers = pd.factorize(votes.annotator)[0] + 1
    names = [
        name if name.startswith(model.ANNOTATOR) else f"annotator-{number}"
        for name, number in zip(votes.annotator, numbers, strict=True)
    ]
    return votes.assign(annotator=pd.array(names, str))


def files(
    results: Results, run: Run, actions: ActionSpace, votes: pd.DataFrame
) -> dict[str, bytes]:
    """Of all the runs of this one's task and condition. None before their first closed round."""
    experiment = results.experiment
    settings = experiment.spec.conditions[run.condition]
    feedback = feedback_of(settings)
    table = getattr(results, feedback.table)
    labels = table[(table.task == run.task) & (table.condition == run.condition)]
    if labels.empty:
        return {}
    pairs = _stored_pairs(results, run, labels.pair_id)
    columns = {
        "observation": pairs.observation,
        "action": actions.to_task(pairs.action),
        "true_reward": pairs.true_reward,
    }
    segments = {
        "pair_id": labels.pair_id.to_numpy(str).repeat(feedback.sides),
        "side": np.tile(SIDES[: feedback.sides], len(pairs)),
        **{name: column.reshape(-1, *column.shape[2:]) for name, column in columns.items()},
    }
    about = About(
        experiment=experiment.name,
        task=run.task,
        condition=run.condition,
        labeller=", then ".join(labellers_of(settings)),
        action_bounds=actions.bounds.tolist(),
        discrete=actions.discrete,
        settings=flatten(settings),
    )
    return {
        ABOUT: json.dumps(about.to_json(), indent=1).encode(),
        SEGMENTS: tables.encode(segments),
        LABELS: labels[list(LABEL_COLUMNS)].to_parquet(index=False),
        VOTES: votes[votes.pair_id.isin(labels.pair_id)].to_parquet(index=False),
    }


def _stored_pairs(results: Results, run: Run, ids: pd.Series) -> Pairs:
    """The pairs with these ids, from the rounds of the run's task and condition."""
    stages = [
        stage
        for other, done in results.done.items()
        if (other.task, other.condition) == (run.task, run.condition)
        for stage in done
        if stage.kind == "label"
    ]
    parts, known = [], []
    for stage in dict.fromkeys(stages):
        parts.append(sealed.pairs(results.experiment, stage, run.task))
        key = round_key(results.experiment, stage)
        known += [pair_id(key, pair) for pair in range(len(parts[-1]))]
    return Pairs.join(parts)[pd.Index(known).get_indexer(ids)]
