"""A round: its candidates, asking a labeller that answers at once, and a run's share of labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pbrl.data.pairs import LabelledPairs, Pairs
from pbrl.data.transitions import Transitions
from pbrl.envs import has_reward
from pbrl.envs.clips import cut_scene, film, frames_of
from pbrl.errors import PbrlError
from pbrl.feedback import agreement, feedback_of
from pbrl.feedback.votes import CastVote, Votes
from pbrl.labellers import LABELLERS, labeller_of
from pbrl.labellers.base import RoundSetup, no_frames
from pbrl.labellers.scale import UNIT, scale_of
from pbrl.plugins import metrics
from pbrl.plugins.part import globals_kept
from pbrl.queries.candidates import Candidates, random_pairs, sample_starts
from pbrl.queries.schedule import pairs_asked
from pbrl.settings.labelling import uses_scale
from pbrl.training.run import Run, Working

MOST_EXTRA_BATCHES = 10

Frames = Callable[[int, int], np.ndarray]  # See `RoundSetup.frames`.


@dataclass(frozen=True)
class Answered:
    """A round that has been answered."""

    pairs: Pairs  # Those that were chosen, and then any more that had to be asked.
    labels: np.ndarray  # (pairs,), with NaN where there is none
    asked: int  # Without a reserve that was not needed.
    counted: Votes | None = None
    cast: Sequence[CastVote] = ()  # The votes, if the labeller has given them with its answers.


def sample_candidates(
    run: Run, recent: Transitions, wanted: int, generator: np.random.Generator
) -> Candidates:
    """`rounds.candidates` random pairs for each one that is wanted, as a query gets them."""
    return Candidates(
        recent.unrewarded(),
        sample_starts(recent, wanted * run.settings.rounds.candidates, run.settings, generator),
        run.settings,
        wanted,
        labelled=lambda: (part.pairs.observation for part in run.labels()),
        read_agent=run.copy_agent,
        read_learner=lambda: run.learner and run.learner.copy(to_train=False).learner,
    )


def predict_for_query(run: Run, candidates: Candidates) -> np.ndarray:
    """(members, steps): the rewards of `candidates.rows.with_rests()`. Logs their disagreement."""
    if not run.learner:
        return np.zeros((1, len(candidates.rows.with_rests())))
    rewards = run.learner.of_rows(candidates.rows, beliefs=True).cpu().numpy()
    answers = candidates.expected_answers(candidates.predicted(rewards, summed=True))
    run.logger.log("reward/disagreement", answers.std(0).mean())
    return rewards


def render_pair(run: Run, pairs: Pairs, pair: int, count: int) -> np.ndarray:
    """So many frames of each side's clip. Under `pbrl run`, render stages make the clips."""
    recent, length = run.read_recent(), pairs.action.shape[2]
    source = (run.dataset and run.dataset.shown_by) or run.task
    scenes = [cut_scene(source, recent, row, length) for row in recent.places(pairs.row[pair])]
    with globals_kept(), metrics.paused():
        clips = filter(None, film(source, run.settings, run.settings.page.clip_size, scenes))
        return np.stack([frames_of(clip, count) for clip in clips])


def round_setup(run: Run, number: int, frames: Frames = no_frames) -> RoundSetup:
    """What the labeller may know of a round.

    The scale rests on the exploration alone, and so is the same in each round.
    """
    settings = run.settings
    if labeller_of(settings).needs_task_reward and uses_scale(settings):
        run.scale = scale_of(run.task, settings, run.experience[0].read())
    return RoundSetup(
        settings,
        generator=run.streams.numpy("teacher", number),
        streams_in=run.streams_in,
        last_episodes=run.read_replay,
        number=number,
        task=run.task,
        frames=frames,
        scale=run.scale or UNIT,
    )


def ask(run: Run, pairs: Pairs, setup: RoundSetup) -> Working[Answered]:
    """A later round can do without labels. The first asks on until it has one."""
    settings, labeller = run.settings, labeller_of(run.settings)
    count = pairs_asked(settings, setup.number)
    reserve = len(pairs) - count  # It is for people.
    answers = labeller.answer(pairs[np.arange(count)], setup)
    labels = np.concatenate([answers.labels, np.full(reserve, np.nan)])
    votes = list(answers.votes)

    generator = run.streams.numpy("extra pairs")
    extra_batches = 0
    while setup.number == 1 and np.isnan(labels).all():
        if extra_batches == MOST_EXTRA_BATCHES or labeller.needs_clips:
            raise PbrlError(
                f"the labeller {settings.labeller} answered none of the first round's "
                f"{len(labels)} pairs; {labeller.remedy} or explore for longer"
            )
        more = random_pairs(run.read_recent(), count, settings, generator)
        answers = labeller.answer(more, setup)
        votes += [vote._replace(pair=vote.pair + len(pairs)) for vote in answers.votes]
        pairs = Pairs.join([pairs, more])
        labels = np.concatenate([labels, answers.labels])
        extra_batches += 1
        yield
    if extra_batches:
        run.logger.warnings.append(
            f"no usable label among the first pairs, so {extra_batches * count} more were asked"
        )
    choices = feedback_of(settings).choices(settings)
    counted = Votes.of(len(pairs), votes, choices) if votes else None
    return Answered(pairs, labels, len(pairs) - reserve, counted, votes)


def log_round(run: Run, answered: Answered) -> None:
    """The metrics of a round's votes and labels."""
    logger, feedback = run.logger, feedback_of(run.settings)
    if answered.counted:
        figures = feedback.vote_metrics(answered.counted, answered.pairs.true_returns)
        if not has_reward(run.task, answered.pairs):
            del figures["oracle_matching"]
        run.log({f"votes/{name}": value for name, value in figures.items() if value is not None})
    logger.log("labels/asked", answered.asked)
    for name, value in feedback.label_metrics(answered.labels).items():
        logger.log(f"labels/{name}", value)
    logger.log("labels/unanswered", answered.asked - (~np.isnan(answered.labels)).sum())


def take_labels(run: Run, answered: Answered, number: int) -> np.ndarray:
    """Add the run's share of a round's usable labels to its own. Gives their pairs' indices.

    That is up to `rounds.labels` of them: random ones, or those that `rounds.pick` asks for.
    """
    rounds, generator = run.settings.rounds, run.streams.numpy("label draw", number)
    usable = generator.permutation(np.flatnonzero(~np.isnan(answered.labels)))
    if rounds.pick != "random" and answered.counted:
        scores = agreement.of_each_pair(answered.counted.counts())
        rank = -scores if rounds.pick == "highest-agreement" else scores
        usable = usable[np.argsort(rank[usable], kind="stable")]
    chosen = np.sort(usable[: rounds.labels])
    numbers = np.full(len(chosen), number)
    run.rounds.append(LabelledPairs(answered.pairs[chosen], answered.labels[chosen], numbers))
    return chosen


def oracle_labels(run: Run, pairs: Pairs) -> np.ndarray:
    """What the oracle would say of these pairs, or NaN where their true reward is unknown."""
    labels = np.full(len(pairs), np.nan)
    if len(known := np.flatnonzero(~np.isnan(pairs.true_returns).any(1))):
        scale = scale_of(run.task, run.settings, run.experience[0].read())
        generator = run.streams.numpy("oracle")
        setup = RoundSetup(run.settings, generator, run.streams_in, run.read_replay, scale=scale)
        labels[known] = LABELLERS["oracle"].answer(pairs[known], setup).labels
    return labels
