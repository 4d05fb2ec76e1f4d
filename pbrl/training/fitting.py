"""Around a fit of the reward: whether there is one, the labels that it gets, and its accuracy."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from pbrl.data.pairs import LabelledPairs
from pbrl.errors import PbrlError
from pbrl.feedback import feedback_of
from pbrl.feedback.preferences import TIE, return_gaps, win_probability
from pbrl.labellers import labeller_of
from pbrl.plugins import metrics
from pbrl.plugins.part import globals_kept
from pbrl.queries import query_of, schedule
from pbrl.rewards import alarms
from pbrl.rewards.base import Labels
from pbrl.rewards.model import RewardModel
from pbrl.training.asking import oracle_labels
from pbrl.training.run import Accuracy, Run

_RECENT_LABELS = 40  # One small round's accuracy says little.
_BELIEFS = "predict_for_queries"


def why_not_fit(run: Run, labels: LabelledPairs, number: int) -> str | None:
    """Why this round has nothing to teach, if so. It is an error if no round has had anything."""
    feedback, is_last = feedback_of(run.settings), number == len(schedule.round_sizes(run.settings))
    if is_last and (lack := _why_no_reward(run, labels)):
        raise PbrlError(
            f"{lack}, so there is no reward to learn. A task without a reward of its own needs "
            "people, a model or your own teacher. Where a reward is rare, explore for longer or "
            "ask about more pairs"
        )
    reason = feedback.why_not_fit(labels.label)
    if not reason and run.has_fitted and number not in labels.round:
        return f"no usable label in round {number}, so the reward model stays as it was"
    return reason


def skip(run: Run, reason: str) -> None:
    """Warn, and put back the rewards of the last fit, which pretraining may have changed."""
    run.logger.warnings.append(reason)
    if (learner := run.learner) and run.reward_model:
        saved = run.reward_model.model_state() | learner.training_state()
        run.learner = learner.load(learner.setup, saved)


def as_tensors(run: Run, labels: LabelledPairs, history: int | None = None) -> Labels:
    """As a part gets them. The agent and the oracle are read only if it asks for them."""

    def oracle(data: LabelledPairs) -> np.ndarray:
        run.set_alarm("oracle", alarms.SAW_ORACLE)
        return oracle_labels(run, data.pairs)

    return Labels.of(labels, run.device, run.read_recent, history, run.copy_agent, oracle)


def accuracy_on_new_labels(run: Run, labels: LabelledPairs, number: int) -> Accuracy | None:
    """Log how well the last fit predicts this round's labels."""
    is_new = labels.round == number
    # Until some label has ordered two segments, the model has nothing to predict by.
    if not (run.reward_model and feedback_of(run.settings).tells_apart(labels.label[~is_new])):
        return None
    model, new = run.reward_model, labels[is_new]
    found = _log_accuracy(run, "reward/new_pair_accuracy", model, new)
    if not (found and model.has(_BELIEFS) and feedback_of(run.settings).is_comparison):
        return found
    with globals_kept():
        scores = model.of_segments(new.pairs.observation, new.pairs.action, _BELIEFS)
    leans = win_probability(return_gaps(scores.sum(-1).double().cpu().numpy())).mean(0) - TIE
    gains = leans * np.sign(new.label - TIE)
    return found._replace(winnings=float(gains.sum()), variance=float(gains @ gains))


def try_held_out(run: Run, labels: LabelledPairs, number: int) -> Iterator[None]:
    """At an offline run's last fit, log how well new models predict labels that are held out."""
    if not (run.settings.data and number == len(schedule.round_sizes(run.settings))):
        return
    from pbrl.rewards import held_out  # It needs pandas and SciPy.

    replay = cache(lambda: run.read_replay().unrewarded())

    def fit(some: LabelledPairs) -> RewardModel:
        trial = RewardModel(run.learner_setup(), run.streams.short("reward networks"))
        deque(trial.learn("before_round", replay), maxlen=0)  # As the run's own learner has had.
        deque(trial.learn("fit", as_tensors(run, some, trial.history)), maxlen=0)
        return trial

    # Imported labels have no rows, so all go by what their steps hold.
    steps = held_out.steps_by_content(replace(labels.pairs, row=np.full_like(labels.pairs.row, -1)))
    feedback, generator = feedback_of(run.settings), run.streams.numpy("held out")
    with globals_kept(), metrics.paused():
        accuracy, _ = held_out.accuracy(held_out.trials(labels, steps, fit, feedback, generator))
    if accuracy is not None:
        run.logger.log("reward/held_out_accuracy", accuracy)
    yield


def log_fit(run: Run, learner: RewardModel, labels: LabelledPairs) -> None:
    """The learner's own metrics, and its accuracy if they lack that."""
    run.log(found := learner.latest_metrics())
    if "reward/train_accuracy" not in found:
        _log_accuracy(run, "reward/train_accuracy", learner, labels)


def record(run: Run, labels: LabelledPairs, on_new_labels: Accuracy | None) -> None:
    """Count the round as fitted, and warn if new labels have been predicted at chance."""
    run.logger.log("labels/total", len(labels))
    run.accuracies.append(on_new_labels)
    rounds = list(filter(None, reversed(run.accuracies)))
    if rounds:
        run.logger.log("reward/recent_accuracy", alarms.pooled(rounds, _RECENT_LABELS).accuracy)
    if (lead := alarms.pooled(rounds).lead) is not None:
        run.logger.log("reward/lead_over_chance", lead)
    ties = int((labels.label[labels.round > 0] == TIE).sum())
    run.set_alarm("chance", alarms.near_chance(rounds, query_of(run.settings).difficulty, ties))


def _why_no_reward(run: Run, labels: LabelledPairs) -> str | None:
    if not feedback_of(run.settings).tells_apart(labels.label):
        return f"none of the run's {len(labels):,} labels puts one segment above another"
    # A noisy teacher orders segments that earn the same, too. The NaN of `start.labels` is not 0.
    is_synthetic = all(labeller_of(each).needs_task_reward for each in run.settings.history())
    if is_synthetic and np.ptp(labels.pairs.true_reward) == 0:
        return f"the run's {len(labels):,} labels are noise, as all their steps earn the same"
    return None


def _log_accuracy(
    run: Run, key: str, model: RewardModel, labels: LabelledPairs
) -> alarms.Predicted | None:
    with globals_kept():
        accuracy = model.accuracy(labels)
    if accuracy is None:  # They order no segments.
        return None
    run.logger.log(key, accuracy)
    return alarms.Predicted(accuracy, int((labels.label != TIE).sum()))
