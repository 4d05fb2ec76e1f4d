"""The Rollout's own stage: clips of one share of a round's pairs."""

from itertools import islice, product

from orchestrator.people.rounds import SIDES, clip_name
from pbrl.clips import film
from pbrl.scenes import Scene
from workers.stages.work import SCENES, Steps, Work


def render(work: Work) -> Steps:
    settings, pairs = work.settings, range(*work.stage.pairs)
    joined = Scene(**work.read_table(work.source, SCENES))
    every = joined.split(settings.decisions(settings.rounds.segment_steps))
    scenes = islice(every, pairs.start * settings.sides, pairs.stop * settings.sides)
    clips = film(work.task, settings.action_repeat, settings.page.clip_size, scenes)
    names = (clip_name(pair, side) for pair, side in product(pairs, SIDES[: settings.sides]))
    with work.journal.timing("render"):
        for clip in clips:
            if clip:
                work.attempt.write(next(names), clip)
            yield
