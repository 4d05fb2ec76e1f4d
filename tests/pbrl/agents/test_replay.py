"""Each row's reward is its number here, so a sample says where it is from."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pbrl.agents.replay import Replay
from pbrl.plugins import Unusable
from tests.pbrl.support import CPU, replay_of, rows_with_ends
from tests.support import made_up_rows


def numbered(rows):
    return replace(rows, true_reward=rows.row.astype(float))


def assert_is_from(found, rows, numbers):
    for name in ("observation", "action", "next_observation", "terminal"):
        np.testing.assert_array_equal(getattr(found, name), getattr(rows, name)[numbers])


def test_it_keeps_the_latest_rows_with_their_own_rewards():
    rows = numbered(rows_with_ends(130, np.random.default_rng(0)))
    replay = replay_of(rows[:30], capacity=50)
    for part in (rows[30:110], rows[110:]):
        replay.add(part, torch.tensor(part.row))
    batch = replay.sample(2000)
    assert set(batch.reward.tolist()) == set(range(80, 130))
    assert_is_from(batch, rows, batch.reward.long())
    assert_is_from(replay.latest(70), rows, np.arange(80, 130))


@pytest.mark.parametrize("seed", range(12))
def test_sequences_are_all_those_that_lie_within_one_episode_of_the_ring(seed):
    generator = np.random.default_rng(seed)
    rows, capacity = numbered(rows_with_ends(120, generator)), int(generator.integers(10, 60))
    replay = Replay(3, 2, capacity, CPU, torch.Generator().manual_seed(seed))
    for chunk in np.split(rows.row, np.unique(generator.integers(1, 120, 8))):
        replay.add(rows[chunk], torch.tensor(chunk))
        held = rows[: chunk[-1] + 1][-capacity:]
        longest = np.unique(held.episode, return_counts=True)[1].max()
        for length in {1, min(3, longest), longest}:
            expected = [
                held.row[first]
                for first in range(len(held) - length + 1)
                if len(set(held.episode[first : first + length])) == 1
            ]
            found = replay.sample(200 * len(expected), length=int(length))
            firsts, counts = np.unique(found.index[:, 0], return_counts=True)
            assert firsts.tolist() == expected and 130 < counts.min() <= counts.max() < 270
            assert found.index.shape[1] == length and (found.index.diff() == 1).all()
            assert torch.equal(found.reward.long(), found.index)
            assert_is_from(found, rows, found.index)
        for length in (0, longest + 1):
            with pytest.raises(Unusable, match=f"which has {longest} rows; got {length}"):
                replay.sample(1, length=length)


@pytest.mark.parametrize(("episodes", "first"), [(2, 200), (50, 130)])
def test_the_recent_part_of_a_batch_is_from_the_last_episodes_of_a_wrapped_replay(episodes, first):
    rows = numbered(made_up_rows(230))
    replay = replay_of(rows[:6], capacity=100)
    replay.recent_share, replay.recent_episodes = 3 / 8, episodes
    for start in range(6, 230, 7):
        replay.add(part := rows[start : start + 7], torch.tensor(part.row))
    for drawn in (
        replay.sample_rows(500, 8)[:, -1].view(500, 8),
        torch.stack([replay.sample(8, length=2).index for _ in range(500)]),
    ):
        assert set(drawn[:, :3].flatten().tolist()) == set(range(first, 230))
        assert set(drawn[:, 3:].flatten().tolist()) == set(range(130, 230))


@pytest.mark.parametrize("seed", range(8))
def test_an_n_step_transition_stops_at_its_episode_s_end_and_at_the_newest_row(seed):
    generator = np.random.default_rng(seed)
    rows = numbered(rows_with_ends(90, generator) if seed else made_up_rows(90, 90))
    steps, capacity = int(generator.integers(2, 6)), int(generator.integers(10, 120))
    replay = Replay(3, 2, capacity, CPU, torch.Generator().manual_seed(seed))
    for chunk in np.split(rows.row, [30, 31, 70]):
        replay.add(rows[chunk], torch.tensor(chunk))
    for observation, _, reward, following, terminal in zip(
        *replay.sample_n_step(300, steps, discount=0.5), strict=True
    ):
        first = (rows.observation == observation.numpy()).all(1).argmax()
        span = rows[first : first + steps]
        span = span[span.episode == span.episode[0]]
        weights = 0.5 ** np.arange(len(span))
        assert reward == pytest.approx(weights @ span.true_reward)
        assert 1 - terminal == (0 if span.terminal[-1] else weights[-1])
        np.testing.assert_array_equal(following, span.next_observation[-1])
