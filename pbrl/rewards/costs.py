"""The arithmetic of our reward learners, counted for `pbrl plan`."""

from collections.abc import Callable
from dataclasses import dataclass

from pbrl.feedback import feedback_of
from pbrl.settings import Settings

# Fitting to comparisons stops early. With up to 1,000 labels that is after about a third of its
# epochs. More labels are harder to fit, so from this many on all the epochs are counted.
_LABELS_FOR_ALL_EPOCHS = 3000


@dataclass(frozen=True)
class LearnerCost:
    """In multiply-adds, or in what takes as long."""

    weights: int  # That it stores.
    predict: float  # For one row.
    fit: Callable[[int], float]  # For one round, given the labels so far.
    pretrain_passes: float = 0  # Over the replay, before each round.


def ensemble_cost(settings: Settings, inputs: int, rows_per_label: int) -> LearnerCost:
    """Training on a row takes three times as long as predicting its reward."""
    reward, reed = settings.reward, settings.reed
    weights = reward.members * reward.width * (inputs + (reward.depth - 1) * reward.width)
    predict = 1.5 * weights

    def fit(labels: int) -> float:
        epochs: float = reward.epochs
        if feedback_of(settings).is_comparison:
            epochs *= min(1, max(1 / 3, labels / _LABELS_FOR_ALL_EPOCHS))
        return labels * epochs * rows_per_label * (1 + reward.unlabelled) * 3 * predict

    passes = 0 if reed.objective == "none" else reed.replay_share * reed.epochs
    return LearnerCost(weights, predict, fit, passes)


def bayesian_cost(settings: Settings, inputs: int, rows_per_label: int) -> LearnerCost:
    """A feature takes as long as 100 multiply-adds. A fit factors 60 Hessians, in float64."""
    features = 4 * (inputs + settings.bayesian.distances)
    fits = 2 if settings.bayesian.distances else 1

    def fit(labels: int) -> float:
        return (
            fits * features * (100 * labels * rows_per_label + 120 * features * (labels + features))
        )

    return LearnerCost(128 * features, 100 * features, fit)
