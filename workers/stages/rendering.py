"""The Rollout's own stage: clips of one share of a round's pairs."""

from itertools import islice, product

from orchestrator.formats.files import SCENES, clip_name
from orchestrator.labelling.rounds import SIDES
from pbrl.envs.clips import film
from pbrl.envs.scenes import Scene
from workers.stages.context import StageContext, Steps


def render(context: StageContext) -> Steps:
    settings, pairs = context.settings, range(*context.stage.pairs)
    joined = Scene(**context.read_table(context.source, SCENES))
    every = joined.split(settings.decisions(settings.rounds.segment_steps))
    scenes = islice(every, pairs.start * settings.sides, pairs.stop * settings.sides)
    clips = film(context.task, settings.action_repeat, settings.page.clip_size, scenes)
    names = (clip_name(pair, side) for pair, side in product(pairs, SIDES[: settings.sides]))
    with context.logger.timing("render"):
        for clip in clips:
            if clip:
                context.attempt.write(next(names), clip)
            yield
