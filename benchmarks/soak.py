"""Random kills of a cluster's parts while it trains. Every digest must equal an unbroken run's.

python -m benchmarks.soak [--kills 100] [--seed 0]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import psutil

from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.experiments.status import read_status
from orchestrator.store.base import open_store
from testbed import network, nodes, services
from testbed.programs import Program

SPEC = ("smoke", "--seeds=0-2", "--set=device=cpu", "--set=rounds.count=12", "--set=steps=3200")
VICTIMS = {  # What is killed, and in how many kills of a hundred.
    "PolicyTrainer": 66,
    "Labeller": 12,
    "coordinator": 6,
    "node": 6,
    "redis": 4,
    "s3": 4,
    "head": 2,
}
_STORE = f"s3://{services.BUCKET}/soak"
_STUCK_SECONDS = 300
_RECOVERY_CHANCE = 0.6  # That a kill waits for a commit. The others strike in mid-recovery.


def pbrl(*arguments: str) -> None:
    """Run a `pbrl` command, which must succeed."""
    subprocess.run([sys.executable, "-m", "cli", *arguments], check=True, stdout=subprocess.DEVNULL)


def digests(experiment: Experiment) -> list[str | None]:
    """The digest of each run."""
    return [run.digest for run in read_status(experiment).runs]


def await_a_commit(experiment: Experiment) -> None:
    """Wait until another stage commits, unless all have."""
    before = experiment.ledger.committed()
    deadline = time.monotonic() + _STUCK_SECONDS
    while experiment.ledger.committed() == before and len(before) < len(experiment.plan.stages):
        assert time.monotonic() < deadline, read_status(experiment)
        time.sleep(0.2)


@dataclass
class Killer:
    """Runs experiments on a cluster, and kills its parts at random meanwhile."""

    cluster: nodes.Cluster
    servers: Mapping[str, Program]
    generator: random.Random
    most_kills: int
    kills: Counter[str] = field(default_factory=Counter)

    @property
    def done(self) -> bool:
        """Whether it has made all its kills."""
        return self.kills.total() >= self.most_kills

    def run_experiment(self, name: str, code: Path) -> Experiment:
        """Submit an experiment, and see it through to its end."""
        submit = ["submit", *SPEC, f"--name={name}", f"--address={self.cluster.address}"]
        submit += [f"--store={_STORE}", "--retries=100", f"--code={code}"]
        pbrl(*submit)
        experiment = open_experiment(open_store(_STORE), name)
        while len(experiment.ledger.committed()) < len(experiment.plan.stages):
            if self.done or self.generator.random() < _RECOVERY_CHANCE:
                await_a_commit(experiment)
            time.sleep(self.generator.uniform(0, 0.5))
            (victim,) = self.generator.choices(list(VICTIMS), list(VICTIMS.values()))
            if not self.done and self._kill(victim):
                self.kills[victim] += 1
                print(f"{self.kills.total()}: {victim}", file=sys.stderr)
                if victim in ("coordinator", "head"):
                    time.sleep(2)  # Until Ray has seen that the job is over.
                    pbrl(*submit)
        pbrl(*submit, "--wait")
        return experiment

    def _kill(self, victim: str) -> bool:
        """Return whether there was one to kill. Machines and servers are started again."""
        if victim == "head":
            self.cluster.start()
        elif victim == "node":
            self.generator.choice(self.cluster.workers).restart()
        elif victim in self.servers:
            self.servers[victim].restart()
        else:
            title = "bin/pbrl resume" if victim == "coordinator" else f"ray::{victim}"
            machines = (self.cluster.head, *self.cluster.workers)
            candidates = [process for node in machines for process in node.members(title)]
            if not candidates:
                return False
            try:
                self.generator.choice(candidates).kill()
            except psutil.Error:  # It has just ended by itself.
                return False
        return True


def soak(most_kills: int, generator: random.Random, folder: Path) -> dict[str, object]:
    """Run experiments until so many kills are made. Gives how many digests changed, as JSON."""
    pbrl("run", *SPEC, "--executor=inline", f"--store={folder}/local")
    unbroken = digests(open_experiment(open_store(f"{folder}/local"), "smoke"))
    unchanged = []
    with ExitStack() as stack:
        host = stack.enter_context(network.private_network())
        servers = {
            "s3": stack.enter_context(services.s3(host, folder)),
            "redis": stack.enter_context(services.redis(host)),
        }
        killer = Killer(stack.enter_context(nodes.cluster(host)), servers, generator, most_kills)
        servers["s3"].wait()
        for number in count():
            experiment = killer.run_experiment(f"soak-{number}", code=folder)
            unchanged += [a == b for a, b in zip(digests(experiment), unbroken, strict=True)]
            if killer.done:
                break
    return {"kills": killer.kills, "digests": len(unchanged), "changed": unchanged.count(False)}


def main() -> None:
    """Print the outcome as JSON, and fail if any digest changed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        outcome = soak(options.kills, random.Random(options.seed), Path(folder))
    print(json.dumps(outcome, indent=2))
    sys.exit(1 if outcome["changed"] else 0)


if __name__ == "__main__":
    main()
