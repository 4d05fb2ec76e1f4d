"""Reward learners, and the signs that one has gone wrong.

To add one, implement `base.RewardLearner` in a new file and put it in `REWARD_LEARNERS`.
"""

from dataclasses import dataclass

from pbrl.settings import Settings


@dataclass(frozen=True)
class LearnerKind:
    """An entry in the table of reward learners."""

    path: str | None  # Of its class, so that a spec can be checked without loading torch.
    most_inputs: int | None = None  # The numbers in an observation and an action together.
    most_candidates: int | None = None  # In a round.


REWARD_LEARNERS = {
    "ensemble": LearnerKind("pbrl.rewards.ensemble:Ensemble"),
    "bayesian": LearnerKind(
        "pbrl.rewards.bayesian.learner:BayesianLearner",
        most_inputs=1000,
        most_candidates=200_000,
    ),
    "none": LearnerKind(None),  # For agents that learn straight from the labels.
}


def learner_kind(settings: Settings) -> LearnerKind:
    """A condition's reward learner: one of ours by name, or else the user's by import path."""
    return REWARD_LEARNERS.get(settings.reward.learner) or LearnerKind(settings.reward.learner)
