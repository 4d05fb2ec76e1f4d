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

STATES = 100
ACTIONS = 10
RATINGS = 1_000_000
COMPARISONS = 100_000


def time_command(verb: str, header: str, rows: Iterable[str]) -> dict[str, Any]:
    """Run `pbrl bandit VERB` on a file of these rows. Gives its cost and its values, as JSON."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        with path.open("w") as file:
            file.write(f"{header}\n")
            file.writelines(rows)
        command = [sys.executable, "-m", "cli", "bandit", verb, str(path), "--json"]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            result = json.load(process.stdout)
            _, _, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    values = {key: result[key] for key in ("value", "exact", "stochastic_value") if key in result}
    return {"seconds": seconds, "peak_mb": usage.ru_maxrss / 1000, **values}


def main() -> None:
    """Time both commands on simulated answers about one random bandit, and print JSON."""
    generator = np.random.default_rng(0)
    rewards = generator.uniform(0, 1, (STATES, ACTIONS))

    state = generator.integers(STATES, size=RATINGS)
    action = generator.integers(ACTIONS, size=RATINGS)
    rating = generator.normal(rewards[state, action], 0.5)
    rows = (f"s{s},a{a},{r:.4f}\n" for s, a, r in zip(state, action, rating, strict=True))
    lcb = time_command("lcb", "state,action,rating", rows)

    state = state[:COMPARISONS]
    left = action[:COMPARISONS]
    right = (left + generator.integers(1, ACTIONS, COMPARISONS)) % ACTIONS
    left_won = generator.logistic(size=COMPARISONS) < rewards[state, left] - rewards[state, right]
    choice = np.where(left_won, "left", "right")
    rows = (f"s{s},a{a},a{b},{c}\n" for s, a, b, c in zip(state, left, right, choice, strict=True))
    pmle = time_command("pmle", "state,left,right,choice", rows)
    print(json.dumps({"processor": processor(), "lcb": lcb, "pmle": pmle}, indent=2))


if __name__ == "__main__":
    main()
