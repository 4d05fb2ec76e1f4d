"""The time and the memory that it takes to bring a million rows of 50 numbers into a store.

python -m benchmarks.importing
"""

from benchmarks import one_core  # isort: skip

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from orchestrator.lifecycle.submission import submit
from orchestrator.spec.reader import read_spec
from orchestrator.store import tables
from orchestrator.store.base import LocalStore

ROWS, OBSERVED, ACTED = 1_000_000, 44, 6


def write(path: Path) -> None:
    """The costliest form of it: in float64, and with every next observation."""
    generator = np.random.default_rng(0)
    seen = generator.standard_normal((ROWS + 1, OBSERVED))
    columns = {
        "episode": np.arange(ROWS) // 1000,
        "observation": seen[:-1],
        "action": generator.uniform(-1, 1, (ROWS, ACTED)),
        "next_observation": seen[1:],
        "reward": generator.random(ROWS),
    }
    path.write_bytes(tables.encode(columns))


def main() -> None:
    """Another process writes the file, so that its memory does not count."""
    with tempfile.TemporaryDirectory() as folder:
        path, store = Path(folder, "rows.parquet"), Path(folder, "store")
        writer = multiprocessing.get_context("spawn").Process(target=write, args=[path])
        writer.start()
        writer.join()
        start = time.perf_counter()
        submit(LocalStore(store), read_spec("offline", changes=[f"data={path}", "labeller=oracle"]))
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        stored = sum(each.stat().st_size for each in store.glob("**/start/*"))
        print(
            f"{path.stat().st_size / 1e6:,.0f} MB became {stored / 1e6:,.0f} MB in {seconds:.1f} s "
            f"on core {one_core.CORE}, with {peak / 1e9:.2f} GB of memory at the most"
        )


if __name__ == "__main__":
    main()
