"""The Bayesian learner alone: its time against its inputs, and its accuracy on people's labels.

python -m benchmarks.learner [FOLDER ...]

Each folder has `episodes.parquet` and `labels.csv` (left_start, right_start, length, choice).
"""

from benchmarks import one_core  # isort: skip

import argparse
import time
from collections import deque
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd
import torch
from scipy.special import log_expit

from pbrl.data.pairs import LabelledPairs, Pairs
from pbrl.rewards.base import Labels, LearnerSetup
from pbrl.rewards.bayesian.learner import BayesianLearner
from pbrl.settings.keys import unflatten

FOLDS = 5


def _no_replay() -> NoReturn:
    raise RuntimeError("these labels come without a replay")


def fitted(pairs: Pairs, labels: np.ndarray) -> BayesianLearner:
    """Under its default settings."""
    *_, length, size = pairs.observation.shape
    settings = unflatten({"action_repeat": 1, "rounds.segment_steps": length})
    cpu = torch.device("cpu")
    learner = BayesianLearner(
        LearnerSetup(size, pairs.action.shape[-1], "preference", cpu, settings)
    )
    data = LabelledPairs(pairs, labels, np.ones(len(pairs), int))
    deque(learner.fit(Labels.of(data, cpu, recent=_no_replay)), maxlen=0)
    return learner


def seconds_to_fit(inputs: int) -> float:
    """Of 100 labels on segments of 25 agent steps."""
    rows = np.random.default_rng(0).standard_normal((100, 2, 25, inputs), np.float32).cumsum(2)
    pairs = Pairs(np.zeros((100, 2), int), rows[..., 1:], rows[..., :1], rows[..., 1])
    start = time.process_time()
    fitted(pairs, (np.diff(pairs.true_returns)[:, 0] < 0).astype(float))
    return time.process_time() - start


def held_out(folder: Path) -> tuple[float, float]:
    """The accuracy on the pairs that are not ties, and minus the mean log likelihood of all."""
    episodes = pd.read_parquet(folder / "episodes.parquet")
    table = pd.read_csv(folder / "labels.csv")
    labels = table.choice.map({"left": 1.0, "right": 0.0, "equal": 0.5}).to_numpy()
    starts = table[["left_start", "right_start"]].to_numpy()
    rows = starts[..., None] + np.arange(table.length[0])
    inputs = [
        np.stack(list(episodes[name]), dtype=np.float32) for name in ("observation", "action")
    ]
    pairs = Pairs(starts, inputs[0][rows], inputs[1][rows], np.zeros(rows.shape))

    logits, folds = np.zeros(len(labels)), np.arange(len(labels)) % FOLDS
    for is_held in (folds == fold for fold in range(FOLDS)):
        learner = fitted(pairs[~is_held], labels[~is_held])
        scores = learner.predict_for_queries(*map(torch.tensor, inputs)).mean(0).numpy()
        logits[is_held] = scores[rows[is_held]].sum(-1) @ [1, -1]
    accuracy = ((logits > 0) == (labels > 0.5))[labels != 0.5].mean()
    return accuracy, -(labels * log_expit(logits) + (1 - labels) * log_expit(-logits)).mean()


def main() -> None:
    """Print the times, and then each folder's figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    folders = parser.parse_args().folders
    for inputs in (30, 100, 300, 1000):
        print(f"{inputs} inputs: {seconds_to_fit(inputs):.2f} s on core {one_core.CORE}")
    for folder in folders:
        print("{}: {:.0%}, {:.2f}".format(folder.name, *held_out(folder)))


if __name__ == "__main__":
    main()
