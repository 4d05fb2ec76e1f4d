"""The pairs of a round that runs share: from all of a cohort's seeds, or from a shared start."""

import numpy as np

from orchestrator.sealed import PAIRS
from orchestrator.tables import REPLAY
from pbrl.pairs import Pairs, random_starts
from pbrl.scenes import Scene
from pbrl.transitions import Transitions
from workers.stages.work import SCENES, Steps, Work


def gather(work: Work) -> Steps:
    stages = [work.experiment.plan.stages[name] for name in work.stage.parents]
    if givers := [stage for stage in stages if stage.pairs[0] < stage.pairs[1]]:
        for name in [PAIRS] + [SCENES] * (work.settings.labeller == "human"):
            parts = [work.read_table(stage, name) for stage in givers]
            work.write_table(name, {k: np.concatenate([p[k] for p in parts]) for k in parts[0]})
            yield
        return
    # The first round is uniform, so it needs no reward model, and suits every task.
    settings, explored = work.settings, work.parent("explore")
    rows = work.replay_of(explored).last_episodes(*settings.recent)
    length, count = settings.decisions(settings.rounds.segment_steps), work.stage.pairs[1]
    starts = random_starts(rows, count, length, work.streams.numpy("pairs", 1), settings.sides)
    pairs = Pairs.cut(rows, starts, length)
    inside = pairs.row[..., None] + np.arange(length)
    others = work.read_table(explored, REPLAY, every_task=True).items()
    rewards = {key: column[inside] for key, column in others if key.startswith("true_reward/")}
    work.write_table(PAIRS, vars(pairs) | rewards)
    write_scenes(work, rows, pairs)


def write_scenes(work: Work, rows: Transitions, pairs: Pairs) -> None:
    """One for each segment, in order."""
    starts, length = (pairs.row - rows.row[0]).ravel(), pairs.action.shape[2]
    scenes = [Scene.cut(work.task, rows, start, length) for start in starts]
    work.write_table(SCENES, vars(Scene.join(scenes)))
