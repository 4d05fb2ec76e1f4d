"""The Bayesian learner's time against its inputs, or both learners' accuracy on people's labels.

python -m benchmarks.learner [FOLDER ...]

Each folder has `episodes.parquet` and `labels.csv` (left_start, right_start, length, choice).
"""

from benchmarks import one_core  # isort: skip

import argparse
import time
from collections import deque
from itertools import count
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from scipy.special import log_expit

from orchestrator.results.export import offline_fit
from pbrl.compute.streams import Streams
from pbrl.data.pairs import LabelledPairs, Pairs
from pbrl.rewards.base import Labels, LearnerSetup
from pbrl.rewards.bayesian.learner import BayesianLearner
from pbrl.settings.keys import unflatten

LEAST_HELD_OUT = 400  # Pairs. A small set is shuffled into other folds until there are so many.
LEARNERS = {
    "bayesian": [],
    "ensemble": ["reward={learner: ensemble, width: 64, depth: 2, standardise: true}"],
}


def _no_replay() -> NoReturn:
    raise RuntimeError("these labels come without a replay")


def seconds_to_fit(inputs: int) -> float:
    """Of 100 labels on segments of 25 agent steps."""
    rows = np.random.default_rng(0).standard_normal((100, 2, 25, inputs), np.float32).cumsum(2)
    pairs = Pairs(np.zeros((100, 2), int), rows[..., 1:], rows[..., :1], rows[..., 1])
    labels = (np.diff(pairs.true_returns)[:, 0] < 0).astype(float)
    data = LabelledPairs(pairs, labels, np.ones(len(pairs), int))
    settings, cpu = unflatten({"action_repeat": 1, "rounds.segment_steps": 25}), torch.device("cpu")
    start = time.process_time()
    learner = BayesianLearner(LearnerSetup(inputs - 1, 1, "preference", cpu, settings))
    deque(learner.fit(Labels.of(data, cpu, recent=_no_replay)), maxlen=0)
    return time.process_time() - start


def held_out(folder: Path, changes: list[str]) -> str:
    """The accuracy on the pairs that are not ties, and minus the mean log likelihood of all."""
    problem = offline_fit.read(folder / "episodes.parquet", folder / "labels.csv", changes)
    assert problem.episodes
    rows, steps = problem.episodes.dataset.rows, np.arange(problem.steps.shape[2])
    found, seeds = np.zeros((2, 0)), count()
    while found.shape[1] < LEAST_HELD_OUT:
        trials = list(offline_fit.trials(problem, Streams(next(seeds), "offline")))
        if not trials:
            return "none can be held out"
        for model, unseen in trials:
            scores = model.of_rows(rows, beliefs=True).mean(0).numpy()
            gaps = scores[unseen.pairs.row[..., None] + steps].sum(-1) @ [1, -1]
            found = np.hstack([found, [gaps, unseen.label]])
    logits, labels = found
    is_right = ((logits > 0) == (labels > 0.5))[labels != 0.5]
    loss = -(labels * log_expit(logits) + (1 - labels) * log_expit(-logits)).mean()
    return f"{is_right.mean():.0%} of {len(is_right)} in {next(seeds)} shuffles, {loss:.2f}"


def main() -> None:
    """Print each folder's figures, or with no folder the times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    folders = parser.parse_args().folders
    for inputs in () if folders else (30, 100, 300, 1000):
        print(f"{inputs} inputs: {seconds_to_fit(inputs):.2f} s on core {one_core.CORE}")
    for folder in folders:
        for name, changes in LEARNERS.items():
            print(f"{folder.name}, {name}: {held_out(folder, changes)}")


if __name__ == "__main__":
    main()
