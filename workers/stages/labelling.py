"""The Labeller's stage. It never opens a reward model."""

from collections.abc import Callable, Generator
from dataclasses import fields
from typing import cast

import numpy as np

from orchestrator.errors import PbrlError
from orchestrator.formats.files import LABELS, PAIRS, VOTES
from orchestrator.labelling import sealed
from orchestrator.labelling.annotators import excluded
from orchestrator.labelling.rounds import Round, Vote
from pbrl import plugins
from pbrl.data.pairs import Pairs, random_starts
from pbrl.feedback import agreement, ratings, votes
from pbrl.labellers import teachers
from pbrl.labellers.crowd import SimulatedCrowd
from pbrl.settings import TeacherName
from workers.stages.context import StageContext, Steps

MOST_EXTRA_BATCHES = 10

_REMEDIES = {"skip": "lower teacher.threshold", "simulated-crowd": "lower crowd.abstentions"}


def label(context: StageContext) -> Steps:
    settings, labeller = context.settings, context.settings.labeller
    pairs = Pairs(**context.read_table(context.source, PAIRS))
    generator = context.streams.numpy("teacher", context.stage.round)
    assert labeller != "none"
    if labeller == "human":
        labels, asked = _seal(context, pairs)
    else:
        if labeller == "simulated-crowd":
            labels = yield from _simulate(context, pairs, generator)
        else:
            labels = yield from _teach(context, pairs, generator)
        asked = len(labels) - (len(pairs) - settings.rounds.pairs)  # Less people's reserve.
    if settings.has_votes:
        context.summary["aggregation"] = settings.aggregation
    context.write_table(LABELS, {"label": labels})
    context.logger.log("labels/asked", asked)
    if not settings.rates:
        context.logger.log("labels/ties", (labels == 0.5).sum())
    elif not np.isnan(labels).all():
        context.logger.log("labels/mean_rating", np.nanmean(labels))
    context.logger.log("labels/unanswered", asked - (~np.isnan(labels)).sum())


def _teach(
    context: StageContext, pairs: Pairs, generator: np.random.Generator
) -> Generator[None, None, np.ndarray]:
    settings, limit, teacher = context.settings, 0.0, cast(TeacherName, context.settings.labeller)
    if settings.needs_reward and not sealed.has_reward(context.task, pairs):
        context.logger.warnings.append(
            f"the task's reward is the same at every step of these pairs, so {teacher} can teach "
            "nothing; a task without a reward needs labeller: human, or a teacher of your own"
        )
    if teacher in ("skip", "equal"):
        recent = context.read_replay(teachers.THRESHOLD_EPISODES, of=context.source)
        limit = teachers.threshold(recent, settings)

    def ask(more: Pairs, _: int) -> np.ndarray:
        if plugins.is_own(teacher):
            return teachers.ask_own(more, settings, generator)
        return teachers.ask(teacher, more.true_reward, limit, settings, generator)

    if not (other := context.experiment.plan.parent(context.stage, "label")):
        return (yield from _until_usable(context, pairs, ask))
    theirs = sealed.pairs(context.experiment, other, context.task)  # `rounds.match`
    if len(theirs) > len(pairs):
        context.write_table(PAIRS, vars(theirs[np.arange(len(pairs), len(theirs))]))
    return np.where(np.isnan(context.read_table(other, LABELS)["label"]), np.nan, ask(theirs, 0))


def _until_usable(
    context: StageContext, pairs: Pairs, ask: Callable[[Pairs, int], np.ndarray]
) -> Generator[None, None, np.ndarray]:
    """A later round can do without labels. The first has no earlier model to fall back on.

    `ask` is also told the number of the first pair that it is given.
    """
    settings, answers = context.settings, [np.full(len(pairs), np.nan)]
    answers[0][: settings.rounds.pairs] = ask(pairs[np.arange(settings.rounds.pairs)], 0)
    if context.stage.round == 1 and np.isnan(answers[0]).all():
        rows = context.read_replay(*settings.recent, of=context.source)
        length, extra = settings.decisions(settings.rounds.segment_steps), []
        draws = context.streams.numpy("extra pairs")
        while np.isnan(answers[-1]).all():
            if len(answers) > MOST_EXTRA_BATCHES:
                remedy = _REMEDIES.get(settings.labeller, "let it answer more")
                raise PbrlError(
                    f"the labeller {settings.labeller} answered none of the first round's "
                    f"{sum(map(len, answers))} pairs; {remedy} or explore for longer"
                )
            starts = random_starts(rows, settings.rounds.pairs, length, draws, settings.sides)
            extra.append(Pairs.cut(rows, starts, length))
            answers.append(ask(extra[-1], sum(map(len, answers))))
            yield
        context.write_table(PAIRS, vars(Pairs.join(extra)))
        context.logger.warnings.append(
            f"no usable label among the first pairs, so {sum(map(len, extra))} more were asked"
        )
    return np.concatenate(answers)


