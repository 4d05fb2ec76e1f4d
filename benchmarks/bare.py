"""One run as a bare loop: the same arithmetic, with no Ray, store, stages or MLflow.

python -m benchmarks.bare PRESET [KEY=VALUE]...     prints the first run's final return
"""

import sys
from collections import deque
from itertools import pairwise
from typing import Any

import numpy as np

from orchestrator.spec.reader import read_spec
from pbrl.agents.replay import Replay
from pbrl.compute.device import prepare
from pbrl.compute.logger import MetricsLogger
from pbrl.compute.streams import Streams
from pbrl.data.pairs import Pairs
from pbrl.data.transitions import Transitions
from pbrl.envs.suite_tasks import TASKS
from pbrl.feedback import preference_loss
from pbrl.labellers import teachers
from pbrl.queries import choosing
from pbrl.rewards import reed
from pbrl.rewards.ensemble import RewardModel
from pbrl.settings import Settings
from pbrl.training.rollout import Rollout
from pbrl.training.trainer import PolicyTrainer


def train(task: str, settings: Settings, seed: int) -> float:
    """It ends episodes where the product's stages end, so that both do the same work."""
    assert settings.labeller == "oracle"
    streams, logger, device = Streams(seed, task), MetricsLogger(0), prepare(settings)
    shared: dict[str, Any] = {"rollout": Rollout(), "device": device, "journal": logger}
    finish = deque[None](maxlen=0).extend
    body = Streams(seed, TASKS[task][0])
    learner = PolicyTrainer(task, settings, body, end=settings.explore.steps, **shared)
    finish(learner.explore())
    rows, sac = learner.collected(), learner.sac
    model = RewardModel(rows.observation.shape[1], rows.action.shape[1], settings, device)
    model.initialise(rows.observation, streams.torch("reward networks"))
    replay = Replay(*model.sizes, settings.decisions(settings.steps), device)
    asked: list[Pairs] = []
    labels = []

    for number, (start, stop) in enumerate(pairwise([*settings.round_steps, settings.steps]), 1):
        if settings.reed.objective != "none":
            finish(reed.fit(model, rows, settings.reed, streams.torch("reed", number), logger))
        recent = rows.last_episodes(*settings.recent)
        rewards = model.predict(recent.observation, recent.action).cpu().numpy()
        query = settings.rounds.query if asked else "uniform"
        picks = streams.numpy("pairs", number)
        pairs, _ = choosing.choose(recent, rewards, query, settings.rounds.pairs, settings, picks)
        limit, draws = teachers.threshold(rows, settings), streams.numpy("teacher", number)
        asked.append(pairs)
        labels.append(teachers.answer("oracle", pairs.true_reward, limit, settings.teacher, draws))
        data, shuffles = (
            (Pairs.join(asked), np.concatenate(labels)),
            streams.torch("reward batches", number),
        )
        finish(preference_loss.fit(model, *data, settings.reward, shuffles, logger))
        for begin, end in pairwise([*range(start, stop, settings.checkpoint_steps), stop]):
            learner = PolicyTrainer(task, settings, streams, end=end, reward_model=model, **shared)
            learner.sac, learner.replay = sac, replay
            if begin == start:
                learner.remember(rows)
            finish(learner.improve())
            rows = Transitions.join([rows, learner.collected()])
    finish(learner.evaluate())
    return logger.latest["return/final"]


if __name__ == "__main__":
    spec = read_spec(sys.argv[1], changes=sys.argv[2:])
    print(train(spec.tasks[0], next(iter(spec.conditions.values())), spec.seeds[0]))
