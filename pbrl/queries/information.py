"""The query that asks what would tell most about the reward (BALD, Houlsby et al. 2011)."""

import numpy as np

from pbrl.feedback.likelihoods import Likelihood
from pbrl.queries.base import Candidates, Difficulty, Query

_SHORTLIST = 20  # For each pair that is wanted, this many of the best are weighed again.


class Information(Query):
    """Picks one candidate at a time, each the most informative once the earlier ones are answered.

    The members stand for the learner's belief. After each pick they are drawn together as its
    answer would draw them, so that a round does not ask the same thing twice. The first pick scores
    `candidates.wanted`, the last 1, and the other candidates 0.
    """

    difficulty = Difficulty.TOSS_UP

    def scores(self, candidates: Candidates, generator: np.random.Generator) -> np.ndarray:
        likelihood = candidates.likelihood
        members = likelihood.contrast(np.moveaxis(candidates.segment_returns(), 0, -1))
        ranked = np.argsort(-likelihood.information(members), kind="stable")
        shortlist = ranked[: _SHORTLIST * candidates.wanted]
        scores = np.zeros(len(members))
        members = members[shortlist]
        for score in range(candidates.wanted, 0, -1):
            picked = scores[shortlist] > 0
            best = int(np.where(picked, -np.inf, likelihood.information(members)).argmax())
            scores[shortlist[best]] = score
            members = _once_answered(members, best, likelihood)
        return scores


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
