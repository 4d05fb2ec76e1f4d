"""B-Pref's synthetic teachers (Lee et al. 2021) and a biased one. They see true rewards only.

A label is the probability that left is preferred: 1, 0, 0.5 for a tie, or NaN for no answer.
"""

import numpy as np

from pbrl import plugins
from pbrl.data.pairs import Pairs
from pbrl.data.transitions import Transitions
from pbrl.feedback.ratings import quality, rate
from pbrl.queries.choosing import win_probability
from pbrl.settings import Settings, TeacherName, TeacherSettings

THRESHOLD_EPISODES = 10


def threshold(rows: Transitions, settings: Settings) -> float:
    """A share of what a segment earned, on average, in the last episodes of `rows`."""
    reward = rows.last_episodes(THRESHOLD_EPISODES).true_reward.mean()
    length = settings.decisions(settings.rounds.segment_steps)
    return float(settings.teacher.threshold * length * reward)


def answer(
    teacher: TeacherName,
    true_reward: np.ndarray,
    threshold: float,
    settings: TeacherSettings,
    generator: np.random.Generator,
) -> np.ndarray:
    """The labels of pairs whose rewards are `true_reward`, (pairs, 2, length)."""
    if teacher == "myopic":
        true_reward = true_reward * settings.discount ** np.arange(true_reward.shape[-1])[::-1]
    returns = true_reward.sum(-1)
    gaps = returns[:, 0] - returns[:, 1]
    labels: np.ndarray = 0.5 + 0.5 * np.sign(gaps)
    draws = generator.random(len(gaps))
    match teacher:
        case "noisy" | "biased":
            return (draws < win_probability(settings.rationality * gaps)).astype(np.float64)
        case "mistake":
            return np.where(draws < settings.mistake_rate, 1 - labels, labels)
        case "skip":
            return np.where(returns.max(1) < threshold, np.nan, labels)
        case "equal":
            return np.where(np.abs(gaps) < abs(threshold), 0.5, labels)
        case "oracle" | "myopic":
            return labels


def as_biased(true_reward: np.ndarray, settings: Settings) -> np.ndarray:
    """The rewards in a biased teacher's mind: each segment's quality goes to a power (Eq. 9)."""
    most = (settings.rating.top - settings.rating.bottom) * settings.action_repeat
    felt = most * quality(true_reward, settings) ** settings.teacher.bias
    return np.broadcast_to(felt[..., None], true_reward.shape)


def ask(
    teacher: TeacherName,
    true_reward: np.ndarray,
    threshold: float,
    settings: Settings,
    generator: np.random.Generator,
) -> np.ndarray:
    """`answer`, or ratings where those are the feedback."""
    if settings.rates:
        return rate(teacher, true_reward, settings, generator)
    if teacher == "biased":
        true_reward = as_biased(true_reward, settings)
    return answer(teacher, true_reward, threshold, settings.teacher, generator)


def ask_own(pairs: Pairs, settings: Settings, generator: np.random.Generator) -> np.ndarray:
    """The labels of the user's own teacher."""
    segments, path = plugins.Segments(pairs.observation, pairs.action), settings.labeller
    labels = plugins.numbers_from(path, segments, pairs.true_reward.copy(), generator)
    least, most = settings.label_range
    if (outside := (labels < least) | (labels > most)).any():
        raise plugins.Unusable(
            f"{path} gave the label {labels[outside][0]:g}; a label is {least} to {most}, or NaN"
        )
    return labels


def draw_usable(
    labels: np.ndarray,
    most: int | None,
    generator: np.random.Generator,
    rank: np.ndarray | None = None,
) -> np.ndarray:
    """The indices, in order, of up to `most` of the pairs that have an answer.

    They are random, or those of the lowest `rank` with equals in random order.
    """
    usable = generator.permutation(np.flatnonzero(~np.isnan(labels)))
    if rank is not None:
        usable = usable[np.argsort(rank[usable], kind="stable")]
    return np.sort(usable[:most])
