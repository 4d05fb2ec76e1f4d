"""The Rollout's own stage: clips of one share of a round's pairs."""

from itertools import product

from orchestrator.people.rounds import SIDES, clip_name
from pbrl.clips import film
from workers.stages.work import POSES, Steps, Work


def render(work: Work) -> Steps:
    table, pairs = work.read_table(work.source, POSES), range(*work.stage.pairs)
    poses, seeds = table["pose"][pairs], table["episode_seed"][pairs]
    shape = work.settings.action_repeat, work.settings.page.clip_size
    clips = film(work.task, *shape, poses.reshape(-1, *poses.shape[2:]), seeds.ravel())
    names = (clip_name(pair, side) for pair, side in product(pairs, SIDES[: work.settings.sides]))
    with work.journal.timing("render"):
        for clip in clips:
            if clip:
                work.attempt.write(next(names), clip)
            yield
