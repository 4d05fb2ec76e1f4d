"""`pbrl bandit lcb` and `pmle` on large files, as whole commands.

python -m benchmarks.bandit
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import processor

STATES, ACTIONS = 100, 10


def _command(verb: str, header: str, rows: Iterable[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        with open(path := Path(folder, "data.csv"), "w") as file:
            file.write(f"{header}\n")
            file.writelines(rows)
        command, start = (
            [sys.executable, "-m", "cli", "bandit", verb, str(path), "--json"],
            time.perf_counter(),
        )
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            found = json.load(process.stdout)
            usage = os.wait4(process.pid, 0)[2]
        cost = {"seconds": time.perf_counter() - start, "peak_mb": usage.ru_maxrss / 1000}
    return cost | {
        key: found[key] for key in ("value", "exact", "stochastic_value") if key in found
    }


def main() -> None:
    generator = np.random.default_rng(0)
    rewards = generator.uniform(0, 1, (STATES, ACTIONS))

    s, a = (generator.integers(size, size=1_000_000) for size in rewards.shape)
    rated = zip(s, a, generator.normal(rewards[s, a], 0.5), strict=True)
    lcb = _command("lcb", "state,action,rating", ("s{},a{},{:.4f}\n".format(*r) for r in rated))

    s, a = s[:100_000], a[:100_000]
    b = (a + generator.integers(1, ACTIONS, len(a))) % ACTIONS
    won = generator.logistic(size=len(a)) < rewards[s, a] - rewards[s, b]
    compared = zip(s, a, b, np.where(won, "left", "right"), strict=True)
    lines = ("s{},a{},a{},{}\n".format(*row) for row in compared)
    pmle = _command("pmle", "state,left,right,choice", lines)
    print(json.dumps({"processor": processor(), "lcb": lcb, "pmle": pmle}, indent=2))


if __name__ == "__main__":
    main()
