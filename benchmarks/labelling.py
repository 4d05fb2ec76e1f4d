"""A round of the paper's size: rendering 200 pairs, then 200 simulated annotators filling it.

python -m benchmarks.labelling [--think SECONDS]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.annotators import crowd
from benchmarks.timing import processor
from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.labelling import annotators
from orchestrator.labelling.rounds import read_rounds
from orchestrator.storage.store import LocalStore
from workers.service.address import recorded

PEOPLE, DROP_SHARE = 200, 0.05
ROUND = ("seeds=[0]", "votes_per_pair=50", "rounds={pairs: 200, segment_steps: 50}")
PBRL = (sys.executable, "-m", "cli")


def open_round(store: str) -> Experiment:
    options = ["--store", store, "--no-wait", "--workers=1", *(f"--set={each}" for each in ROUND)]
    subprocess.run([*PBRL, "run", "smoke-human", *options], check=True, stdout=subprocess.DEVNULL)
    return open_experiment(LocalStore(Path(store)), "smoke-human")


def rendering(experiment: Experiment) -> dict[str, float]:
    commits = map(experiment.ledger.commit, experiment.ledger.committed())
    spent = [each.finished - each.started for each in commits if "render" in each.seconds]
    clips = [path.stat().st_size for path in Path(experiment.store.uri).rglob("*.mp4")]
    return {"pairs": len(clips) // 2, "seconds": sum(spent), "clip_kb": np.mean(clips).item() / 1e3}


def voting(experiment: Experiment, think_seconds: float) -> dict[str, Any]:
    (link,) = annotators.invite(experiment, "crowd", ["crowd"])
    command = [*PBRL, "label", "serve", experiment.name, "--store", experiment.store.uri]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as service:
        try:
            assert service.stdout and service.stdout.readline()
            start = time.perf_counter()
            record = crowd(link.url(recorded(experiment).url), PEOPLE, think_seconds, DROP_SHARE)
            seconds = time.perf_counter() - start
        finally:
            service.terminate()
    (asked,) = read_rounds(experiment)
    tally, waits = asked.tally(()), 1000 * np.array(record.seconds["vote"])
    return {
        "distinct_counted_votes": len({(vote.pair, vote.annotator) for vote in tally.counted}),
        "stored_votes": sum(not vote.check for vote in asked.raw),
        "retries": record.retries,
        "votes_per_second": len(tally.counted) / seconds,
        "p95_ms": {kind: 1000 * np.percentile(s, 95) for kind, s in record.seconds.items()},
        # The answer to a vote brings the next pair.
        "median_vote_ms_by_fifth": [np.median(part) for part in np.array_split(waits, 5)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--think", type=float, default=0.6, help="mean seconds before each vote")
    think = parser.parse_args().think
    with tempfile.TemporaryDirectory() as store:
        experiment = open_round(store)
        found = {"rendering": rendering(experiment), "voting": voting(experiment, think)}
    print(json.dumps({"processor": processor(), **found}, indent=2))


if __name__ == "__main__":
    main()
