"""One task and condition's preference data, as Parquet. docs/exports.md gives the columns."""

import json
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling import sealed
from orchestrator.labelling.annotators import name_key
from orchestrator.labelling.rounds import SIDES, pair_id, round_key
from orchestrator.results.frames import Results
from orchestrator.spec.plan import Run, Stage
from orchestrator.store import tables
from orchestrator.store.export_schemas import ABOUT, LABEL_COLUMNS, LABELS, SEGMENTS, VOTES, About
from orchestrator.store.redaction import redacted
from orchestrator.store.schemas import LabelSummary, LearningSummary
from pbrl.data.pairs import Pairs
from pbrl.envs.actions import ActionSpace
from pbrl.feedback import feedback_of
from pbrl.labellers import labellers_of, model
from pbrl.settings.keys import flatten


def anonymous_votes(results: Results) -> pd.DataFrame:
    """People are numbered by their first vote, which tells nothing of their names.

    The rounds count in the order of their sealing, so a later export gives the same numbers.
    A model keeps its name, so that nobody takes its votes for people's.
    """
    experiment, votes = results.experiment, results.votes.drop(columns=["task", "step"])
    sealed_at = {
        key: experiment.ledger.commit(stage.id).finished
        for key, stage in _rounds(results, results.done).items()
    }
    order = np.argsort([sealed_at[_round_of(each)] for each in votes.pair_id], kind="stable")
    people = dict.fromkeys(map(name_key, votes.annotator.iloc[order]))
    numbers = {person: number for number, person in enumerate(people, 1)}
    names = [
        name if name.startswith(model.ANNOTATOR) else f"annotator-{numbers[name_key(name)]}"
        for name in votes.annotator
    ]
    return votes.assign(annotator=pd.array(names, str))


def files(
    results: Results, run: Run, actions: ActionSpace, votes: pd.DataFrame
) -> dict[str, bytes]:
    """Of all the runs of this one's task and condition. None before their first closed round."""
    experiment = results.experiment
    settings = experiment.spec.of(run)
    feedback = feedback_of(settings)
    table = getattr(results, feedback.table)
    labels = table[(table.task == run.task) & (table.condition == run.condition)]
    if labels.empty:
        return {}
    runs = [
        each for each in results.done if (each.task, each.condition) == (run.task, run.condition)
    ]
    rounds = _rounds(results, runs)
    pairs = _stored_pairs(experiment, run.task, rounds, labels.pair_id)
    labels = labels[list(LABEL_COLUMNS)]
    scales = {k: experiment.ledger.summary(v.id, LabelSummary).scale for k, v in rounds.items()}
    if not feedback.is_comparison and all(scales.values()):
        bottom, top = np.array([scales[_round_of(each)] for each in labels.pair_id], float).T
        labels = labels.assign(scale_bottom=bottom, scale_top=top)
    columns = {
        "row": pairs.row,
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
        parts=experiment.ledger.summary(results.done[run][0].id, LearningSummary).parts,
        settings={key: redacted(key, value) for key, value in flatten(settings).items()},
    )
    return {
        ABOUT: json.dumps(about.to_json(), indent=1).encode(),
        SEGMENTS: tables.encode(segments),
        LABELS: labels.to_parquet(index=False),
        VOTES: votes[votes.pair_id.isin(labels.pair_id)].to_parquet(index=False),
    }


def _rounds(results: Results, runs: Iterable[Run]) -> dict[str, Stage]:
    """The label stage of each sealed round of these runs, by the round's key."""
    stages = (stage for run in runs for stage in results.done[run] if stage.kind == "label")
    return {round_key(results.experiment, stage): stage for stage in stages}


def _round_of(pair: str) -> str:
    """The key of a round, from the id of one of its pairs."""
    return pair.rpartition("-")[0]


def _stored_pairs(
    experiment: Experiment, task: str, rounds: Mapping[str, Stage], ids: pd.Series
) -> Pairs:
    parts = {key: sealed.pairs(experiment, stage, task) for key, stage in rounds.items()}
    known = [pair_id(key, pair) for key, pairs in parts.items() for pair in range(len(pairs))]
    return Pairs.join(list(parts.values()))[pd.Index(known).get_indexer(ids)]
