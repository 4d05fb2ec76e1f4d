"""Which of a round's votes count. It depends on the votes alone, and not on how they arrived."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orchestrator.labelling.annotators import name_key
from orchestrator.store.schemas import Vote
from pbrl.feedback import feedback_of, votes
from pbrl.queries.schedule import pairs_asked
from pbrl.settings import Settings


class Answer(NamedTuple):
    """All that matters of one annotator's votes on one pair."""

    first: Vote  # It fixes their place in the pair's quota.
    last: Vote  # It has the choice that counts.


@dataclass(frozen=True)
class Tally:
    """How a round stands."""

    asked: int  # How many pairs are being asked about.
    answers: Sequence[Vote]  # Each annotator's last vote on each pair.
    counted: Sequence[Vote]  # Those of the answers that go into the labels.
    votes: votes.Votes  # The counted ones again, as arrays.
    missing: int  # How many more votes would fill every pair's quota.
    sealable: bool  # The first round is not, until it has a usable label.

    @property
    def complete(self) -> bool:
        """Whether the round needs no more votes."""
        return self.sealable and not self.missing

    @property
    def stuck(self) -> bool:
        """Whether it is a first round that is full and has no usable label. It takes more votes."""
        return not self.sealable and not self.missing

    def votes_by_pair(self) -> list[int]:
        """Return how many votes count on each pair that is being asked about."""
        counts: list[int] = self.votes.counts().sum(1)[: self.asked].tolist()
        return counts


def count(
    answers: Iterable[Answer],
    excluded: Collection[str],
    settings: Settings,
    *,
    pairs: int,
    number: int,
) -> Tally:
    """Count round `number`. Imported answers all count, and the page's in order up to the quota.

    `pairs` includes the first round's reserve, which is asked only if the others give no label.
    """
    quota = settings.votes_per_pair
    first_round = number == 1
    feedback = feedback_of(settings)
    excluded_keys = set(map(name_key, excluded))
    in_order = sorted(answers, key=lambda answer: (answer.first.time, answer.first.annotator))

    def count_up_to(limit: float) -> Tally:
        filled = [0] * pairs
        counted = []
        for first, last in in_order:
            imported = "import" in (first.source, last.source)
            has_room = imported or filled[last.pair] < limit
            if has_room and name_key(last.annotator) not in excluded_keys:
                filled[last.pair] += 1
                counted.append(last)
        rows = ((vote.pair, name_key(vote.annotator), vote.choice) for vote in counted)
        arrays = votes.Votes.of(pairs, rows, feedback.choices(settings))
        sealable = (
            not first_round or not np.isnan(feedback.aggregate(arrays, settings.aggregation)).all()
        )
        asked = pairs_asked(settings, number)
        reserve_has_votes = any(filled[asked:])
        if reserve_has_votes or (not sealable and min(filled[:asked]) >= quota):
            asked = pairs
        return Tally(
            asked=asked,
            answers=[answer.last for answer in in_order],
            counted=counted,
            votes=arrays,
            missing=sum(max(0, quota - given) for given in filled[:asked]),
            sealable=sealable,
        )

    tally = count_up_to(quota)
    if tally.stuck:  # Only votes beyond the quota can give a label.
        tally = count_up_to(np.inf)
    return tally
