"""The Labeller's stage: a round's labels, from whoever gives them. It opens no reward model."""

import time
from dataclasses import fields
from itertools import product

import numpy as np

from orchestrator.errors import PbrlError
from orchestrator.labelling import sealed
from orchestrator.labelling.annotators import excluded
from orchestrator.labelling.rounds import SIDES, Round, clip_of
from orchestrator.spec.plan import Stage
from orchestrator.store.layout import LABELS, PAIRS, VOTES
from orchestrator.store.schemas import LabelSummary, Vote
from pbrl.data.pairs import Pairs
from pbrl.envs.clips import frames_of
from pbrl.feedback import feedback_of
from pbrl.labellers import labeller_of
from pbrl.labellers.base import RoundSetup
from pbrl.plugins import is_plugin
from pbrl.queries.schedule import pairs_asked
from pbrl.training.asking import Answered, ask, log_round, round_setup
from pbrl.training.judging import compare_ratings
from pbrl.training.run import Working
from workers.stages.context import StageContext, columns_of
from workers.stages.stored_run import StoredRun


def label(context: StageContext) -> Working[LabelSummary]:
    """Ask the labeller, or close a round whose votes have come in from outside."""
    run, labeller = StoredRun(context), labeller_of(context.settings)
    pairs = context.pairs_of(context.source)
    sides = SIDES[: feedback_of(context.settings).sides]

    def frames(pair: int, count: int) -> np.ndarray:
        clips = (clip_of(context.experiment, context.stage, pair, side) for side in sides)
        return np.stack([frames_of(clip, count) for clip in clips])

    with run.doing("label"):
        setup = round_setup(run, context.stage.round, frames)
        if labeller.stores_votes:
            if not labeller.is_waited_for:
                yield from _fetch_votes(context, setup)
            answered = _count_votes(context, pairs)
        elif matched := context.experiment.plan.parent(context.stage, "label"):
            answered = _ask_as_in(context, matched, len(pairs), setup)
        elif context.stage.is_judging and _can_only_rate(context):
            answered = compare_ratings(pairs, setup)
        else:
            answered = yield from ask(run, pairs, setup)
        log_round(run, answered)

    if len(answered.pairs) > len(pairs):
        context.write_table(PAIRS, vars(answered.pairs[np.arange(len(pairs), len(answered.pairs))]))
    if cast := answered.cast:
        context.write_table(VOTES, columns_of(cast) | {"counted": np.ones(len(cast), bool)})
    context.write_table(LABELS, {"label": answered.labels})
    return LabelSummary(context.settings.aggregation if labeller.gives_votes else None, run.scale)


def _can_only_rate(context: StageContext) -> bool:
    """Whether the judge is the user's own teacher, which was written to give ratings."""
    host = context.experiment.spec.of(context.experiment.run_of(context.stage))
    is_own = is_plugin(host.labeller) and host.labeller == context.settings.labeller
    return is_own and not feedback_of(host).is_comparison


def _fetch_votes(context: StageContext, setup: RoundSetup) -> Working[None]:
    """Ask a model for the votes that the store lacks, and store each as it comes."""
    labeller, voted = labeller_of(context.settings), Round(context.experiment, context.stage)
    voted.refresh()
    voted.require_whole()
    names = labeller.annotators(context.settings)
    # A second pass is for the reserve of a first round that has no usable label.
    while wanted := sorted(set(product(range(voted.tally(()).asked), names)) - set(voted.voters())):
        for ballots in labeller.vote(wanted, setup):
            now = time.time()
            voted.record([Vote(**each._asdict(), time=now, source="model") for each in ballots])
            yield
    if not voted.tally(()).sealable:
        raise PbrlError(
            f"the model could judge none of the first {voted.pairs} pairs, and its last reply "
            f"ends {voted.raw[-1].reply[-200:]!r}; {labeller.remedy}"
        )


def _count_votes(context: StageContext, pairs: Pairs) -> Answered:
    """Of the votes that are in the store now, which it writes down."""
    voted = Round(context.experiment, context.stage)
    voted.refresh()
    voted.require_whole()
    if voted.foreign:
        context.logger.warnings.append(
            f"{len(voted.foreign):,} stored votes are about other clips, and are not used"
        )
    tally = voted.tally(excluded(context.experiment))
    if not tally.sealable:
        raise PbrlError(
            "the first round has no usable label yet, and training cannot start without"
        )
    if tally.missing:
        context.logger.warnings.append(f"closed with {tally.missing:,} votes missing")
    raw, counted = sorted(voted.raw, key=lambda vote: vote.time), set(tally.counted)
    kinds = {"pair": int, "time": float, "seconds": float, "swapped": bool, "check": bool}
    kinds |= {"revision": int, "reply": object}  # As `str`, all would be padded to the longest.
    table: dict[str, np.ndarray] = {
        field.name: np.array([getattr(v, field.name) for v in raw], kinds.get(field.name, str))
        for field in fields(Vote)
    }
    table["counted"] = np.array([vote in counted for vote in raw], bool)
    labels = feedback_of(context.settings).aggregate(tally.votes, context.settings.aggregation)
    context.write_table(VOTES, table)
    return Answered(pairs, labels, tally.asked, tally.votes)


def _ask_as_in(context: StageContext, matched: Stage, prepared: int, setup: RoundSetup) -> Answered:
    """`rounds.match`: label the pairs that another condition has labelled, and only those."""
    pairs = sealed.pairs(context.experiment, matched, context.task)
    dropped = np.isnan(context.read_table(matched, LABELS)["label"])
    reserve = prepared - pairs_asked(context.settings, context.stage.round)
    labels = labeller_of(context.settings).answer(pairs, setup).labels
    return Answered(pairs, np.where(dropped, np.nan, labels), len(pairs) - reserve)
