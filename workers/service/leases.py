"""Who is looking at which pair. Redis holds it, and it can be built again from the votes.

Each script changes nothing when it is run twice, since a client may send it twice.
"""

import time
from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from orchestrator.labelling.annotators import name_key
from orchestrator.labelling.rounds import Round
from orchestrator.labelling.tally import Tally
from orchestrator.store.schemas import Vote
from orchestrator.system import live

# A lease keeps a place in a pair's quota for one annotator, for a while. A slot is the text
# "PAIR ANNOTATOR", with the annotator's `name_key`. Each round has four keys:
#   taken   a sorted set: pair -> the number of its votes and leases
#   expiry  a sorted set: slot -> when its lease ends
#   state   a hash: slot -> "voted" or "leased"
#   held    a hash: annotator -> the pairs that they may still hold
_KEYS = ("taken", "expiry", "state", "held")
_PREAMBLE = """
local taken, expiry, state, held = unpack(KEYS)
if redis.call('EXISTS', taken) == 0 then return false end
"""
_TAKE = """
local who, want, quota, now, ends = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4], ARGV[5]
for _, slot in ipairs(redis.call('ZRANGEBYSCORE', expiry, '-inf', now)) do
  redis.call('ZREM', expiry, slot)
  redis.call('HDEL', state, slot)
  redis.call('ZINCRBY', taken, -1, string.match(slot, '^%d+'))
end
local pairs = {}
for pair in string.gmatch(redis.call('HGET', held, who) or '', '%d+') do
  if redis.call('HGET', state, pair .. ' ' .. who) == 'leased' then table.insert(pairs, pair) end
end
-- The least taken first, so that a round which is closed early has even counts.
local open, start = redis.call('ZCOUNT', taken, '-inf', '(' .. quota), 0
local found = {}
while #pairs + #found < want and start < open do
  for _, pair in ipairs(redis.call('ZRANGE', taken, start, math.min(start + 16, open) - 1)) do
    if #pairs + #found == want then break end
    if redis.call('HSETNX', state, pair .. ' ' .. who, 'leased') == 1 then
      table.insert(found, pair)
    end
  end
  start = start + 16
end
for _, pair in ipairs(found) do
  redis.call('ZINCRBY', taken, 1, pair)
  table.insert(pairs, pair)
end
for _, pair in ipairs(pairs) do redis.call('ZADD', expiry, ends, pair .. ' ' .. who) end
if #pairs > 0 then redis.call('HSET', held, who, table.concat(pairs, ' ')) end
return pairs
"""
_SETTLE = """
for _, slot in ipairs(ARGV) do
  if redis.call('HSET', state, slot, 'voted') == 1 then
    redis.call('ZADD', taken, 'XX', 'INCR', 1, string.match(slot, '^%d+'))
  end
  redis.call('ZREM', expiry, slot)
end
return true
"""

Slots = Collection[tuple[int, str]]  # Each is a pair and an annotator, as in `rounds.Slot`.


def _slot(pair: int, annotator: str) -> str:
    return f"{pair} {name_key(annotator)}"


class Leases:
    """The leases of one experiment's rounds. Raises `live.outages()` while Redis is down."""

    def __init__(self, url: str, experiment: str) -> None:
        self._client = live.connect(url, 3)
        self._experiment = experiment
        self._take = self._client.register_script(_PREAMBLE + _TAKE)
        self._settle = self._client.register_script(_PREAMBLE + _SETTLE)

    def _keys(self, round_key: str) -> list[str]:
        return [f"pbrl:leases:{self._experiment}:{round_key}:{name}" for name in _KEYS]

    def load(self, round_key: str, pairs: int, voted: Slots) -> None:
        """Begin a round of so many pairs again from these votes, with no lease out."""
        keys = self._keys(round_key)
        taken, _, state, _ = keys
        slots = {_slot(pair, who): pair for pair, who in voted}
        counts = Counter(slots.values())
        with self._client.pipeline(transaction=True) as together:
            together.delete(*keys)
            together.zadd(taken, {str(pair): counts[pair] for pair in range(pairs)})
            if voted:
                together.hset(state, mapping=dict.fromkeys(slots, "voted"))
            together.execute()

    def take(
        self, round_key: str, annotator: str, want: int, quota: int, seconds: float
    ) -> list[int] | None:
        """Renew an annotator's leases for `seconds`, add more up to `want`, and return their pairs.

        A pair is leased only while it has fewer than `quota` votes and leases. Returns None if the
        round is not loaded.
        """
        now = time.time()
        who = name_key(annotator)
        found = self._take(self._keys(round_key), [who, want, quota, now, now + seconds])
        return None if found is None else [int(pair) for pair in found]

    def settle(self, round_key: str, voted: Slots) -> None:
        """Note that these votes are in the store, so that their places are taken for good."""
        self._settle(self._keys(round_key), [_slot(pair, who) for pair, who in voted])

    def drop(self, round_key: str) -> None:
        """Forget a round that has been sealed."""
        self._client.delete(*self._keys(round_key))


