"""The pairs of a round that runs share: from all of a cohort's seeds, or from a shared start."""

import numpy as np

from orchestrator.formats.files import PAIRS, REPLAY, SCENES
from pbrl.data.pairs import Pairs, random_starts
from pbrl.data.transitions import Transitions
from pbrl.envs.scenes import Scene
from workers.stages.context import StageContext, Steps


def gather(context: StageContext) -> Steps:
    stages = [context.experiment.plan.stages[name] for name in context.stage.parents]
    if givers := [stage for stage in stages if stage.pairs[0] < stage.pairs[1]]:
        for name in [PAIRS] + [SCENES] * (context.settings.labeller == "human"):
            parts = [context.read_table(stage, name) for stage in givers]
            context.write_table(name, {k: np.concatenate([p[k] for p in parts]) for k in parts[0]})
            yield
        return
    # The first round is uniform, so it needs no reward model, and suits every task.
    settings, explored = context.settings, context.parent("explore")
    rows = context.replay_of(explored).last_episodes(*settings.recent)
    length, count = settings.decisions(settings.rounds.segment_steps), context.stage.pairs[1]
    starts = random_starts(rows, count, length, context.streams.numpy("pairs", 1), settings.sides)
    pairs = Pairs.cut(rows, starts, length)
    inside = pairs.row[..., None] + np.arange(length)
    others = context.read_table(explored, REPLAY, every_task=True).items()
    rewards = {key: column[inside] for key, column in others if key.startswith("true_reward/")}
    context.write_table(PAIRS, vars(pairs) | rewards)
    write_scenes(context, rows, pairs)


def write_scenes(context: StageContext, rows: Transitions, pairs: Pairs) -> None:
    """One for each segment, in order."""
    starts, length = (pairs.row - rows.row[0]).ravel(), pairs.action.shape[2]
    scenes = [Scene.cut(context.task, rows, start, length) for start in starts]
    context.write_table(SCENES, vars(Scene.join(scenes)))
