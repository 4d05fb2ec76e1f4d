"""Does judging order the walker's policies as their true returns do? For docs/judging.md.

python -m benchmarks.judging [--store judging-runs] [--trials 300]

It trains and judges one short experiment, which stays in the store. Then it plays the judged
policies from some starts, and repeats the rest of the judging with new random numbers.
"""

import argparse
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.sessions import begin_session
from orchestrator.lifecycle.submission import submit
from orchestrator.results.export.models import read_policy
from orchestrator.results.frames import Results
from orchestrator.scheduling.coordinator import Coordinator, RetryPolicy
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import open_store
from pbrl.compute.streams import Streams
from pbrl.data.pairs import Pairs
from pbrl.data.transitions import Transitions
from pbrl.feedback.strengths import Strengths
from pbrl.labellers import labeller_of
from pbrl.labellers.base import RoundSetup
from pbrl.settings import Settings
from pbrl.settings.keys import with_value
from pbrl.training.judging import draw_matches, play_match
from pbrl.training.rollout import Rollout
from workers.executors.inline import InlineExecutor

TASK = "walker-walk"
STARTS = 40
_CHANGES = ["seeds=[0]", "steps=60000", "judging={pairs: 100, labeller: mistake}"]


def walker(store: Path) -> Experiment:
    """The finished experiment, which is run here unless the store has it."""
    spec = read_spec("fast-100-labels", name="walker", changes=_CHANGES)
    experiment = submit(open_store(str(store)), spec)
    session, executor = begin_session(experiment, []), InlineExecutor(experiment)
    Coordinator(session, executor, RetryPolicy(), show=lambda status: None, say=print).run()
    session.renew(ended=True)
    return experiment


def judge(
    episodes: list[list[Transitions]], settings: Settings, pairs: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The matches and the labels of one judging, given each policy's episode from each start."""
    generator, length = np.random.default_rng(seed), settings.rounds.segment_steps
    matches = draw_matches([[each] for each in range(len(episodes))], (), pairs, generator)
    shown = []
    for match, start in zip(matches, generator.integers(STARTS, size=pairs).tolist(), strict=True):
        sides = [episodes[each].__getitem__ for each in match]
        shown.append(play_match(TASK, sides, [start], settings.agent_steps(length), generator)[0])
    setup = RoundSetup(settings, generator, partial(Streams, seed), episodes[0][0].last_episodes)
    return matches, labeller_of(settings).answer(Pairs.join(shown), setup).labels


def main() -> None:
    """Print the experiment's standings, the true returns, and how often the order is right."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, default=Path("judging-runs"))
    parser.add_argument("--trials", type=int, default=300)
    options = parser.parse_args()
    experiment = walker(options.store)
    print(Results(experiment).standings.round(2).to_string(index=False))

    play = experiment.plan.judging[TASK][0][0]
    settings = experiment.settings_of(play)
    stages = sorted((experiment.plan.stages[name] for name in play.parents), key=lambda s: s.end)
    with closing(Rollout()) as rollout:
        rollout.begin(TASK, settings, Streams(0, "benchmark"), 0)
        policies = (read_policy(experiment, stage) for stage in stages)
        episodes = [[rollout.play(each, start) for start in range(STARTS)] for each in policies]
    returns = np.array([[rows.true_reward.sum() for rows in each] for each in episodes])
    for stage, own in zip(stages, returns, strict=True):
        print(f"step {stage.end:,}: return {own.mean():.0f} ± {own.std(ddof=1) / STARTS**0.5:.0f}")

    order = returns.mean(1).argsort()
    for pairs, length in ((100, 50), (30, 50), (100, 250)):
        settings = with_value(settings, "rounds.segment_steps", length)
        trials = [judge(episodes, settings, pairs, seed) for seed in range(options.trials)]
        fits = [Strengths(len(stages), *trial) for trial in trials]
        orders = np.array([each.values.round(6)[order] for each in fits])  # A tie is no order.
        is_right = np.diff(orders) > 0
        truth = Strengths(len(stages), *map(np.concatenate, zip(*trials, strict=True))).values
        _, low, high = np.array([[each.of(n) for n in range(len(stages))] for each in fits]).T
        print(
            f"{pairs} pairs of {length} steps: "
            f"the order is right in {is_right.all(1).sum()} of {len(fits)} trials; "
            f"for each two neighbours, from the worst, in {is_right.sum(0).tolist()}. "
            f"{(truth.clip(low.T, high.T) == truth).mean():.1%} of the intervals hold the "
            "strengths of all the trials together"
        )


if __name__ == "__main__":
    main()
