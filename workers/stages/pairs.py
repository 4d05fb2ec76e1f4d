"""The pairs of a round that runs share: from all of a cohort's seeds, or from a shared start."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np

from orchestrator.datasets import stored
from orchestrator.labelling.rounds import SIDES
from orchestrator.spec.plan import Stage
from orchestrator.store.layout import PAIRS, REPLAY, SCENES, clip_name
from orchestrator.store.schemas import Summary
from pbrl.data.pairs import Pairs
from pbrl.data.transitions import Transitions
from pbrl.envs import family_of
from pbrl.envs.clips import Source, cut_scene, film
from pbrl.envs.scenes import Scene
from pbrl.feedback import feedback_of
from pbrl.labellers import labeller_of
from pbrl.queries.candidates import random_pairs
from pbrl.queries.schedule import recent_window
from pbrl.training.rollout import oldest_first
from pbrl.training.run import Working
from workers.stages.context import StageContext


def gather(context: StageContext) -> Working[Summary]:
    """Join the pairs that its parents have proposed, or else draw a shared start's."""
    parents = [context.experiment.plan.stages[name] for name in context.stage.parents]
    proposals = [stage for stage in parents if stage.pairs[0] < stage.pairs[1]]
    if proposals:
        yield from _join(context, proposals)
    else:
        _draw_first_pairs(context)
    return Summary()


def write_scenes(context: StageContext, rows: Transitions, pairs: Pairs) -> None:
    """Store what it takes to draw each segment of these pairs, in order."""
    starts = rows.places(pairs.row).ravel()
    length, source = pairs.action.shape[2], _source(context)
    scenes = [cut_scene(source, rows, start, length) for start in starts]
    context.write_table(SCENES, vars(Scene.join(scenes)))


def _source(context: StageContext) -> Source:
    """What the run's clips come from: its task, unless its data have videos or name another."""
    is_of_data = context.settings.data and not context.stage.is_judging
    return (is_of_data and stored.shown_by(context.read_copy)) or context.task


def _join(context: StageContext, proposals: Sequence[Stage]) -> Iterator[None]:
    for name in [PAIRS, SCENES] if labeller_of(context.settings).needs_clips else [PAIRS]:
        parts = [context.read_table(stage, name) for stage in proposals]
        joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        context.write_table(name, joined)
        yield


def _draw_first_pairs(context: StageContext) -> None:
    """The first round is uniform, so it needs no reward model, and suits every task."""
    explored = context.parent("explore")
    rows = oldest_first(context.replay_of(explored), context.settings.rollout.envs)
    rows = rows.last_episodes(*recent_window(context.settings))
    columns = context.read_table(explored, REPLAY, every_task=True)

    count = context.stage.pairs[1]
    plan = context.experiment.plan
    is_watched = any(plan.stages[name].kind == "render" for name in plan.children[context.stage.id])
    generator = context.streams_in(family_of(context.task).domain(context.task)).numpy("pairs", 1)
    pairs = random_pairs(rows, count, context.settings, generator, distinct=is_watched)
    starts, length = rows.places(pairs.row), pairs.action.shape[2]
    rewards = {
        key: Pairs.cut(replace(rows, true_reward=each[rows.row]), starts, length).true_reward
        for key, each in columns.items()
        if key.startswith("true_reward/")
    }

    context.write_table(PAIRS, vars(pairs) | rewards)
    write_scenes(context, rows, pairs)


# The render stage: clips of one share of a round's pairs.


def render(context: StageContext) -> Working[Summary]:
    """Film each side of the stage's pairs."""
    settings = context.settings
    pairs = range(*context.stage.pairs)
    sides = feedback_of(settings).sides
    joined = Scene(**context.read_table(context.source, SCENES))
    every = joined.split(settings.agent_steps(settings.rounds.segment_steps))
    scenes = islice(every, pairs.start * sides, pairs.stop * sides)
    names = (clip_name(pair, side) for pair, side in product(pairs, SIDES[:sides]))
    with context.logger.timing("render"):
        for clip in film(_source(context), settings, settings.page.clip_size, scenes):
            if clip:
                context.attempt.write(next(names), clip)
            yield
    return Summary()
