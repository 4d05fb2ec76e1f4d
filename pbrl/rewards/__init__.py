"""Reward learners, and the signs that one has gone wrong. It imports the folders before it.

To add one, implement `base.RewardLearner` in a new file and put it in `REWARD_LEARNERS`.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pbrl.rewards.base import RewardLearner, RewardSetup

# By import path, so that a spec can be checked without loading torch.
REWARD_LEARNERS = {
    "ensemble": "pbrl.rewards.ensemble:Ensemble",
    "bayesian": "pbrl.rewards.bayesian.learner:BayesianLearner",
}


def make_reward_learner(setup: "RewardSetup") -> "RewardLearner":
    """The learner that the settings name, yet to be initialised or loaded."""
    path = REWARD_LEARNERS.get(setup.settings.reward.learner, "pbrl.rewards.plugin:PluginLearner")
    learner: RewardLearner = resolve_name(path)(setup)
    return learner
