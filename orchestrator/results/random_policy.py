"""What uniformly random actions earn. It is the zero of a score, where returns are negative."""

from contextlib import closing

import numpy as np

from orchestrator.system.plugin_errors import explained
from pbrl.compute.streams import Streams
from pbrl.settings import Settings
from pbrl.training.rollout import Rollout

EPISODES = 30


def mean_return(task: str, settings: Settings) -> float:
    """Over the same episodes at every call. Raises BadInput if the task cannot be played here."""
    returns = np.zeros(EPISODES)
    with explained(task), closing(Rollout()) as rollout:
        rollout.begin(task, settings, Streams(0, "random policy"), 0)
        for episode in range(EPISODES):
            while not rollout.take_successes():  # It has an entry once an episode has ended.
                returns[episode] += rollout.collect(None, 1).true_reward[0]
    return float(returns.mean())
