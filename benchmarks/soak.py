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
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import psutil

from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.experiments.status import read_status
from orchestrator.storage.store import open_store
from testbed import network, nodes, services
from testbed.programs import Program

SPEC = ("smoke", "--seeds=0-2", "--set=device=cpu", "--set=rounds.count=12", "--set=steps=3200")
VICTIMS = {"Learner": 26, "Rollout": 20, "RewardTrainer": 20, "Labeller": 12, "coordinator": 6}
VICTIMS |= {"node": 6, "redis": 4, "s3": 4, "head": 2}
_STUCK_SECONDS = 300


def pbrl(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "cli", *arguments], check=True, stdout=subprocess.DEVNULL)


def digests(experiment: Experiment) -> list[str | None]:
    return [run.digest for run in read_status(experiment).runs]


def kill(
    victim: str, cluster: nodes.Cluster, servers: Mapping[str, Program], dice: random.Random
) -> bool:
    """False if no such process is about. Machines and servers are started again."""
    if victim == "head":
        cluster.start()
    elif victim == "node" or victim in servers:
        (servers.get(victim) or dice.choice(cluster.workers)).restart()
    else:
        title = "bin/pbrl resume" if victim == "coordinator" else f"ray::{victim}"
        found = [p for node in (cluster.head, *cluster.workers) for p in node.members(title)]
        with suppress(psutil.Error, IndexError):
            dice.choice(found).kill()
            return True
        return False
    return True


def await_a_commit(experiment: Experiment) -> None:
    before, deadline = experiment.ledger.committed(), time.monotonic() + _STUCK_SECONDS
    while experiment.ledger.committed() == before and len(before) < len(experiment.plan.stages):
        assert time.monotonic() < deadline, read_status(experiment)
        time.sleep(0.2)


def soak(most: int, dice: random.Random, folder: Path) -> dict[str, object]:
    pbrl("run", *SPEC, "--executor=inline", f"--store={folder}/local")
    unbroken = digests(open_experiment(open_store(f"{folder}/local"), "smoke"))
    kills, outcomes = Counter[str](), []
    with ExitStack() as stack:
        host, uri = stack.enter_context(network.private_network()), f"s3://{services.BUCKET}/soak"
        servers = {"s3": stack.enter_context(services.s3(host, folder))}
        servers["redis"] = stack.enter_context(services.redis(host))
        cluster = stack.enter_context(nodes.cluster(host))
        servers["s3"].wait()
        for name in (f"soak-{number}" for number in count()):
            job = ["submit", *SPEC, f"--name={name}", f"--address={cluster.address}"]
            job += (f"--store={uri}", "--retries=100", f"--code={folder}")
            pbrl(*job)
            experiment = open_experiment(open_store(uri), name)
            while len(experiment.ledger.committed()) < len(experiment.plan.stages):
                if kills.total() >= most or dice.random() < 0.6:  # Else it strikes in mid-recovery.
                    await_a_commit(experiment)
                time.sleep(dice.uniform(0, 0.5))
                (victim,) = dice.choices(list(VICTIMS), list(VICTIMS.values()))
                if kills.total() < most and kill(victim, cluster, servers, dice):
                    kills[victim] += 1
                    print(f"{kills.total()}: {victim}", file=sys.stderr)
                    if victim in ("coordinator", "head"):
                        time.sleep(2)  # Until Ray has seen that the job is over.
                        pbrl(*job)
            pbrl(*job, "--wait")
            outcomes += [a == b for a, b in zip(digests(experiment), unbroken, strict=True)]
            if kills.total() >= most:
                break
    return {"kills": kills, "digests": len(outcomes), "changed": outcomes.count(False)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = soak(options.kills, random.Random(options.seed), Path(folder))
    print(json.dumps(found, indent=2))
    sys.exit(bool(found["changed"]))


if __name__ == "__main__":
    main()
