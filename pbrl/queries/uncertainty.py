"""The uniform query, and those that ask where the reward model is unsure."""

import numpy as np

from pbrl.feedback import feedback_of
from pbrl.feedback.likelihoods import Likelihood
from pbrl.queries.candidates import Candidates

_SHORTLIST = 20  # For each pair that is wanted, this many of the best are weighed again.
_TYPICAL = 300  # The first candidates stand for all the questions that matter.


def uniform(segments: Candidates, predicted: np.ndarray, generator: object) -> np.ndarray:
    """Take the candidates as they come."""
    return np.zeros(len(segments))


def disagreement(segments: Candidates, predicted: np.ndarray, generator: object) -> np.ndarray:
    """The standard deviation, over the members, of the answer that they expect."""
    spread: np.ndarray = segments.expected_answers(predicted).std(0)
    return spread


def entropy(segments: Candidates, predicted: np.ndarray, generator: object) -> np.ndarray:
    """The entropy, in nats, of the ensemble's mean win probability."""
    win = segments.expected_answers(predicted).mean(0).clip(1e-12, 1 - 1e-12)
    nats: np.ndarray = -(win * np.log(win) + (1 - win) * np.log1p(-win))
    return nats


def information(segments: Candidates, predicted: np.ndarray, generator: object) -> np.ndarray:
    """One at a time, the pair whose answer would tell most, and most about the other pairs.

    The members stand for the learner's belief. After each pick they are drawn together as its
    answer would draw them, so that a round does not ask the same thing twice. The first pick scores
    `segments.wanted`, the last 1, and the other candidates 0.
    """
    likelihood = feedback_of(segments.settings).likelihood
    members = likelihood.contrast(np.moveaxis(predicted.sum(-1), 0, -1))
    typical = members[:_TYPICAL]
    ranked = np.argsort(-_worth(members, typical, likelihood), kind="stable")
    shortlist = ranked[: _SHORTLIST * segments.wanted]
    scores = np.zeros(len(members))
    members = np.concatenate([members[shortlist], typical])
    for score in range(segments.wanted, 0, -1):
        worth = _worth(members[: len(shortlist)], members[len(shortlist) :], likelihood)
        best = int(np.where(scores[shortlist] > 0, -np.inf, worth).argmax())
        scores[shortlist[best]] = score
        members = _once_answered(members, best, likelihood)
    return scores


def _worth(members: np.ndarray, typical: np.ndarray, likelihood: Likelihood) -> np.ndarray:
    """An answer's information (BALD, Houlsby et al. 2011), times its bearing on typical questions.

    That is its squared correlation with each, over the members, weighted by what is still open in
    it. Information alone would ask about freak segments, of which the model knows least.
    """
    others = _directions(typical)
    bearing = (others.T * likelihood.information(typical).clip(0)) @ others
    own = _directions(members)
    worth: np.ndarray = likelihood.information(members) * ((own @ bearing) * own).sum(1)
    return worth


def _directions(members: np.ndarray) -> np.ndarray:
    deviations = members - members.mean(1, keepdims=True)
    directions: np.ndarray = deviations / (np.linalg.norm(deviations, axis=1)[:, None] + 1e-12)
    return directions


def _once_answered(members: np.ndarray, asked: int, likelihood: Likelihood) -> np.ndarray:
    """Shrink the spread of predictions, (candidates, members), as a Kalman filter would.

    The answer is not known yet, so the means stay, and it is taken to be a toss-up.
    """
    deviations = members - members.mean(1, keepdims=True)
    along = deviations[asked]
    if not along.any():
        return members
    precision_gain = 1 + likelihood.curvature(np.zeros(1))[0] * np.square(along).mean()
    shares = (deviations * along).sum(1, keepdims=True) / np.square(along).sum()
    shrunk: np.ndarray = members - (1 - precision_gain**-0.5) * shares * along
    return shrunk
