"""Does the near-chance warning tell a random labeller from a sound one? For docs/metrics.md.

python -m benchmarks.alarms [--store judging-runs] [--seeds 100-107]

The recipe's 20 rounds of 5 `information` queries are asked on fixed replays, and no agent trains.
One is that of the walker of `benchmarks.judging`, and the others are of random actions.
"""

import argparse
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.judging import TASK, walker
from orchestrator.spec.reader import read_spec
from orchestrator.spec.values import seeds
from orchestrator.store.layout import REPLAY
from pbrl import loop
from pbrl.compute.logger import MetricsLogger
from pbrl.compute.streams import Streams
from pbrl.data.transitions import Transitions
from pbrl.feedback.preferences import TIE
from pbrl.queries.schedule import pairs_asked, round_steps
from pbrl.settings import Settings
from pbrl.settings.declaring import LEARNING
from pbrl.training.asking import take_labels
from pbrl.training.rollout import Rollout
from pbrl.training.run import Experience, Run, Shape

RANDOM_TASKS = ("cheetah-run", "reacher-easy")  # On the second, most pairs are ties.
LABELLERS = {
    "random": [f"labeller={__spec__.name}:coin"],
    "oracle": ["labeller=oracle"],
    "10% mistakes": ["labeller=mistake"],
    "simulated crowd": ["labeller=simulated-crowd"],
}


def coin(segments: Any, true_reward: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return generator.integers(2, size=len(true_reward))


def settings_of(task: str, labeller: str) -> Settings:
    changes = [f"tasks={task}", "steps=60000", *LABELLERS[labeller]]
    (settings,) = read_spec("fast-100-labels", changes=changes).settings.values()
    return settings


def replays(store: Path) -> Iterator[tuple[str, Transitions]]:
    experiment = walker(store)
    learning = (stage for stage in experiment.plan.stages.values() if stage.kind in LEARNING)
    parts = (Transitions(**experiment.ledger.table(each.id, REPLAY, TASK)) for each in learning)
    yield TASK, Transitions.join(list(parts))
    for task in RANDOM_TASKS:
        settings = settings_of(task, "oracle")
        with closing(Rollout()) as rollout:
            rollout.begin(task, settings, Streams(0, "benchmark"), 0)
            yield task, rollout.collect(None, settings.agent_steps(round_steps(settings)[-1]))


def rounds(task: str, rows: Transitions, labeller: str, seed: int) -> Iterator[Run]:
    """The run after each round's fit."""
    settings = settings_of(task, labeller)
    run = Run(task, settings, partial(Streams, seed), MetricsLogger(0), Rollout())
    run.shape = Shape(rows.observation.shape[1], rows.action.shape[1], discrete=False)

    def ask(number: int) -> Iterator[None]:
        pairs = yield from loop.choose_pairs(run, number, pairs_asked(settings, number))
        take_labels(run, (yield from loop.label(run, number, pairs)), number)
        yield from loop.fit_reward(run, number)

    for number, step in enumerate(round_steps(settings), 1):
        so_far = partial(rows.__getitem__, slice(settings.agent_steps(step)))
        run.experience, run.logger.step = [Experience(step, so_far)], step
        deque(ask(number), maxlen=0)
        yield run


def main() -> None:
    """Print how many runs have the warning at 100 labels, and how many have had it by then."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, default=Path("judging-runs"))
    parser.add_argument("--seeds", default="100-107")
    options = parser.parse_args()
    for task, rows in replays(options.store):
        for labeller in LABELLERS:
            last = [deque(rounds(task, rows, labeller, k), 1)[0] for k in seeds(options.seeds)]
            leads = [run.logger.latest.get("reward/lead_over_chance", np.nan) for run in last]
            now = sum("chance" in run.alarms for run in last)
            ever = sum(any("near chance" in k for k in run.logger.warnings) for run in last)
            ties = np.mean(np.concatenate([k.label for run in last for k in run.rounds]) == TIE)
            print(
                f"{task}, {labeller}: {now} of {len(last)} at 100 labels, {ever} by then; "
                f"{ties:.0%} ties; leads {np.round(sorted(leads), 1).tolist()}",
                flush=True,
            )


if __name__ == "__main__":
    main()
