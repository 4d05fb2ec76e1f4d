"""One run as a bare loop: the same arithmetic, with no Ray, store, stages or MLflow.

python -m benchmarks.bare PRESET [KEY=VALUE]...     prints the first run's final return
"""

import sys
from collections import deque
from itertools import pairwise
from typing import Any

import numpy as np

from orchestrator.spec_reader import read_spec
from pbrl import preferences, queries, reed, teachers
from pbrl.device import prepare
from pbrl.journal import Journal
from pbrl.learner import Learner
from pbrl.pairs import Pairs
from pbrl.replay import Replay
from pbrl.reward import RewardModel
from pbrl.rollout import Rollout
from pbrl.settings import Settings
from pbrl.streams import Streams
from pbrl.tasks import TASKS
from pbrl.transitions import Transitions


def train(task: str, settings: Settings, seed: int) -> float:
    """It ends episodes where the product's stages end, so that both do the same work."""
    assert settings.labeller == "oracle"
    streams, journal, device = Streams(seed, task), Journal(0), prepare(settings)
    shared: dict[str, Any] = {"rollout": Rollout(), "device": device, "journal": journal}
    finish = deque[None](maxlen=0).extend
    body = Streams(seed, TASKS[task][0])
    learner = Learner(task, settings, body, end=settings.explore.steps, **shared)
    finish(learner.explore())
    rows, sac = learner.collected(), learner.sac
    model = RewardModel(rows.observation.shape[1], rows.action.shape[1], settings, device)
    model.initialise(rows.observation, streams.torch("reward networks"))
    replay = Replay(*model.sizes, settings.decisions(settings.steps), device)
    asked: list[Pairs] = []
    labels = []

    for number, (start, stop) in enumerate(pairwise([*settings.round_steps, settings.steps]), 1):
        if settings.reed.objective != "none":
            finish(reed.fit(model, rows, settings.reed, streams.torch("reed", number), journal))
        recent = rows.last_episodes(*settings.recent)
        rewards = model.predict(recent.observation, recent.action).cpu().numpy()
        query = settings.rounds.query if asked else "uniform"
        picks = streams.numpy("pairs", number)
        pairs, _ = queries.choose(recent, rewards, query, settings.rounds.pairs, settings, picks)
        limit, draws = teachers.threshold(rows, settings), streams.numpy("teacher", number)
        asked.append(pairs)
        labels.append(teachers.answer("oracle", pairs.true_reward, limit, settings.teacher, draws))
        data, shuffles = (
            (Pairs.join(asked), np.concatenate(labels)),
            streams.torch("reward batches", number),
        )
        finish(preferences.fit(model, *data, settings.reward, shuffles, journal))
        for begin, end in pairwise([*range(start, stop, settings.checkpoint_steps), stop]):
            learner = Learner(task, settings, streams, end=end, reward_model=model, **shared)
            learner.sac, learner.replay = sac, replay
            if begin == start:
                learner.remember(rows)
            finish(learner.improve())
            rows = Transitions.join([rows, learner.collected()])
    finish(learner.evaluate())
    return journal.latest["return/final"]


if __name__ == "__main__":
    spec = read_spec(sys.argv[1], changes=sys.argv[2:])
    print(train(spec.tasks[0], next(iter(spec.conditions.values())), spec.seeds[0]))
