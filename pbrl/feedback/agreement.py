"""How far annotators agree on pairs. Equations are those of Metcalf et al. (2024).

`counts` is (pairs, answers), and None stands for an undefined figure. A pair with a single vote
can show no agreement, and counts in none of the figures of it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pbrl.feedback.votes import CHOICES, EQUAL, LEFT, RIGHT, TIED, Votes, plurality

_FEWEST_PAIRS = 10  # Below this, a figure of agreement comes with a caveat.


def compared(counts: np.ndarray) -> np.ndarray:
    """The counts of the pairs that have two votes or more."""
    kept: np.ndarray = counts[counts.sum(1) > 1]
    return kept


def caveat(pairs: int) -> str | None:
    """What must be said beside the figures of agreement that rest on so many such pairs."""
    if pairs >= _FEWEST_PAIRS:
        return None
    if not pairs:
        return "Nothing has two votes, so agreement cannot be measured."
    have = "one pair has" if pairs == 1 else f"{pairs} pairs have"
    return f"Only {have} two votes or more, which is too few to judge agreement by."


def fleiss_kappa(counts: np.ndarray) -> float | None:
    """Fleiss' kappa in Gwet's form, which allows unequal numbers of votes."""
    counts = compared(counts)
    if not len(counts):
        return None
    votes = counts.sum(1)
    agreeing = (counts * (counts - 1)).sum(1) / (votes * (votes - 1))
    chance = np.square((counts / votes[:, None]).mean(0)).sum()
    return float((agreeing.mean() - chance) / (1 - chance)) if chance < 1 else None


def krippendorff_alpha(counts: np.ndarray) -> float | None:
    """Krippendorff's alpha for nominal answers."""
    counts = compared(counts)
    votes, totals = counts.sum(1), counts.sum(0)
    observed = ((votes**2 - np.square(counts).sum(1)) / (votes - 1)).sum()
    expected = totals.sum() ** 2 - np.square(totals).sum()
    return float(1 - (totals.sum() - 1) * observed / expected) if expected else None


def concentration(counts: np.ndarray) -> np.ndarray:
    """Eq. 4, for each pair that has votes: 0 where they are spread evenly, 1 where all agree."""
    counts = counts[counts.any(1)]
    root = np.sqrt(counts.shape[1])
    scores: np.ndarray = (root * np.linalg.norm(counts, axis=1) / counts.sum(1) - 1) / (root - 1)
    return scores


def of_each_pair(counts: np.ndarray, *, of_sides: bool = False) -> np.ndarray:
    """`concentration`, or else `strength`, with NaN for a pair that has none."""
    weights = sides(counts) if of_sides else counts
    has_one = (counts.sum(1) > 1) & weights.any(1)
    scores = np.full(len(counts), np.nan)
    scores[has_one] = concentration(weights[has_one])
    return scores


def sides(counts: np.ndarray) -> np.ndarray:
    """(pairs, 2): the votes for each side, an "equal" counting half to each."""
    votes: np.ndarray = counts[:, [LEFT, RIGHT]] + counts[:, [EQUAL]] / 2
    return votes


def strength(counts: np.ndarray) -> np.ndarray:
    """Each voted pair's strength of preference: Eq. 4 over the two sides."""
    return concentration(sides(counts))


def matching(ours: np.ndarray, theirs: np.ndarray) -> dict[str, Any]:
    """How often two pluralities of the same pairs are equal, over the pairs where both have one."""
    compared, same = (ours < TIED) & (theirs < TIED), ours == theirs
    decisive = (ours <= RIGHT) & (theirs <= RIGHT)
    return {
        "compared": int(compared.sum()),
        "matches": int(same[compared].sum()),
        "rate": _mean(same[compared]),
        "both_decisive": int(decisive.sum()),
        "both_decisive_matches": int(same[decisive].sum()),
    }


def with_the_others(votes: Votes, counting: np.ndarray) -> list[float | None]:
    """For each annotator: of the other `counting` ones' votes on their pairs, the share alike."""
    own = counting[votes.annotator]
    counts = replace(votes, pair=votes.pair[own], choice=votes.choice[own]).counts()
    same = np.bincount(votes.annotator, counts[votes.pair, votes.choice] - own)
    others = np.bincount(votes.annotator, counts.sum(1)[votes.pair] - own)
    return [float(a / b) if b else None for a, b in zip(same, others, strict=True)]


def statistics(votes: Votes) -> dict[str, Any]:
    """All the figures of votes on pairs, as `pbrl agreement --json` prints them."""
    counts = votes.counts()
    winners = np.bincount(plurality(counts), minlength=TIED + 1)[: TIED + 1]
    return {
        "pairs": int(winners.sum()),
        "votes": len(votes.pair),
        "annotators": votes.annotators,
        "fleiss_kappa": fleiss_kappa(counts),
        "krippendorff_alpha": krippendorff_alpha(counts),
        "mean_agreement": _mean(concentration(compared(counts))),
        "mean_strength": _mean(strength(compared(counts))),
        "compared_pairs": len(compared(counts)),
        "plurality": dict(zip([*CHOICES, "tied"], winners.tolist(), strict=True)),
    }


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