def _simulate(
    context: StageContext, pairs: Pairs, generator: np.random.Generator
) -> Generator[None, None, np.ndarray]:
    settings, choices = context.settings, votes.choices(context.settings)
    crowd = SimulatedCrowd(settings.crowd, context.streams_in("crowd").numpy("traits"))
    given: list[tuple[int, str, str]] = []
    gaps: list[float] = []

    def ask(more: Pairs, first: int) -> np.ndarray:
        new = _gaps(more) / settings.rounds.segment_steps
        if settings.rates:
            qualities = ratings.quality(more.true_reward[:, 0], settings)
            rows = crowd.rate(qualities, settings, generator)
        else:
            rows = crowd.vote(new, settings.votes_per_pair, generator)
        given.extend((first + pair, name, choice) for pair, name, choice in rows)
        gaps.extend([*[0.0] * (first - len(gaps)), *new])
        return votes.labels(votes.Votes.of(len(more), rows, choices), settings.aggregation)

    labels = yield from _until_usable(context, pairs, ask)
    columns = zip(("pair", "annotator", "choice"), zip(*given, strict=True), strict=True)
    table = {name: np.array(column) for name, column in columns}
    context.write_table(VOTES, table | {"counted": np.ones(len(given), bool)})
    _log_agreement(context, votes.Votes.of(len(gaps), given, choices), np.array(gaps))
    return labels


def _seal(context: StageContext, pairs: Pairs) -> tuple[np.ndarray, int]:
    """The labels of the votes that are in the store now, and how many pairs were asked."""
    asked = Round(context.experiment, context.stage)
    asked.refresh()
    tally = asked.tally(excluded(context.experiment))
    if not tally.sealable:
        raise PbrlError(
            "the first round has no usable label yet, and training cannot start without"
        )
    if tally.missing:
        context.logger.warnings.append(f"closed with {tally.missing:,} votes missing")
    raw, counted = sorted(asked.raw, key=lambda vote: vote.time), set(tally.counted)
    kinds = {"pair": int, "time": float, "seconds": float, "swapped": bool, "check": bool}
    kinds["revision"] = int
    table: dict[str, np.ndarray] = {
        field.name: np.array([getattr(v, field.name) for v in raw], kinds.get(field.name, str))
        for field in fields(Vote)
    }
    context.write_table(VOTES, table | {"counted": np.array([v in counted for v in raw], bool)})
    _log_agreement(context, tally.votes, _gaps(pairs), sealed.has_reward(context.task, pairs))
    return votes.labels(tally.votes, context.settings.aggregation), tally.asked


def _gaps(pairs: Pairs) -> np.ndarray:
    """The left return less the right. A rated segment has only its own."""
    returns = pairs.true_reward.sum(-1)
    gaps: np.ndarray = returns[:, 0] - returns[:, 1:].sum(1)
    return gaps


def _log_agreement(
    context: StageContext, counted: votes.Votes, gaps: np.ndarray, rewarded: bool = True
) -> None:
    figures = agreement.statistics(counted)
    values = {key: figures[key] for key in ("annotators", "krippendorff_alpha")}
    if counted.rated:
        labels = votes.labels(counted, context.settings.aggregation)
        usable = ~np.isnan(labels)
        values["oracle_matching"] = ratings.concordance(labels[usable], gaps[usable])
    else:
        oracle = np.select([gaps > 0, gaps < 0], [votes.LEFT, votes.RIGHT], votes.EQUAL)
        winners = votes.plurality(counted.counts())
        labelled = np.where(winners == votes.CANNOT_TELL, votes.UNVOTED, winners)
        values |= {
            "fleiss_kappa": figures["fleiss_kappa"],
            "agreement": figures["mean_agreement"],
            "strength": figures["mean_strength"],
            "tied_pairs": figures["plurality"]["tied"],
            "rejected_pairs": figures["plurality"]["cannot_tell"],
            "oracle_matching": agreement.matching(labelled, oracle)["rate"],
        }
    for name, value in {"count": figures["votes"], **values}.items():
        if value is not None and (rewarded or name != "oracle_matching"):
            context.logger.log(f"votes/{name}", value)
