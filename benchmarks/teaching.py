"""`pbrl run teach`, timed, with a simulated annotator who uses the labelling service.

python -m benchmarks.teaching [--seed 0]
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import requests

from benchmarks.timing import processor
from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.experiments.status import read_status
from orchestrator.labelling.rounds import read_rounds
from orchestrator.lifecycle.forecast import votes_needed
from orchestrator.store.base import LocalStore

SECONDS_TO_ANSWER = 5
MISTAKE_RATE = 0.1
_POLL_SECONDS = 2  # As the page's.


def true_returns(experiment: Experiment) -> dict[bytes, float]:
    """Of each clip in the open rounds."""
    found: dict[bytes, float] = {}
    for asked in read_rounds(experiment):
        rewards = experiment.tables.read(asked.stage.parents[0], "pairs.parquet", asked.task)
        for pair, returns in enumerate(rewards["true_reward"].sum(-1)):
            found |= {
                asked.clip(pair, side): each
                for side, each in zip(asked.sides, returns, strict=True)
            }
    return found


def annotate(link: str, experiment: Experiment, seed: int) -> dict[str, Any]:
    """Answer all the pairs of all the rounds."""
    dice, returns = random.Random(seed), dict[bytes, float]()
    answers = waited = 0
    state = requests.post(f"{link}/next", json={}, timeout=60).json()
    while answers < votes_needed(experiment, of_people=True):
        if not state["items"]:
            time.sleep(_POLL_SECONDS)
            waited += _POLL_SECONDS if answers else 0
            state = requests.post(f"{link}/next", json={}, timeout=60).json()
            continue
        began, ticket = time.monotonic(), state["items"][0]["ticket"]
        left, right = (
            requests.get(f"{link}/clip/{ticket}/{n}", timeout=60).content for n in (0, 1)
        )
        if left not in returns or right not in returns:
            returns |= true_returns(experiment)
        says_left = (returns[left] > returns[right]) != (dice.random() < MISTAKE_RATE)
        time.sleep(max(0, began + SECONDS_TO_ANSWER - time.monotonic()))
        vote = {
            "ticket": ticket,
            "choice": "left" if says_left else "right",
            "seconds": SECONDS_TO_ANSWER,
        }
        state = requests.post(f"{link}/vote", json=vote, timeout=60).json()
        answers += 1
    requests.post(f"{link}/next", json={}, timeout=60)  # Else the run waits for this annotator.
    return {"answers": answers, "seconds_waited_after_the_first": waited}


def main() -> None:
    """Print the time of the whole command, and the final return, as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    with tempfile.TemporaryDirectory() as store:
        command = [
            sys.executable,
            "-um",
            "cli",
            "run",
            "teach",
            f"--seeds={seed}",
            "--store",
            store,
        ]
        start = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
            assert run.stdout
            link = next(
                found[1] for line in run.stdout if (found := re.match("Label at: (.*)", line))
            )
            experiment = open_experiment(LocalStore(Path(store)), "teach")
            figures = annotate(link, experiment, seed)
            run.communicate()
        figures["seconds"] = round(time.monotonic() - start)
        figures["final_return"] = read_status(experiment).runs[0].final_return
    print(json.dumps({"processor": processor(), **figures}, indent=2))


if __name__ == "__main__":
    main()