# Who is still at work on the page, so that a run which has ended can go on serving them.


class Presence:
    """Redis holds it. Raises `live.outages()` while that is down."""

    def __init__(self, url: str, experiment: str) -> None:
        self._client = live.connect(url, 3)
        self._key = f"pbrl:presence:{experiment}"

    def expect(self, until: Mapping[str, float]) -> None:
        """Note, for some annotators, up to when they may be heard from again."""
        if until:
            self._client.zadd(self._key, dict(until))

    def expected(self) -> tuple[int, float]:
        """Return how many may still be heard from, and for how many seconds at most."""
        now = time.time()
        found: Any = self._client.zrangebyscore(self._key, now, "+inf", withscores=True)
        return len(found), max((until - now for _, until in found), default=0)


# An open round, whose pairs are lent to annotators so that each gets just its votes.

_UNLIMITED = 2**31


class _LeaseBasis(NamedTuple):
    """What a round's leases in Redis rest on. When it changes, they are loaded again."""

    excluded: frozenset[str]
    pairs: int


class _Count(NamedTuple):
    """A round's tally, and how many votes and answers it had just before."""

    votes: int
    answers: int
    tally: Tally
    unfilled: list[int]  # The pairs that lack a vote.


class OpenRound:
    """Keeps Redis in step with the round's votes. `refresh` may be called from another thread."""

    def __init__(self, asked: Round, leases: Leases) -> None:
        self.round = asked
        self._leases = leases
        self._excluded: frozenset[str] = frozenset()  # By `name_key`.
        self._count = self._recount()
        self._imported: deque[Vote] = deque()  # Votes that Redis is yet to be told of.
        self._loaded_for: _LeaseBasis | None = None

    def refresh(self, excluded: frozenset[str]) -> None:
        """Catch up with the store."""
        self._imported += self.round.refresh()
        before, self._excluded = self._excluded, frozenset(map(name_key, excluded))
        if before != self._excluded:  # Even after an undo, Redis lacks their latest votes.
            self._loaded_for = None
        self._count = self._recount()

    @property
    def tally(self) -> Tally:
        """How it stands. A count reads every vote, so it lags until the round may be full."""
        if not self.missing and self._count.votes != len(self.round.raw):
            self._count = self._recount()
        return self._count.tally

    @property
    def missing(self) -> int:
        """The votes that it lacks, if all that have come since the last count have counted."""
        count = self._count
        return max(0, count.tally.missing - (self.round.answer_count - count.answers))

    def lacks_a_vote_of(self, who: str) -> bool:
        """Whether a pair lacks a vote that the annotator with this `name_key` could give."""
        return not all(self.round.has_answered(who, pair) for pair in self._count.unfilled)

    def lease(self, name: str, wanted: int) -> list[int]:
        """Up to `wanted` of its pairs, held for this annotator for a while."""
        settings = self.round.settings
        # A full first round without a usable label takes more votes, from whoever has given none.
        quota = _UNLIMITED if self.tally.stuck else settings.votes_per_pair
        if self._imported:
            # One by one, since `refresh` may be adding more.
            self.settle([self._imported.popleft() for _ in range(len(self._imported))])
        for _ in range(2):  # The second try is for a Redis that has been wiped.
            self._load()
            seconds = settings.page.lease_seconds
            pairs = self._leases.take(self.round.key, name, wanted, quota, seconds)
            if pairs is not None:
                return pairs[:wanted]
            self._loaded_for = None
        return []

    def settle(self, votes: Iterable[Vote]) -> None:
        """Tell Redis of new votes. If that fails, the round is loaded afresh next time."""
        counting = (v for v in votes if not v.check and name_key(v.annotator) not in self._excluded)
        try:
            self._leases.settle(self.round.key, [(vote.pair, vote.annotator) for vote in counting])
        except BaseException:
            self._loaded_for = None
            raise

    def _recount(self) -> _Count:
        votes, answers = len(self.round.raw), self.round.answer_count
        tally, quota = self.round.tally(self._excluded), self.round.settings.votes_per_pair
        unfilled = [pair for pair, count in enumerate(tally.votes_by_pair()) if count < quota]
        return _Count(votes, answers, tally, unfilled)

    def _load(self) -> None:
        """Tell Redis who has voted on which pair, unless what it has still holds."""
        basis = _LeaseBasis(self._excluded, self.tally.asked)
        if self._loaded_for != basis:
            voters = self.round.voters()
            voted = [slot for slot in voters if name_key(slot.annotator) not in basis.excluded]
            self._leases.load(self.round.key, basis.pairs, voted)
            self._loaded_for = basis
